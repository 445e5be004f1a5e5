"""The encoder's and decoder's post-LN layers. They take [B L, D], and an `attention_bias` that gives the rows."""

from typing import Any

import tensorflow as tf

from xendec_tf.layers.architecture import PLAIN, Mode
from xendec_tf.layers.attention import Attention, Memory, size
from xendec_tf.layers.basic import AddAndNorm, Projection
from xendec_tf.layers.weights import Layer


class FeedForward(Layer):
    def __init__(self, width: int, ffn_width: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inner = Projection(width, ffn_width, relu=True, name="inner")
        self.outer = Projection(ffn_width, width, name="outer")
        self.norm = AddAndNorm(width, dropout, name="norm")

    def call(self, x: tf.Tensor, *, mode: Mode = PLAIN) -> tf.Tensor:
        return self.norm(x, self.outer(self.inner(x, mode=mode), mode=mode), mode=mode)


class EncoderBlock(Layer):
    def __init__(self, width: int, ffn_width: int, heads: int, dropout: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.self_attention = Attention(width, heads, dropout, name="self_attention")
        self.ffn = FeedForward(width, ffn_width, dropout, name="ffn")

    def call(self, x: tf.Tensor, bias: tf.Tensor, *, mode: Mode = PLAIN, training: bool = False) -> tf.Tensor:
        x, _ = self.self_attention(x, x, bias, mode=mode / "self")
        return self.ffn(x, mode=mode / "ffn")


class DecoderBlock(Layer):
    def __init__(self, width: int, ffn_width: int, heads: int, dropout: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.self_attention = Attention(width, heads, dropout, name="self_attention")
        self.cross_attention = Attention(width, heads, dropout, name="cross_attention")
        self.ffn = FeedForward(width, ffn_width, dropout, name="ffn")

    def call(
        self,
        x: tf.Tensor,
        bias: tf.Tensor,
        source: tf.Tensor,
        source_bias: tf.Tensor,
        *,
        mode: Mode = PLAIN,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the new x, and the cross-attention weights [B, H, J, I]."""
        x, _ = self.self_attention(x, x, bias, mode=mode / "self")
        x, weights = self.cross_attention(x, source, source_bias, mode=mode / "cross")
        return self.ffn(x, mode=mode / "ffn"), weights

    def step(
        self, x: tf.Tensor, past: Memory, bias: tf.Tensor, source: Memory, source_bias: tf.Tensor
    ) -> tuple[tf.Tensor, Memory]:
        """`call` for one more position, against the cache `past`. Returns x and the longer cache."""
        new = self.self_attention.remember(x, size(bias))
        past = Memory(tf.concat([past.keys, new.keys], 2), tf.concat([past.values, new.values], 2))
        x, _ = self.self_attention.look(x, past, bias)
        x, _ = self.cross_attention.look(x, source, source_bias)
        return self.ffn(x), past
