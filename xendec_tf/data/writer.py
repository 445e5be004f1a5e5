"""From filtered text to stored ids: preprocessing, the vocabulary, and writing each part of a prepared folder."""

import collections
import concurrent.futures
import contextlib
import functools
import hashlib
import itertools
import logging
import multiprocessing
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xendec_tf.cleaning import cleaner
from xendec_tf.core import files, progress
from xendec_tf.core.errors import UserError
from xendec_tf.core.files import PREPARED, RUN
from xendec_tf.data.config import Data
from xendec_tf.data.corpus import SIDES, SentenceWriter
from xendec_tf.data.filters import REASONS, Classifier, Deduplicator, Filter, Filtered, Row, describe, without_bulk
from xendec_tf.placeholders.stand_ins import SYMBOLS
from xendec_tf.placeholders.training_examples import Examples
from xendec_tf.pretrained.folder import is_public
from xendec_tf.pretrained.model import PublicModel
from xendec_tf.text import languages as language_codes
from xendec_tf.text import moses
from xendec_tf.text.languages import Direction
from xendec_tf.text.processor import TextProcessor
from xendec_tf.text.reader import chunks
from xendec_tf.text.vocabulary import WORD_START, Ids, Vocabulary, adopt_sentencepiece, cores

log = logging.getLogger(__name__)

_BLOCK_LINES = 20_000


class Preprocessor(contextlib.AbstractContextManager):
    """Tokenises with Moses, or protects spans, or leaves the text as it is."""

    def __init__(self, processor: TextProcessor, sample: Iterable[Row] = ()) -> None:
        """Protection learns from `sample`, of raw pairs, which words to give as glossary terms."""
        self.processor = processor
        self._examples = Examples(processor.protection, sample) if processor.protection else None
        self.symbols = [*SYMBOLS, *self._examples.control_tokens] if self._examples else []
        self._tokenizers = None
        if processor.moses:  # processes, because sacremoses is pure Python
            self._tokenizers = concurrent.futures.ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"))

    def __exit__(self, *details: object) -> None:
        if self._tokenizers:
            self._tokenizers.shutdown(cancel_futures=True)

    def rewrite(
        self,
        kept: Filtered,
        languages: Sequence[str],
        seen: Deduplicator,
        dropped: collections.Counter[str],
        vocabulary: Vocabulary | None = None,
    ) -> tuple[list[list[str]], np.ndarray]:
        """The examples in each language, and the row that each came from. Protection makes any number of a row."""
        rows = kept.texts
        origins = np.arange(len(rows))
        if self._examples and rows:
            made = [list(filter(all, own)) for own in self._examples.rows(kept.raw, languages, vocabulary)]
            rows = list(itertools.chain.from_iterable(made))
            fresh = seen.add(np.fromiter(map(hash, rows), np.int64, len(rows)))
            rows = [rows[index] for index in fresh.tolist()]
            origins = np.repeat(origins, list(map(len, made)))[fresh]
            dropped["only_spans"] += made.count([])
            dropped["duplicate"] += len(made) - made.count([]) - len(np.unique(origins))
        sides = [[row[side] for row in rows] for side in range(len(languages))]
        return [self._tokenized(lines, language) for lines, language in zip(sides, languages, strict=True)], origins

    def _tokenized(self, lines: list[str], language: str) -> list[str]:
        if not self._tokenizers:
            return lines
        done = self._tokenizers.map(functools.partial(moses.tokenize, language=language), chunks(lines, 500))
        return list(itertools.chain.from_iterable(done))


