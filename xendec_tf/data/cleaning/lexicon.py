"""Which words translate which: IBM model 1 (Brown et al., 1993), with both directions sharing one hashed table."""

import numpy as np

from xendec_tf.data.cleaning.bags import BITS, Bags, slots, table
from xendec_tf.data.sentences import spans

_TABLE_BITS = 23
_ROUNDS = 3
_PRIOR = 1.0  # how many sightings a word needs before its own links count for half
_FLOOR = 0.1  # the share of words that translate nothing


class _Links:
    """Every source word with every target word of its pair."""

    def __init__(self, source: Bags, target: Bags) -> None:
        self.sides = source, target
        across = target.sizes[source.lines]
        starts = np.cumsum(target.sizes) - target.sizes
        self.ends = np.repeat(np.arange(len(across)), across), spans(starts[source.lines], across)
        self.slots = slots(source.ids[self.ends[0]] << BITS | target.ids[self.ends[1]], _TABLE_BITS)

    def sums(self, side: int, values: np.ndarray) -> np.ndarray:
        """Of a value for each link, by word."""
        return np.bincount(self.ends[side], values, len(self.sides[side].ids))


class Lexicon:
    def __init__(self, blocks: list[tuple[Bags, Bags]]) -> None:
        self._seen = table(), table()
        for source, target in blocks:
            source.count_in(self._seen[0])
            target.count_in(self._seen[1])
        self._pairs = sum(source.count for source, _ in blocks)
        self._table = np.zeros(0, np.float32)
        for _ in range(_ROUNDS):
            self._earlier, self._table = self._table, np.zeros(2**_TABLE_BITS, np.float32)
            for block in blocks:
                links = _Links(*block)
                np.add.at(self._table, links.slots, self._aligned(links))

    def _aligned(self, links: _Links) -> np.ndarray:
        """How far each link's words translate each other in their pair, by the round before the last."""
        if not len(self._earlier):
            return np.ones(len(links.slots), np.float32)
        together, agreed = self._earlier[links.slots], np.ones(len(links.slots))
        for given, made in ((0, 1), (1, 0)):
            likely = together / (self._seen[given][links.sides[given].ids] + _PRIOR)[links.ends[given]]
            anyway = self._seen[made][links.sides[made].ids] / self._pairs + 1e-9
            agreed *= likely / (links.sums(made, likely) + anyway)[links.ends[made]]
        return np.sqrt(agreed).astype(np.float32)

    def evidence(self, source: Bags, target: Bags, learnt: np.ndarray) -> list[np.ndarray]:
        """For each side, by pair: the evidence for and against its being a translation of the other, in nats.

        What a `learnt` pair taught is taken out first, or its rare words would vouch for each other.
        """
        links, found = _Links(source, target), []
        own = self._aligned(links) * learnt[source.lines][links.ends[0]]
        together = np.maximum(self._table[links.slots] - own, 0)
        seen = [self._seen[side][bags.ids] - learnt[bags.lines] for side, bags in enumerate(links.sides)]
        for given, made in ((0, 1), (1, 0)):
            bags, other = links.sides[made], links.sides[given]
            likely = links.sums(made, np.minimum(together / (seen[given] + _PRIOR)[links.ends[given]], 1))
            unknown = other.sums(_PRIOR / (seen[given] + _PRIOR)) / np.maximum(other.sizes, 1)
            anyway = (seen[made] + 1) / self._pairs
            floor = np.maximum(_FLOOR, np.maximum(unknown[bags.lines], _PRIOR / (seen[made] + _PRIOR)))
            odds = np.log(floor + np.minimum(likely, 1) / anyway)
            found += [bags.sums(np.maximum(odds, 0)), bags.sums(np.minimum(odds, 0))]
        return found
