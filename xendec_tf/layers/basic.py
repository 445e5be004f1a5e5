"""The smallest layers, on [tokens, D]."""

from typing import Any

import keras
import tensorflow as tf

from xendec_tf.layers import kernels
from xendec_tf.layers.architecture import PLAIN, Mode
from xendec_tf.layers.weights import Layer


class Projection(Layer):
    def __init__(self, inputs: int, outputs: int, relu: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.relu = relu
        self.kernel = self.weight("kernel", inputs, outputs)
        self.bias = self.weight("bias", outputs)

    def call(self, x: tf.Tensor, *, mode: Mode = PLAIN) -> tf.Tensor:
        kernel, bias = tf.convert_to_tensor(self.kernel.value), tf.convert_to_tensor(self.bias.value)
        return (kernels.project if mode.key else kernels.affine)(x, kernel, bias, self.relu)


class AddAndNorm(Layer):
    """The end of a post-LN block: LN(x + dropout(update))."""

    def __init__(self, width: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = keras.layers.Dropout(dropout, dtype="float32")
        self.gamma = self.weight("gamma", width)
        self.beta = self.weight("beta", width)

    def call(self, x: tf.Tensor, update: tf.Tensor, *, mode: Mode = PLAIN, training: bool = False) -> tf.Tensor:
        gamma, beta = tf.convert_to_tensor(self.gamma.value), tf.convert_to_tensor(self.beta.value)
        if mode.key:
            return kernels.add_and_norm(x, update, gamma, beta, mode.key.parts(), self.dropout.rate)
        return kernels.standardise(x + (self.dropout(update, training=True) if training else update))[0] * gamma + beta
