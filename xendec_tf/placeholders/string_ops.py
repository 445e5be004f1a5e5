"""The operations that protection is written in, on NumPy arrays. `GraphStringOps` has them on tensors.

So the rules are stated once, and run both without TensorFlow and inside a SavedModel. A column is one-dimensional, and
holds strings, int64 or bool. Arithmetic, comparisons and `+` on strings are the columns' own. An operation with the
name of a NumPy function does what that does.

There are no loops. To work on parts of strings, cut all the strings into one column of pieces, with the row that each
piece came from:

    >>> ops = StringOps()
    >>> texts = ops.strings(["a 1 b 2", "c 3"])
    >>> parts = ops.cut(texts, "[0-9]")
    >>> digits, rows = ops.found(parts)
    >>> digits.tolist(), rows.tolist()
    (['1', '2', '3'], [0, 0, 1])
    >>> ops.rejoin(parts, digits + "0", texts).tolist()
    ['a 10 b 20', 'c 30']
"""

import functools
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import re2
from numpy.typing import NDArray

from xendec_tf.text.reader import normalise

# The types are NumPy's. A graph's tensors pass for them.
Strings = NDArray[np.object_]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Column = Strings | Ints | Mask
Same = TypeVar("Same", Strings, Ints, Mask)
Result = TypeVar("Result")

CUT = "\0"  # no text holds it, so it can mark where to split
AROUND = f"{CUT}\\0{CUT}"  # rewrites a match as a piece of its own
_SURROGATE = "\ud800"  # no valid text holds it
_ONE_CHARACTER = re.compile(r"\[[^\x00-,.-\x7f]+\]|[^\x00-\x7f]")  # such as the class of the stand-ins


class Parts(NamedTuple):
    """Strings cut into pieces."""

    pieces: Strings
    rows: Ints  # the string that each piece is of; ascending
    found: Mask  # whether the piece is a match, or the text between two


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str, by_line: bool, groups: bool) -> Any:
    """`by_line`, it treats each line as a string of its own. One search through many costs far less than many."""
    options = re2.Options()
    options.log_errors = False  # it reports each time that it falls back on a slower search
    options.never_nl = by_line
    options.never_capture = not groups
    if by_line:
        pattern = "(?m)" + re.sub(r"\\.", lambda x: {r"\A": "^", r"\z": "$"}.get(x[0], x[0]), pattern)
    return re2.compile(pattern.encode(), options)


def _by_line(
    strings: Strings,
    pattern: str,
    groups: bool,
    together: Callable[[Any, bytes], Any],
    alone: Callable[[Any, bytes], Any],
) -> list[Any]:
    """`together` answers for all the strings of one line at once, and `alone` for one of the others."""
    texts = strings.tolist()
    lines = [x for x in texts if "\n" not in x]
    answers = together(_compiled(pattern, True, groups), "\n".join(lines).encode()) if lines else []
    if len(lines) == len(texts):
        return answers
    compiled = _compiled(pattern, False, groups)
    remaining = iter(answers)
    return [alone(compiled, x.encode()) if "\n" in x else next(remaining) for x in texts]


def _matching_lines(compiled: Any, text: bytes) -> list[bool]:
    found, start, line = [False] * (text.count(b"\n") + 1), 0, 0
    while match := compiled.search(text, start):
        line += text.count(b"\n", start, match.start())
        found[line] = True
        start, line = text.find(b"\n", match.end()) + 1, line + 1
        if not start:
            break
    return found


