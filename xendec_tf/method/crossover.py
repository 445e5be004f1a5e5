"""The crossover encoder-decoder, Equations 4 to 6, as pure functions of packed rows.

P is the first parent and M the second. Sources are [B, I], targets [B, J] and alignments [B, J, I].
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xendec_tf import noise
from xendec_tf.core import errors, rows
from xendec_tf.core.batch import Lengths, Packed, Pairs, Tagged
from xendec_tf.core.randomness import Key
from xendec_tf.mixture import Example, Label, Mixture, Prediction


class Both(NamedTuple):
    """One tensor for each parent."""

    first: tf.Tensor
    second: tf.Tensor


class Family(NamedTuple):
    """One crossover: the parents, their alignments A, and their shares: a (`given`) of the source, c of the target."""

    first: Pairs
    second: Pairs
    alignments: Both
    given: Both
    shares: Both


@dataclasses.dataclass(frozen=True)
class Crossover:
    """The draws and schedules of the second generation. The defaults are the paper's.

    Args:
        beta: The Beta distribution of p2, the share of the source that comes from the second parent.
        fold: Whether to use min(p2, 1 - p2), as Lingvo does.
        exact_count: Whether to take an exact count of positions, in place of independent draws.
        max_sharpness, sharpness_updates: b rises from 0 to this value over this many updates.
        alignment_dropout: The rate of dropout on the alignments.
        max_trust, trust_updates: v rises from 0 to this value over this many updates.
    """

    beta: tuple[float, float] = (2.0, 6.0)
    fold: bool = False
    exact_count: bool = False
    max_sharpness: float = 2.0
    sharpness_updates: int = 20_000
    alignment_dropout: float = 0.2
    max_trust: float = 1.0
    trust_updates: int = 20_000

    def __post_init__(self) -> None:
        errors.require(self, "beta", min(self.beta) > 0, "two numbers above 0")
        errors.require_not_negative(self, "max_sharpness")
        errors.require_positive(self, "sharpness_updates", "trust_updates")
        errors.require_below_one(self, "alignment_dropout")
        errors.require_probability(self, "max_trust")

    def sharpness(self, updates: tf.Tensor) -> tf.Tensor:
        """b, the inverse temperature of the alignment."""
        return self.max_sharpness * tf.minimum(1.0, tf.cast(updates, tf.float32) / self.sharpness_updates)

    def trust(self, updates: tf.Tensor) -> tf.Tensor:
        """v, the weight of the model's own prediction in a label."""
        return self.max_trust * tf.minimum(1.0, tf.cast(updates, tf.float32) / self.trust_updates)

    def schedules(self, updates: int) -> dict[str, float]:
        return {"sharpness_b": float(self.sharpness(updates)), "trust_v": float(self.trust(updates))}

    def draw(
        self, first: Pairs, second: Pairs, attention: tuple[tf.Tensor, tf.Tensor], updates: tf.Tensor, key: Key
    ) -> Family:
        """Draws which parent gives each source position, and works out their shares of each target position.

        Args:
            first, second: The parents P and M. Their sources have one shape [B, I], and their targets one shape [B, J].
            attention: R [B, J, I] from each parent's own pass.
            updates: The number of updates made, which sets b.
            key: The source of the draws.
        """
        alignments = Both(
            self.align(attention[0], first, updates, key / "first"),
            self.align(attention[1], second, updates, key / "second"),
        )
        given = source_shares(first.source, second.source, self.choose(first.source, key / "choice"))
        return Family(first, second, alignments, given, target_shares(first.target, second.target, alignments, given))

    def choose(self, source: Packed, key: Key) -> tf.Tensor:
        """[B, I] flags: the positions of P's source that ask for M's piece, at one rate p2 a sentence."""
        rate = rows.for_sentence((key / "rate").beta(tf.shape(source.ids), *self.beta), source.segments)
        if self.fold:
            rate = tf.minimum(rate, 1 - rate)
        return noise.pick(source, rate, key / "positions", self.exact_count)

    def align(self, attention: tf.Tensor, parent: Pairs, updates: tf.Tensor, key: Key) -> tf.Tensor:
        """A from the cross-attention R: sharpened over the parent's real source, then thinned by dropout."""
        allowed = rows.same_sentence(parent.target.segments, parent.source.segments)
        logits = tf.where(allowed, self.sharpness(updates) * tf.math.log(attention + 1e-6), -1e9)
        kept = allowed & (key.uniform(tf.shape(attention)) >= self.alignment_dropout)
        return tf.where(kept, tf.nn.softmax(logits) / (1 - self.alignment_dropout), 0.0)


