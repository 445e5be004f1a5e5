"""Makes a prepared folder, and adds back-translations to one."""

import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import files, ownership
from xendec_tf.core.errors import UserError
from xendec_tf.data import held_out
from xendec_tf.data.account import report
from xendec_tf.data.cleaning import dropped
from xendec_tf.data.corpus import FORMAT, MANIFEST, Corpus, is_prepared
from xendec_tf.data.filters import Row
from xendec_tf.data.inputs import Inputs
from xendec_tf.data.part_writer import PartWriter, Portion
from xendec_tf.data.pieces import borrow_vocabulary, learn_vocabulary
from xendec_tf.data.provenance import Provenance
from xendec_tf.data.rewriting import Rewriter
from xendec_tf.data.settings import Data, Files
from xendec_tf.data.survey import survey
from xendec_tf.text import formats, reader
from xendec_tf.text import vocabulary as vocabularies
from xendec_tf.text.formats import finding

__all__ = ["add_backtranslations", "prepare", "report"]

_STAGING = ".partial"


def prepare(data: Data) -> Corpus:
    """Prepares `data.folder`. One that already holds this very corpus is left alone."""
    folder, source = data.folder, data.source
    if source is None or not (data.source_lang and data.target_lang):
        raise UserError(
            f"{folder} is not a prepared folder, and the recipe names no corpus (Data.source, and both languages). "
            "Run `prepare` on your files, and pass its --data_dir"
        )
    ownership.check(folder, ownership.PREPARED)
    inputs = Inputs.find(source, data) if isinstance(source, Files) else None
    request = Provenance(data, inputs, borrow_vocabulary(data) if data.vocabulary_from else None)
    if not is_prepared(folder):
        if inputs is None:
            with files.taking_turns(downloads := Path(data.download_dir)):
                inputs = Inputs.find(source.fetch(data.source_lang, data.target_lang, downloads), data)
        with _writing(folder) as staging:
            if not is_prepared(folder):  # another process may have done it while this one waited
                _publish(staging, _write(staging, request, inputs))
    corpus = Corpus(folder)
    if differences := request.differences(corpus.manifest["request"]):
        raise UserError(
            f"{folder} was prepared from other files or settings ({', '.join(differences[:4])}); "
            "remove it, or name another --data_dir"
        )
    corpus.check_whole()
    return corpus


def add_backtranslations(folder: Path, tables: Sequence[str], target_lang: str, round_number: int = 1) -> Corpus:
    """Adds pairs of a machine-made source and a real target. A round is never replaced, since runs depend on it."""
    if round_number < 1:
        raise UserError(f"--round counts from 1, so it cannot be {round_number}")
    stored = Corpus(folder)
    sides = stored.source_lang, stored.target_lang
    if (side := stored.side_of(target_lang)) is None:
        raise UserError(f"{folder} holds {sides[0]} and {sides[1]}, not {target_lang}")
    corpus = Corpus(folder, sides[1 - side], round_number)
    languages, name = (corpus.source_lang, corpus.target_lang), corpus.part_name("backtranslated")
    data = Data(moses=corpus.moses, **corpus.manifest["filters"])
    if corpus.protection:
        data = dataclasses.replace(data, protect=True, protection=corpus.protection)
    rows = itertools.chain(*[_backtranslated(table, languages, data.skip_invalid) for table in tables])
    with _writing(folder) as staging, Rewriter(data) as rewriter:
        manifest = Corpus(folder).manifest
        leaks = held_out.keys(side for x in manifest["sets"] for side in corpus.evaluation_set(x))
        writer = PartWriter(staging, data, corpus.vocabulary, leaks, rewriter)
        entry = writer.write(name, languages, [Portion(name, rows)])
        if manifest["parts"].setdefault(name, entry)["fingerprint"] != entry["fingerprint"]:
            raise UserError(
                f"{folder} holds other back-translations as round {round_number}, which runs may depend on; "
                "add these as another, with --round=N"
            )
        _publish(staging, manifest | {"format": FORMAT})
    return Corpus(folder)


def _backtranslated(table: str, languages: tuple[str, str], skip_invalid: bool) -> Iterator[Row]:
    """`backtranslate` writes a file of any name, with no header and no quoting."""
    path = Path(table)
    if path.is_file() and (finding.suffix(path) == ".tsv" or finding.suffix(path) not in finding.READERS):
        return reader.raw_pairs((path,), skip_invalid)
    return itertools.chain.from_iterable([file.read(skip_invalid) for file in formats.find_pairs([table], languages)])


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[Path]:
    """An empty staging folder. It lies inside `folder`, which may be a mount point."""
    with ownership.claim(folder, ownership.PREPARED):
        staging = folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _publish(staging: Path, manifest: dict[str, Any]) -> None:
    for path in list(staging.iterdir()):
        files.sync(path)
        path.replace(staging.parent / path.name)
    files.write_json(staging.parent / MANIFEST, manifest)


def _write(folder: Path, request: Provenance, inputs: Inputs) -> dict[str, Any]:
    """Writes everything but the manifest, which it returns."""
    data, record = request.data, request.record()  # first, so that a file that changes meanwhile is noticed
    languages, found = (data.source_lang, data.target_lang), survey(inputs, data)
    sets, judge = found.sets, found.judge
    with Rewriter(data, found.sample.raw) as rewriter:
        vocabulary = request.borrowed or learn_vocabulary(found.sample, rewriter, data)
        del found  # the sample is most of the memory
        (folder / vocabularies.FILE_NAME).write_bytes(vocabulary.model)
        if judge:
            dropped.start(folder)
        writer = PartWriter(folder, data, vocabulary, held_out.keys(held_out.all_pairs(sets)), rewriter)
        portions = [Portion(pool.label, pool.rows(data.skip_invalid), pool.share) for pool in inputs.train]
        total = sum(count for pool in inputs.train for count in pool.counts.values())
        parts = {"parallel": writer.write("parallel", languages, portions, total, judge)}
        read = {"parallel": inputs.train} | inputs.sets
        for language, pool in inputs.mono.items():
            name = f"mono_{language}"
            parts[name] = writer.write(name, [language], [Portion(name, pool.rows(data.skip_invalid))])
            read[name] = [pool]
    return {
        "format": FORMAT,
        "source_lang": data.source_lang,
        "target_lang": data.target_lang,
        "moses": data.moses,
        "clean": data.clean,
        "protection": dataclasses.asdict(data.protection) if data.protect else None,
        "vocab_size": vocabulary.size,
        "vocabulary_sha256": vocabulary.fingerprint,
        "filters": {name: getattr(data, name) for name in ("max_length", "max_ratio", "skip_invalid")},
        "request": record,
        "parts": parts,
        **held_out.write_sets(folder, sets, languages),
        "held_out": [name for name in sets if name not in inputs.sets],
        "files": {name: [file for pool in pools for file in pool.record()] for name, pools in read.items()},
    }
