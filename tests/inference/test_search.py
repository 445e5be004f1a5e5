"""Search against teacher forcing and exhaustive enumeration, on a small random model."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from xendec_tf.core import rows
from xendec_tf.core.batch import CONTROL_PIECES, EOS
from xendec_tf.core.decoding_config import Decoding, Sampling
from xendec_tf.inference import search as beam
from xendec_tf.inference import translator
from xendec_tf.inference.tensorflow_engines import padded
from xendec_tf.layers.config import Model
from xendec_tf.layers.transformer import blank_network
from xendec_tf.layers.weights import initialise
from xendec_tf.mixture import Mixture

WORDS = range(CONTROL_PIECES, CONTROL_PIECES + 3)
SOURCES = np.array([[5, 6, 7, 7, EOS], [7, EOS, 0, 0, 0], [6, 6, 5, EOS, 0]], np.int32)
LENGTHS = np.array([5, 2, 4], np.int32)


@pytest.fixture(scope="module")
def network():
    network = blank_network(Model(2, 16, 24, 2, tie_embeddings=False), WORDS.stop)
    initialise(network.named_weights(), 3)
    return network


def log_probabilities(network, source, targets):
    """[N, J, V] by the training path's layers, with no cache."""
    width = max(map(len, targets))
    labels = rows.one_a_row(
        tf.constant([[*x, *[0] * (width - len(x))] for x in targets]), tf.constant([*map(len, targets)])
    )
    sources = rows.one_a_row(tf.constant([list(source)] * len(targets)), tf.fill([len(targets)], len(source)))
    states = network.forward(Mixture.of(sources), Mixture.of(rows.decoder_input(labels))).states
    return tf.nn.log_softmax(network.logits(states)).numpy().reshape(len(targets), width, -1)


def scores(network, source, targets, penalty):
    table = log_probabilities(network, source, targets)
    return [table[n, np.arange(len(x)), x].sum() / ((5 + len(x)) / 6) ** penalty for n, x in enumerate(targets)]


def search(network, decoding, sources=SOURCES, lengths=LENGTHS, restrict=None, forces_target=False):
    found = beam.beam_search([network], tf.constant(sources), tf.constant(lengths), decoding, restrict, forces_target)
    ids, sizes, values = (x.numpy() for x in found)
    return [[(ids[b, k, :n].tolist(), values[b, k]) for k, n in enumerate(sizes[b]) if n] for b in range(len(ids))]


def test_cached_decoding_equals_teacher_forcing(network):
    for source, length, found in zip(SOURCES, LENGTHS, search(network, Decoding(3, 0.6, output_margin=3)), strict=True):
        targets, given = zip(*found, strict=True)
        assert len(targets) == 3 and all(x[-1] == EOS and set(x[:-1]) <= set(WORDS) for x in targets)
        np.testing.assert_allclose(given, scores(network, source[:length], targets, 0.6), atol=1e-5)


@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_a_wide_beam_equals_exhaustive_search(network, penalty):
    everything = [[*words, EOS] for size in (1, 2, 3) for words in itertools.product(WORDS, repeat=size)]
    results = search(network, Decoding(40, penalty, output_ratio=0, output_margin=4))
    for source, length, found in zip(SOURCES, LENGTHS, results, strict=True):
        order = np.argsort(scores(network, source[:length], everything, penalty))[::-1]
        assert [ids for ids, _ in found] == [everything[index] for index in order]


def test_a_beam_of_one_is_greedy(network):
    results = search(network, Decoding(1, 1.0, output_ratio=1, output_margin=2))
    for source, length, ((found, _),) in zip(SOURCES, LENGTHS, results, strict=True):
        greedy = []
        while EOS not in greedy:
            allowed = [EOS] if len(greedy) == length + 1 else [*WORDS, *[EOS] * bool(greedy)]
            greedy.append(max(allowed, key=log_probabilities(network, source[:length], [[*greedy, 0]])[0, -1].item))
        assert found == greedy


