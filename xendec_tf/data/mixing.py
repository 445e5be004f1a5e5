"""Which first parents stand in a window: all of them once an epoch, or each pool as often as its share asks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Part
from xendec_tf.data.pairing import permuted, too_long


class Share(NamedTuple):
    """A pool of first parents. Its weight, over the sum of all, is its share of the target pieces trained on."""

    part: int  # an index into the stream's first parts
    weight: float
    lines: range | None = None  # None for the whole part


def target_pieces(part: Part, row_length: int, lines: range | None = None) -> int:
    """Of the pairs that fit a row."""
    lines, skipped = lines or range(part.target.count), too_long(part, row_length)
    skipped = skipped[(lines.start <= skipped) & (skipped < lines.stop)]
    return int(part.target.offsets[lines.stop] - part.target.offsets[lines.start] - part.target.lengths(skipped).sum())


class Pooled:
    """An epoch is one permutation of all the parts' pairs."""

    def __init__(self, parts: Sequence[Part], window_pairs: int, seed: int) -> None:
        self._starts, self._seed = np.cumsum([0, *(part.target.count for part in parts)]), seed
        self.windows = -(-int(self._starts[-1]) // window_pairs)

    def choose(self, epoch: int, window: int, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Each first parent's part, and its line there."""
        count = int(self._starts[-1])
        places = np.arange(window * count // self.windows, (window + 1) * count // self.windows)
        chosen = permuted(places, count, [self._seed, epoch])
        parts = np.searchsorted(self._starts, chosen, "right") - 1
        return parts, chosen - self._starts[parts]


class Weighted:
    """An epoch has as many target pieces as the pools together.

    Each pool goes through permutations of its own, across epochs, so none of its pairs comes again before all came.
    """

    def __init__(
        self, parts: Sequence[Part], shares: Sequence[Share], row_length: int, window_pairs: int, seed: int
    ) -> None:
        self._pools = [(x.part, x.lines or range(parts[x.part].target.count)) for x in shares]
        pieces = np.array([target_pieces(parts[part], row_length, lines) for part, lines in self._pools])
        if not pieces.all():
            raise UserError(f"no pair of a weighted corpus fits rows of {row_length}; raise Batching.row_length")
        weights = np.array([share.weight for share in shares], float)
        weights /= weights.max()
        pairs = weights / weights.sum() * (pieces.sum() / pieces) * [len(lines) for _, lines in self._pools]
        self.windows = int(np.ceil(pairs.sum() / window_pairs))
        self._rates, self._seed = pairs / self.windows, seed

    def choose(self, epoch: int, window: int, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Each first parent's part, and its line there."""
        before, found = epoch * self.windows + window, []
        for number, ((part, lines), rate) in enumerate(zip(self._pools, self._rates, strict=True)):
            rounds, places = np.divmod(np.arange(round(before * rate), round((before + 1) * rate)), len(lines))
            # The window is shuffled below, so a small pool needs no new order each time round.
            orders = rounds // max(1, int(rate) // len(lines))
            for order in np.unique(orders).tolist():
                chosen = permuted(places[orders == order], len(lines), [self._seed, order, number])
                found.append(np.stack([np.full_like(chosen, part), lines.start + chosen], 1))
        both = random.permutation(np.concatenate([np.zeros((0, 2), np.int64), *found]))
        return both[:, 0], both[:, 1]
