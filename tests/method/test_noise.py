"""The noise has the stated distributions, and stays within its sentences."""

import zlib

import numpy as np
import pytest
import tensorflow as tf

from xendec_tf import noise
from xendec_tf.core import rows
from xendec_tf.core.batch import EOS, MASK, Packed
from xendec_tf.core.randomness import Key, keep_mask
from xendec_tf.method.crossover import Crossover
from xendec_tf.objectives.bart import Bart
from xendec_tf.text.vocabulary import Vocabulary

KEY = Key(tf.constant(20210718, tf.int64))
ROWS = 2000
ALL_WORDS = tf.ones([200], tf.bool)


def packed(*lengths, rows=ROWS):
    """Rows of the same sentences, whose pieces count up from 10, and two positions of padding."""
    segments = np.repeat([*range(1, len(lengths) + 1), 0], [*lengths, 2])
    positions = np.concatenate([*map(np.arange, lengths), [0, 0]])
    ids = np.where(segments > 0, 10 + np.arange(len(segments)), 0)
    ids[np.cumsum(lengths) - 1] = EOS
    return Packed(*(tf.constant(np.tile(x, (rows, 1)), tf.int32) for x in (ids, segments, positions)))


def test_pieces_are_masked_independently_and_eos_never():
    clean = packed(9, 13)
    masked = noise.Noise(0.5, 0.0).corrupt(clean, ALL_WORDS, KEY).ids.numpy() == MASK
    assert not masked[clean.ids.numpy() < 10].any()
    counts = masked[:, 9:].sum(1)
    assert counts.mean() == pytest.approx(6, abs=0.12) and counts.var() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(("probability", "expected"), [(0.5, [4, 6, 1]), (0.1, [1, 1, 1]), (0.25, [2, 3, 1])])
def test_lingvos_exact_count(probability, expected):
    clean = packed(9, 14, 2, rows=50)
    chosen = noise.pick(clean, probability, KEY, exact_count=True).numpy()
    for segment, count in enumerate(expected, 1):
        assert (chosen[:, clean.segments[0].numpy() == segment].sum(1) == count).all()
    assert chosen[:, :8].any(0).sum() >= 7


def test_shuffling_equals_sorting_by_index_plus_uniform():
    clean = packed(9, 13)
    shuffled = noise.shuffle_words(clean, 3.0, ALL_WORDS, KEY).ids.numpy()
    moves = shuffled - clean.ids.numpy()
    assert np.abs(moves).max() == 2 and not moves[clean.ids.numpy() < 10].any()
    assert (np.sort(shuffled[:, :8]) == np.arange(10, 18)).all()
    simulated = np.argsort(np.arange(12) + np.random.default_rng(0).uniform(0, 3, (20_000, 12))) - np.arange(12)
    for distance in range(3):
        assert (np.abs(moves[:, 9:21]) == distance).mean() == pytest.approx(
            (np.abs(simulated) == distance).mean(), abs=0.015
        )


def test_shuffling_keeps_words_whole():
    starts = tf.constant(np.arange(200) % 3 == 1)  # words are (10, 11, 12), (13, 14, 15), ...
    shuffled = noise.shuffle_words(packed(13, rows=200), 3.0, starts, KEY).ids.numpy()[:, :12].reshape(-1, 4, 3)
    assert (np.diff(shuffled) == 1).all() and (shuffled[:, 0, 0] != 10).any()


@pytest.mark.parametrize(
    "units",
    [
        list("今天我们去公园看花"),
        list("きょうハサムイね"),
        ["กิ", "น", "ข้", "า", "ว", "ที่", "นี่"],  # a mark stays on its letter
        ["我", "们龘", "去", "看", "花"],  # the vocabulary lacks 龘, whose bytes stay together
        [" Größe", " слово", " 한국어", " cat's"],
    ],
    ids=["Chinese", "Japanese", "Thai", "bytes", "spaced"],
)
def test_text_without_spaces_is_shuffled_by_pieces(units):
    line = "".join(units)
    vocabulary = Vocabulary.learn([" ".join(line.replace("龘", ""))], 400)  # so that no piece has two letters
    ids, _ = vocabulary.encode([f"龘{line}"])  # takes the space that is put before every line
    clean = packed(len(ids), rows=100)._replace(ids=tf.constant(np.tile([*ids, 0, 0], (100, 1)), tf.int32))
    shuffled = noise.shuffle_words(clean, 3.0, tf.constant(vocabulary.starts_word()), KEY).ids.numpy()
    texts = [" " + vocabulary.decode(row) for row in shuffled]
    assert sum(line not in text for text in texts) > 40
    assert all(unit in text for text in texts for unit in units)


def test_each_sentence_draws_one_beta_rate():
    chosen = Crossover().choose(packed(41, 41), KEY).numpy()
    rates = chosen[:, :40].mean(1), chosen[:, 41:81].mean(1)
    beta_binomial_variance = 2 * 6 * (8 + 40) / (8**2 * 9 * 40)
    assert rates[0].mean() == pytest.approx(0.25, abs=0.012)
    assert rates[1].var() == pytest.approx(beta_binomial_variance, rel=0.12)
    assert abs(np.corrcoef(*rates)[0, 1]) < 0.07 and not chosen[:, [40, 81, 82]].any()


