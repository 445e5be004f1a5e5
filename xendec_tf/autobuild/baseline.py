"""What the starting model makes of the test set and of general sentences, before it is adapted.

general/ holds English sentences that a language model wrote for this purpose. Training replays those of one file, and
the report measures agreement on those of the other.
"""

import dataclasses
import functools
import math
import tempfile
import time
from pathlib import Path
from typing import Any

from xendec_tf.autobuild import state
from xendec_tf.autobuild.settings import Settings
from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Corpus
from xendec_tf.evaluation import sets
from xendec_tf.inference.translator import Translator
from xendec_tf.serving import ctranslate, exporter
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction
from xendec_tf.text.reader import read_lines

FORMAT = 1
REPLAYED, MEASURED = "replayed", "measured"


def general_sentences(use: str) -> list[str]:
    return list(read_lines(Path(__file__).with_name("general") / f"{use}.en"))


def translations(settings: Settings, replayed: int = 0) -> dict[str, Any]:
    """By each direction's label: "test", `MEASURED` and `REPLAYED`; and "seconds". They are made once, and stored.

    The directions share the `replayed` lines equally.
    """
    config, began = settings.config, time.monotonic()
    path, prepared = config.output_dir / state.BASELINE, config.output_dir / state.PREPARED
    asked = repr((settings.base.decoding, config.terms()))
    if path.exists() and (stored := files.read_json(path, FORMAT))["asked"] == asked:
        return stored
    start = dataclasses.replace(config.starting_model(), decoding=settings.base.decoding)
    corpus, terms = Corpus(prepared), config.terms()
    found: dict[str, Any] = {"format": FORMAT, "asked": asked}
    with tempfile.TemporaryDirectory() as folder:
        translators = _as_it_would_ship(start, Path(folder))
        known = [x for x in translators if languages.same(x[0], "en") and x not in config.new_directions]
        for direction, translator in translators.items():
            own = found[languages.label(direction)] = {}
            if corpus.towards(*direction).manifest["sets"]:
                text = sets.from_prepared(prepared, direction)
                sources = text.sources or []
                own["test"] = translator.translate(sources, glossary=terms[direction], catalogue=text.catalogue)
            if direction in known:
                own[MEASURED] = translator.translate(general_sentences(MEASURED), glossary=terms[direction])
        found["seconds"] = time.monotonic() - began  # about what the adapted model's turn will take
        for direction in known if replayed else ():
            sources = general_sentences(REPLAYED)[: math.ceil(replayed / len(known))]
            found[languages.label(direction)][REPLAYED] = translators[direction].translate(sources)
    files.write_json(path, found)
    return found


def _as_it_would_ship(run: Run, folder: Path) -> dict[Direction, Translator]:
    network = run.network()
    try:
        write = functools.partial(ctranslate.write, quantization="int8")
        return Translator.load_all(exporter.publish(run, [network], folder, write))
    except UserError:  # CTranslate2 is not installed, or this network is not one of its own
        return Translator.of_each_direction(run, network)
