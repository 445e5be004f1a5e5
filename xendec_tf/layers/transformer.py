"""The encoder, the decoder that reads mixed embeddings, and the whole network as a Keras model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.core.batch import PAD, Packed
from xendec_tf.layers import blocks, kernels, weights
from xendec_tf.layers.blocks import MASKED, DecoderBlock, EncoderBlock, KeyValues, attention_bias, mask_segments
from xendec_tf.layers.config import BLOCK_OPTIONS, STACK_OPTIONS, Model, take_options
from xendec_tf.layers.kernels import PLAIN, Mode, flatten, size, unflatten, upcast
from xendec_tf.layers.positions import ENCODINGS, RELATIVE, PositionEmbedding, RelativePositions
from xendec_tf.mixture import Mixture


def embed(table: tf.Variable, mixture: Mixture) -> tf.Tensor:
    """[B, L, D]: the weighted sum of embeddings, times sqrt(D)."""
    scale = math.sqrt(table.shape[1])
    parts = zip(mixture.ids, mixture.shares, strict=True)
    return tf.add_n([tf.gather(table, ids) * (scale * share[..., None]) for ids, share in parts])


def _packing(x: tf.Tensor, mask: tf.Tensor | None) -> Packed:
    """Rows of one sentence each. Positions skip padding, so it may stand at either end."""
    segments = mask_segments(x, mask)
    return Packed(None, segments, tf.cumsum(segments, 1, exclusive=True))


class _Stack(blocks.SequenceLayer):
    block: type
    causal: bool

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
        per_block: dict[str, Any] = {"width": width, "ffn_width": ffn_width, "heads": heads, "dropout": dropout}
        per_block |= take_options(kwargs, BLOCK_OPTIONS)
        options = take_options(kwargs, STACK_OPTIONS)
        super().__init__({"layers": layers, "positions": positions, **per_block, **options}, **kwargs)
        self.entry = PositionEmbedding(width, dropout, positions, name="entry")  # stored files use this name
        self.blocks = self.listed(
            self.block(**per_block, dtype=self.dtype_policy, name=f"layer_{n}") for n in range(layers)
        )
        reach = self.settings.relative_buckets, self.settings.relative_distance
        self.relative = RelativePositions(heads, *reach, self.causal, name=RELATIVE) if positions == RELATIVE else None
        self.norm = blocks.Norm(self.settings, name="norm") if self.settings.norm == "pre" else None
        self.trainable = kwargs.get("trainable", True)  # last, so that it reaches the sublayers

    def _inputs(self, embedded: tf.Tensor, positions: tf.Tensor, mode: Mode) -> tf.Tensor:
        """What the first block reads, [B L, D]."""
        return flatten(self.entry(embedded, positions, mode=mode), mode.dtype or self.compute_dtype)

    def _bias(self, segments: tf.Tensor) -> tf.Tensor:
        """What self-attention adds to its scores."""
        bias = attention_bias(segments, segments, self.causal)
        if self.relative is None:
            return bias
        index = tf.range(size(segments, 1))
        return bias + self.relative(index[None, :] - index[:, None])

    def _outputs(self, states: tf.Tensor, mode: Mode = PLAIN) -> tf.Tensor:
        return self.norm(states, mode=mode) if self.norm else states


@keras.saving.register_keras_serializable("xendec_tf")
class Encoder(_Stack):
    """Adds positions to embeddings, applies dropout, and runs a stack of `EncoderBlock`s.

    Args:
        layers: The number of blocks.
        width, ffn_width, heads, dropout, **kwargs: As in `EncoderBlock`, with all its keywords. With `norm="pre"`,
            one more norm ends the stack.
        positions: "relative", or the name of a position encoding in `xendec_tf.layers.positions.ENCODINGS`.
        relative_buckets, relative_distance: Relative positions tell 32 ranges of distance apart, up to 128.

    Call arguments:
        x: Embeddings, [B, L, D].
        mask: bool [B, L], false at padding. By default, the Keras mask of `x`.
        training: Whether dropout is on.
        packing: In place of a mask, for rows of several sentences: a `Mixture`, whose segments and positions are used.
        mode: The trainer's way to ask for fused kernels and repeatable dropout.

    Returns:
        [B, L, D], with the same mask.

    Example:
        >>> embedded = keras.layers.Embedding(8000, 256, mask_zero=True)(np.array([[7, 8, 2, 0]]))
        >>> tuple(Encoder(3, 256, 1024, 4)(embedded).shape)
        (1, 4, 256)
    """

    block = EncoderBlock
    causal = False

    def call(
        self,
        x: tf.Tensor,
        mask: tf.Tensor | None = None,
        training: bool | None = None,
        packing: Mixture | Packed | None = None,
        mode: Mode = PLAIN,
    ) -> tf.Tensor:
        packing = packing or _packing(x, mask)
        states = self._inputs(x, packing.positions, mode)
        bias = self._bias(packing.segments)
        for index, block in enumerate(self.blocks):
            states = block.forward(states, bias, mode / str(index))
        return unflatten(self._outputs(states, mode), x)


class KVCache(NamedTuple):
    """The decoder's keys and values while it extends K hypotheses for each of B sentences. Every first dimension is B.

    To attention the K hypotheses are K positions of one row, and `past_bias` shows each only its own ancestors. So the
    source is never copied K times, and `past` is never reordered.
    """

    past: list[KeyValues]  # K slots for each position so far
    source: list[KeyValues]
    source_bias: tf.Tensor
    past_bias: tf.Tensor  # [B, K, slots]


@keras.saving.register_keras_serializable("xendec_tf")
class MixtureDecoder(_Stack):
    """Adds positions to embeddings, applies dropout, and runs a stack of `DecoderBlock`s.

    It takes embeddings, not ids, so a position can be a blend of two parents' pieces (Equation 5).

    Args:
        layers, width, ffn_width, heads, dropout, positions, **kwargs: As in `Encoder`.

    Call arguments:
        target, source, target_mask, source_mask, training: As in `DecoderBlock`.
        return_attention: Whether to return R too: the attention to the source, averaged over layers and heads.
        packing: In place of masks, for rows of several sentences: the `Mixture`s of the target and of the source.
        mode: As in `Encoder`.

    Returns:
        [B, J, D], with the Keras mask of `target`. With `return_attention`, that and R, float32 [B, J, I]. No gradient
        passes through R, and its rows at the target's padding mean nothing.

    Example:
        >>> target, source = keras.Input((7, 256)), keras.Input((9, 256))
        >>> states, attention = MixtureDecoder(3, 256, 1024, 4)(target, source, return_attention=True)
        >>> states.shape, attention.shape
        ((None, 7, 256), (None, 7, 9))
    """

    block = DecoderBlock
    causal = True

    def call(
        self,
        target: tf.Tensor,
        source: tf.Tensor,
        target_mask: tf.Tensor | None = None,
        source_mask: tf.Tensor | None = None,
        return_attention: bool = False,
        training: bool | None = None,
        packing: tuple[Mixture, Mixture] | None = None,
        mode: Mode = PLAIN,
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        target_rows, source_rows = packing or (_packing(target, target_mask), _packing(source, source_mask))
        x = self._inputs(target, target_rows.positions, mode)
        source = flatten(source, x.dtype)
        bias = self._bias(target_rows.segments)
        source_bias = attention_bias(target_rows.segments, source_rows.segments)
        attention = []
        for index, block in enumerate(self.blocks):
            x, weights = block.forward(x, bias, source, source_bias, mode / str(index))
            attention.append(tf.stop_gradient(weights))
        x = self._outputs(x, mode)
        mean = kernels.fused_mean_attention if mode.key else kernels.mean_attention
        return (unflatten(x, target), mean(attention)) if return_attention else unflatten(x, target)

    def start(self, source: tf.Tensor, source_segments: tf.Tensor, hypotheses: int = 1) -> KVCache:
        """The cache before the first position, from the encoder's output [B, I, D] for one sentence a row."""
        count = size(source_segments)
        source = flatten(source, self.compute_dtype)
        heads = self.settings.heads
        empty = tf.zeros([count, heads, 0, self.settings.attention_width // heads], source.dtype)
        return KVCache(
            [KeyValues(empty, empty)] * len(self.blocks),
            [block.cross_attention.key_values(source, count) for block in self.blocks],
            attention_bias(tf.ones([count, 1], tf.int32), source_segments),
            tf.zeros([count, hypotheses, 0]),
        )

    def step(self, cache: KVCache, embedded: tf.Tensor) -> tuple[tf.Tensor, KVCache]:
        """One more position, [B, K, D]. Returns its states [B K, D], and the longer cache."""
        hypotheses = embedded.shape[1]
        own_slot = MASKED * (1 - np.eye(hypotheses, dtype=np.float32)[None])
        past_bias = tf.concat([cache.past_bias, tf.tile(own_slot, [size(embedded), 1, 1])], 2)
        position = tf.shape(cache.past_bias)[2:] // hypotheses
        if self.entry.encoding:
            embedded += upcast(self.entry.encoding(position))
        x = flatten(embedded, self.compute_dtype)
        bias = past_bias[:, None]
        if self.relative:
            bias += self.relative(tf.range(tf.shape(past_bias)[2])[None] // hypotheses - position)
        longer = []
        for block, past, source in zip(self.blocks, cache.past, cache.source, strict=True):
            x, past = block.step(x, past, bias, source, cache.source_bias)
            longer.append(past)
        return self._outputs(x), cache._replace(past=longer, past_bias=past_bias)


class Forward(NamedTuple):
    """What `Transformer.forward` returns."""

    source_embedding: tf.Tensor  # [B, I, D], mixed and scaled, before positions
    target_embedding: tf.Tensor  # [B, J, D]
    encoded: tf.Tensor  # [B, I, D]
    states: tf.Tensor  # [B, J, D]
    attention: tf.Tensor  # R, [B, J, I]


class DecoderState(NamedTuple):
    """What `Transformer.step` carries from one position to the next, for K hypotheses of each of B sentences."""

    cache: KVCache
    output_table: tf.Tensor  # read once, since each read of the variable is a copy

    def follow(self, parents: tf.Tensor) -> "DecoderState":
        """Each hypothesis goes on from the one of its sentence that `parents` [B, K] names."""
        past_bias = tf.gather(self.cache.past_bias, parents, batch_dims=1)
        return self._replace(cache=self.cache._replace(past_bias=past_bias))

    def keep(self, sentences: tf.Tensor) -> "DecoderState":
        """Drops all but the sentences with these indices."""
        return self._replace(cache=tf.nest.map_structure(lambda x: tf.gather(x, sentences), self.cache))


class Tables(weights.Layer):
    """The source, target and output embedding tables, each [V, D]: one weight when tied."""

    def __init__(self, vocab_size: int, width: int, tied: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source = self.weight("shared" if tied else "source", vocab_size, width)
        self.target = self.source if tied else self.weight("target", vocab_size, width)
        self.logits = self.source if tied else self.weight("logits", vocab_size, width)
        self.bias = self.weight("bias", vocab_size)


@keras.saving.register_keras_serializable("xendec_tf")
class Transformer(keras.Model):
    """The Transformer, from ids to logits. By default it is the paper's, with post-LN blocks.

    Args:
        vocab_size: V, the number of pieces. Ids 0 to 4 are padding, BOS, EOS, unknown and mask.
        layers: The number of blocks in each stack.
        width, ffn_width, heads, dropout, positions, **kwargs: As in `Encoder`.
        tie_embeddings: Whether the source, the target and the output share one table.
        encoder_layers, decoder_layers: The depth of one stack, in place of `layers`.

    Call arguments:
        inputs: {"source": [B, I], "target": [B, J]}, padded with 0 at the end. A source ends in EOS. The target is
            the decoder's input: BOS, then the labels without their EOS.
        training: Whether dropout is on.
        return_attention: As in `MixtureDecoder`.

    Returns:
        float32 logits [B, J, V], with a Keras mask that is false at the target's padding.

    Example:
        >>> model = Transformer(vocab_size=8000, layers=3, width=256, ffn_width=1024, heads=4)
        >>> tuple(model({"source": [[7, 8, 2]], "target": [[1, 9, 0, 0]]}).shape)
        (1, 4, 8000)
    """

    def __init__(
        self,
        vocab_size: int,
        layers: int = 6,
        width: int = 512,
        ffn_width: int = 2048,
        heads: int = 8,
        tie_embeddings: bool = True,
        dropout: float = 0.1,
        encoder_layers: int | None = None,
        decoder_layers: int | None = None,
        positions: str = "sinusoids",
        **kwargs: Any,
    ) -> None:
        stack: dict[str, Any] = {"width": width, "ffn_width": ffn_width, "heads": heads}
        stack |= {"dropout": dropout, "positions": positions, **take_options(kwargs, STACK_OPTIONS)}
        # No autocast: ids that come as floats must not be rounded to bfloat16.
        super().__init__(**kwargs | {"autocast": False, "trainable": True})
        self.settings = Model(
            layers, tie_embeddings=tie_embeddings, encoder_layers=encoder_layers, decoder_layers=decoder_layers, **stack
        )
        self.frozen_source = False  # whether no gradient reaches the table through the encoder
        self.tables = Tables(vocab_size, width, tie_embeddings, name="tables")
        self.encoder = Encoder(self.settings.depths[0], **stack, dtype=self.dtype_policy, name="encoder")
        self.decoder = MixtureDecoder(self.settings.depths[1], **stack, dtype=self.dtype_policy, name="decoder")
        self.trainable = kwargs.get("trainable", True)  # last, so that it reaches the sublayers
        self.built = True

    source_table = property(lambda self: self.tables.source.value)
    target_table = property(lambda self: self.tables.target.value)
    output_table = property(lambda self: self.tables.logits.value)
    output_bias = property(lambda self: self.tables.bias.value)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"vocab_size": self.output_bias.shape[0], **self.settings.arguments()}

    def named_weights(self) -> dict[str, tf.Variable]:
        """Every weight, frozen or not, under its name in a checkpoint."""
        variables = {path: x.value for path, x in weights.members(self) if isinstance(x, keras.Variable)}
        return {path: x for path, x in variables.items() if x.trainable}  # as it was made, which freezing leaves alone

    def __call__(self, inputs: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
        # Keras would take a nested list for a structure of scalars.
        tensors = {name: tf.constant(x) if isinstance(x, list) else x for name, x in inputs.items()}
        return super().__call__(tensors, *arguments, **keywords)

    def call(
        self, inputs: Mapping[str, tf.Tensor], training: bool | None = None, return_attention: bool = False
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        source, target = (Mixture.of(rows.from_padded(inputs[side])) for side in ("source", "target"))
        forward = self.forward(source, target, training)
        logits = self.logits(forward.states)
        return (logits, forward.attention) if return_attention else logits

    def compute_mask(self, inputs: Mapping[str, tf.Tensor], mask: object = None) -> tf.Tensor:
        return keras.ops.not_equal(inputs["target"], PAD)

    def forward(
        self, source: Mixture, decoder_input: Mixture, training: bool | None = None, mode: Mode = PLAIN
    ) -> Forward:
        """A pass up to the decoder's states, in which each position may be a blend of pieces.

        Args:
            source, decoder_input: Rows [B, I] and [B, J], as an `Example` holds them.
            training: Whether dropout is on. By default it is off, or follows the Keras layer that calls this.
            mode: As in `Encoder`.
        """
        phase = {} if training is None else {"training": training}  # Keras would let a None override the caller's
        x = embed(self.source_table, source)
        x = tf.stop_gradient(x) if self.frozen_source else x
        z = embed(self.target_table, decoder_input)
        encoded = self.encoder(x, packing=source, mode=mode / "encoder", **phase)
        states, attention = self.decoder(
            z, encoded, packing=(decoder_input, source), mode=mode / "decoder", return_attention=True, **phase
        )
        return Forward(x, z, encoded, states, attention)

    def logits(self, states: tf.Tensor, table: tf.Tensor | None = None) -> tf.Tensor:
        """States [B, J, D] or [tokens, D] to float32 [B, J, V] or [tokens, V]."""
        if states.shape.rank == 3:
            return unflatten(self.logits(flatten(states, self.compute_dtype), table), states)
        table = self.output_table if table is None else tf.ensure_shape(table, self.output_table.shape)
        product = tf.matmul(tf.cast(states, self.compute_dtype), tf.cast(table, self.compute_dtype), transpose_b=True)
        return kernels.add_bias(upcast(product), self.output_bias)

    def encode(self, source: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs the encoder on padded ids [B, I]. Returns what `start` takes: states [B, I, D] and segments [B, I]."""
        mixture = Mixture.of(rows.from_padded(source))
        return self.encoder(embed(self.source_table, mixture), packing=mixture), mixture.segments

    def start(self, encoded: tuple[tf.Tensor, tf.Tensor], hypotheses: int = 1) -> DecoderState:
        """The state before the first `step`, for K = `hypotheses` of each sentence."""
        table = tf.cast(tf.convert_to_tensor(self.output_table), self.compute_dtype)
        return DecoderState(self.decoder.start(*encoded, hypotheses), table)

    def step(self, state: DecoderState, ids: tf.Tensor) -> tuple[tf.Tensor, DecoderState]:
        """From each hypothesis's last piece [B, K], at first BOS, to the log-probabilities of its next [B K, V]."""
        embedded = tf.gather(self.target_table, ids) * math.sqrt(self.target_table.shape[1])
        states, cache = self.decoder.step(state.cache, embedded)
        return tf.nn.log_softmax(self.logits(states, state.output_table)), state._replace(cache=cache)


def blank_network(model: Model, vocab_size: int) -> Transformer:
    """A network of zeros, float32 under any global policy, for a caller that is about to set every weight."""
    with weights.left_blank():
        return Transformer(vocab_size, dtype="float32", **model.arguments())


def parameter_count(model: Model, vocab_size: int) -> int:
    """The number of weights, without making the network."""
    width = model.width
    norm = width if model.rms_norm else 2 * width
    attention = 3 * (width + 1) * model.attention_width + (model.attention_width + 1) * width + norm
    ffn = (2 if model.gated else 1) * (width + 1) * model.ffn_width + (model.ffn_width + 1) * width + norm
    tables = (1 if model.tie_embeddings else 3) * vocab_size * width + vocab_size
    if model.positions == RELATIVE:
        per_stack = model.relative_buckets * model.heads
    else:
        per_stack = sum(math.prod(x.shape) for x in ENCODINGS[model.positions](width).weights)
    if model.norm == "pre":
        per_stack += norm
    return model.depths[0] * (attention + ffn) + model.depths[1] * (2 * attention + ffn) + tables + 2 * per_stack