@pytest.mark.parametrize(("size", "k"), [(7, 3), (1024, 5), (1000, 5), (4001, 1)])
def test_the_grouped_top_k_equals_sorting(size, k):
    values = np.random.default_rng(size).normal(size=(20, size)).astype(np.float32)
    values[0, -k:] += 10  # all in the last group, which may be short
    best, places = beam.top_k(tf.constant(values), k)
    np.testing.assert_array_equal(places, np.argsort(-values)[:, :k])
    np.testing.assert_array_equal(best, -np.sort(-values)[:, :k])


def test_batch_mates_do_not_matter(network):
    decoding = Decoding(3, 1.0, output_margin=2)
    for index, together in enumerate(search(network, decoding)):
        (alone,) = search(network, decoding, SOURCES[index : index + 1, : LENGTHS[index]], LENGTHS[index : index + 1])
        assert [ids for ids, _ in alone] == [ids for ids, _ in together]


@pytest.mark.parametrize(("temperature", "top_k"), [(1.0, 0), (2.5, 0), (1.0, 2)])
def test_samples_follow_the_models_distribution(network, temperature, top_k):
    count, decoding = 3000, Decoding(1, output_ratio=0, output_margin=2)
    draw = beam.draw(tf.constant(beam.uniforms(Sampling(), range(count), 2)), tf.constant(temperature), top_k)
    drawn = search(network, decoding, np.tile(SOURCES[:1], (count, 1)), np.full(count, 5, np.int32), draw)
    expected = np.exp(log_probabilities(network, SOURCES[0], [[0]])[0, 0, WORDS.start :] / temperature)
    expected[np.argsort(expected)[: -top_k or 0]] = 0
    seen = np.bincount([found[0][0][0] for found in drawn], minlength=WORDS.stop)[WORDS.start :] / count
    np.testing.assert_allclose(seen, expected / expected.sum(), atol=0.03)


def force(network, sources, targets, forces_target):
    return beam.teacher_force([network], *map(tf.constant, (*padded(sources), *padded(targets))), forces_target)


@pytest.mark.parametrize("width", [3, 1])
def test_a_forced_piece_leads_the_decoder_and_is_in_no_hypothesis_or_score(network, width):
    decoding = Decoding(width, 0.0, output_ratio=0, output_margin=4)
    draw = beam.draw(tf.constant(beam.uniforms(Sampling(), range(3), 4)), tf.constant(1.0), 0) if width == 1 else None
    results = search(network, decoding, restrict=draw, forces_target=True)
    for row, length, found in zip(SOURCES, LENGTHS, results, strict=True):
        lead, *source = row[:length].tolist()
        targets, given = zip(*found, strict=True)
        table = log_probabilities(network, source, [[lead, *x] for x in targets])
        expected = [table[n, 1 + np.arange(len(x)), x].sum() for n, x in enumerate(targets)]
        np.testing.assert_allclose(given, expected, atol=1e-5)
        np.testing.assert_allclose(force(network, [[lead, *source]] * width, targets, True)[0], expected, atol=1e-5)


def test_a_forced_piece_gets_no_attention_and_a_blank_source_has_none(network):
    forced = force(network, [[5, 6, 7, EOS], [EOS]], [[7, EOS], [6, EOS]], True)
    plain = force(network, [[6, 7, EOS]], [[5, 7, EOS]], False)
    np.testing.assert_allclose(forced.attention[0], np.pad(plain.attention[0, 1:], [(0, 0), (1, 0)]), atol=1e-6)
    assert np.isfinite(forced.log_probability).all()


def test_pieces_vote_for_their_words():
    source = translator.words_of_pieces(["▁It", "▁'", "s", "▁o", "k", "▁."], "It 's ok .", "It's ok.")
    assert source.tolist() == [0, 0, 0, 1, 1, 1]
    attention = np.array([[0.1, 0.1, 0.1, 0.2, 0, 0, 0.5], [0.3, 0, 0, 0.2, 0.2, 0, 0.3], [0, 0, 0, 0, 1, 0, 0]])
    assert translator.word_links(attention, source, np.array([0, 1, 1])) == [(0, 0), (1, 1)]