class StringOps:
    # What each kind of column must supply.

    def call(self, function: Callable[..., Any], *columns: Column) -> Any:
        """`function(self, *columns)`. A graph holds the function once, however often it is called."""
        return function(self, *columns)

    def switch(self, work: Callable[..., Result], *settings: Any, key: Callable[..., Hashable] | None = None) -> Result:
        """`work(*settings)`. All code that looks at a language goes through this, since in a graph it may vary.

        A graph holds `work` once for each value of `key(*settings)`, or else of the settings.
        """
        return work(*settings)

    def strings(self, values: Sequence[str]) -> Strings:
        return np.array(values, object)

    def valid(self, strings: Strings) -> Strings:
        """With a replacement for what UTF-8 cannot hold."""
        return self.strings([x.encode(errors="replace").decode() for x in strings.tolist()])

    def replace(self, strings: Strings, pattern: str, rewrite: str) -> Strings:
        """Every match, of which none may be empty. In `rewrite`, \\0 to \\9 are groups."""
        if len(strings) and _ONE_CHARACTER.fullmatch(pattern):  # Python's own engine is ten times as fast a match
            text = re.sub(pattern, rewrite.replace("\\0", "\\g<0>"), _SURROGATE.join(strings.tolist()))
            return self.strings(text.split(_SURROGATE))
        steps = [int(x) if index % 2 else x.encode() for index, x in enumerate(re.split(r"\\(\d)", rewrite)) if x]

        def replaced(compiled: Any, text: bytes) -> str:
            pieces, end = [], 0
            for match in compiled.finditer(text):
                pieces.append(text[end : match.start()])
                pieces += [x if isinstance(x, bytes) else text[slice(*match.span(x))] for x in steps]
                end = match.end()
            return b"".join([*pieces, text[end:]]).decode()

        groups = any(isinstance(x, int) and x > 0 for x in steps)
        return self.strings(_by_line(strings, pattern, groups, lambda *x: replaced(*x).split("\n"), replaced))

    def has(self, strings: Strings, pattern: str) -> Mask:
        found = _by_line(strings, pattern, False, _matching_lines, lambda x, text: bool(x.search(text)))
        return np.array(found, bool)

    def none(self, mask: Mask) -> bool:
        """Whether the mask is known to hold nowhere, so that work can be skipped. A graph never knows."""
        return not np.count_nonzero(mask)

    def contains(self, strings: Strings, parts: Strings) -> Mask:
        return np.array([part in string for string, part in zip(strings, parts, strict=True)], bool)

    def split(self, strings: Strings) -> tuple[Strings, Ints]:
        """The pieces between CUTs, and their rows."""
        texts = strings.tolist()
        rows = np.repeat(np.arange(len(texts)), [x.count(CUT) + 1 for x in texts])
        return self.strings(CUT.join(texts).split(CUT) if texts else []), rows

    def join(self, pieces: Strings, rows: Ints, like: Column) -> Strings:
        """One string for each row of `like`. The rows ascend."""
        texts = pieces.tolist()
        ends = np.searchsorted(rows, np.arange(len(like) + 1)).tolist()
        return self.strings(["".join(texts[start:end]) for start, end in itertools.pairwise(ends)])

    def lower(self, strings: Strings) -> Strings:
        return self.strings([x.lower() for x in strings.tolist()])

    def upper(self, strings: Strings) -> Strings:
        return self.strings([x.upper() for x in strings.tolist()])

    def normalise(self, strings: Strings) -> Strings:
        return self.strings([x and normalise(x) for x in strings.tolist()])

    def str_len(self, strings: Strings) -> Ints:
        """In characters."""
        return np.fromiter(map(len, strings), np.int64, len(strings))

    def to_digits(self, numbers: Ints) -> Strings:
        return self.strings([str(x) for x in numbers.tolist()])

    def from_digits(self, strings: Strings) -> Ints:
        return np.fromiter(map(int, strings), np.int64, len(strings))

    def index(self, keys: Sequence[str], strings: Strings) -> Ints:
        """The place of each string among the keys, which all differ; or -1."""
        places = {key: place for place, key in enumerate(keys)}
        return np.array([places.get(x, -1) for x in strings.tolist()], np.int64)

    def where(self, mask: Mask, chosen: Same | str | int, other: Same | str | int) -> Same:
        return np.where(mask, *(np.array(x, object) if isinstance(x, str) else x for x in (chosen, other)))

    def take(self, column: Same, places: Ints) -> Same:
        return column[places]

    def concatenate(self, *columns: Same) -> Same:
        return np.concatenate(columns)

    def arange(self, column: Column) -> Ints:
        """0, 1, 2, ... as many."""
        return np.arange(len(column))

    def flatnonzero(self, mask: Mask) -> Ints:
        return mask.nonzero()[0]

    def exclusive_cumsum(self, numbers: Ints) -> Ints:
        return np.cumsum(numbers) - numbers

    def argsort(self, keys: Ints) -> Ints:
        """The places that sort the keys. Equal keys keep their order."""
        return np.argsort(keys, kind="stable")

    def searchsorted(self, ascending: Ints, keys: Ints) -> Ints:
        """How many are below each key."""
        return np.searchsorted(ascending, keys)

    def cast(self, mask: Mask) -> Ints:
        """To 0 and 1."""
        return mask.astype(np.int64)

    def compress(self, column: Same, mask: Mask) -> Same:
        """The entries where the mask holds."""
        return column[mask]

    def place(self, column: Same, mask: Mask, values: Same) -> Same:
        """The column with `values`, one after another, where the mask holds."""
        placed = column.copy()
        placed[mask] = values
        return placed

    # What is built on those.

    def apply_where(self, mask: Mask, change: Callable[[Strings], Strings], strings: Strings) -> Strings:
        """The strings, with `change` made to those where the mask holds."""
        if self.none(mask):
            return strings
        return self.place(strings, mask, change(self.compress(strings, mask)))

    def replace_in(self, mask: Mask, strings: Strings, pattern: str, rewrite: str) -> Strings:
        return self.apply_where(mask, lambda some: self.replace(some, pattern, rewrite), strings)

    def rewrite(self, strings: Strings, *rules: tuple[str, str]) -> Strings:
        """`replace` with each pattern and its rewrite in turn."""
        for pattern, rewrite in rules:
            strings = self.replace(strings, pattern, rewrite)
        return strings

    def has_in(self, mask: Mask, strings: Strings, pattern: str) -> Mask:
        """`mask & has(...)`, without reading the other strings."""
        if self.none(mask):
            return mask
        return self.place(mask, mask, self.has(self.compress(strings, mask), pattern))

    def matches(self, strings: Strings, pattern: str) -> Mask:
        """Whether the pattern matches each string whole."""
        return self.has(strings, rf"\A(?:{pattern})\z")

    def full(self, string: str, like: Column) -> Strings:
        return self.take(self.strings([string]), self.arange(like) * 0)

    def all_false(self, like: Column) -> Mask:
        return self.arange(like) < 0

    def count(self, keys: Ints, wanted: Ints) -> Ints:
        """How often each wanted key is among the keys."""
        ascending = self.take(keys, self.argsort(keys))
        return self.searchsorted(ascending, wanted + 1) - self.searchsorted(ascending, wanted)

    def any_in(self, mask: Mask, rows: Ints, like: Column) -> Mask:
        """For each row of `like`, whether the mask holds anywhere in it."""
        return self.count(self.compress(rows, mask), self.arange(like)) > 0

    def rank(self, keys: Ints) -> Ints:
        """How many equal keys come before each."""
        order = self.argsort(keys)
        ascending = self.take(keys, order)
        return self.take(self.arange(keys) - self.searchsorted(ascending, ascending), self.argsort(order))

    def parts(self, marked: Strings) -> Parts:
        """The CUTs come in pairs, round what counts as found."""
        pieces, rows = self.split(marked)
        return Parts(pieces, rows, (self.arange(rows) - rows) % 2 > 0)  # each string has an odd number of pieces

    def cut(self, strings: Strings, pattern: str, rewrite: str = AROUND) -> Parts:
        return self.parts(self.replace(strings, pattern, rewrite))

    def found(self, parts: Parts) -> tuple[Strings, Ints]:
        """The matches, and their rows."""
        places = self.flatnonzero(parts.found)
        return self.take(parts.pieces, places), self.take(parts.rows, places)

    def rejoin(self, parts: Parts, values: Strings, like: Column) -> Strings:
        """The strings again, with `values`, one after another, in place of the matches."""
        return self.join(self.place(parts.pieces, parts.found, values), parts.rows, like)

    def fill(self, strings: Strings, pattern: str, values: Strings) -> Strings:
        """The strings with `values`, one after another, in place of the matches."""
        if self.none(self.arange(values) >= 0):
            return strings
        return self.rejoin(self.cut(strings, pattern), values, strings)
