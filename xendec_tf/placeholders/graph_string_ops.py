"""`StringOps` on tensors, with only such ops as stock TF Serving has."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from xendec_tf.placeholders.string_ops import CUT, Column, Ints, Mask, Result, Same, StringOps, Strings
from xendec_tf.text import graph


@functools.lru_cache(maxsize=16)
def _traced(function: Callable[..., Any], *dtypes: tf.DType) -> Any:
    ops, specs = GraphStringOps(), [tf.TensorSpec([None], dtype) for dtype in dtypes]
    return tf.function(lambda *columns: function(ops, *columns), autograph=False).get_concrete_function(*specs)


class Varying(tuple):
    """A setting, such as a language, with a value for each direction that one graph serves."""


class GraphStringOps(StringOps):
    def __init__(self, direction: tf.Tensor | None = None) -> None:
        self._direction = direction  # a scalar, which chooses among the values of each `Varying` setting

    def switch(self, work: Callable[..., Result], *settings: Any, key: Callable[..., Hashable] | None = None) -> Result:
        if not isinstance(settings[0], Varying):
            return work(*settings)
        cases = list(zip(*settings, strict=True))
        keys = [key(*case) for case in cases] if key else cases
        branches = {name: functools.partial(work, *case) for name, case in zip(keys, cases, strict=True)}
        if len(branches) == 1:
            return work(*cases[0])
        return tf.switch_case(tf.gather(list(map(list(branches).index, keys)), self._direction), [*branches.values()])

    def call(self, function: Callable[..., Any], *columns: Column) -> Any:
        return _traced(function, *(column.dtype for column in columns))(*columns)

    def strings(self, values: Sequence[str]) -> Strings:
        return tf.constant(list(values), tf.string)

    def valid(self, strings: Strings) -> Strings:
        return tf.strings.unicode_transcode(strings, "UTF-8", "UTF-8")

    def replace(self, strings: Strings, pattern: str, rewrite: str) -> Strings:
        return tf.strings.regex_replace(strings, pattern, rewrite)

    def has(self, strings: Strings, pattern: str) -> Mask:
        return tf.strings.regex_full_match(strings, f"(?s:.*)(?:{pattern})(?s:.*)")

    def matches(self, strings: Strings, pattern: str) -> Mask:
        return tf.strings.regex_full_match(strings, pattern)

    def none(self, mask: Mask) -> bool:
        return False

    def contains(self, strings: Strings, parts: Strings) -> Mask:
        def holds(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return tf.size(tf.raw_ops.StringSplitV2(input=pair[0][None], sep=pair[1], maxsplit=1).values) > 1

        return tf.map_fn(holds, (strings, parts), fn_output_signature=tf.bool)

    def split(self, strings: Strings) -> tuple[Strings, Ints]:
        places, pieces, _ = tf.raw_ops.StringSplitV2(input=strings, sep=CUT)
        return pieces, places[:, 0]

    def join(self, pieces: Strings, rows: Ints, like: Column) -> Strings:
        return tf.reshape(tf.strings.unsorted_segment_join(pieces, rows, tf.size(like)), [-1])

    def lower(self, strings: Strings) -> Strings:
        return tf.strings.lower(strings, "utf-8")

    def upper(self, strings: Strings) -> Strings:
        return tf.strings.upper(strings, "utf-8")

    def normalise(self, strings: Strings) -> Strings:
        return graph.normalise(strings)

    def str_len(self, strings: Strings) -> Ints:
        return tf.cast(tf.strings.length(strings, unit="UTF8_CHAR"), tf.int64)

    def to_digits(self, numbers: Ints) -> Strings:
        return tf.strings.as_string(numbers)

    def from_digits(self, strings: Strings) -> Ints:
        return tf.strings.to_number(strings, tf.int64)

    def index(self, keys: Sequence[str], strings: Strings) -> Ints:
        # A hash table would need an initialiser, and this needs none.
        places = tf.unique(tf.concat([self.strings(keys), strings], 0), tf.int64).idx[len(keys) :]
        return self.where(places < len(keys), places, -1)

    def where(self, mask: Mask, chosen: Same | str | int, other: Same | str | int) -> Same:
        return tf.where(mask, *(tf.constant(x, tf.int64) if isinstance(x, int) else x for x in (chosen, other)))

    def take(self, column: Same, places: Ints) -> Same:
        return tf.raw_ops.GatherV2(params=column, indices=places, axis=0)

    def concatenate(self, *columns: Same) -> Same:
        return tf.concat(columns, 0)

    def place(self, column: Same, mask: Mask, values: Same) -> Same:
        return tf.raw_ops.TensorScatterUpdate(tensor=column, indices=tf.where(mask), updates=values)

    def compress(self, column: Same, mask: Mask) -> Same:
        return tf.raw_ops.GatherNd(params=column, indices=tf.where(mask))

    def arange(self, column: Column) -> Ints:
        return tf.range(tf.size(column, tf.int64))

    def flatnonzero(self, mask: Mask) -> Ints:
        return tf.reshape(tf.where(mask), [-1])

    def exclusive_cumsum(self, numbers: Ints) -> Ints:
        return tf.cumsum(numbers, exclusive=True)

    def argsort(self, keys: Ints) -> Ints:
        # Of equal values, top_k gives the earlier first.
        return tf.cast(tf.math.top_k(-keys, tf.size(keys)).indices, tf.int64)

    def searchsorted(self, ascending: Ints, keys: Ints) -> Ints:
        return tf.raw_ops.LowerBound(sorted_inputs=ascending[None], values=keys[None], out_type=tf.int64)[0]

    def cast(self, mask: Mask) -> Ints:
        return tf.cast(mask, tf.int64)
