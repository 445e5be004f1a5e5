"""The encoder's and decoder's post-LN layers, on [tokens, D]."""

import tensorflow as tf

from xendec_tf.layers.architecture import INFERENCE, Mode, Model
from xendec_tf.layers.attention import Attention, Memory, size
from xendec_tf.layers.basic import AddAndNorm, Layer, Projection


class FeedForward(Layer):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.inner = Projection(model.width, model.ffn_width, relu=True)
        self.outer = Projection(model.ffn_width, model.width)
        self.norm = AddAndNorm(model.width, model.dropout)

    def call(self, x: tf.Tensor, *, mode: Mode) -> tf.Tensor:
        return self.norm(x, self.outer(self.inner(x, mode=mode), mode=mode), mode=mode)


class EncoderBlock(Layer):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.self_attention = Attention(model)
        self.ffn = FeedForward(model)

    def call(self, x: tf.Tensor, bias: tf.Tensor, *, mode: Mode) -> tf.Tensor:
        x, _ = self.self_attention(x, self.self_attention.remember(x, size(bias), mode), bias, mode=mode / "self")
        return self.ffn(x, mode=mode / "ffn")


class DecoderBlock(Layer):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.self_attention = Attention(model)
        self.cross_attention = Attention(model)
        self.ffn = FeedForward(model)

    def call(
        self, x: tf.Tensor, bias: tf.Tensor, source: Memory, source_bias: tf.Tensor, *, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the new x, and the cross-attention weights [B, H, J, I]."""
        x, _ = self.self_attention(x, self.self_attention.remember(x, size(bias), mode), bias, mode=mode / "self")
        x, weights = self.cross_attention(x, source, source_bias, mode=mode / "cross")
        return self.ffn(x, mode=mode / "ffn"), weights

    def step(
        self, x: tf.Tensor, past: Memory, bias: tf.Tensor, source: Memory, source_bias: tf.Tensor
    ) -> tuple[tf.Tensor, Memory]:
        """One more position for each of K hypotheses a sentence, x [B K, D]. Returns x and the longer cache.

        To attention the K hypotheses are K positions of one row, and `bias` shows each its own ancestors in the cache.
        So the source is never copied K times, and the cache is never reordered.
        """
        new = self.self_attention.remember(x, size(bias))
        past = Memory(tf.concat([past.keys, new.keys], 2), tf.concat([past.values, new.values], 2))
        x, _ = self.self_attention(x, past, bias, mode=INFERENCE)
        x, _ = self.cross_attention(x, source, source_bias, mode=INFERENCE)
        return self.ffn(x, mode=INFERENCE), past
