"""Writes a part of a prepared folder: filters, encodes and stores it, a block of lines at a time."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.data.cleaning import dropped as dropped_table
from xendec_tf.data.filters import REASONS, Judge, Row, Seen, Sieve, describe
from xendec_tf.data.rewriting import Rewriter
from xendec_tf.data.sentences import SentenceWriter
from xendec_tf.data.settings import Data
from xendec_tf.text.reader import chunks
from xendec_tf.text.vocabulary import WORD_START, Vocabulary

log = logging.getLogger(__name__)

_BLOCK_LINES = 20_000


@dataclasses.dataclass(frozen=True)
class Portion:
    """Rows that have one share of the updates. Duplicates are sought within it alone, or another would drain it."""

    label: str
    rows: Iterable[Row]
    share: float = 1.0


@dataclasses.dataclass(frozen=True)
class PartWriter:
    """Writes the parts of one prepared folder."""

    folder: Path
    data: Data
    vocabulary: Vocabulary
    held_out: frozenset[str]
    rewriter: Rewriter

    def write(
        self,
        name: str,
        languages: Sequence[str],
        portions: Sequence[Portion],
        total: int | None = None,
        judge: Judge | None = None,
    ) -> dict[str, Any]:
        """Returns the part's entry for the manifest."""
        dropped, read, pools = collections.Counter(dict.fromkeys(REASONS, 0)), 0, []
        with contextlib.ExitStack() as stack:
            stems = [self.folder / f"{name}.{language}" for language in languages]
            writers = [stack.enter_context(SentenceWriter(stem, self.vocabulary.size)) for stem in stems]
            bar = stack.enter_context(progress.bar(name, total=total, unit=" lines", unit_scale=True))
            for portion in portions:
                before = writers[0].count
                count, own = self._add(portion, languages, writers, judge, bar)
                if writers[0].count == before:
                    raise UserError(
                        f"nothing is left of the {count:,} lines of {portion.label} text; dropped: {describe(own)}"
                    )
                dropped.update(own)
                read += count
                pools.append({"name": portion.label, "kept": writers[0].count - before, "share": portion.share})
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
        } | ({"pools": pools} if len(pools) > 1 else {})

    def _add(
        self, portion: Portion, languages: Sequence[str], writers: list[SentenceWriter], judge: Judge | None, bar: Any
    ) -> tuple[int, collections.Counter[str]]:
        """Returns how many rows were read, and how many were dropped for each reason."""
        sieve, rewritten, read, spaced = Sieve(self.data, self.held_out), Seen(), 0, 0
        # SentencePiece frees the interpreter while it encodes, so the next block is read meanwhile.
        with concurrent.futures.ThreadPoolExecutor(1) as encoder:
            pending = encoder.submit(dict[str, int])
            for block in chunks(portion.rows, _BLOCK_LINES):
                passed = sieve.sift(block, judge)
                if judge:
                    dropped_table.append(self.folder, passed.rejected)
                sides, origins = self.rewriter.rewrite(passed, languages, rewritten, sieve.dropped)
                spaced += sum(WORD_START in line for side in sides if WORD_START in "".join(side) for line in side)
                sieve.dropped.update(pending.result())
                pending = encoder.submit(self._encode, sides, origins, writers)
                read += len(block)
                bar.update(len(block))
            sieve.dropped.update(pending.result())
        if spaced:
            log.warning(
                "%s: %d sentences hold U+2581, which is trained on as a space. Is the text cut into word pieces?",
                *(portion.label, spaced),
            )
        return read, sieve.dropped

    def _encode(self, sides: list[list[str]], origins: np.ndarray, writers: list[SentenceWriter]) -> dict[str, int]:
        encoded = [self.vocabulary.encode(lines) for lines in sides]
        lengths = np.stack([side_lengths for _, side_lengths in encoded])
        too_long = lengths.max(0) > self.data.max_length
        keep = ~too_long & (lengths.max(0) <= self.data.max_ratio * lengths.min(0))
        for writer, (ids, side_lengths) in zip(writers, encoded, strict=True):
            writer.add(ids[np.repeat(keep, side_lengths)], side_lengths[keep])
        lost = np.setdiff1d(origins[~keep], origins[keep])  # a row counts as dropped when all its examples are
        long = int(np.isin(lost, origins[too_long]).sum())
        return {"too_long": long, "ratio": len(lost) - long}
