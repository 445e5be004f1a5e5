"""Which lines of training text are dropped, and why."""

import collections
from collections.abc import Iterable

import numpy as np

from xendec_tf.text.reader import normalise
from xendec_tf.text.vocabulary import LONGEST_PIECE

Row = tuple[str | None, ...]  # a line in each language; None where it was not text

REASONS = {
    "invalid": "not UTF-8",
    "blank": "blank",
    "held_out": "in a validation or test set",
    "duplicate": "duplicates",
    "too_long": "too long",
    "ratio": "too unequal in length",
}


class Seen:
    """A set of 64-bit hashes in sorted runs, at 8 bytes each where Python's set takes about 70."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, hashes: np.ndarray) -> np.ndarray:
        """Returns the indices, in order, of those seen for the first time."""
        fresh, indices = np.unique(hashes, return_index=True)
        for run in self._runs:
            new = run[np.minimum(np.searchsorted(run, fresh), len(run) - 1)] != fresh
            fresh, indices = fresh[new], indices[new]
        if len(fresh):
            while self._runs and len(self._runs[-1]) <= len(fresh):
                fresh = np.concatenate([self._runs.pop(), fresh])
                fresh.sort(kind="stable")
            self._runs.append(fresh)
        return np.sort(indices)


def clean(
    rows: Iterable[Row], held_out: frozenset[str], max_length: int, dropped: collections.Counter[str]
) -> list[tuple[str, ...]]:
    """Normalises rows, and drops those whose text alone rules them out."""
    kept, max_characters = [], max_length * LONGEST_PIECE
    for raw in rows:
        if None in raw:
            dropped["invalid"] += 1
        elif not all(row := tuple(map(normalise, raw))):  # type: ignore[arg-type]
            dropped["blank"] += 1
        elif len(row[0]) > max_characters or len(row[-1]) > max_characters:
            dropped["too_long"] += 1
        elif not held_out.isdisjoint(row):
            dropped["held_out"] += 1
        else:
            kept.append(row)
    return kept


def describe(dropped: dict[str, int]) -> str:
    return ", ".join(f"{dropped[key]:,} {text}" for key, text in REASONS.items() if dropped.get(key)) or "none"
