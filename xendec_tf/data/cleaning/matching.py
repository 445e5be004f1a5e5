"""Whether two lines are a pair: a logistic regression that tells the corpus's own pairs from shuffled ones."""

from collections.abc import Sequence

import numpy as np

from xendec_tf.data.cleaning.bags import Pair, ngrams, signs, stems
from xendec_tf.data.cleaning.lexicon import Lexicon
from xendec_tf.text.reader import chunks

MIN_PAIRS = 300
_HELD_PAIRS = 4000
_SHUFFLES = 2
_RIDGE = 1.0


class Matcher:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        """Learns from at least MIN_PAIRS pairs in random order, of which some may be misaligned."""
        held = min(max(len(pairs) // 8, MIN_PAIRS // 3), _HELD_PAIRS)
        self._learnt = {(source.text, target.text) for source, target in pairs[held:]}
        blocks = [(stems(x for x, _ in block), stems(y for _, y in block)) for block in chunks(pairs[held:], 2000)]
        self._lexicon = Lexicon(blocks)
        self._ratio = np.median([np.log(len(source.text) / len(target.text)) for source, target in pairs])
        shuffled = [(pairs[n][0], pairs[(n + by + 1) % held][1]) for by in range(_SHUFFLES) for n in range(held)]
        real, false = self._features(pairs[:held]), self._features(shuffled)
        both = np.concatenate([real, false])
        self._mean, self._spread = both.mean(0), both.std(0) + 1e-6
        self._weights, self._noise = _fit(self._terms(real), self._terms(false))

    def misaligned(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The log odds that each pair is."""
        return np.log(self._noise / (1 - self._noise)) - self._terms(self._features(pairs)) @ self._weights

    def _terms(self, features: np.ndarray) -> np.ndarray:
        return np.column_stack([np.full(len(features), 10.0), (features - self._mean) / self._spread])

    def _features(self, pairs: Sequence[Pair]) -> np.ndarray:
        sides = [source for source, _ in pairs], [target for _, target in pairs]
        learnt = np.array([(source.text, target.text) in self._learnt for source, target in pairs])
        words = stems(sides[0]), stems(sides[1])
        size = np.sqrt(words[0].sizes + words[1].sizes + 1)
        evidence = self._lexicon.evidence(*words, learnt)
        good, bad = evidence[0] + evidence[2], evidence[1] + evidence[3]
        found = [good / size, bad / size, good / size**2, bad / size**2, np.log1p(good), np.log(size)]
        # Names and cognates are spelt alike, and translators keep numbers and punctuation.
        for one, other in ([ngrams(side, 3) for side in sides], [signs(side) for side in sides]):
            same = one.sums(one.shared(other))
            found += [same / (np.minimum(one.sizes, other.sizes) + 1), np.log1p(one.sizes + other.sizes - 2 * same)]
        lengths = np.array([[len(line.text) for line in side] for side in sides])
        unequal = np.abs(np.log(lengths[0] / lengths[1]) - self._ratio)
        found += [unequal, unequal * np.log(lengths.sum(0))]
        found.append(np.array([source.text[0].islower() != target.text[0].islower() for source, target in pairs]))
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
