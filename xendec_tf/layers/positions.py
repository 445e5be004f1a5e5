"""Position encodings. Each class in ENCODINGS can be named as `Model.positions`, and may hold weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xendec_tf.layers.weights import Layer


class Sinusoids(Layer):
    """All the sines, then all the cosines."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rates = (10_000.0 ** -np.linspace(0, 1, width // 2)).astype(np.float32)

    def call(self, positions: tf.Tensor) -> tf.Tensor:
        """int32 [L] to [L, D], which is added to the embeddings."""
        angles = tf.cast(positions, tf.float32)[:, None] * self.rates
        return tf.concat([tf.sin(angles), tf.cos(angles)], -1)


ENCODINGS: dict[str, Callable[..., Layer]] = {"sinusoids": Sinusoids}
