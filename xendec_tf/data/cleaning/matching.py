"""Whether two lines are a pair: a logistic regression that tells the corpus's own pairs from shuffled ones."""

from collections.abc import Sequence

import numpy as np

from xendec_tf.data.cleaning.lexicon import Lexicon
from xendec_tf.data.cleaning.wording import Block, among, blocks
from xendec_tf.data.filters import Text

MIN_PAIRS = 300
_HELD_PAIRS = 4000
_SHUFFLES = 2
_RIDGE = 1.0


class Matcher:
    def __init__(self, pairs: Sequence[Text]) -> None:
        """Learns from at least MIN_PAIRS pairs in random order, of which some may be misaligned."""
        held = min(max(len(pairs) // 8, MIN_PAIRS // 3), _HELD_PAIRS)
        self._learnt = set(map(hash, pairs[held:]))
        self._lexicon = Lexicon([(source.stems(), target.stems()) for source, target in blocks(pairs[held:])])
        self._ratio = np.median(np.log([len(source) / len(target) for source, target in pairs]))
        shuffled = [(pairs[n][0], pairs[(n + by + 1) % held][1]) for by in range(_SHUFFLES) for n in range(held)]
        real, false = (np.concatenate([*map(self._features, blocks(some))]) for some in (pairs[:held], shuffled))
        both = np.concatenate([real, false])
        self._mean, self._spread = both.mean(0), both.std(0) + 1e-6
        self._weights, self._noise = _fit(self._terms(real), self._terms(false))

    def misaligned(self, block: Block) -> np.ndarray:
        """The log odds that each pair is."""
        return np.log(self._noise / (1 - self._noise)) - self._terms(self._features(block)) @ self._weights

    def _terms(self, features: np.ndarray) -> np.ndarray:
        return np.column_stack([np.full(len(features), 10.0), (features - self._mean) / self._spread])

    def _features(self, block: Block) -> np.ndarray:
        words = block[0].stems(), block[1].stems()
        size = np.sqrt(words[0].sizes + words[1].sizes + 1)
        evidence = self._lexicon.evidence(*words, among(block, self._learnt))
        good, bad = evidence[0] + evidence[2], evidence[1] + evidence[3]
        found = [good / size, bad / size, good / size**2, bad / size**2, np.log1p(good), np.log(size)]
        # Names and cognates are spelt alike, and translators keep numbers and punctuation.
        for one, other in ([side.ngrams(3) for side in block], [side.signs() for side in block]):
            same = one.sums(one.shared(other))
            found += [same / (np.minimum(one.sizes, other.sizes) + 1), np.log1p(one.sizes + other.sizes - 2 * same)]
        lengths = np.array([[len(text) for text in side.texts] for side in block])
        unequal = np.abs(np.log(lengths[0] / lengths[1]) - self._ratio)
        found += [unequal, unequal * np.log(lengths.sum(0))]
        lower = np.array([[text[0].islower() for text in side.texts] for side in block])
        found.append(lower[0] != lower[1])
        return np.column_stack(found)


def _fit(real: np.ndarray, false: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights that give the log likelihood ratio of a true pair, and the share of `real` that is none, by EM."""
    terms, weights, noise = np.concatenate([real, false]), np.zeros(real.shape[1]), 0.05
    labels, trust = np.arange(len(terms)) < len(real), np.ones(len(real))
    for turn in range(30):
        counts = np.concatenate([trust, np.full(len(false), trust.sum() / len(false))])
        chance = _sigmoid(terms @ weights)
        curvature = (terms.T * counts * chance * (1 - chance)) @ terms + _RIDGE * np.eye(len(weights))
        weights = weights + np.linalg.solve(curvature, terms.T @ (counts * (labels - chance)) - _RIDGE * weights)
        if turn >= 5:
            trust = _sigmoid(real @ weights + np.log((1 - noise) / noise))
            noise = float(np.clip(1 - trust.mean(), 0.002, 0.5))
    return weights, noise


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(odds / 2)
