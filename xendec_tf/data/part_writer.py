"""Writes a part of a prepared folder: filters, encodes and stores it, a block of lines at a time."""

import collections
import concurrent.futures
import contextlib
import functools
import itertools
import multiprocessing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.data.filters import REASONS, Row, Seen, clean, describe
from xendec_tf.data.sentences import SentenceWriter
from xendec_tf.data.settings import Data
from xendec_tf.text import moses
from xendec_tf.text.reader import chunks
from xendec_tf.text.vocabulary import Vocabulary, cores

_BLOCK_LINES = 20_000


class PartWriter:
    """Writes the parts of one prepared folder."""

    def __init__(self, folder: Path, data: Data, vocabulary: Vocabulary, held_out: frozenset[str]) -> None:
        self._folder, self._data, self._vocabulary, self._held_out = folder, data, vocabulary, held_out

    def write(
        self, name: str, languages: Sequence[str], rows: Iterable[Row], total: int | None = None
    ) -> dict[str, Any]:
        """Returns the part's entry for the manifest."""
        dropped, seen, read = collections.Counter(dict.fromkeys(REASONS, 0)), Seen(), 0
        with contextlib.ExitStack() as stack:
            stems = [self._folder / f"{name}.{language}" for language in languages]
            writers = [stack.enter_context(SentenceWriter(stem, self._vocabulary.size)) for stem in stems]
            bar = stack.enter_context(progress.bar(name, total=total, unit=" lines", unit_scale=True))
            tokenizers = stack.enter_context(moses_pool()) if self._data.moses else None
            # SentencePiece frees the interpreter while it encodes, so the next block is read meanwhile.
            encoder = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
            pending = encoder.submit(dict[str, int])
            for block in chunks(rows, _BLOCK_LINES):
                kept = clean(block, self._held_out, self._data.max_length, dropped)
                fresh = seen.add(np.fromiter(map(hash, kept), np.int64, len(kept)))
                dropped["duplicate"] += len(kept) - len(fresh)
                sides = [[kept[index][side] for index in fresh.tolist()] for side in range(len(languages))]
                if tokenizers:
                    sides = [tokenize(tokenizers, *side) for side in zip(sides, languages, strict=True)]
                dropped.update(pending.result())
                pending = encoder.submit(self._encode, sides, writers)
                read += len(block)
                bar.update(len(block))
            dropped.update(pending.result())
        if read == dropped.total():
            raise UserError(f"nothing is left of the {read:,} lines of {name} text; dropped: {describe(dropped)}")
        return {
            "languages": list(languages),
            "read": read,
            "kept": read - dropped.total(),
            "dropped": dict(dropped),
            "fingerprint": "-".join(writer.digest.hexdigest()[:16] for writer in writers),
        }

    def _encode(self, sides: list[list[str]], writers: list[SentenceWriter]) -> dict[str, int]:
        encoded = [self._vocabulary.encode(lines) for lines in sides]
        lengths = np.stack([side_lengths for _, side_lengths in encoded])
        too_long = lengths.max(0) > self._data.max_length
        unequal = ~too_long & (lengths.max(0) > self._data.max_ratio * lengths.min(0))
        keep = ~too_long & ~unequal
        for writer, (ids, side_lengths) in zip(writers, encoded, strict=True):
            writer.add(ids[np.repeat(keep, side_lengths)], side_lengths[keep])
        return {"too_long": int(too_long.sum()), "ratio": int(unequal.sum())}


def moses_pool() -> concurrent.futures.Executor:
    """Processes, because sacremoses is pure Python."""
    return concurrent.futures.ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"))


def tokenize(pool: concurrent.futures.Executor, lines: list[str], language: str) -> list[str]:
    done = pool.map(functools.partial(moses.tokenize, language=language), chunks(lines, 500))
    return list(itertools.chain.from_iterable(done))
