"""The encoder, and the decoder that reads mixed embeddings.

Both take embeddings [B, L, D], `segments` [B, L], which number the sentences of a row from 1 and are 0 at padding, and
`positions` [B, L].
"""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xendec_tf.core.mixture import Mixture
from xendec_tf.layers import kernels
from xendec_tf.layers.architecture import PLAIN, Mode
from xendec_tf.layers.attention import FORBIDDEN, Memory, attention_bias, size
from xendec_tf.layers.blocks import DecoderBlock, EncoderBlock
from xendec_tf.layers.positions import ENCODINGS
from xendec_tf.layers.weights import Layer


def embed(table: tf.Variable, mixture: Mixture) -> tf.Tensor:
    """[B, L, D]: the weighted sum of embeddings, times sqrt(D)."""
    scale = math.sqrt(table.shape[1])
    parts = zip(mixture.ids, mixture.shares, strict=True)
    return tf.add_n([tf.gather(table, ids) * (scale * share[..., None]) for ids, share in parts])


class Entry(Layer):
    """Positions and dropout, which come after any mixing. [B, L, D] to [B L, D]."""

    def __init__(self, width: int, dropout: float, positions: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.encoding = ENCODINGS[positions](width, name="positions")
        self.dropout = keras.layers.Dropout(dropout, dtype="float32")

    def call(
        self, embedded: tf.Tensor, positions: tf.Tensor, *, mode: Mode = PLAIN, training: bool = False
    ) -> tf.Tensor:
        table = self.encoding(tf.range(size(positions, 1)))
        x = tf.reshape(embedded + tf.gather(table, positions), [-1, self.width])
        if mode.key:
            return kernels.dropout(x, (mode.key / "input").parts(), self.dropout.rate, mode.dtype)
        return self.dropout(x, training=True) if training else x


class _Stack(Layer):
    block: type[EncoderBlock | DecoderBlock]

    def __init__(
        self,
        layers: int,
        width: int,
        ffn_width: int,
        heads: int,
        dropout: float = 0.1,
        positions: str = "sinusoids",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.heads = width, heads
        self.entry = Entry(width, dropout, positions, name="entry")
        self.blocks = [self.block(width, ffn_width, heads, dropout, name=f"layer_{n}") for n in range(layers)]


class Encoder(_Stack):
    block = EncoderBlock

    def call(
        self,
        embedded: tf.Tensor,
        segments: tf.Tensor,
        positions: tf.Tensor,
        *,
        mode: Mode = PLAIN,
        training: bool = False,
    ) -> tf.Tensor:
        """Returns [B I, D]."""
        x, bias = self.entry(embedded, positions, mode=mode), attention_bias(segments, segments)
        for index, block in enumerate(self.blocks):
            x = block(x, bias, mode=mode / str(index))
        return x


class Cache(NamedTuple):
    """The decoder's state while it extends K hypotheses for each of B sentences. Every first dimension is B.

    To attention the K hypotheses are K positions of one row, and `lineage` shows each its own ancestors. So the source
    is never copied K times, and `past` is never reordered.
    """

    past: list[Memory]  # K slots for each position so far
    source: list[Memory]
    source_bias: tf.Tensor
    lineage: tf.Tensor  # [B, K, slots]: attention's bias over `past`


class MixtureDecoder(_Stack):
    """Takes embeddings, not ids, so that a position can be a blend of two parents' words (Equation 5)."""

    block = DecoderBlock

    def call(
        self,
        embedded: tf.Tensor,
        segments: tf.Tensor,
        positions: tf.Tensor,
        encoded: tf.Tensor,
        source_segments: tf.Tensor,
        *,
        mode: Mode = PLAIN,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the states [B J, D], and R [B, J, I]: the cross-attention averaged over layers and heads."""
        x, attention = self.entry(embedded, positions, mode=mode), []
        bias, source_bias = attention_bias(segments, segments, causal=True), attention_bias(segments, source_segments)
        for index, block in enumerate(self.blocks):
            x, weights = block(x, bias, encoded, source_bias, mode=mode / str(index))
            attention.append(tf.stop_gradient(weights))
        return x, (kernels.fused_mean_attention if mode.key else kernels.mean_attention)(attention)

    def start(self, encoded: tf.Tensor, source_segments: tf.Tensor, hypotheses: int = 1) -> Cache:
        """For rows of one sentence each."""
        count = size(source_segments)
        empty = tf.zeros([count, self.heads, 0, self.width // self.heads])
        return Cache(
            [Memory(empty, empty)] * len(self.blocks),
            [block.cross_attention.remember(encoded, count) for block in self.blocks],
            attention_bias(tf.ones([count, 1], tf.int32), source_segments),
            tf.zeros([count, hypotheses, 0]),
        )

    def step(self, cache: Cache, embedded: tf.Tensor) -> tuple[tf.Tensor, Cache]:
        """One more position, [B, K, D]. Returns its states [B K, D]."""
        hypotheses = embedded.shape[1]
        own_slot = FORBIDDEN * (1 - np.eye(hypotheses, dtype=np.float32)[None])
        lineage = tf.concat([cache.lineage, tf.tile(own_slot, [size(embedded), 1, 1])], 2)
        position = tf.shape(cache.lineage)[2:] // hypotheses
        x, bias, longer = tf.reshape(embedded + self.entry.encoding(position), [-1, self.width]), lineage[:, None], []
        for block, past, source in zip(self.blocks, cache.past, cache.source, strict=True):
            x, past = block.step(x, past, bias, source, cache.source_bias)
            longer.append(past)
        return x, cache._replace(past=longer, lineage=lineage)
