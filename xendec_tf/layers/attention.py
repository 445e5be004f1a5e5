"""Multi-head attention."""

from typing import NamedTuple

import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.layers import kernels
from xendec_tf.layers.architecture import INFERENCE, Mode, Model
from xendec_tf.layers.basic import AddAndNorm, Layer, Projection


class Memory(NamedTuple):
    """What attention looks at. Both are [B, H, I, D/H]."""

    keys: tf.Tensor
    values: tf.Tensor


def attention_bias(queries: tf.Tensor, keys: tf.Tensor, causal: bool = False) -> tf.Tensor:
    """[B, 1, J, I] from segments: 0 where a query may look, which is within its own sentence."""
    allowed = rows.same_sentence(queries, keys)
    if causal:
        index = tf.range(tf.shape(queries)[1])
        allowed &= index[None, :] <= index[:, None]
    return tf.where(allowed, 0.0, -1e9)[:, None]


class Attention(Layer):
    """Attention with its residual connection and norm."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.heads, self.depth = model.heads, model.width // model.heads
        self.query, self.key, self.value, self.out = (Projection(model.width, model.width) for _ in range(4))
        self.norm = AddAndNorm(model.width, model.dropout)

    def remember(self, x: tf.Tensor, row_count: tf.Tensor | int, mode: Mode = INFERENCE) -> Memory:
        return Memory(*(self._split(project(x, mode=mode), row_count) for project in (self.key, self.value)))

    def call(self, x: tf.Tensor, memory: Memory, bias: tf.Tensor, *, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes x [B J, D]. Returns the new x, and the attention weights [B, H, J, I]."""
        scores = tf.matmul(self._split(self.query(x, mode=mode), size(memory.keys)), memory.keys, transpose_b=True)
        if mode.key is None:
            weights = tf.cast(tf.nn.softmax(kernels.wide(scores) * self.depth**-0.5 + bias), x.dtype)
        else:
            weights = kernels.attention_weights(scores, bias, self.depth**-0.5)
        context = tf.reshape(tf.transpose(weights @ memory.values, [0, 2, 1, 3]), [-1, self.heads * self.depth])
        return self.norm(x, self.out(context, mode=mode), mode=mode), weights

    def _split(self, x: tf.Tensor, row_count: tf.Tensor | int) -> tf.Tensor:
        return tf.transpose(tf.reshape(x, [row_count, -1, self.heads, self.depth]), [0, 2, 1, 3])


def size(x: tf.Tensor) -> tf.Tensor | int:
    """The first dimension, as a number where the graph knows it."""
    return tf.shape(x)[0] if x.shape[0] is None else x.shape[0]