def borrow_vocabulary(data: Data) -> Vocabulary:
    """From a public model, a SentencePiece model file, or a run or prepared folder, which describe theirs alike."""
    if is_public(data.vocabulary_from):
        sources, targets = map(language_codes.standard_list, (data.source_lang, data.target_lang))
        return PublicModel(data.vocabulary_from, sources, targets, data.processor, teach=True).vocabulary
    path = Path(data.vocabulary_from)
    if path.is_file():
        vocabulary = adopt_sentencepiece(path)
        if data.protect and any(vocabulary.decode(vocabulary.encode([x])[0]).strip() != x for x in SYMBOLS):
            raise UserError(f"{path} rewrites the private-use characters that protection needs; add --noprotect")
        return vocabulary.with_tags(data.directions) if data.is_multilingual else vocabulary
    kind = next((kind for kind in (RUN, PREPARED) if (path / kind.description).is_file()), None)
    if kind is None:
        raise UserError(
            f"{path} is neither a run folder nor a prepared folder, nor a SentencePiece model file, "
            "so it has no vocabulary to give"
        )
    stored = files.read_json(path / kind.description, sys.maxsize)  # every format has these two fields
    if not {"moses", "vocabulary_sha256"} <= stored.keys():
        raise UserError(f"{path / kind.description} is damaged, or was not written by xendec_tf")
    if stored["moses"] != data.moses:
        needs = "with" if stored["moses"] else "without"
        raise UserError(f"the vocabulary of {path} needs text prepared {needs} --moses")
    vocabulary = Vocabulary.load(path, stored["vocabulary_sha256"])
    if vocabulary.one_way and data.processor.protection and not stored.get("protection"):
        raise UserError(f"{path} has no stand-ins; prepare with --noprotect, or convert the model without it")
    own = str(stored.get("source_lang")), str(stored.get("target_lang"))
    if vocabulary.prefixes or data.is_multilingual:
        return _with_directions(vocabulary, vocabulary.prefixes or {own: vocabulary.prefix}, data)
    if vocabulary.one_way and not language_codes.fitting([own], data.source_lang, data.target_lang):
        raise UserError(f"the vocabulary of {path} is a public model's, and serves only {own[0]} to {own[1]}")
    return vocabulary


def _with_directions(vocabulary: Vocabulary, known: Mapping[Direction, Ids], data: Data) -> Vocabulary:
    """A trained model's table has no row for a new tag. So a new direction's prefix is spelt, in T5's words."""
    new = language_codes.lacking(known, data.directions)
    if new and vocabulary.forces_target:
        raise UserError(
            f"{data.vocabulary_from} has only {language_codes.in_words(known)}; for other directions, start from the "
            "public model that it was converted from"
        )
    words = ["translate {} to {}:".format(*map(language_codes.name, x)) for x in new]
    spelt = [vocabulary.with_prefixes({}).encode([text], source=True)[0][:-1].tolist() for text in words]
    return vocabulary.with_prefixes({**known, **dict(zip(new, spelt, strict=True))}, vocabulary.forces_target)


def learn_vocabulary(samples: Mapping[Direction, tuple[Filtered, Preprocessor]], data: Data) -> Vocabulary:
    count = sum(len(sample.texts) for sample, _ in samples.values())
    log.info("Learning %s word pieces from %s pairs", f"{data.vocab_size:,}", f"{count:,}")
    seen = Deduplicator()
    dropped = collections.Counter[str]()

    def lines() -> Iterator[str]:
        for direction, (sample, preprocessor) in samples.items():
            for block in map(Filtered, chunks(sample.raw, _BLOCK_LINES), chunks(sample.texts, _BLOCK_LINES)):
                sides, _ = preprocessor.rewrite(block, direction, seen, dropped)
                yield from itertools.chain(*sides)
        if dropped.total() == count:
            raise UserError(f"nothing is left of {dropped.total():,} training pairs; dropped: {describe(dropped)}")

    symbols = list(dict.fromkeys(x for _, preprocessor in samples.values() for x in preprocessor.symbols))
    tags = len({target for _, target in data.directions}) if data.is_multilingual else 0
    vocabulary = Vocabulary.learn(lines(), data.vocab_size - tags, symbols)
    if vocabulary.size + tags < data.vocab_size:
        log.warning("the corpus is too small for %d word pieces; it gives %d", data.vocab_size, vocabulary.size + tags)
    return vocabulary.with_tags(data.directions) if tags else vocabulary


class WeightedRows(NamedTuple):
    """Rows that have one share of the updates. Duplicates are sought within it alone, or another would drain it."""

    label: str
    rows: Iterable[Row]
    share: float = 1.0
    expected: int = 0  # rows, for the progress bar
    writer: "PartWriter | None" = None  # in a multilingual part, that of their direction


