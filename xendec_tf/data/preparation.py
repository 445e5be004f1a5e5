"""Makes a prepared folder."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import logging
import random
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import files, progress
from xendec_tf.core.errors import UserError
from xendec_tf.data import filters
from xendec_tf.data.corpus import FORMAT, MANIFEST, Corpus, is_prepared
from xendec_tf.data.filters import Row
from xendec_tf.data.part_writer import PartWriter, moses_pool, tokenize
from xendec_tf.data.settings import Data, Files, existing, parallel_paths
from xendec_tf.text import vocabulary as vocabularies
from xendec_tf.text.reader import raw_lines, raw_pairs, read_pairs
from xendec_tf.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_STAGING, _LOCK, _RUN = ".partial", ".lock", "run.json"


def prepare(data: Data) -> Corpus:
    """Prepares `data.folder`. One that already holds this very corpus is left alone."""
    folder = data.folder
    if data.source is None or not (data.source_lang and data.target_lang):
        raise UserError(
            f"{folder} is not a prepared folder, and the recipe names no corpus (Data.source, and both languages). "
            "Run `prepare` on your files, and pass its --data_dir"
        )
    if not is_prepared(folder):
        _refuse_foreign_files(folder)
        downloads = Path(data.download_dir)
        with contextlib.nullcontext() if isinstance(data.source, Files) else files.taking_turns(downloads):
            found = data.source.fetch(data.source_lang, data.target_lang, downloads)
        with _writing(folder) as staging:
            if not is_prepared(folder):  # another process may have done it while this one waited
                _publish(staging, _write(staging, data, found))
    corpus = Corpus(folder)
    if corpus.manifest["request"] != _request(data):
        raise UserError(f"{folder} was prepared from other files or settings; remove it, or name another --data_dir")
    return corpus


def add_backtranslations(folder: Path, tables: Sequence[str], target_lang: str) -> Corpus:
    """Adds pairs of a machine-made source and a real target to a prepared folder."""
    corpus = Corpus(folder)
    if target_lang not in (corpus.source_lang, corpus.target_lang):
        raise UserError(f"{folder} holds {corpus.source_lang} and {corpus.target_lang}, not {target_lang}")
    if target_lang == corpus.source_lang:
        corpus = Corpus(folder, corpus.target_lang)
    languages, name = (corpus.source_lang, corpus.target_lang), f"backtranslated_{corpus.target_lang}"
    paths = [(existing(table),) for table in tables]
    with _writing(folder) as staging:
        manifest = Corpus(folder).manifest
        data = Data(moses=corpus.moses, **manifest["filters"])
        held_out = frozenset(x for key in manifest["sets"] for side in corpus.evaluation_set(key) for x in side)
        entry = PartWriter(staging, data, corpus.vocabulary, held_out).write(name, languages, _pairs(paths, data))
        if manifest["parts"].setdefault(name, entry) != entry:
            raise UserError(f"{folder} holds other back-translations, which runs may depend on; prepare a new folder")
        _publish(staging, manifest)
    return Corpus(folder)


def report(corpus: Corpus) -> str:
    """What was kept, and what was dropped and why."""
    lines = [f"{corpus.folder}: {corpus.source_lang} to {corpus.target_lang}, {corpus.vocabulary.size:,} word pieces"]
    for name, part in corpus.manifest["parts"].items():
        lines.append(
            f"  {name}: kept {part['kept']:,} of {part['read']:,}; dropped: {filters.describe(part['dropped'])}"
        )
    return "\n".join(lines + [f"  {name}: {count:,} lines" for name, count in corpus.manifest["sets"].items()])


def _request(data: Data) -> str:
    """A digest of all that decides the folder's content."""
    described = repr(dataclasses.replace(data, name="", data_dir="", download_dir="", reverse=False))
    if data.vocabulary_from:
        described += _borrow_vocabulary(data).fingerprint
    if isinstance(data.source, Files):
        source, languages = data.source, (data.source_lang, data.target_lang)
        paths = [path for x in source.train + source.dev + source.test for path in parallel_paths(x, languages)]
        paths += map(existing, source.mono + source.source_mono)
        described += repr([(path.stat().st_size, path.stat().st_mtime_ns) for path in paths])
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def _refuse_foreign_files(folder: Path) -> None:
    if (folder / _RUN).exists():
        raise UserError(f"{folder} is a run folder; name a new or empty folder as --data_dir")
    if folder.is_dir() and not (folder / _LOCK).exists() and {x.name for x in folder.iterdir()} - {"lost+found"}:
        raise UserError(f"{folder} holds other files and no {MANIFEST}; name a new or empty folder as --data_dir")


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[Path]:
    """An empty staging folder. It lies inside `folder`, which may be a mount point."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder / _LOCK, busy=None):
        staging = folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if [path.name for path in folder.iterdir()] == [_LOCK]:
                (folder / _LOCK).unlink()
                with contextlib.suppress(OSError):
                    for path in made:
                        path.rmdir()


def _publish(staging: Path, manifest: dict[str, Any]) -> None:
    for path in list(staging.iterdir()):
        files.sync(path)
        path.replace(staging.parent / path.name)
    files.write_json(staging.parent / MANIFEST, manifest)


def _pairs(paths: Iterable[tuple[Path, ...]], data: Data) -> Iterator[Row]:
    return itertools.chain.from_iterable(raw_pairs(files, data.skip_invalid) for files in paths)


def _write(folder: Path, data: Data, found: Files) -> dict[str, Any]:
    """Writes everything but the manifest, which it returns."""
    languages = data.source_lang, data.target_lang
    if not (found.train and found.dev):
        raise UserError("a corpus needs training pairs and validation pairs (--train and --dev)")
    train, dev, test = ([parallel_paths(x, languages) for x in group] for group in (found.train, found.dev, found.test))
    mono = {data.target_lang: [*map(existing, found.mono)], data.source_lang: [*map(existing, found.source_mono)]}

    sets = {name: _copy_set(folder, name, paths, languages) for name, paths in (("dev", dev), ("test", test)) if paths}
    held_out = frozenset(line for pairs in sets.values() for pair in pairs for line in pair)
    borrowed = _borrow_vocabulary(data) if data.vocabulary_from else None
    sample, total = _sample(_pairs(train, data), data.vocab_sample)
    vocabulary = borrowed or _learn_vocabulary(sample, held_out, data)
    del sample
    (folder / vocabularies.FILE_NAME).write_bytes(vocabulary.model)

    writer = PartWriter(folder, data, vocabulary, held_out)
    parts = {"parallel": writer.write("parallel", languages, _pairs(train, data), total)}
    for language, paths in mono.items():
        if paths:
            lines = itertools.chain.from_iterable(raw_lines(path, data.skip_invalid) for path in paths)
            parts[f"mono_{language}"] = writer.write(f"mono_{language}", [language], zip(lines))
    return {
        "format": FORMAT,
        "source_lang": data.source_lang,
        "target_lang": data.target_lang,
        "moses": data.moses,
        "vocab_size": vocabulary.size,
        "vocabulary_sha256": vocabulary.fingerprint,
        "filters": {name: getattr(data, name) for name in ("max_length", "max_ratio", "skip_invalid")},
        "request": _request(data),
        "parts": parts,
        "sets": {name: len(pairs) for name, pairs in sets.items()},
    }


def _copy_set(
    folder: Path, name: str, paths: list[tuple[Path, ...]], languages: tuple[str, str]
) -> list[tuple[str, str]]:
    """Evaluation sets stay unfiltered text."""
    pairs = [pair for group in paths for pair in read_pairs(group)]
    if not any(map(all, pairs)):
        raise UserError(f"{paths[0][0]} holds no pair of sentences to evaluate on")
    for side, language in enumerate(languages):
        (folder / f"{name}.{language}").write_bytes("".join(f"{pair[side]}\n" for pair in pairs).encode())
    return pairs


def _sample(rows: Iterable[Row], size: int) -> tuple[list[Row], int]:
    """A seeded reservoir sample, and the number of rows. Also finds a faulty file before the slow work starts."""
    sample: list[Row] = []
    draw, total = random.Random(0).random, 0
    for total, row in enumerate(progress.bar("reading", rows, unit=" pairs", unit_scale=True, delay=1), 1):
        if total <= size:
            sample.append(row)
        elif (place := int(draw() * total)) < size:
            sample[place] = row
    return sample, total


def _borrow_vocabulary(data: Data) -> Vocabulary:
    """Run folders and prepared folders describe theirs alike."""
    folder = Path(data.vocabulary_from)
    description = next((folder / name for name in (_RUN, MANIFEST) if (folder / name).is_file()), None)
    if description is None:
        raise UserError(f"{folder} is neither a run folder nor a prepared folder, so it has no vocabulary to give")
    stored = files.read_json(description, FORMAT)
    if stored["moses"] != data.moses:
        raise UserError(
            f"the vocabulary of {folder} needs text prepared {'with' if stored['moses'] else 'without'} --moses"
        )
    return Vocabulary.load(folder, stored["vocabulary_sha256"])


def _learn_vocabulary(sample: list[Row], held_out: frozenset[str], data: Data) -> Vocabulary:
    dropped: collections.Counter[str] = collections.Counter()
    pairs = list(dict.fromkeys(filters.clean(sample, held_out, data.max_length, dropped)))
    if not pairs:
        raise UserError(f"nothing is left of {len(sample):,} training pairs; dropped: {filters.describe(dropped)}")
    sides = [[pair[side] for pair in pairs] for side in range(2)]
    if data.moses:
        with moses_pool() as pool:
            sides = [tokenize(pool, sides[0], data.source_lang), tokenize(pool, sides[1], data.target_lang)]
    log.info("Learning %s word pieces from %s pairs", f"{data.vocab_size:,}", f"{len(pairs):,}")
    vocabulary = Vocabulary.learn(itertools.chain(*sides), data.vocab_size)
    if vocabulary.size < data.vocab_size:
        log.warning(
            "the corpus is too small for %d word pieces; the vocabulary has %d", data.vocab_size, vocabulary.size
        )
    return vocabulary
