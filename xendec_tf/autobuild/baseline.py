"""What the starting model makes of the test set and of general sentences, before it is adapted.

general/ holds English sentences that a language model wrote for this purpose. Training replays those of one file, and
the report measures agreement on those of the other.
"""

import dataclasses
import functools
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
from xendec_tf.text.reader import read_lines

FORMAT = 1
REPLAYED, MEASURED = "replayed", "measured"


def general_sentences(use: str) -> list[str]:
    return list(read_lines(Path(__file__).with_name("general") / f"{use}.en"))


def translations(settings: Settings) -> dict[str, Any]:
    """By "test", `MEASURED` and `REPLAYED`, with the "seconds" that they took. They are made once, and stored."""
    config, began = settings.config, time.monotonic()
    path, prepared = config.output_dir / state.BASELINE, config.output_dir / state.PREPARED
    asked = repr((settings.base.decoding, config.terms()))
    if path.exists() and (stored := files.read_json(path, FORMAT))["asked"] == asked:
        return stored
    start = dataclasses.replace(config.starting_model(Corpus(prepared).processor), decoding=settings.base.decoding)
    text = sets.from_prepared(prepared, (config.source_lang, config.target_lang))
    with tempfile.TemporaryDirectory() as folder:
        translator = _as_it_would_ship(start, Path(folder))
        found: dict[str, Any] = {"format": FORMAT, "asked": asked}
        found["test"] = translator.translate(text.sources or [], glossary=config.glossary, catalogue=text.catalogue)
        if config.reads_english:
            found[MEASURED] = translator.translate(general_sentences(MEASURED), glossary=config.glossary)
        found["seconds"] = time.monotonic() - began  # about what the adapted model's turn will take
        if config.reads_english and config.refines_public and settings.rules.replay:
            found[REPLAYED] = translator.translate(general_sentences(REPLAYED))
    files.write_json(path, found)
    return found


def _as_it_would_ship(run: Run, folder: Path) -> Translator:
    network = run.network()
    try:
        write = functools.partial(ctranslate.write, quantization="int8")
        return Translator.load(exporter.publish(run, [network], folder, write))
    except UserError:  # CTranslate2 is not installed, or this network is not one of its own
        return Translator(run, network)
