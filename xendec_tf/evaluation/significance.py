"""Intervals, and paired tests of systems, by bootstrap resampling (Koehn, 2004). The draws are sacrebleu's."""

from collections.abc import Mapping

import numpy as np

from xendec_tf.core import progress
from xendec_tf.evaluation.tally import LONG, LineCounts

RESAMPLES = 1000
_SEED = 12345


def resample(tallies: Mapping[str, LineCounts]) -> dict[str, np.ndarray]:
    """Each metric's scores, as [resamples, systems]. A resample is a weight for each line, so none is held whole."""
    counts = {name: tally.counts.astype(float) for name, tally in tallies.items()}
    lines = len(next(iter(counts.values())))
    random = np.random.default_rng(_SEED)
    totals: dict[str, list[np.ndarray]] = {name: [] for name in tallies}
    for _ in progress.bar("resampling", range(RESAMPLES), disable=lines < LONG):
        weights = np.bincount(random.integers(lines, size=lines), minlength=lines).astype(float)
        for name, each in counts.items():
            totals[name].append(np.einsum("l,lsk->sk", weights, each))
    return {name: tally.scored(np.array(totals[name])) for name, tally in tallies.items()}


def interval(value: float, resampled: np.ndarray) -> dict[str, float]:
    """A figure, and the ends of the middle 95% of its resamples."""
    ordered, tail = np.sort(resampled), len(resampled) // 40
    return {"value": value, "low": float(ordered[tail]), "high": float(ordered[-tail - 1])}


def p_value(difference: float, resampled: np.ndarray) -> float:
    """The chance of so large a difference between equal systems."""
    gaps = np.abs(resampled)
    if difference == 0 or np.ptp(gaps) == 0:  # sacrebleu calls a tie significant, and any gap on a single line
        return 1.0
    return (int(np.sum(gaps - gaps.mean() > abs(difference))) + 1) / (len(gaps) + 1)