def test_folding_keeps_the_rate_below_a_half():
    chosen = Crossover(beta=(6.0, 2.0), fold=True, exact_count=True).choose(packed(41, rows=300), KEY).numpy()
    assert 10 < chosen.sum(1).max() <= 20


@pytest.mark.parametrize("shape", [(2.0, 6.0), (0.3, 0.3)])
def test_beta_matches_numpys(shape):
    ours, theirs = KEY.beta([50_000], *shape).numpy(), np.random.default_rng(0).beta(*shape, 200_000)
    for point in (0.02, 0.1, 0.3, 0.5, 0.9):
        assert (ours < point).mean() == pytest.approx((theirs < point).mean(), abs=0.01)


def test_dropout_masks_have_their_rate_and_are_independent():
    keys = KEY / "a", KEY / "b", Key(KEY.seed + 1) / "a"
    first, *others = (keep_mask(key.parts(), (1024, 256), 0.1).numpy() for key in keys)
    assert first.mean() == pytest.approx(0.9, abs=0.002)
    assert first.mean(0).std() == pytest.approx((0.09 / 1024) ** 0.5, rel=0.15)
    assert first.mean(1).std() == pytest.approx((0.09 / 256) ** 0.5, rel=0.1)
    for other in [*others, np.roll(first, 1, 0), np.roll(first, 1, 1), np.roll(first, 2, 1)]:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.008
    assert (first == keep_mask((KEY / "a").parts(), (1024, 256), 0.1).numpy()).all()


def test_a_micro_batch_draws_its_rows_of_the_whole_batch():
    whole = tf.random.stateless_uniform([7, 3, 5], tf.constant([20210718, zlib.crc32(b"/a")], tf.int64)).numpy()
    mask = keep_mask((KEY / "a").parts(), (7 * 3, 5), 0.5).numpy().reshape(7, 3, 5)
    for row in range(6):
        key = Key(KEY.seed, first_row=row, rows=2) / "a"
        np.testing.assert_array_equal(key.uniform([2, 3, 5]), whole[row : row + 2])
        np.testing.assert_array_equal(keep_mask(key.parts(), (2 * 3, 5), 0.5), mask[row : row + 2].reshape(6, 5))


def test_xla_draws_what_tensorflow_does_and_compiles_once_for_all_rows():
    seed = tf.constant([2**62 + 12345678901, zlib.crc32(b"")], tf.int64)

    @tf.function(jit_compile=True, autograph=False)
    def draw(first_row):
        return Key(seed[0], first_row=first_row).uniform([1, 5])

    places = [tf.constant(row, tf.int64) for row in range(4)]
    np.testing.assert_array_equal(tf.concat(list(map(draw, places)), 0), tf.random.stateless_uniform([4, 5], seed))
    module = draw.experimental_get_compiler_ir(places[1])("stablehlo")
    assert "@main(%arg0: tensor<i64>" in module  # a compile-time constant would be no argument


def test_alignment_dropout_thins_without_renormalising():
    from xendec_tf.core.batch import Pairs

    parent = Pairs(packed(8), packed(8))
    alignment = Crossover().align(tf.fill([ROWS, 10, 10], 0.1), parent, tf.constant(0.0), KEY).numpy()
    assert (alignment[:, :8, :8] == 0).mean() == pytest.approx(0.2, abs=0.005)
    assert np.unique(alignment.round(6)) == pytest.approx([0, 1 / 8 / 0.8]) and not alignment[:, :, 8:].any()


def test_deleting_closes_gaps_within_the_slot():
    clean = packed(4, 3, rows=1)
    short = noise.delete(clean, tf.equal(clean.ids, 11) | tf.equal(clean.ids, 14))
    assert short.ids.numpy().tolist() == [[10, 12, EOS, 0, 15, EOS, 0, 0, 0]]
    assert short.segments.numpy().tolist() == [[1, 1, 1, 0, 2, 2, 0, 0, 0]]
    assert rows.is_word(short).numpy().astype(int).tolist() == [[1, 1, 0, 0, 1, 0, 0, 0, 0]]


def test_bart_masks_a_third_in_poisson_spans_with_one_mask_each():
    clean = packed(151, rows=200)
    ids = Bart(drop_probability=0.0, shuffle_distance=0.0).corrupt(clean, ALL_WORDS, KEY).ids.numpy()
    assert 1 - (ids >= 10).sum() / (200 * 150) == pytest.approx(0.35, abs=0.02)
    assert not ((ids[:, 1:] == MASK) & (ids[:, :-1] == MASK)).any() and ((ids == EOS).sum(1) == 1).all()
    # Spans so rare that they seldom touch show Poisson(3), less the empty ones.
    ids = Bart(1.0, 0.04, 3.0, 0.0, 0.0).corrupt(clean, ALL_WORDS, KEY).ids.numpy()
    assert (200 * 150 - (ids >= 10).sum()) / (ids == MASK).sum() == pytest.approx(3 / (1 - np.exp(-3)), abs=0.3)
    ids = Bart(1.0, 0.0, 3.0, 0.1, 0.0).corrupt(clean, ALL_WORDS, KEY).ids.numpy()
    assert (ids >= 10).sum() / (200 * 150) == pytest.approx(0.9, abs=0.01) and not (ids == MASK).any()