def source_shares(first: Packed, second: Packed, take_second: tf.Tensor) -> Both:
    """a_P and a_M of Equation 4. Where one source has ended, the other gives the piece."""
    from_second = rows.is_real(second) & (take_second | ~rows.is_real(first))
    given = Both(tf.cast(rows.is_real(first) & ~from_second, tf.float32), tf.cast(from_second, tf.float32))
    return _with_blended_tags(first, second, given) if isinstance(first, Tagged) else given


def _with_blended_tags(first: Tagged, second: Tagged, given: Both) -> Both:
    """The draw passes over the tags. Each gets its parent's share of the rest of the source."""
    is_tag = (first.tags > 0) | (second.tags > 0)
    shares = _sentence_shares(first, second, given, tf.maximum(first.segments, second.segments))
    return Both(*(tf.where(is_tag, share, own) for share, own in zip(shares, given, strict=True)))


def _sentence_shares(first: Tagged, second: Tagged, given: Both, segments: tf.Tensor) -> Both:
    """At each position of `segments`, each parent's share of that slot's source, less its tags."""
    counted = tf.maximum(first.segments, second.segments) * tf.cast(tf.equal(first.tags + second.tags, 0), tf.int32)
    within = tf.cast(rows.same_sentence(segments, counted), tf.float32)
    return normalised(Both(*(tf.reduce_sum(within * share[:, None, :], -1) for share in given)))


def target_shares(first: Packed, second: Packed, alignments: Both, given: Both) -> Both:
    """c_P and c_M: how much of the source that each target position attends to is in the offspring."""
    mass = (
        tf.where(rows.is_real(target), tf.reduce_sum(alignment * share[:, None, :], -1) + 1e-9, 0.0)
        for target, alignment, share in zip((first, second), alignments, given, strict=True)
    )
    return normalised(Both(*mass))


def normalised(mass: Both) -> Both:
    """Shares that sum to 1, or are both 0."""
    return Both(*(tf.math.divide_no_nan(part, mass.first + mass.second) for part in mass))


def input_shares(first: Packed, second: Packed, shares: Both) -> Both:
    """The shares of Equation 5: c delayed by one. A parent that has ended adds nothing."""
    return Both(
        tf.where(rows.is_real(first), rows.delayed(shares.first, first.positions, 1.0), 0.0),
        tf.where(rows.is_real(second), rows.delayed(shares.second, second.positions, 0.0), 0.0),
    )


def _larger_parent_alone(sources: tuple[Tagged, Tagged], targets: Sequence[Packed], given: Both, fed: Both) -> Both:
    """In place of the shares `fed`, where the target languages differ: the decoder reads one language at a time."""
    segments = tf.maximum(targets[0].segments, targets[1].segments)
    first, second = (
        tf.reduce_max(tf.where(rows.same_sentence(segments, x.segments), x.tags[:, None, :], 0), -1) for x in sources
    )
    shares = _sentence_shares(*sources, given, segments)
    alone = source_shares(targets[0], targets[1], shares.second > shares.first)
    return Both(*(tf.where(first != second, own, blend) for own, blend in zip(alone, fed, strict=True)))


def mix(first: Packed, second: Packed, shares: Both) -> Mixture:
    """A sentence as long as the longer parent."""
    return Mixture((first.ids, second.ids), tuple(shares), tf.maximum(first.segments, second.segments), first.positions)


def offspring(
    first: Pairs,
    second: Pairs,
    given: Both,
    shares: Both,
    predictions: tuple[Prediction | None, Prediction | None] = (None, None),
    trust: tf.Tensor | float = 0.0,
) -> Example:
    """The source (Eq. 4), decoder input (Eq. 5) and label (Eq. 6) from the shares a (`given`) and c (`shares`).

    A parent's label is `trust` times its prediction, plus 1 - `trust` times its smoothed target.
    """
    inputs = rows.decoder_input(first.target), rows.decoder_input(second.target)
    fed = input_shares(*inputs, shares)
    if isinstance(first.source, Tagged):
        fed = _larger_parent_alone((first.source, second.source), inputs, given, fed)
    return Example(
        source=mix(first.source, second.source, given),
        decoder_input=mix(*inputs, fed),
        labels=(
            Label(first.target.ids, shares.first, predictions[0], trust),
            Label(second.target.ids, shares.second, predictions[1], trust),
        ),
    )


def offspring_tokens(lengths: Lengths) -> int:
    """An offspring's target is as long as its longer parent's."""
    return np.maximum(lengths.first_target, lengths.second_target).sum()
