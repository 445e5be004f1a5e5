"""Which language a line is in: by the corpus's own two sides, and by py3langid for any third or for a server."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import py3langid

from xendec_tf.cleaning.features import Bags, Block, Features, Text, among, blocks, table
from xendec_tf.text import languages
from xendec_tf.text.reader import chunks

log = logging.getLogger(__name__)

_SMOOTHING = 0.5
_GRAM = 4
_OTHER_CASE = 2.0  # the most evidence, in nats, that counts of "windows" can give about "Windows"
_NEUTRAL = 0.3  # a word with smaller log odds belongs to both languages
_NAME_WORDS = 3  # the most words in a name
_DOUBT = 1.0  # only a line with a lower `foreign` score teaches which words are familiar
_FEW_NEW = 0.34  # a line with no more new words is not worth py3langid's time
_TRAINING_PAIRS = 10_000
_LABELS = {"nb": "no", "fil": "tl"}  # py3langid's, where they differ
_SAMPLE = 2000  # characters that tell a text's language


def _label(code: str) -> str:
    return _LABELS.get(languages.primary(code), languages.primary(code))


def detect(text: str, codes: Sequence[str]) -> dict[str, float]:
    """The probability of each code's language, likeliest first, given that the text is in one of them.

    A language that py3langid does not know counts as the likeliest of those that are not offered.
    """
    text = text[:_SAMPLE]
    scores = dict(py3langid.rank(text))
    offered = set(map(_label, codes))
    unknown = max((score for label, score in scores.items() if label not in offered), default=min(scores.values()))
    own = {label: scores.get(label, unknown) for label in offered}
    # Overlapping n-grams repeat their evidence, which py3langid tempers likewise.
    odds = {label: math.exp((x - max(own.values())) / math.sqrt(len(text.encode()) or 1)) for label, x in own.items()}
    script = languages.script_of_text(text)
    ranked = sorted(codes, key=lambda code: (-odds[_label(code)], languages.script(code) != script))
    return {code: odds[_label(code)] / sum(odds.values()) for code in ranked}


class SideClassifier:
    """Naive Bayes over words and over n-grams, of the source's language against the target's."""

    def __init__(self, pairs: Sequence[Text]) -> None:
        self._learnt = set(map(hash, pairs))
        self._words, self._cased, self._grams = ((table(), table()) for _ in range(3))
        for block in blocks(pairs):
            for side, features in enumerate(block):
                features.words.count_in(self._words[side])
                Bags.of(features.lines, features.cased_ids, features.count).count_in(self._cased[side])
                features.ngrams(_GRAM).count_in(self._grams[side])

    def swapped(self, block: Block) -> np.ndarray:
        """How much likelier each pair is the other way round, in nats. What a pair itself taught is taken out."""
        learnt = among(block, self._learnt)
        odds = np.zeros(block[0].count)
        # A character stands in several n-grams, so they say the same thing that many times.
        for counts, both, weight in (
            (self._words, [side.words for side in block], 1),
            (self._grams, [side.ngrams(_GRAM) for side in block], 1 / _GRAM),
        ):
            for side, (own, other) in enumerate((both, both[::-1])):
                here = counts[side][own.ids] - learnt[own.lines]
                there = counts[1 - side][own.ids]
                odds += weight * own.sums(np.log((there + _SMOOTHING) / (here + _SMOOTHING)) * ~own.shared(other))
        return odds

    def source_odds(self, features: Features) -> np.ndarray:
        """How much more the words belong to the source than to the target, in nats. A term belongs to both or none."""
        lower, cased = (
            np.log((source[ids] + _SMOOTHING) / (target[ids] + _SMOOTHING))
            for (source, target), ids in ((self._words, features.ids), (self._cased, features.cased_ids))
        )
        odds = (lower.clip(-_OTHER_CASE, _OTHER_CASE) + cased) / 2
        sizes = features.sums()
        # A name, as "New York": a few capitalised words, of which one is the same in both languages.
        titled = (sizes <= _NAME_WORDS) & (features.sums(features.capitalised) == sizes)
        return features.sums(odds) * ~(titled & (features.sums(np.abs(odds) < _NEUTRAL) > 0))


class LanguageIdentifier:
    """Finds lines of one side that are in another language."""

    def __init__(self, language: str, side: int, pairs: Sequence[Text]) -> None:
        self._side = side
        self._label = _label(language)
        self._familiar = table()
        self._active = self._label in dict(py3langid.rank(""))
        if not self._active:
            log.warning("--clean cannot identify %s, so it finds only the faults that the corpus shows", language)
            return
        agreed = 0
        pairs = pairs[:_TRAINING_PAIRS]
        for block in (block for few in chunks(pairs, 250) for block in blocks(few)):
            native = self.foreign(block) < _DOUBT
            own = block[side]
            agreed += native.sum()
            self._familiar[own.ids[self._judged(block) & native[own.lines]]] = 1
        if agreed < len(pairs) / 4:
            self._active = False
            log.warning(
                "most %s lines do not look like %s, so --clean does not check their language. "
                "Are --source_lang and --target_lang right?",
                "target" if side else "source",
                language,
            )

    def foreign(self, block: Block) -> np.ndarray:
        """py3langid's margin, which errs on short lines, times the share of words that are new to this side."""
        own = block[self._side]
        judged = self._judged(block)
        scores = np.zeros(own.count)
        new = own.sums(judged & (self._familiar[own.ids] == 0)) / np.maximum(own.sums(judged), 1)
        for line, text in own.spelt(judged & (new > _FEW_NEW)[own.lines] & self._active).items():
            if py3langid.classify(text)[0] != self._label:
                ranked = py3langid.rank(text)
                scores[line] = new[line] * (ranked[0][1] - dict(ranked)[self._label]) / len(text) ** 0.5
        return scores

    def _judged(self, block: Block) -> np.ndarray:
        """Words that stand on both sides are names or code, and say nothing of the language."""
        return ~block[1 - self._side].words.holds(block[self._side].lines, block[self._side].ids)
