"""The whole network."""

import zlib
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xendec_tf.core.mixture import Mixture
from xendec_tf.layers.architecture import INFERENCE, Mode, Model
from xendec_tf.layers.basic import Layer
from xendec_tf.layers.stacks import Encoder, MixtureDecoder, embed


class Forward(NamedTuple):
    source_embedding: tf.Tensor  # [B, I, D], mixed and scaled, before positions
    target_embedding: tf.Tensor  # [B, J, D]
    encoded: tf.Tensor  # [B I, D]
    states: tf.Tensor  # [B J, D]
    attention: tf.Tensor  # R, [B, J, I]


class Tables(Layer):
    """The source, target and output tables, each [V, D]: one weight when tied."""

    def __init__(self, model: Model, vocab_size: int) -> None:
        super().__init__()
        self._names = ["shared"] * 3 if model.tie_embeddings else ["source", "target", "logits"]
        for name in dict.fromkeys(self._names):
            setattr(self, name, self.weight(name, vocab_size, model.width))
        self.bias = self.weight("bias", vocab_size)

    def each(self) -> list[tf.Variable]:
        return [getattr(self, name).value for name in self._names]


class Transformer(Layer):
    """Weights start at zero: call `initialise` or load a checkpoint."""

    def __init__(self, model: Model, vocab_size: int) -> None:
        super().__init__()
        self.model = model
        self.tables = Tables(model, vocab_size)
        self.encoder = Encoder(model)
        self.decoder = MixtureDecoder(model)

    @property
    def source_table(self) -> tf.Variable:
        return self.tables.each()[0]

    @property
    def target_table(self) -> tf.Variable:
        return self.tables.each()[1]

    @property
    def output_table(self) -> tf.Variable:
        return self.tables.each()[2]

    @property
    def output_bias(self) -> tf.Variable:
        return self.tables.bias.value

    def call(self, *, source: Mixture, decoder_input: Mixture, mode: Mode = INFERENCE) -> Forward:
        x, z = embed(self.source_table, source), embed(self.target_table, decoder_input)
        encoded = self.encoder(x, source.segments, source.positions, mode=mode / "encoder")
        states, attention = self.decoder(
            z, decoder_input.segments, decoder_input.positions, encoded, source.segments, mode=mode / "decoder"
        )
        return Forward(x, z, encoded, states, attention)

    def logits(self, states: tf.Tensor, table: tf.Tensor | None = None) -> tf.Tensor:
        """[tokens, D] to float32 [tokens, V]. A loop passes the output `table`, since each read of it is a copy."""
        table = self.output_table if table is None else table
        product = tf.matmul(tf.cast(states, tf.float32), table, transpose_b=True)
        return tf.nn.bias_add(product, self.output_bias)


def blank_network(model: Model, vocab_size: int) -> Transformer:
    """For a caller that is about to set every weight."""
    return Transformer(model, vocab_size)


def initialise(weights: dict[str, tf.Variable], seed: int) -> None:
    """Draws each weight from the seed and its name, so that all workers agree without talking."""
    for name, weight in weights.items():
        random = np.random.RandomState([seed, zlib.crc32(name.encode())])
        shape = tuple(weight.shape)
        if len(shape) == 1:
            value = np.full(shape, float(name.endswith("gamma")))
        elif name.endswith("kernel"):
            limit = np.sqrt(6 / sum(shape)) * (2**-0.5 if "attention" in name else 1)
            value = random.uniform(-limit, limit, shape)
        else:
            value = random.normal(0, shape[1] ** -0.5, shape)
        weight.assign(value.astype(np.float32))


def parameter_count(model: Model, vocab_size: int) -> int:
    width = model.width
    attention = 4 * (width + 1) * width + 2 * width
    ffn = 2 * width * model.ffn_width + model.ffn_width + 3 * width
    return model.layers * (3 * attention + 2 * ffn) + vocab_size * ((1 if model.tie_embeddings else 3) * width + 1)
