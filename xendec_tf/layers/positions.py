"""Position encodings, the layer that adds them, and relative positions.

`Model.positions` names a class in ENCODINGS, or RELATIVE.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xendec_tf.layers import kernels
from xendec_tf.layers.kernels import PLAIN, Mode, size, upcast
from xendec_tf.layers.weights import Dropout, Layer


class Sinusoids(Layer):
    """All the sines, then all the cosines."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rates = (10_000.0 ** -np.linspace(0, 1, width // 2)).astype(np.float32)

    def call(self, positions: tf.Tensor) -> tf.Tensor:
        """int32 [L] to [L, D], which is added to the embeddings."""
        angles = tf.cast(positions, tf.float32)[:, None] * self.rates
        return tf.concat([tf.sin(angles), tf.cos(angles)], -1)


class MarianSinusoids(Sinusoids):
    """With the rates of Vaswani et al. (2017), which stop one step short of 1/10,000."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(width, **kwargs)
        self.rates = (10_000.0 ** -np.linspace(0, 1, width // 2, endpoint=False)).astype(np.float32)


class M2MSinusoids(Sinusoids):
    """Counted from 2, as M2M-100 and NLLB-200 count them."""

    def call(self, positions: tf.Tensor) -> tf.Tensor:
        return super().call(positions + 2)


ENCODINGS: dict[str, Callable[..., Layer]] = {"sinusoids": Sinusoids, "marian": MarianSinusoids, "m2m": M2MSinusoids}
RELATIVE = "relative"


class RelativePositions(Layer):
    """T5's positions (Raffel et al., 2020): each head learns a bias on its scores for each bucket of distances.

    Near distances have a bucket each, and the others share buckets that widen up to `distance`. Unless attention is
    `causal`, half of the buckets are for keys after the query.
    """

    def __init__(self, heads: int, buckets: int, distance: int, causal: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = self.weight("table", buckets, heads, like=f"{'decoder' if causal else 'encoder'}/relative/table")
        self.distance = distance
        offsets = np.arange(-distance, distance + 1)
        count = buckets if causal else buckets // 2
        exact = count // 2
        away = np.maximum(-offsets, 0) if causal else np.abs(offsets)
        # The margin keeps a distance at the very start of a bucket, such as 32, from being rounded out of it.
        far = np.log(np.maximum(away, exact) / exact) / np.log(distance / exact) * (count - exact) + 1e-9
        bucket = np.where(away < exact, away, np.minimum(exact + far.astype(int), count - 1))
        self.buckets = (bucket if causal else bucket + count * (offsets > 0)).astype(np.int32)

    def call(self, offsets: tf.Tensor) -> tf.Tensor:
        """Each key's position less its query's, int32 [J, I], to the bias [H, J, I]."""
        within = tf.maximum(tf.minimum(offsets, self.distance), -self.distance)
        return tf.transpose(tf.gather(self.table.value, tf.gather(self.buckets, within + self.distance)), [2, 0, 1])


class PositionEmbedding(Layer):
    """Adds the encodings of `positions` [B, L] to embeddings [B, L, D], after any mixing, and applies dropout."""

    def __init__(self, width: int, dropout: float, encoding: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoding = None if encoding == RELATIVE else ENCODINGS[encoding](width, name="positions")
        self.dropout = Dropout(dropout)
        self.supports_masking = True

    def call(self, x: tf.Tensor, positions: tf.Tensor, *, mode: Mode = PLAIN, training: bool = False) -> tf.Tensor:
        if self.encoding:
            table = self.encoding(tf.range(size(positions, 1)))
            x = upcast(x) + tf.gather(upcast(table), positions)
        if mode.key:
            return kernels.fused_dropout(x, (mode.key / "input").parts(), self.dropout.rate, mode.dtype or x.dtype)
        return self.dropout(x, training=True) if training else x
