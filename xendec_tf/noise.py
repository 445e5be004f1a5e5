"""Corruptions of packed sentences. EOS and a language's tag keep their places, and no piece leaves its slot."""

import dataclasses

import tensorflow as tf

from xendec_tf.core import errors, rows
from xendec_tf.core.batch import MASK, Packed
from xendec_tf.core.randomness import Key


@dataclasses.dataclass(frozen=True)
class Noise:
    """n(u), the first generation: shuffle words locally, then cross with a sentence of masks.

    Args:
        mask_probability: p1, the chance that a piece becomes `<mask>` (id 4).
        shuffle_distance: Words are sorted by their index + U[0, this). 1 or less turns the shuffle off.
        exact_count: Whether to mask an exact count of pieces, in place of independent draws.
    """

    mask_probability: float = 0.5
    shuffle_distance: float = 3.0
    exact_count: bool = False

    def __post_init__(self) -> None:
        errors.require_probability(self, "mask_probability")
        errors.require_not_negative(self, "shuffle_distance")

    def corrupt(self, sentences: Packed, starts_word: tf.Tensor, key: Key) -> Packed:
        """A noisy copy of `sentences`. `starts_word`, bool [V], is true for the pieces that begin a word."""
        shuffled = shuffle_words(sentences, self.shuffle_distance, starts_word, key / "shuffle")
        return mask(shuffled, pick(shuffled, self.mask_probability, key / "mask", self.exact_count))


def pick(sentences: Packed, probability: tf.Tensor | float, key: Key, exact_count: bool = False) -> tf.Tensor:
    """[B, L] flags on positions before EOS: independent draws, or exactly max(1, floor(p (length - 1))) of them."""
    words = rows.is_word(sentences)
    draws = key.uniform(tf.shape(words))
    if not exact_count:
        return words & (draws < probability)
    order = tf.argsort(tf.argsort(draws))  # distinct, where draws could tie
    candidates = rows.same_sentence(sentences.segments, sentences.segments) & words[:, None, :]
    rank = tf.reduce_sum(tf.cast(candidates & (order[:, None, :] < order[:, :, None]), tf.float32), -1)
    available = tf.reduce_sum(tf.cast(candidates, tf.float32), -1)
    return words & (rank < tf.maximum(1.0, tf.floor(probability * available)))


def mask(sentences: Packed, chosen: tf.Tensor) -> Packed:
    """Puts `<mask>` where `chosen` [B, L] is true."""
    return sentences._replace(ids=tf.where(chosen, MASK, sentences.ids))


def word_index(sentences: Packed, starts_word: tf.Tensor) -> tf.Tensor:
    """[B, L]: the number, within its row, of the word that each piece is in. EOS and padding count as words."""
    starts = tf.gather(starts_word, sentences.ids) | tf.equal(sentences.positions, 0) | ~rows.is_word(sentences)
    return tf.cumsum(tf.cast(starts, tf.int32), 1) - 1


def shuffle_words(sentences: Packed, distance: float, starts_word: tf.Tensor, key: Key) -> Packed:
    """Sorts whole words by their index + U[0, distance). `starts_word` is bool [V]."""
    if distance <= 1:
        return sentences
    movable = rows.is_word(sentences)
    word = word_index(sentences, starts_word)
    jitter = tf.where(movable, tf.gather(key.uniform(tf.shape(word)), word, batch_dims=1), 0.0)
    # Each EOS or padding position opens a gap that no jitter crosses.
    gaps = tf.cumsum(tf.cast(~movable, tf.float32), 1)
    order = tf.argsort(tf.cast(word, tf.float32) + distance * (gaps + jitter), stable=True)
    return sentences._replace(ids=tf.gather(sentences.ids, order, batch_dims=1))


def delete(sentences: Packed, chosen: tf.Tensor) -> Packed:
    """Removes the chosen pieces, and moves the rest to the front of their slot."""
    kept = rows.is_real(sentences) & ~chosen
    slot = tf.cumsum(tf.cast(tf.equal(sentences.positions, 0), tf.int32), 1)
    order = tf.argsort(2 * slot + tf.cast(~kept, tf.int32), stable=True)
    ids, segments = (tf.gather(tf.where(kept, values, 0), order, batch_dims=1) for values in sentences[:2])
    return sentences._replace(ids=ids, segments=segments)
