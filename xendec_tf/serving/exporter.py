"""Exports a run: as a numbered version, which TF Serving expects, or as a run folder to hand on."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.formats.directions import by_direction
from xendec_tf.inference import ctranslate_engine, tensorflow_engines
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.inference.translator import read_glossaries
from xendec_tf.layers.transformer import Transformer
from xendec_tf.serving import ctranslate, saved_model
from xendec_tf.storage import export_folder
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.languages import Direction

log = logging.getLogger(__name__)

Writer = Callable[[Run, Sequence[Transformer], Path], None]


def export(
    run_dirs: Sequence[Path],
    output_dir: Path,
    checkpoint: str | int = "best",
    format: str = "saved_model",
    quantization: str = "float32",
    glossary: Path | None = None,
    memory: Sequence[Path] = (),
    **decoding: Any,
) -> Path:
    """Exports a run, or several as an ensemble, and returns the new folder. Keywords override `Decoding`."""
    if format != "saved_model" and len(run_dirs) > 1:
        raise UserError(f"--format={format} has no ensembles; export one run, or all with --format=saved_model")
    if format != "ctranslate2" and quantization != "float32":
        raise UserError("--quantization needs --format=ctranslate2")
    if format == "run":
        if glossary or memory:
            raise UserError("a run folder holds no glossary or memory; hand the files on beside it, for translate")
        run = Run.open(run_dirs[0], **decoding)
        dataclasses.replace(run, folder=output_dir).write_weights_only(run.network(checkpoint))
        return output_dir
    run, networks = tensorflow_engines.open_runs(run_dirs, checkpoint, **decoding)
    terms = read_glossaries(glossary, run.directions)
    pairs = {x: TranslationMemory.read(own, x) for x, own in by_direction(memory, run.directions).items()}
    if format == "ctranslate2":
        ctranslate_engine.require_library()
        write = functools.partial(ctranslate.write, quantization=quantization)
    else:
        write = functools.partial(saved_model.write, glossaries=terms, memories=pairs)
        if run.processor.moses and pairs:
            raise UserError(
                "this SavedModel would take tokenised text, which no memory matches; use translate --memory"
            )
        if run.processor.moses:
            log.info("This run reads Moses-tokenised text, so its signature is tokenized_translate, with no default")
    version = publish(run, networks, output_dir, write, terms, pairs)
    if count := sum(map(len, pairs.values())):
        log.info("The export holds %s pairs of the memory, which anyone who has it can read", f"{count:,}")
    return version


def publish(
    run: Run,
    networks: Sequence[Transformer],
    output_dir: Path,
    write: Writer,
    glossaries: Mapping[Direction, dict[str, str]] = {},
    memories: Mapping[Direction, TranslationMemory] = {},
) -> Path:
    """Writes the next version. It gets its number only when whole, so a watching server never loads half of it."""
    if (output_dir / export_folder.DESCRIPTION).exists():
        raise UserError(f"{output_dir} is a version of an export; name the folder that holds the versions")
    if files.owns(output_dir, files.RUN):
        raise UserError(f"{output_dir} is a run folder, which would hide an export in it; name another --output_dir")
    with files.locked(output_dir / ".lock", busy=None):
        numbers = [int(path.name) for path in export_folder.versions(output_dir)]
        version = output_dir / str(max(numbers, default=0) + 1)
        with files.staging(version) as folder:
            write(run, networks, folder)
            for direction, memory in memories.items():
                place = export_folder.memory_folder(folder, direction) if len(run.directions) > 1 else folder
                place.mkdir(parents=True, exist_ok=True)
                memory.save(place)
            export_folder.describe(run, folder, glossaries, memories)
    return version
