"""Lines as sets of hashed items, end to end, so that NumPy can judge many at once."""

import dataclasses
import functools

import numpy as np

BITS = 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def slots(hashes: np.ndarray, bits: int = BITS) -> np.ndarray:
    """Spreads 64-bit numbers over a table of 2**bits."""
    return (hashes.view(np.uint64) * _MIXER >> np.uint64(64 - bits)).view(np.int64)


def table() -> np.ndarray:
    """A count for each id."""
    return np.zeros(2**BITS, np.float32)


@dataclasses.dataclass(frozen=True)
class Bags:
    """The distinct items of each line."""

    lines: np.ndarray  # sorted
    ids: np.ndarray
    count: int

    @classmethod
    def of(cls, lines: np.ndarray, ids: np.ndarray, count: int) -> "Bags":
        keys = np.sort(lines << BITS | ids)
        keys = keys[np.diff(keys, prepend=-1) != 0]
        return cls(keys >> BITS, keys & (2**BITS - 1), count)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.lines, minlength=self.count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of a value for each item, by line."""
        return np.bincount(self.lines, values, self.count)

    def count_in(self, counts: np.ndarray) -> None:
        np.add.at(counts, self.ids, np.float32(1))

    def holds(self, lines: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """For each id, whether its line holds it."""
        own, keys = np.append(self.lines << BITS | self.ids, np.iinfo(np.int64).max), lines << BITS | ids
        return own[np.searchsorted(own, keys)] == keys

    def shared(self, other: "Bags") -> np.ndarray:
        """For each item, whether the same line of `other` holds it."""
        return other.holds(self.lines, self.ids)
