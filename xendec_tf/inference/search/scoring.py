"""Teacher forcing: the model's opinion of given pairs."""

from typing import NamedTuple

import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.core.mixture import Mixture
from xendec_tf.layers.transformer import Transformer


class Forced(NamedTuple):
    log_probability: tf.Tensor  # [B], EOS included
    attention: tf.Tensor  # [B, J, I]


def force(
    network: Transformer, source: tf.Tensor, source_lengths: tf.Tensor, target: tf.Tensor, target_lengths: tf.Tensor
) -> Forced:
    labels = rows.one_a_row(target, target_lengths)
    forward = network(
        source=Mixture.of(rows.one_a_row(source, source_lengths)), decoder_input=Mixture.of(rows.decoder_input(labels))
    )
    # Logits for real positions only: one long target must not cost a batch of padding times V.
    real = tf.where(tf.reshape(rows.is_real(labels), [-1]))[:, 0]
    logits = network.logits(tf.gather(forward.states, real))
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(tf.reshape(target, [-1]), real), logits)
    sentence = tf.cast(real, tf.int32) // tf.shape(target)[1]
    return Forced(-tf.math.unsorted_segment_sum(losses, sentence, tf.shape(target)[0]), forward.attention)
