"""Lines as sets of hashed words or character n-grams, end to end, so that NumPy can judge many at once."""

import dataclasses
import functools
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

BITS = 20
MAX_CHARACTERS = 400  # of a line; the rest would cost time and tell no more

# Thai and Lao, Tibetan and Burmese, Khmer, kana, and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff"
# Python's \w leaves out marks, which are the vowels of Indic scripts.
_ALL_LETTERS = "".join(x for x in map(chr, range(2**16)) if unicodedata.category(x)[0] in "LM")
_LETTERS = re.sub(f"[{_UNSPACED}]", "", _ALL_LETTERS)
_WORD = re.compile(f"[{_LETTERS}]+")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_SIGN = re.compile(f"[0-9]+|[^ {_LETTERS}{_UNSPACED}]")
_STEM = 5


@dataclasses.dataclass(frozen=True)
class Bags:
    """The distinct items of each line."""

    lines: np.ndarray  # sorted
    ids: np.ndarray  # below 2**BITS
    count: int

    @classmethod
    def from_keys(cls, keys: np.ndarray, count: int) -> "Bags":
        keys = np.sort(keys)
        keys = keys[np.diff(keys, prepend=-1) != 0]
        return cls(keys >> BITS, keys & (2**BITS - 1), count)

    @classmethod
    def of(cls, lines: Sequence[Sequence[str]]) -> "Bags":
        ids = np.fromiter(map(zlib.crc32, map(str.encode, itertools.chain.from_iterable(lines))), np.int64)
        numbers = np.repeat(np.arange(len(lines)), np.fromiter(map(len, lines), np.int64))
        return cls.from_keys(numbers << BITS | ids % 2**BITS, len(lines))

    @property
    def keys(self) -> np.ndarray:
        return self.lines << BITS | self.ids

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.lines, minlength=self.count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of a value for each item, by line."""
        return np.bincount(self.lines, values, self.count)

    def counts(self) -> np.ndarray:
        """How many lines hold each id."""
        return np.bincount(self.ids, minlength=2**BITS).astype(np.float32)

    def shared(self, other: "Bags") -> np.ndarray:
        """For each item, whether the same line of `other` holds it."""
        keys, others = self.keys, np.append(other.keys, np.iinfo(np.int64).max)
        return others[np.searchsorted(others, keys)] == keys


class Line(NamedTuple):
    """What the checks read of one side of a pair."""

    text: str
    cased: tuple[str, ...]  # words. In a script without spaces, each character with the next
    words: tuple[str, ...]  # those in lower case

    @classmethod
    def of(cls, text: str) -> "Line":
        plain = text[:MAX_CHARACTERS].replace("_", "").replace("~", "").replace("&", "")  # accelerators split words
        cased = _WORD.findall(plain)
        if not plain.isascii():
            cased += [run[n : n + 2] for run in _UNSPACED_RUN.findall(plain) for n in range(len(run))]
        return cls(text, tuple(cased), tuple(" ".join(cased).lower().split()))


Pair = tuple[Line, Line]


def words(lines: Iterable[Line]) -> Bags:
    return Bags.of([line.words for line in lines])


def signs(lines: Iterable[Line]) -> Bags:
    """Numbers and punctuation."""
    return Bags.of([_SIGN.findall(line.text, 0, MAX_CHARACTERS) for line in lines])


def stems(lines: Iterable[Line]) -> Bags:
    """The start of each word, which outlasts inflection, and the end of a long one, which may be a compound."""
    return Bags.of(
        [[x[:_STEM] for x in line.words] + [x[-_STEM:] for x in line.words if len(x) > _STEM + 2] for line in lines]
    )


def ngrams(lines: Sequence[Line], size: int) -> Bags:
    text = "".join(f" {' '.join(line.words)} \n" for line in lines)
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.uint64)
    numbers = np.cumsum(codes == 10) - (codes == 10)
    count = max(0, len(codes) - size)
    hashes = np.zeros(count, np.uint64)
    for offset in range(size):
        hashes = (hashes + codes[offset : offset + count]) * np.uint64(0x9E3779B97F4A7C15)
    keys = numbers[:count] << BITS | (hashes >> np.uint64(64 - BITS)).astype(np.int64)
    return Bags.from_keys(keys[numbers[:count] == numbers[size:]], len(lines))
