"""Multi-head attention."""

from typing import Any, NamedTuple

import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.layers import kernels
from xendec_tf.layers.architecture import PLAIN, Mode
from xendec_tf.layers.basic import AddAndNorm, Projection
from xendec_tf.layers.weights import Layer

FORBIDDEN = -1e9


class Memory(NamedTuple):
    """What attention looks at. Both are [B, H, I, D/H]."""

    keys: tf.Tensor
    values: tf.Tensor


def attention_bias(queries: tf.Tensor, keys: tf.Tensor, causal: bool = False) -> tf.Tensor:
    """[B, 1, J, I] from segments: 0 where a query may look, which is within its own sentence."""
    allowed = rows.same_sentence(queries, keys)
    if causal:
        index = tf.range(size(queries, 1))
        allowed &= index[None, :] <= index[:, None]
    return tf.where(allowed, 0.0, FORBIDDEN)[:, None]


class Attention(Layer):
    """Attention with its residual connection and norm."""

    def __init__(self, width: int, heads: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.query, self.key, self.value, self.out = (
            Projection(width, width, name=name) for name in ("query", "key", "value", "out")
        )
        self.norm = AddAndNorm(width, dropout, name="norm")

    def call(
        self, x: tf.Tensor, context: tf.Tensor, bias: tf.Tensor, *, mode: Mode = PLAIN
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """x [B J, D] looks at `context` [B I, D]. Returns the new x, and the attention weights [B, H, J, I]."""
        return self.look(x, self.remember(context, size(bias), mode), bias, mode)

    def remember(self, context: tf.Tensor, row_count: tf.Tensor | int, mode: Mode = PLAIN) -> Memory:
        projected = self.key(context, mode=mode), self.value(context, mode=mode)
        return Memory(*(kernels.split_heads(x, row_count, self.heads) for x in projected))

    def look(self, x: tf.Tensor, memory: Memory, bias: tf.Tensor, mode: Mode = PLAIN) -> tuple[tf.Tensor, tf.Tensor]:
        queries = kernels.split_heads(self.query(x, mode=mode), size(memory.keys), self.heads)
        gathered, weights = (kernels.attention if mode.key else kernels.attend)(queries, *memory, bias)
        return self.norm(x, self.out(gathered, mode=mode), mode=mode), weights


def size(x: tf.Tensor, axis: int = 0) -> tf.Tensor | int:
    """A dimension, as a number where the graph knows it."""
    return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]
