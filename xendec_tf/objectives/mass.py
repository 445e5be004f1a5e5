"""Joint MASS (Song et al., 2019): the crossover of (masks, u) with (u, masks), aligned position by position."""

import dataclasses

import numpy as np
import tensorflow as tf

from xendec_tf import noise
from xendec_tf.core import rows
from xendec_tf.core.batch import Lengths, Packed, Pairs, Tagged
from xendec_tf.core.randomness import Key
from xendec_tf.method import crossover
from xendec_tf.method.learner import Learner
from xendec_tf.mixture import Example
from xendec_tf.objectives.denoising import Joint


@dataclasses.dataclass(frozen=True)
class Mass(Joint):
    """One contiguous half of u is masked. The decoder sees, and predicts, that half alone."""

    def reconstruction(self, clean: Pairs, learner: Learner) -> Example:
        given, shares = (crossover.source_shares(u, u, ~_span(u, learner.key / "span")) for u in clean)
        masks = Pairs(*(noise.mask(u, rows.is_word(u)) for u in clean))
        child = crossover.offspring(Pairs(masks.source, clean.target), Pairs(clean.source, masks.target), given, shares)
        return child._replace(labels=child.labels[:1])

    def token_counts(self, lengths: Lengths) -> dict[str, int]:
        return super().token_counts(lengths) | {"mono": np.maximum(1, (lengths.second_target - 1) // 2).sum()}

    def real_tokens(self, lengths: Lengths) -> dict[str, int]:
        return super().token_counts(lengths)


def _span(u: Packed, key: Key) -> tf.Tensor:
    """[B, L] flags. The draw goes by the sentence's number in its row, so both sides get the same span."""
    length = rows.count_in_sentence(rows.is_word(u), u.segments)
    half = tf.maximum(1, length // 2)
    draw = rows.for_sentence(key.uniform(tf.shape(u.ids)), u.segments)
    start = tf.cast(draw * tf.cast(length - half + 1, tf.float32), tf.int32)
    if isinstance(u, Tagged):
        start += rows.count_in_sentence(u.tags > 0, u.segments)
    return rows.is_word(u) & (u.positions >= start) & (u.positions < start + half)
