"""Per-sentence operations on packed rows. All tensors are [B, L] unless a docstring says otherwise."""

import tensorflow as tf

from xendec_tf.core.batch import BOS, Packed


def is_real(packed: Packed) -> tf.Tensor:
    return packed.segments > 0


def is_word(packed: Packed) -> tf.Tensor:
    """True at the pieces before each sentence's EOS."""
    following = tf.pad(packed.segments[:, 1:], [[0, 0], [0, 1]])
    return is_real(packed) & tf.equal(packed.segments, following)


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


def one_a_row(ids: tf.Tensor, lengths: tf.Tensor) -> Packed:
    """Ordinary padded sentences, with `lengths` [B], as packed rows."""
    positions = tf.broadcast_to(tf.range(tf.shape(ids)[1]), tf.shape(ids))
    return Packed(ids, tf.cast(positions < lengths[:, None], tf.int32), positions)
