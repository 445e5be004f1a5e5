"""Beam search, sampling and teacher forcing as TensorFlow graphs, shared by a run and its SavedModel.

B sentences have K hypotheses each, and A of the sentences are still open.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.core.batch import BOS, EOS
from xendec_tf.core.decoding_config import Decoding, Sampling
from xendec_tf.layers.transformer import Transformer
from xendec_tf.mixture import Mixture

IMPOSSIBLE = -1e9
_GROUP = 64

# Takes log-probabilities [A K, V], the open sentences [A] and the position. May rule out more pieces.
Restriction = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


class Hypotheses(NamedTuple):
    """Finished hypotheses, best first. A place that none filled has length 0."""

    ids: tf.Tensor  # [B, K, T]
    lengths: tf.Tensor  # [B, K], EOS included
    scores: tf.Tensor  # [B, K]


class _Beams(NamedTuple):
    """The unfinished hypotheses."""

    sentences: tf.Tensor  # [A]
    ids: tf.Tensor  # [A, K, t]: BOS or the forced piece, and the pieces so far
    log_probabilities: tf.Tensor  # [A, K]


def penalised(log_probability: tf.Tensor, length: tf.Tensor, exponent: float) -> tf.Tensor:
    return log_probability / ((5 + tf.cast(length, tf.float32)) / 6) ** exponent


def _split_lead(ids: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each source's first id [B, 1], and the others [B, I]. A blank source has only its EOS, and keeps it."""
    return ids[:, :1], tf.where(lengths[:, None] > 1, tf.pad(ids[:, 1:], [[0, 0], [0, 1]]), ids)


def beam_search(
    networks: Sequence[Transformer],
    ids: tf.Tensor,
    lengths: tf.Tensor,
    decoding: Decoding,
    restrict: Restriction | None = None,
    forces_target: bool = False,
) -> Hypotheses:
    """Translates padded sources [B, I]. Several networks are an ensemble.

    Each sentence has its own length cap and its own end, so its batch-mates do not matter. It ends when K hypotheses
    have finished and no open one scores above the best of them. K = 1 is greedy search.
    With `forces_target`, a source's first id is the decoder's first piece, and is in no hypothesis or score.
    """
    beam = decoding.beam_size
    count = tf.shape(ids)[0]
    caps = tf.cast(decoding.output_ratio * tf.cast(lengths, tf.float32), tf.int32) + decoding.output_margin
    lead, ids = _split_lead(ids, lengths) if forces_target else (tf.fill([count, 1], BOS), ids)
    started = [network.start(network.encode(ids), beam) for network in networks]
    if forces_target:
        started = [x.step(state, tf.fill([count, beam], BOS))[1] for x, state in zip(networks, started, strict=True)]

    def advance(position: tf.Tensor, states: list[Any], beams: _Beams, found: Hypotheses) -> tuple:
        last = tf.reshape(beams.ids[:, :, -1], [-1, beam])
        each, stepped = zip(*(x.step(state, last) for x, state in zip(networks, states, strict=True)), strict=True)
        at_cap = position + 1 >= tf.gather(caps, beams.sentences)
        scores = _allowed(pooled(each), position, tf.repeat(at_cap, beam), decoding.banned)
        if restrict:
            scores = restrict(scores, beams.sentences, position)
        totals, parents, pieces = _candidates(scores, beams.log_probabilities, beam)
        longer = tf.concat([tf.gather(beams.ids, parents, batch_dims=1), pieces[:, :, None]], 2)

        # Only an EOS among the K best candidates finishes; the 2 K best always hold K others, which go on.
        ends = tf.equal(pieces, EOS)
        final = penalised(totals, position + 1, decoding.length_penalty)
        ended = tf.where(ends & (totals > IMPOSSIBLE / 2), final, IMPOSSIBLE)[:, :beam]
        found, best = _record(found, beams.sentences, longer[:, :beam, 1:], ended)
        totals, chosen = tf.math.top_k(tf.where(ends, 2 * IMPOSSIBLE, totals), beam)
        states = [state.follow(tf.gather(parents, chosen, batch_dims=1)) for state in stepped]
        beams = _Beams(beams.sentences, tf.gather(longer, chosen, batch_dims=1), totals)

        hopeful = penalised(totals[:, 0], position + 1, decoding.length_penalty) > best[:, 0]
        stays = ~at_cap & (totals[:, 0] > IMPOSSIBLE / 2) & (hopeful | (best[:, -1] <= IMPOSSIBLE))

        def without_finished() -> tuple:
            staying = tf.where(stays)[:, 0]
            return [state.keep(staying) for state in states], _Beams(*(tf.gather(x, staying) for x in beams))

        return position + 1, *tf.cond(tf.reduce_all(stays), lambda: (states, beams), without_finished), found

    first = tf.tile([[0.0] + [IMPOSSIBLE] * (beam - 1)], [count, 1])
    loop = (
        tf.constant(0),
        started,
        _Beams(tf.range(count), tf.tile(lead[:, None], [1, beam, 1]), first),
        Hypotheses(
            tf.zeros([count, beam, tf.reduce_max(caps)], tf.int32),
            tf.zeros([count, beam], tf.int32),
            tf.fill([count, beam], IMPOSSIBLE),
        ),
    )
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), loop)
    return tf.while_loop(lambda _, __, beams, ___: tf.size(beams.sentences) > 0, advance, loop, shapes)[-1]


