"""Chooses the parents: first parents once an epoch in a seeded order, second parents by length."""

import numpy as np

from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Part


def permuted(places: np.ndarray, count: int, seed: list[int]) -> np.ndarray:
    """Some places of a seeded permutation of range(count), which is never built: a corpus may have 10^8 lines.

    A Feistel network permutes the next power of four, and is applied again to what falls outside the range.
    """
    half = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.RandomState(seed).randint(0, 2**63, 6, np.uint64)
    result, pending = places.astype(np.uint64), np.arange(len(places))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & low
        for key in keys:
            mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        result[pending] = (left << half) | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


def too_long(part: Part, row_length: int) -> np.ndarray:
    """The lines of the pairs with a side that does not fit a row."""
    tails = [side.order[side.histogram[: row_length + 1].sum() :] for side in part]
    return np.union1d(*tails).astype(np.int64)


class Partners:
    """Draws second parents, with replacement, whose target is as near to a wanted length as the part allows."""

    def __init__(self, part: Part, row_length: int, limit: int | None = None) -> None:
        """With a `limit`, only about that many sentences are ever drawn, evenly spread over lengths and files."""
        self.part = part
        self._stored = part.target.histogram[: row_length + 1]
        self._order = part.target.order[: self._stored.sum()]
        if part.source.longest > row_length and part.source is not part.target:
            self._order = self._order[part.source.lengths(self._order.astype(np.int64)) <= row_length]
            self._stored = np.bincount(part.target.lengths(self._order.astype(np.int64)), minlength=row_length + 1)
        if not len(self._order):
            raise UserError(f"no second parent fits rows of {row_length} pieces; raise Batching.row_length")
        fraction = 1.0 if limit is None else min(1.0, max(limit, 1) / len(self._order))
        self._used = np.diff(np.round(np.cumsum(self._stored) * fraction).astype(np.int64), prepend=0)
        self._starts = np.cumsum(self._stored) - self._stored
        self.count = int(self._used.sum())
        available = np.flatnonzero(self._used)
        self._nearest = available[np.abs(np.arange(row_length + 1)[:, None] - available).argmin(1)]

    def draw(self, wanted: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        length = self._nearest[wanted]
        place = random.randint(self._used[length]) * self._stored[length] // self._used[length]
        return self._order[self._starts[length] + place].astype(np.int64)
