"""Says of each pair whether it is a copy, swapped, in the wrong language or misaligned."""

import itertools
import logging
import random
from collections.abc import Callable, Sequence

import numpy as np

from xendec_tf.data.cleaning.bags import Line, Pair
from xendec_tf.data.cleaning.matching import MIN_PAIRS, Matcher
from xendec_tf.data.cleaning.tongues import Identifier, Sides
from xendec_tf.data.filters import Text
from xendec_tf.text.reader import chunks

log = logging.getLogger(__name__)

SAMPLE_PAIRS = 100_000
_SAMPLE_LINKS = 30_000_000  # source words times target words, which is what learning costs
_BLOCK = 2000

# Each check drops a pair above its threshold. tools/measure_cleaning.py shows what they catch and cost.
_COPY, _COPY_OF_TARGET, _SWAPPED, _FOREIGN, _MISALIGNED = 1.75, 5.0, 3.0, 4.0, -2.0


class Cleaner:
    def __init__(self, sample: Sequence[Text], languages: tuple[str, str]) -> None:
        """Learns from distinct, normalised pairs that are not blank. Most of them must be good."""
        pairs, links = [], 0
        for source, target in random.Random(0).sample(sample, min(len(sample), SAMPLE_PAIRS)):
            pair = Line.of(source), Line.of(target)
            if pair[0].words != pair[1].words:
                pairs.append(pair)
            if (links := links + len(pair[0].words) * len(pair[1].words)) > _SAMPLE_LINKS:
                break
        self._identifiers = [Identifier(language, side, pairs) for side, language in enumerate(languages)]
        foreign = self._foreign(pairs)
        self._sides = Sides(list(itertools.compress(pairs, ~foreign)))
        swapped = self._swapped(pairs)
        sound = list(itertools.compress(pairs, ~(foreign | swapped)))
        self._matcher = Matcher(sound) if len(sound) >= MIN_PAIRS else None
        if not self._matcher:
            log.warning("--clean needs %d sound pairs to learn which are misaligned, and has %d", MIN_PAIRS, len(sound))
        texts = ((source.text, target.text) for source, target in pairs)
        self._verdicts = dict(zip(map(hash, texts), self._faults(pairs, swapped, foreign), strict=True))
        # The sample is filtered more than once, and judging is the slow part.
        self._verdicts.update(zip(map(hash, sample), self.reasons(sample), strict=True))

    def reasons(self, rows: Sequence[Text]) -> list[str]:
        """A key of `filters.REASONS` for each pair that is bad, and "" for the others."""
        found: dict[Text, str] = {}
        for block in chunks((row for row in rows if hash(row) not in self._verdicts), _BLOCK):
            pairs = {row: (Line.of(row[0]), Line.of(row[1])) for row in block}
            same = {row: pairs.pop(row)[0] for row, (one, other) in list(pairs.items()) if one.words == other.words}
            for row, lean in zip(same, self._sides.lean(list(same.values())), strict=True):
                found[row] = "copy" if lean > _COPY or lean < -_COPY_OF_TARGET else ""
            rest = list(pairs.values())
            found.update(zip(pairs, self._faults(rest, self._swapped(rest), self._foreign(rest)), strict=True))
        return [found[row] if row in found else self._verdicts[hash(row)] for row in rows]

    def _foreign(self, pairs: list[Pair]) -> np.ndarray:
        source, target = self._identifiers
        return np.array([source.foreign(pair) > _FOREIGN or target.foreign(pair) > _FOREIGN for pair in pairs], bool)

    def _swapped(self, pairs: list[Pair]) -> np.ndarray:
        return _by_blocks(self._sides.swapped, pairs) > _SWAPPED

    def _faults(self, pairs: list[Pair], swapped: np.ndarray, foreign: np.ndarray) -> list[str]:
        misaligned, open_ = np.zeros(len(pairs), bool), ~(swapped | foreign)
        if self._matcher:
            odds = _by_blocks(self._matcher.misaligned, list(itertools.compress(pairs, open_)))
            misaligned[open_] = odds > _MISALIGNED
        return np.select([swapped, foreign, misaligned], ["swapped", "language", "misaligned"], "").tolist()


def _by_blocks(score: Callable[[list[Pair]], np.ndarray], pairs: list[Pair]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(score, chunks(pairs, _BLOCK))])