def _allowed(scores: tf.Tensor, position: tf.Tensor, at_cap: tf.Tensor, controls: list[int]) -> tf.Tensor:
    """Rules out control pieces, an empty translation, and anything but EOS at the length cap."""
    pieces = np.arange(scores.shape[1])
    banned = np.isin(pieces, [*controls, EOS]) & ((pieces != EOS) | tf.equal(position, 0))
    scores += tf.where(banned, IMPOSSIBLE, 0.0)
    return tf.cond(
        tf.reduce_any(at_cap), lambda: tf.where(at_cap[:, None] & (pieces != EOS), IMPOSSIBLE, scores), lambda: scores
    )


def top_k(scores: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """As TensorFlow's, on [N, V], but faster: the k best lie within the k groups whose best are highest."""
    groups = -(-scores.shape[1] // _GROUP)
    if groups <= 2 * k:
        return tuple(tf.math.top_k(scores, k))
    padded = tf.pad(scores, [[0, 0], [0, -scores.shape[1] % _GROUP]], constant_values=-math.inf)
    grouped = tf.reshape(padded, [-1, groups, _GROUP])
    chosen = tf.math.top_k(tf.reduce_max(grouped, -1), k).indices
    best, places = tf.math.top_k(tf.reshape(tf.gather(grouped, chosen, batch_dims=1), [-1, k * _GROUP]), k)
    return best, tf.gather(chosen, places // _GROUP, batch_dims=1) * _GROUP + places % _GROUP


def _candidates(scores: tf.Tensor, so_far: tf.Tensor, beam: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The 2 K best continuations of each sentence, [A, 2 K]: total log-probability, parent, and piece."""
    each = min(beam + 1, scores.shape[1])
    best, pieces = top_k(scores, each)
    totals, places = tf.math.top_k(tf.reshape(best + tf.reshape(so_far, [-1, 1]), [-1, beam * each]), 2 * beam)
    return totals, places // each, tf.gather(tf.reshape(pieces, [-1, beam * each]), places, batch_dims=1)


def _record(found: Hypotheses, sentences: tf.Tensor, ids: tf.Tensor, scores: tf.Tensor) -> tuple[Hypotheses, tf.Tensor]:
    """Merges newly finished hypotheses [A, K, t] into `found`. Also returns the open sentences' scores, [A, K]."""
    length = tf.shape(ids)[2]
    padded = tf.pad(ids, [[0, 0], [0, 0], [0, tf.shape(found.ids)[2] - length]])
    new = Hypotheses(padded, tf.where(scores > IMPOSSIBLE, length, 0), scores)
    both = Hypotheses(*(tf.concat([tf.gather(old, sentences), more], 1) for old, more in zip(found, new, strict=True)))
    order = tf.math.top_k(both.scores, tf.shape(scores)[1]).indices
    best = Hypotheses(*(tf.gather(values, order, batch_dims=1) for values in both))
    merged = (tf.tensor_scatter_nd_update(old, sentences[:, None], top) for old, top in zip(found, best, strict=True))
    return Hypotheses(*merged), best.scores


def uniforms(sampling: Sampling, lines: list[int], length: int) -> np.ndarray:
    """[B, length] draws that depend on the seed and the line's number alone, so batching and sharding do not matter."""
    return np.stack([np.random.RandomState([sampling.seed, line]).random_sample(length) for line in lines])


def draw(draws: tf.Tensor, temperature: tf.Tensor, top_k: int) -> Restriction:
    def restrict(scores: tf.Tensor, sentences: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        allowed = scores > IMPOSSIBLE / 2
        if 0 < top_k < scores.shape[1]:
            allowed &= scores >= tf.math.top_k(scores, top_k).values[:, -1:]
        weights = tf.where(allowed, tf.exp((scores - tf.reduce_max(scores, -1, keepdims=True)) / temperature), 0.0)
        cumulative = tf.cumsum(tf.cast(weights, tf.float64), -1)
        point = tf.gather(draws[:, position], sentences)[:, None] * cumulative[:, -1:]
        return tf.where(tf.range(scores.shape[1]) == tf.searchsorted(cumulative, point, "right"), scores, IMPOSSIBLE)

    return restrict


class Forced(NamedTuple):
    log_probability: tf.Tensor  # [B], EOS included
    attention: tf.Tensor  # [B, J, I]
    pieces: tf.Tensor  # [B, J], the log-probability of each


def pooled(log_probabilities: Sequence[tf.Tensor]) -> tf.Tensor:
    """An ensemble's probability is the mean of its members'."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return tf.reduce_logsumexp(tf.stack(log_probabilities), 0) - math.log(len(log_probabilities))


def teacher_force(
    networks: Sequence[Transformer],
    source: tf.Tensor,
    source_lengths: tf.Tensor,
    target: tf.Tensor,
    target_lengths: tf.Tensor,
    forces_target: bool = False,
) -> Forced:
    if forces_target:  # the results keep the shapes of the arguments, so the first source id has attention of 0
        lead, others = _split_lead(source, source_lengths)
        longer = tf.concat([lead, target], 1)
        led = teacher_force(networks, others, tf.maximum(source_lengths - 1, 1), longer, target_lengths + 1)
        shifted = tf.pad(led.attention[:, 1:, :-1], [[0, 0], [0, 0], [1, 0]])
        return Forced(tf.reduce_sum(led.pieces[:, 1:], 1), shifted, led.pieces[:, 1:])
    labels = rows.one_a_row(target, target_lengths)
    inputs = Mixture.of(rows.one_a_row(source, source_lengths)), Mixture.of(rows.decoder_input(labels))
    # Logits for real positions only: one long target must not cost a batch of padding times V.
    real = tf.where(tf.reshape(rows.is_real(labels), [-1]))[:, 0]
    pieces = tf.gather(tf.reshape(target, [-1]), real)
    each, attention = [], []
    for network in networks:
        forward = network.forward(*inputs)
        states = tf.reshape(forward.states, [-1, forward.states.shape[-1]])
        logits = network.logits(tf.gather(states, real))
        each.append(-tf.nn.sparse_softmax_cross_entropy_with_logits(pieces, logits))
        attention.append(forward.attention)
    sentence = tf.cast(real, tf.int32) // tf.shape(target)[1]
    scores = pooled(each)
    total = tf.math.unsorted_segment_sum(scores, sentence, tf.shape(target)[0])
    padded = tf.reshape(tf.math.unsorted_segment_sum(scores, real, tf.size(target)), tf.shape(target))
    return Forced(total, tf.add_n(attention) / len(attention), padded)
