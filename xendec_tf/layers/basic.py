"""The smallest layers. Weights are float32; a layer computes in the dtype of its input, [tokens, D]."""

from typing import Any

import keras
import tensorflow as tf

from xendec_tf.layers import kernels
from xendec_tf.layers.architecture import INFERENCE, Mode


class Layer(keras.layers.Layer):
    """A layer that is built when made, and whose weights have names that checkpoints can rely on."""

    def __init__(self) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.built = True

    def weight(self, name: str, *shape: int) -> keras.Variable:
        return self.add_weight(name=name, shape=shape, initializer="zeros")

    def named_weights(self, prefix: str = "") -> dict[str, tf.Variable]:
        """Every weight, under the path of attributes that leads to it. Keras' own paths depend on creation order."""
        found: dict[str, tf.Variable] = {}
        for name, member in self._members().items():
            if isinstance(member, keras.Variable):
                found[prefix + name] = member.value
            elif isinstance(member, Layer):
                found.update(member.named_weights(f"{prefix}{name}/"))
        return found

    def _members(self) -> dict[str, Any]:
        members = {name: member for name, member in vars(self).items() if not name.startswith("_")}
        return members | {f"layer_{index}": block for index, block in enumerate(members.pop("blocks", ()))}


class Projection(Layer):
    def __init__(self, inputs: int, outputs: int, relu: bool = False) -> None:
        super().__init__()
        self.relu = relu
        self.kernel = self.weight("kernel", inputs, outputs)
        self.bias = self.weight("bias", outputs)

    def call(self, x: tf.Tensor, *, mode: Mode = INFERENCE) -> tf.Tensor:
        kernel, bias = (tf.cast(tf.convert_to_tensor(weight.value), x.dtype) for weight in (self.kernel, self.bias))
        return (kernels.affine if mode.key is None else kernels.project)(x, kernel, bias, self.relu)


class AddAndNorm(Layer):
    """The end of a post-LN block: LN(x + dropout(update))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.rate = dropout
        self.gamma = self.weight("gamma", width)
        self.beta = self.weight("beta", width)

    def call(self, x: tf.Tensor, update: tf.Tensor, *, mode: Mode) -> tf.Tensor:
        gamma, beta = tf.convert_to_tensor(self.gamma.value), tf.convert_to_tensor(self.beta.value)
        if mode.key is None:
            return tf.cast(kernels.standardise(kernels.wide(x + update))[0] * gamma + beta, x.dtype)
        return kernels.add_and_norm(x, update, gamma, beta, mode.key.pair(), self.rate)
