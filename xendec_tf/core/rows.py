"""Per-sentence operations on packed rows. All tensors are [B, L] unless a docstring says otherwise."""

import tensorflow as tf

from xendec_tf.core.batch import BOS, PAD, Packed, Tagged


def is_real(packed: Packed) -> tf.Tensor:
    return packed.segments > 0


def is_word(packed: Packed) -> tf.Tensor:
    """True at the pieces before each sentence's EOS, but for those of a tag."""
    following = tf.pad(packed.segments[:, 1:], [[0, 0], [0, 1]])
    inside = is_real(packed) & tf.equal(packed.segments, following)
    return inside & tf.equal(packed.tags, 0) if isinstance(packed, Tagged) else inside


def same_sentence(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """[B, J, I] from segments [B, J] and [B, I]: true where both positions are real and in one slot."""
    return tf.equal(queries[:, :, None], keys[:, None, :]) & (keys[:, None, :] > 0)


def count_in_sentence(flags: tf.Tensor, segments: tf.Tensor) -> tf.Tensor:
    """At each position, the number of true flags in its sentence."""
    return tf.reduce_sum(tf.cast(same_sentence(segments, segments) & flags[:, None, :], tf.int32), -1)


def for_sentence(draws: tf.Tensor, segments: tf.Tensor) -> tf.Tensor:
    """Gives all positions of a row's k-th sentence that row's k-th draw."""
    return tf.gather(draws, tf.maximum(segments - 1, 0), batch_dims=1)


def delayed(values: tf.Tensor, positions: tf.Tensor, first: float) -> tf.Tensor:
    """The value of the position before, and `first` where a slot starts."""
    return tf.where(positions > 0, tf.pad(values[:, :-1], [[0, 0], [1, 0]]), tf.cast(first, values.dtype))


def decoder_input(target: Packed) -> Packed:
    """z: BOS, then the labels without EOS."""
    return target._replace(ids=delayed(target.ids, target.positions, BOS))


def from_padded(ids: tf.Tensor, length: tf.Tensor | int | None = None) -> Packed:
    """An ordinary batch of ids as rows of one sentence each.

    Args:
        ids: [B, L]. Each sentence ends in EOS (2), and is followed by padding (0).
        length: A length of at least L to pad to. The two parents of a crossover need the same.
    """
    ids = tf.cast(ids, tf.int32)
    if length is not None:
        ids = tf.pad(ids, [[0, 0], [0, length - tf.shape(ids)[1]]])
    positions = tf.zeros_like(ids) + tf.range(tf.shape(ids)[1])
    return Packed(ids, tf.cast(tf.not_equal(ids, PAD), tf.int32), positions)


def one_a_row(ids: tf.Tensor, lengths: tf.Tensor) -> Packed:
    """As `from_padded`, where `lengths` [B] say where the sentences end."""
    positions = tf.broadcast_to(tf.range(tf.shape(ids)[1]), tf.shape(ids))
    return Packed(ids, tf.cast(positions < lengths[:, None], tf.int32), positions)
