"""A metric's sufficient statistics, from which any choice of lines is scored without reading the text again."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

LONG = 5000  # lines; from here on, scoring takes seconds and shows its progress


@dataclasses.dataclass(frozen=True)
class LineCounts:
    counts: np.ndarray  # [lines, systems, statistics]
    formula: Callable[[list[float]], float]  # the score, from one system's counts summed over lines
    signature: str

    @classmethod
    def of_means(cls, scores: np.ndarray, signature: str) -> "LineCounts":
        """For a metric that is the mean of its lines' `scores`, which are [lines, systems]."""
        return cls(np.stack([scores, np.ones_like(scores)], -1), lambda totals: totals[0] / totals[1], signature)

    def select(self, lines: Sequence[int]) -> "LineCounts":
        return dataclasses.replace(self, counts=self.counts[list(lines)])

    def values(self) -> list[float]:
        """Each system's score."""
        return self.scored(self.counts.sum(0)).tolist()

    def scored(self, totals: np.ndarray) -> np.ndarray:
        """[..., statistics] -> [...]"""
        rows = totals.reshape(-1, totals.shape[-1])
        return np.array([self.formula(row.tolist()) for row in rows]).reshape(totals.shape[:-1])
