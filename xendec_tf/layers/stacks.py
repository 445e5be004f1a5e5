"""The encoder, and the decoder that reads mixed embeddings."""

import math

import numpy as np
import tensorflow as tf

from xendec_tf.core.mixture import Mixture
from xendec_tf.layers import kernels
from xendec_tf.layers.architecture import INFERENCE, Mode, Model
from xendec_tf.layers.attention import Memory, attention_bias, size
from xendec_tf.layers.basic import Layer
from xendec_tf.layers.blocks import DecoderBlock, EncoderBlock


def embed(table: tf.Variable, mixture: Mixture) -> tf.Tensor:
    """[B, L, D]: the weighted sum of embeddings, times sqrt(D)."""
    scale = math.sqrt(table.shape[1])
    parts = zip(mixture.ids, mixture.shares, strict=True)
    return tf.add_n([tf.gather(table, ids) * (scale * share[..., None]) for ids, share in parts])


def sinusoids(positions: tf.Tensor, width: int) -> tf.Tensor:
    """[..., D]: all the sines, then all the cosines."""
    rates = (10_000.0 ** -np.linspace(0, 1, width // 2)).astype(np.float32)
    angles = tf.cast(positions, tf.float32)[..., None] * rates
    return tf.concat([tf.sin(angles), tf.cos(angles)], -1)


def enter(embedded: tf.Tensor, positions: tf.Tensor, model: Model, mode: Mode) -> tf.Tensor:
    """Positions and dropout come after any mixing. Returns [tokens, D]."""
    table = sinusoids(tf.range(tf.shape(positions)[1]), model.width)
    x = tf.reshape(embedded + tf.gather(table, positions), [-1, model.width])
    if mode.key is None:
        return tf.cast(x, mode.dtype)
    return kernels.dropout(x, (mode.key / "input").pair(), model.dropout, mode.dtype)


class Encoder(Layer):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.blocks = [EncoderBlock(model) for _ in range(model.layers)]

    def call(self, embedded: tf.Tensor, segments: tf.Tensor, positions: tf.Tensor, *, mode: Mode) -> tf.Tensor:
        """[B, I, D] to [B I, D]."""
        x, bias = enter(embedded, positions, self.model, mode), attention_bias(segments, segments)
        for index, block in enumerate(self.blocks):
            x = block(x, bias, mode=mode / str(index))
        return x


class MixtureDecoder(Layer):
    """Takes embeddings, not ids, so that a position can be a blend of two parents' words."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.blocks = [DecoderBlock(model) for _ in range(model.layers)]

    def remember(self, encoded: tf.Tensor, row_count: tf.Tensor | int, mode: Mode = INFERENCE) -> list[Memory]:
        return [block.cross_attention.remember(encoded, row_count, mode) for block in self.blocks]

    def call(
        self,
        embedded: tf.Tensor,
        segments: tf.Tensor,
        positions: tf.Tensor,
        encoded: tf.Tensor,
        source_segments: tf.Tensor,
        *,
        mode: Mode,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the states [B J, D], and R [B, J, I]: the cross-attention averaged over layers and heads."""
        x = enter(embedded, positions, self.model, mode)
        bias, source_bias = attention_bias(segments, segments, causal=True), attention_bias(segments, source_segments)
        attention, sources = [], self.remember(encoded, size(bias), mode)
        for index, (block, source) in enumerate(zip(self.blocks, sources, strict=True)):
            x, weights = block(x, bias, source, source_bias, mode=mode / str(index))
            attention.append(kernels.wide(tf.stop_gradient(weights)))
        return x, tf.reduce_mean(tf.add_n(attention), 1) / len(attention)

    def step(
        self,
        embedded: tf.Tensor,
        position: tf.Tensor,
        past: list[Memory],
        bias: tf.Tensor,
        source: list[Memory],
        source_bias: tf.Tensor,
    ) -> tuple[tf.Tensor, list[Memory]]:
        """Decodes one position, [B K, D], against the cache `past`."""
        x, cache = tf.cast(embedded + sinusoids(position, self.model.width), INFERENCE.dtype), []
        for block, own, memory in zip(self.blocks, past, source, strict=True):
            x, own = block.step(x, own, bias, memory, source_bias)
            cache.append(own)
        return x, cache
