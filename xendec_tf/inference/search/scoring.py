"""Teacher forcing: the model's opinion of given pairs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.core.mixture import Mixture
from xendec_tf.layers.transformer import Transformer


class Forced(NamedTuple):
    log_probability: tf.Tensor  # [B], EOS included
    attention: tf.Tensor  # [B, J, I]


def pooled(log_probabilities: Sequence[tf.Tensor]) -> tf.Tensor:
    """An ensemble's probability is the mean of its members'."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return tf.reduce_logsumexp(tf.stack(log_probabilities), 0) - math.log(len(log_probabilities))


def force(
    networks: Sequence[Transformer],
    source: tf.Tensor,
    source_lengths: tf.Tensor,
    target: tf.Tensor,
    target_lengths: tf.Tensor,
) -> Forced:
    labels = rows.one_a_row(target, target_lengths)
    inputs = Mixture.of(rows.one_a_row(source, source_lengths)), Mixture.of(rows.decoder_input(labels))
    # Logits for real positions only: one long target must not cost a batch of padding times V.
    real = tf.where(tf.reshape(rows.is_real(labels), [-1]))[:, 0]
    pieces, each, attention = tf.gather(tf.reshape(target, [-1]), real), [], []
    for network in networks:
        forward = network.forward(*inputs)
        logits = network.logits(tf.gather(forward.states, real))
        each.append(-tf.nn.sparse_softmax_cross_entropy_with_logits(pieces, logits))
        attention.append(forward.attention)
    sentence = tf.cast(real, tf.int32) // tf.shape(target)[1]
    total = tf.math.unsorted_segment_sum(pooled(each), sentence, tf.shape(target)[0])
    return Forced(total, tf.add_n(attention) / len(attention))
