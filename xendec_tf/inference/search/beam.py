"""Beam search with a key and value cache. B sentences have K hypotheses each, of which A sentences are still open."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.core.batch import BOS, CONTROL_PIECES, EOS
from xendec_tf.core.decoding import Decoding
from xendec_tf.core.mixture import Mixture
from xendec_tf.layers.architecture import INFERENCE
from xendec_tf.layers.attention import Memory, attention_bias
from xendec_tf.layers.stacks import embed
from xendec_tf.layers.transformer import Transformer

IMPOSSIBLE = -1e9
_GROUP = 64

# Takes log-probabilities [A K, V], the open sentences [A] and the position. May rule out more pieces.
Restriction = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


class Found(NamedTuple):
    """Finished hypotheses, best first. A place that none filled has length 0."""

    ids: tf.Tensor  # [B, K, T]
    lengths: tf.Tensor  # [B, K], EOS included
    scores: tf.Tensor  # [B, K]


class _Open(NamedTuple):
    """What the search holds for the sentences that are still open. Every first dimension is A."""

    sentences: tf.Tensor
    past: list[Memory]  # K slots for each position so far
    source: list[Memory]
    source_bias: tf.Tensor


class _Beams(NamedTuple):
    """Unfinished hypotheses. Every first dimension is A K."""

    ids: tf.Tensor  # BOS, and the pieces so far
    log_probabilities: tf.Tensor
    lineage: tf.Tensor  # attention's bias over the slots of `past`: 0 at the hypothesis's ancestors


def penalised(log_probability: tf.Tensor, length: tf.Tensor, exponent: float) -> tf.Tensor:
    return log_probability / ((5 + tf.cast(length, tf.float32)) / 6) ** exponent


def search(
    network: Transformer, ids: tf.Tensor, lengths: tf.Tensor, decoding: Decoding, restrict: Restriction | None = None
) -> Found:
    """Translates padded sources [B, I].

    Each sentence has its own length cap and its own end, so its batch-mates do not matter. It ends when K hypotheses
    have finished and no open one scores above the best of them. K = 1 is greedy search.
    """
    beam, count, model = decoding.beam_size, tf.shape(ids)[0], network.model
    caps = tf.cast(decoding.output_ratio * tf.cast(lengths, tf.float32), tf.int32) + decoding.output_margin
    packed = rows.one_a_row(ids, lengths)
    embedded = embed(network.source_table, Mixture.of(packed))
    encoded = network.encoder(embedded, packed.segments, packed.positions, mode=INFERENCE)
    bias = attention_bias(tf.ones([count, 1], tf.int32), packed.segments)
    empty = tf.zeros([count, model.heads, 0, model.width // model.heads])
    own_slot, table = IMPOSSIBLE * (1 - tf.eye(beam)), tf.convert_to_tensor(network.output_table)

    def advance(position: tf.Tensor, opened: _Open, beams: _Beams, found: Found) -> tuple:
        last = tf.gather(network.target_table, beams.ids[:, -1]) * math.sqrt(model.width)
        lineage = tf.concat([beams.lineage, tf.tile(own_slot, [tf.size(opened.sentences), 1])], 1)
        own_bias = tf.reshape(lineage, [-1, 1, beam, (position + 1) * beam])
        states, past = network.decoder.step(last, position, opened.past, own_bias, opened.source, opened.source_bias)
        opened = opened._replace(past=past)
        at_cap = position + 1 >= tf.gather(caps, opened.sentences)
        scores = _allowed(tf.nn.log_softmax(network.logits(states, table)), position, tf.repeat(at_cap, beam))
        if restrict:
            scores = restrict(scores, opened.sentences, position)
        totals, parents, pieces = _candidates(scores, beams.log_probabilities, beam)

        # Only an EOS among the K best candidates finishes; the 2 K best always hold K others, which go on.
        ends = tf.equal(pieces, EOS)
        final = penalised(totals, position + 1, decoding.length_penalty)
        ended = tf.where(ends & (totals > IMPOSSIBLE / 2), final, IMPOSSIBLE)[:, :beam]
        finished_ids = tf.pad(tf.gather(beams.ids[:, 1:], parents[:, :beam]), [[0, 0], [0, 0], [0, 1]], "CONSTANT", EOS)
        found, best = _record(found, opened.sentences, finished_ids, ended)
        totals, chosen = tf.math.top_k(tf.where(ends, 2 * IMPOSSIBLE, totals), beam)

        hopeful = penalised(totals[:, 0], position + 1, decoding.length_penalty) > best[:, 0]
        stays = ~at_cap & (totals[:, 0] > IMPOSSIBLE / 2) & (hopeful | (best[:, -1] <= IMPOSSIBLE))
        staying = tf.where(stays)[:, 0]
        parents, pieces = (tf.gather(x, chosen, batch_dims=1) for x in (parents, pieces))
        parents, pieces, totals = (tf.reshape(tf.gather(x, staying), [-1]) for x in (parents, pieces, totals))
        longer = tf.concat([tf.gather(beams.ids, parents), pieces[:, None]], 1)
        remaining = tf.cond(tf.reduce_all(stays), lambda: opened, lambda: _gather(opened, staying))
        return position + 1, remaining, _Beams(longer, totals, tf.gather(lineage, parents)), found

    state = (
        tf.constant(0),
        _Open(tf.range(count), [Memory(empty, empty)] * model.layers, network.decoder.remember(encoded, count), bias),
        _Beams(
            tf.fill([count * beam, 1], BOS),
            tf.tile([0.0] + [IMPOSSIBLE] * (beam - 1), [count]),
            tf.zeros([count * beam, 0]),
        ),
        Found(
            tf.zeros([count, beam, tf.reduce_max(caps)], tf.int32),
            tf.zeros([count, beam], tf.int32),
            tf.fill([count, beam], IMPOSSIBLE),
        ),
    )
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), state)
    return tf.while_loop(lambda _, opened, *__: tf.size(opened.sentences) > 0, advance, state, shapes)[-1]


def _gather(structure: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda x: tf.gather(x, indices), structure)


def _allowed(scores: tf.Tensor, position: tf.Tensor, at_cap: tf.Tensor) -> tf.Tensor:
    """Rules out control pieces, an empty translation, and anything but EOS at the length cap."""
    pieces = np.arange(scores.shape[1])
    banned = (pieces < CONTROL_PIECES) & ((pieces != EOS) | tf.equal(position, 0))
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
    """The 2 K best continuations of each sentence, [A, 2 K]: total log-probability, row of the parent, and piece."""
    each = min(beam + 1, scores.shape[1])
    best, pieces = top_k(scores, each)
    totals, places = tf.math.top_k(tf.reshape(best + so_far[:, None], [-1, beam * each]), 2 * beam)
    places += tf.range(tf.shape(places)[0])[:, None] * beam * each
    return totals, places // each, tf.gather(tf.reshape(pieces, [-1]), places)


def _record(found: Found, sentences: tf.Tensor, ids: tf.Tensor, scores: tf.Tensor) -> tuple[Found, tf.Tensor]:
    """Merges newly finished hypotheses [A, K, t] into `found`. Also returns the open sentences' scores, [A, K]."""
    length = tf.shape(ids)[2]
    padded = tf.pad(ids, [[0, 0], [0, 0], [0, tf.shape(found.ids)[2] - length]])
    new = Found(padded, tf.where(scores > IMPOSSIBLE, length, 0), scores)
    both = Found(*(tf.concat([tf.gather(old, sentences), more], 1) for old, more in zip(found, new, strict=True)))
    order = tf.math.top_k(both.scores, tf.shape(scores)[1]).indices
    best = Found(*(tf.gather(values, order, batch_dims=1) for values in both))
    merged = (tf.tensor_scatter_nd_update(old, sentences[:, None], top) for old, top in zip(found, best, strict=True))
    return Found(*merged), best.scores
