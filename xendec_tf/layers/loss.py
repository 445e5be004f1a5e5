"""Cross-entropy against soft labels: in plain ops, and fused with the output layer for the trainer.

The output layer is the memory peak of a pass. Its gradient is softmax minus label, so the fused form writes that
directly, in chunks, and never stores a one-hot label or float32 logits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from xendec_tf.core.batch import NEVER
from xendec_tf.layers.kernels import column_sums, flatten, fused, upcast
from xendec_tf.mixture import Label, Prediction

CHUNK_LOGITS = 2**26
MAX_CHUNKS = 8  # each has its own kernels and its own gradient of the table, and more would save little memory


def _spread(logits: tf.Tensor, smoothing: float) -> tf.Tensor:
    """What a label gives to each other piece, from typical logits [V]: nothing to a piece that has no probability."""
    possible = tf.cast(logits > NEVER / 2, tf.float32)
    return possible * tf.cast(smoothing / (tf.cast(tf.reduce_sum(possible), tf.float64) - 1), tf.float32)


def cross_entropy(logits: tf.Tensor, labels: Sequence[Label], smoothing: float = 0.1) -> tuple[tf.Tensor, Prediction]:
    """The loss of Equations 7 and 8, for a `GradientTape`. No gradient passes into the labels.

    Args:
        logits: [B, J, V].
        labels: An `Example`'s labels. Their weighted sum is the distribution to learn.
        smoothing: The probability that a label spreads over the other pieces. Use the same in every pass.

    Returns:
        The mean loss of the real positions, in nats, and the prediction f, for the label of an offspring.
    """
    logits = flatten(logits, tf.float32)
    spread = _spread(tf.reduce_max(logits, 0), smoothing)
    parts = []
    for ids, share, prediction, trust in labels:
        here = tf.one_hot(tf.reshape(ids, [-1]), logits.shape[1], True, False)
        part = tf.where(here, 1.0 - smoothing, spread)
        if prediction:
            part += trust * upcast(tf.concat(prediction.residuals, 0))
        parts.append(tf.reshape(share, [-1, 1]) * part)
    target = tf.stop_gradient(tf.add_n(parts))
    mass = tf.reduce_sum(target, -1, keepdims=True)
    loss = tf.math.divide_no_nan(-tf.reduce_sum(target * tf.nn.log_softmax(logits)), tf.reduce_sum(mass))
    return loss, Prediction((tf.stop_gradient(mass * tf.nn.softmax(logits) - target),))


class Loss(NamedTuple):
    """What `fused_cross_entropy` returns."""

    total: tf.Tensor  # nats, summed over positions
    correct: tf.Tensor  # positions whose likeliest piece is a label's, weighted by that label's share
    prediction: Prediction
    state_gradient: tf.Tensor
    table_gradients: list[tf.Tensor]  # one a chunk
    bias_gradients: list[tf.Tensor]


class _Part(NamedTuple):
    """A chunk of one label. As f = h + residual, the label is share * h + trusted_share * residual."""

    ids: tf.Tensor
    share: tf.Tensor
    trusted_share: tf.Tensor
    residual: tf.Tensor | None


# Each sum over the vocabulary is a kernel of its own. Where two share one, XLA stores the logits in float32.
@fused
def _top_and_log_sum(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    top = upcast(tf.reduce_max(logits, -1, keepdims=True))
    return top, top + tf.math.log(tf.reduce_sum(tf.exp(upcast(logits) - top), -1, keepdims=True))


@fused
def _row_sums(x: tf.Tensor, times: tf.Tensor | None = None) -> tf.Tensor:
    return tf.reduce_sum(upcast(x) if times is None else upcast(x) * upcast(times), -1, keepdims=True)


@fused
def _residual(
    logits: tf.Tensor, log_sum: tf.Tensor, parts: list[_Part], smoothing: float, spread: tf.Tensor
) -> tf.Tensor:
    """The prediction less the label."""
    vocab_size = logits.shape[1]
    result = tf.add_n([part.share for part in parts]) * tf.exp(upcast(logits) - log_sum)
    for ids, share, trusted_share, residual in parts:
        here = tf.equal(tf.range(vocab_size), ids)
        result -= tf.where(here, share * (1 - smoothing), share * spread)
        if residual is not None:
            result -= trusted_share * upcast(residual)
    return tf.cast(result, logits.dtype)


def _compare(logits: tf.Tensor, parts: list[_Part], smoothing: float, spread: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The summed loss, the count of correct positions, and the residual."""
    top, log_sum = _top_and_log_sum(logits)
    smoothed = _row_sums(logits, spread)
    total, correct = 0.0, 0.0
    for ids, share, trusted_share, residual in parts:
        chosen = upcast(tf.gather(logits, ids, batch_dims=1))
        total += tf.reduce_sum(share * (log_sum - (1 - smoothing - tf.gather(spread, ids)) * chosen - smoothed))
        correct += tf.reduce_sum(tf.where(chosen >= top, share, 0.0))
        if residual is not None:  # its rows sum to 0, so logits can stand for log-probabilities
            total -= tf.reduce_sum(trusted_share * _row_sums(residual, logits))
    return total, correct, _residual(logits, log_sum, parts, smoothing, spread)


