"""Finds the source that is most like a text, among any number of them."""

import array
import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz.distance import Indel, Levenshtein

from xendec_tf.text.languages import UNSPACED

_WORD = regex.compile(rf"[\w--[{UNSPACED}]]+|\S", regex.VERSION1)
_LONGEST = 5000  # characters; comparing takes quadratic time
_POSTINGS = 50_000  # that one look-up reads, from its rarest word on
_CANDIDATES = 100
_ALMOST = 0.99  # only an exact match has 1


class Match(NamedTuple):
    source: str
    share: float  # of words and signs that need no edit


def match(text: str, source: str) -> Match:
    """By the edit distance over words, without regard to case."""
    return Match(source, _share(words_of(text), source))


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower()) if len(text) <= _LONGEST else []


def _share(words: list[str], source: str) -> float:
    return min(Levenshtein.normalized_similarity(words, words_of(source)), _ALMOST) if words else 0.0


def best(text: str, matches: Iterable[Match]) -> Match:
    """Of equal matches, the one with the most letters in common; and of those, the first."""
    return max(matches, key=lambda x: (x.share, Indel.normalized_similarity(text, x.source)), default=Match("", 0.0))


class Index:
    """Lists the sources that hold each word. Those that share most of a text's rarer words are compared with it."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.sources = list(sources)
        numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        held, sizes = array.array("i"), array.array("i")
        for source in self.sources:
            words = set(words_of(source))
            held.extend(map(numbers.__getitem__, words))
            sizes.append(len(words))
        self._numbers = dict(numbers)
        self._sizes = np.array(sizes)
        self._postings = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[np.argsort(held, kind="stable")]
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(held))])

    def nearest(self, text: str) -> Match:
        words = words_of(text)
        sources = [self.sources[row] for row in self._candidates(words)]
        return best(text, (Match(source, _share(words, source)) for source in sources))

    def _candidates(self, words: list[str]) -> list[int]:
        known = [self._numbers[word] for word in dict.fromkeys(words) if word in self._numbers]
        lists = sorted((self._postings[self._starts[number] : self._starts[number + 1]] for number in known), key=len)
        if not lists:
            return []
        read = max(1, int(np.searchsorted(np.cumsum(list(map(len, lists))), _POSTINGS)))
        rows, shared = np.unique(np.concatenate(lists[:read])[:_POSTINGS], return_counts=True)
        size = len(set(words))
        promise = shared / (size + np.abs(self._sizes[rows] - size))
        return rows[np.argsort(-promise, kind="stable")[:_CANDIDATES]].tolist()
