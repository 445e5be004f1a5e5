"""Stateless random draws: the same seed and name give the same numbers on every worker and after a restart."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_QUANTILES = 4096
_PHILOX_DRAWS = 4  # for each value of its counter
_SEEDING_KEY = 0x02461E293EC8F720  # with which TensorFlow scrambles a seed


class Seed(NamedTuple):
    """A `Key` as the fused kernels take it. The tensors are int64 scalars."""

    seed: tf.Tensor
    path: tf.Tensor
    first_row: tf.Tensor
    rows: int


@dataclasses.dataclass(frozen=True)
class Key:
    """A seed and the path of one use of it. `key / "name"` is an independent key.

    The same key always gives the same draws, so give each batch its own seed: `Key(step) / "noise"`.

    The key of a micro-batch says which `rows` of the batch it holds, from `first_row` on. It then draws just what the
    whole batch's key would for those rows, which are the first axis of every shape.
    """

    seed: tf.Tensor | int
    path: str = ""
    first_row: tf.Tensor | int = 0
    rows: int = 1

    def __truediv__(self, name: str) -> "Key":
        return dataclasses.replace(self, path=f"{self.path}/{name}")

    def parts(self) -> Seed:
        path = tf.constant(zlib.crc32(self.path.encode()), tf.int64)
        return Seed(tf.cast(self.seed, tf.int64), path, tf.cast(self.first_row, tf.int64), self.rows)

    def uniform(self, shape: Sequence[int] | tf.Tensor) -> tf.Tensor:
        """A stretch of the stream of `tf.random.stateless_uniform`. Philox can start anywhere in it.

        XLA seeds that op otherwise, and makes its floats of other bits. Spelt out, the draws are the same under both.
        """
        seed, path, first_row, _ = self.parts()
        shape = tf.convert_to_tensor(shape, dtype_hint=tf.int32)
        size = tf.cast(tf.reduce_prod(shape), tf.int64)
        skipped = first_row * tf.cast(tf.reduce_prod(shape[1:]), tf.int64)
        key, stream = tf.unstack(_philox(tf.constant(_SEEDING_KEY, tf.int64), [seed, path], 2, tf.int64))
        bits = _philox(key, [skipped // _PHILOX_DRAWS, stream], size + _PHILOX_DRAWS, tf.int32)
        # Not a slice: XLA takes its start for a constant, and would compile the step again for each `first_row`.
        bits = tf.gather(bits, tf.range(size) + skipped % _PHILOX_DRAWS)
        return tf.reshape(tf.cast(bits & (2**23 - 1), tf.float32) * 2.0**-23, shape)

    def beta(self, shape: Sequence[int] | tf.Tensor, a: float, b: float) -> tf.Tensor:
        """Beta(a, b) through its inverse distribution function, because XLA cannot compile the gamma sampler."""
        quantiles = _beta_quantiles(a, b)
        point = self.uniform(shape) * _QUANTILES
        below = tf.cast(point, tf.int32)
        low, high = tf.gather(quantiles, below), tf.gather(quantiles, below + 1)
        return low + (point - tf.floor(point)) * (high - low)


def _philox(key: tf.Tensor, counter: list[tf.Tensor], count: tf.Tensor | int, dtype: tf.DType) -> tf.Tensor:
    """Random bits, from an int64 key and the two int64 halves of a counter."""
    key, start = tf.bitcast(tf.stack([key]), tf.uint64), tf.bitcast(tf.stack(counter), tf.uint64)
    philox = tf.random.Algorithm.PHILOX.value
    return tf.raw_ops.StatelessRandomUniformFullIntV2(shape=[count], key=key, counter=start, alg=philox, dtype=dtype)


@functools.cache
def _beta_quantiles(a: float, b: float) -> np.ndarray:
    levels = np.linspace(0, 1, _QUANTILES + 1)
    found = np.zeros_like(levels)
    with tf.init_scope():
        for halving in range(1, 31):
            trial = found + 0.5**halving
            found = np.where(tf.math.betainc(np.float64(a), np.float64(b), trial).numpy() < levels, trial, found)
    return found.astype(np.float32)


def keep_mask(seed: Seed, shape: Sequence[int], rate: float) -> tf.Tensor:
    """A dropout mask, true with probability 1 - rate, from a hash of each element's index in the whole batch.

    XLA folds the hash into the op that uses the mask, so the mask is never stored. With Philox in its place the
    add-and-norm kernel takes twice as long.
    """
    shift = tf.bitwise.right_shift
    path = tf.cast(seed.path, tf.uint32)
    low = tf.cast(seed.seed % 2**32, tf.uint32)
    high = tf.cast(shift(seed.seed, 32), tf.uint32)
    stride = np.uint32(0x9E3779B9)
    skipped = tf.cast(seed.first_row, tf.uint32) * np.uint32(math.prod(shape) // seed.rows)
    # Rows and columns apart: TensorFlow would fold a range over all elements into a constant as large as the mask.
    starts = np.arange(math.prod(shape[:-1]), dtype=np.uint32) * np.uint32(shape[-1]) * stride
    columns = np.arange(shape[-1], dtype=np.uint32) * stride
    bits = tf.reshape(tf.add(starts[:, None], (low ^ path) + skipped * stride) + columns, shape)
    bits = (bits ^ shift(bits, 16)) * np.uint32(0x21F0AAAD) ^ (high + path * np.uint32(0x85EBCA6B))
    bits = (bits ^ shift(bits, 15)) * np.uint32(0x735A2D97)
    return tf.cast(shift(bits, 8), tf.int32) >= round(rate * 2**24)