def fused_cross_entropy(
    states: tf.Tensor, table: tf.Tensor, bias: tf.Tensor, labels: Sequence[Label], smoothing: float, scale: tf.Tensor
) -> Loss:
    """The summed loss of logits = states table^T + bias, and the gradients of `scale` times it. Shapes are static."""
    shape, dtype = states.shape, states.dtype
    states = flatten(states, dtype)
    tokens = states.shape[0]
    spread = _spread(bias, smoothing)
    table, bias = tf.cast(table, dtype), tf.cast(bias, dtype)
    chunk_count = min(-(-tokens * table.shape[0] // CHUNK_LOGITS), MAX_CHUNKS)
    chunk_size = -(-tokens // chunk_count)
    totals, corrects, residuals, of_states, of_bias = [], [], [], [], []
    of_table: list[tf.Tensor] = []
    for index, start in enumerate(range(0, tokens, chunk_size)):
        span = slice(start, start + chunk_size)
        with tf.control_dependencies(of_table[-1:]):  # one chunk's logits at a time
            logits = tf.nn.bias_add(tf.matmul(states[span], table, transpose_b=True), bias)
        total, correct, residual = _compare(logits, [_part(label, index, span) for label in labels], smoothing, spread)
        totals.append(total)
        corrects.append(correct)
        residuals.append(residual)
        # `scale` goes on the small factors, so the residual stays within float16's range and can serve as a label.
        scaled_states = tf.cast(scale * upcast(states[span]), dtype)
        of_states.append(tf.cast(scale * upcast(residual @ table), dtype))
        of_table.append(tf.matmul(residual, scaled_states, transpose_a=True))
        of_bias.append(scale * upcast(column_sums(residual)))
    state_gradient = tf.reshape(tf.concat(of_states, 0), shape)
    return Loss(tf.add_n(totals), tf.add_n(corrects), Prediction(tuple(residuals)), state_gradient, of_table, of_bias)


class Shortlist:
    """A softmax over a part of the vocabulary (after Jean et al., 2015): a batch's own pieces, and frequent ones.

    The source's pieces count as the batch's own, since to copy a word is the likeliest way to get it wrong.
    """

    def __init__(self, counts: tf.Tensor, frequent: int, own: Sequence[tf.Tensor]) -> None:
        """`counts` [V] rank the pieces. `own` are ids of any shape, and hold every label."""
        ids = tf.concat([tf.reshape(x, [-1]) for x in own], 0)
        size = min(counts.shape[0], frequent + ids.shape[0])  # static, so frequent pieces fill what repeats leave
        is_own = tf.scatter_nd(ids[:, None], tf.ones_like(ids), counts.shape) > 0
        self._pieces = tf.math.top_k(tf.where(is_own, counts.dtype.max, counts), size).indices
        self._places = tf.scatter_nd(self._pieces[:, None], tf.range(size), counts.shape)

    def cross_entropy(
        self, states: tf.Tensor, table: tf.Tensor, bias: tf.Tensor, labels: Sequence[Label], *rest: Any
    ) -> Loss:
        """`fused_cross_entropy`, as if no other piece existed."""
        labels = [label._replace(ids=tf.gather(self._places, label.ids)) for label in labels]
        loss = fused_cross_entropy(states, tf.gather(table, self._pieces), tf.gather(bias, self._pieces), labels, *rest)
        return loss._replace(
            table_gradients=[tf.IndexedSlices(upcast(x), self._pieces) for x in loss.table_gradients],
            bias_gradients=[tf.IndexedSlices(x, self._pieces) for x in loss.bias_gradients],
        )


def _part(label: Label, chunk: int, span: slice) -> _Part:
    ids, share = (tf.reshape(values, [-1, 1])[span] for values in (label.ids, label.share))
    return _Part(ids, share, share * label.trust, label.prediction.residuals[chunk] if label.prediction else None)