class PartWriter(NamedTuple):
    """Writes the parts of one prepared folder."""

    folder: Path
    data: Data
    vocabulary: Vocabulary
    held_out: frozenset[str]
    preprocessor: Preprocessor
    classify: Classifier | None = None

    def towards(self, direction: Direction) -> "PartWriter":
        return self._replace(data=self.data.towards(direction), vocabulary=self.vocabulary.towards(direction))

    def write(self, name: str, languages: Sequence[str], groups: Sequence[WeightedRows]) -> dict[str, Any]:
        """Returns the part's entry for the manifest. A multilingual part has `SIDES` in place of languages."""
        dropped = collections.Counter(dict.fromkeys(REASONS, 0))
        pools = []
        read = 0
        with contextlib.ExitStack() as stack:
            stems = [self.folder / f"{name}.{language}" for language in languages]
            writers = [stack.enter_context(SentenceWriter(stem, self.vocabulary.size)) for stem in stems]
            total = sum(group.expected for group in groups) or None
            bar = stack.enter_context(progress.bar(name, total=total, unit=" lines", unit_scale=True))
            for group in groups:
                before = writers[0].count
                direction = group.writer.data.directions[0] if group.writer else ()
                read_as = direction[1:] if name == "mono" else direction
                count, own = (group.writer or self)._add(group, read_as or languages, writers, bar)
                if writers[0].count == before:
                    what = " ".join([" to ".join(read_as), group.label]).strip()
                    raise UserError(f"nothing is left of the {count:,} lines of {what} text; dropped: {describe(own)}")
                dropped.update(own)
                read += count
                pools.append({"name": group.label, "kept": writers[0].count - before, "share": group.share})
                if direction:
                    pools[-1]["direction"] = list(direction)
        digests = [writer.digest.hexdigest()[:16] for writer in writers]
        if len(pools) > 1:  # a run must not resume with other shares
            mixture = np.array([[pool["kept"], pool["share"]] for pool in pools], "<f8")
            digests.append(hashlib.sha256(mixture.tobytes()).hexdigest()[:16])
        return {
            "languages": list(languages),
            "read": read,
            "kept": writers[0].count,
            "dropped": dict(dropped),
            "fingerprint": "-".join(digests),
        } | ({"pools": pools} if len(pools) > 1 or languages == SIDES else {})

    def _add(
        self, group: WeightedRows, languages: Sequence[str], writers: list[SentenceWriter], bar: Any
    ) -> tuple[int, collections.Counter[str]]:
        """Returns how many rows were read, and how many were dropped for each reason."""
        row_filter = Filter(self.data.max_length, self.preprocessor.processor, self.held_out)
        seen = Deduplicator()
        read = spaced = 0
        # SentencePiece frees the interpreter while it encodes, so the next block is read meanwhile.
        with concurrent.futures.ThreadPoolExecutor(1) as encoder:
            pending = encoder.submit(dict[str, int])
            rows = without_bulk(group.rows, self.data.max_length, self.preprocessor.processor)
            for block in chunks(rows, _BLOCK_LINES):
                kept = row_filter.apply(block, self.classify)
                if self.classify:
                    cleaner.append_dropped(self.folder, kept.rejected)
                sides, origins = self.preprocessor.rewrite(kept, languages, seen, row_filter.dropped, self.vocabulary)
                spaced += sum(WORD_START in line for side in sides if WORD_START in "".join(side) for line in side)
                row_filter.dropped.update(pending.result())
                pending = encoder.submit(self._encode, sides, languages, origins, writers)
                read += len(block)
                bar.update(len(block))
            row_filter.dropped.update(pending.result())
        if spaced:
            question = "Is the text cut into word pieces?"
            log.warning("%s: %d sentences hold U+2581, which is read as a space. %s", group.label, spaced, question)
        return read, row_filter.dropped

    def _encode(
        self, sides: list[list[str]], languages: Sequence[str], origins: np.ndarray, writers: list[SentenceWriter]
    ) -> dict[str, int]:
        sources = np.array([language == self.data.source_lang for language in languages])
        if len(sides) < len(writers):  # monolingual text, which as a source has a tag
            sides, sources = sides * 2, np.array([True, False])
        encoded = [self.vocabulary.encode(x, source, training=True) for x, source in zip(sides, sources, strict=True)]
        lengths = np.stack([side_lengths for _, side_lengths in encoded])
        too_long = lengths.max(0) > self.data.max_length
        forced = int(self.vocabulary.forces_target)
        own = lengths - np.where(sources, len(self.vocabulary.prefix) - forced, forced)[:, None]
        keep = ~too_long & (own.max(0) <= self.data.max_ratio * own.min(0))
        for writer, (ids, side_lengths) in zip(writers, encoded, strict=True):
            writer.add(ids[np.repeat(keep, side_lengths)], side_lengths[keep])
        lost = np.setdiff1d(origins[~keep], origins[keep])  # a row counts as dropped when all its examples are
        long = int(np.isin(lost, origins[too_long]).sum())
        return {"too_long": long, "ratio": len(lost) - long}
