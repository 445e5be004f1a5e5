"""Which language a line is in: by the corpus's own two sides, and by py3langid for any third."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np
import py3langid

from xendec_tf.data.cleaning.bags import Bags, Line, Pair, ngrams, words
from xendec_tf.text import languages
from xendec_tf.text.reader import chunks

log = logging.getLogger(__name__)

_SMOOTHING = 0.5
_GRAM = 4
_OTHER_CASE = 2.0  # the most that "windows" says of "Windows", in nats
_NEUTRAL = 0.3
_DOUBT = 1.0
_FEW_NEW = 0.34  # a line with no more new words is not worth the time
_TEACHERS = 10_000
_LABELS = {"nb": "no", "fil": "tl"}  # py3langid's, where they differ


class Sides:
    """Naive Bayes over words and over n-grams, of the source's language against the target's."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        sides = [source for source, _ in pairs], [target for _, target in pairs]
        self._learnt = {(source.text, target.text) for source, target in pairs}
        self._words, self._cased, self._grams = (
            [sum((bags(block).counts() for block in chunks(side, 5000)), bags([]).counts()) for side in sides]
            for bags in (words, _cased_words, _grams)
        )

    def swapped(self, pairs: Sequence[Pair]) -> np.ndarray:
        """How much likelier each pair is the other way round, in nats. What a pair itself taught is taken out."""
        sides, odds = ([source for source, _ in pairs], [target for _, target in pairs]), np.zeros(len(pairs))
        learnt = np.array([(source.text, target.text) in self._learnt for source, target in pairs], bool)
        # A character stands in several n-grams, so they say the same thing that many times.
        for counts, bags, weight in ((self._words, words, 1), (self._grams, _grams, 1 / _GRAM)):
            both = bags(sides[0]), bags(sides[1])
            for side, (own, other) in enumerate((both, both[::-1])):
                here, there = counts[side][own.ids] - learnt[own.lines], counts[1 - side][own.ids]
                odds += weight * own.sums(np.log((there + _SMOOTHING) / (here + _SMOOTHING)) * ~own.shared(other))
        return odds

    def lean(self, lines: Sequence[Line]) -> np.ndarray:
        """How much more the words belong to the source than to the target, in nats. A name belongs to both or none."""
        each = [Line.of(word) for line in lines for word in line.cased]
        leans = np.split(self._lean(each), np.cumsum([len(line.cased) for line in lines], dtype=int))
        return np.array([0 if _is_name(line, own) else own.sum() for line, own in zip(lines, leans, strict=False)])

    def _lean(self, lines: Sequence[Line]) -> np.ndarray:
        found = []
        for (source, target), bags, limit in (
            (self._words, words(lines), _OTHER_CASE),
            (self._cased, _cased_words(lines), np.inf),
        ):
            ratio = (source[bags.ids] + _SMOOTHING) / (target[bags.ids] + _SMOOTHING)
            found.append(bags.sums(np.log(ratio).clip(-limit, limit)))
        return np.mean(found, 0)


def _is_name(line: Line, leans: np.ndarray) -> bool:
    """As "New York": a few capitalised words, of which one is the same in both languages."""
    return 1 < len(leans) <= 3 and not any(x[0].islower() for x in line.cased) and np.abs(leans).min() < _NEUTRAL


def _cased_words(lines: Sequence[Line]) -> Bags:
    return Bags.of([line.cased for line in lines])


def _grams(lines: Sequence[Line]) -> Bags:
    return ngrams(lines, _GRAM)


class Identifier:
    """Finds lines of one side that are in another language."""

    def __init__(self, language: str, side: int, pairs: Sequence[Pair]) -> None:
        primary = languages.primary(language)
        self._side, self._label = side, _LABELS.get(primary, primary)
        self._familiar: set[str] = set()
        self._active = self._label in dict(py3langid.rank(""))
        if not self._active:
            log.warning("--clean cannot identify %s, so it finds only the faults that the corpus shows", language)
            return
        agreed = 0
        for pair in pairs[:_TEACHERS]:
            if self.foreign(pair) < _DOUBT:
                agreed += 1
                self._familiar.update(self._judged(pair))
        if agreed < len(pairs[:_TEACHERS]) / 4:
            self._active = False
            log.warning(
                "most %s lines do not look like %s, so --clean does not check their language. "
                "Are --source_lang and --target_lang right?",
                *(("source", "target")[side], language),
            )

    def foreign(self, pair: Pair) -> float:
        """py3langid's margin, which errs on short lines, times the share of words that are new to this side."""
        judged = self._judged(pair)
        new = 1 - sum(map(self._familiar.__contains__, judged)) / len(judged) if judged else 0
        if not self._active or new <= _FEW_NEW or py3langid.classify(text := " ".join(judged))[0] == self._label:
            return 0.0
        ranked = py3langid.rank(text)
        return new * (ranked[0][1] - dict(ranked)[self._label]) / len(text) ** 0.5

    def _judged(self, pair: Pair) -> list[str]:
        """Words that stand on both sides are names or code, and say nothing of the language."""
        return list(itertools.filterfalse(set(pair[1 - self._side].words).__contains__, pair[self._side].words))
