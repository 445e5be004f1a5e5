"""The settings beyond the paper's. tests/pretrained sets their arithmetic beside that of `transformers`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import succeed
from xendec_tf import Translator, layers, save_model
from xendec_tf.core import rows
from xendec_tf.core.batch import BOS, Packed
from xendec_tf.core.errors import UserError
from xendec_tf.core.randomness import Key
from xendec_tf.data.corpus import Corpus
from xendec_tf.layers.config import Model
from xendec_tf.layers.kernels import PLAIN, Mode
from xendec_tf.layers.transformer import blank_network, parameter_count
from xendec_tf.layers.weights import initialise
from xendec_tf.mixture import Mixture

SIZES = {"layers": 1, "width": 8, "ffn_width": 12, "heads": 2, "dropout": 0.0}
VARIANTS = {
    "t5": {"norm": "pre", "rms_norm": True, "positions": "relative", "gated": True, "activation": "gelu_tanh"}
    | {"head_width": 3, "relative_buckets": 8, "relative_distance": 6},
    "pre_layer_norm": {"norm": "pre", "activation": "swish", "positions": "marian", "norm_epsilon": 1e-2},
    "post_rms_norm": {"rms_norm": True, "activation": "gelu"},
}
SOURCE, TARGET = [[7, 8, 9, 10, 11, 2]], [[BOS, 12, 13, 14, 15, 16]]
FUSED = Mode(tf.float32, Key(tf.constant(3, tf.int64)))


def randomised(network):
    random = np.random.default_rng(0)
    for weight in network.named_weights().values():
        weight.assign(random.normal(0, 0.5, weight.shape))
    return network


@pytest.fixture(scope="module", params=VARIANTS)
def network(request):
    return randomised(blank_network(Model(**SIZES, **VARIANTS[request.param]), 20))


def forward(network, mode=PLAIN, **keywords):
    inputs = (Mixture.of(rows.from_padded(tf.constant(ids))) for ids in (SOURCE, TARGET))
    return network.forward(*inputs, mode=mode, **keywords)


def test_the_fused_kernels_have_the_gradients_of_the_plain_ops(network):
    weights = {name: x for name, x in network.named_weights().items() if name != "tables/bias"}
    results = []
    for mode in (PLAIN, FUSED):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(forward(network, mode).states))
        results.append({name: tf.convert_to_tensor(x) for name, x in tape.gradient(loss, weights).items()})
    for name in weights:
        np.testing.assert_allclose(results[1][name], results[0][name], atol=2e-4, rtol=1e-3, err_msg=name)


def test_search_steps_give_the_logits_of_a_whole_pass(network):
    expected = tf.nn.log_softmax(network({"source": SOURCE, "target": TARGET}))[0]
    state = network.start(network.encode(tf.constant(SOURCE)), hypotheses=2)
    for position, piece in enumerate(TARGET[0]):
        scores, state = network.step(state, tf.constant([[5, piece]]))
        state = state.follow(tf.constant([[1, 1]]))
        np.testing.assert_allclose(scores[1], expected[position], atol=1e-4)


def test_a_sentence_is_the_same_after_another_in_its_row(network):
    def packed(ids):
        return Mixture.of(Packed(*map(tf.constant, ([[5, 2, *ids[0]]], [[1, 1] + [2] * 6], [[0, 1, *range(6)]]))))

    together = network.forward(packed(SOURCE), packed(TARGET)).states
    np.testing.assert_allclose(together[:, 2:], forward(network).states, atol=1e-4)


def test_parameters_are_counted(network):
    assert parameter_count(network.settings, 20) == network.count_params()


def test_a_keras_file_keeps_the_settings(tmp_path):
    model = randomised(layers.Transformer(20, **SIZES, **VARIANTS["t5"], attention_dropout=0.2))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.settings == Model(**SIZES, **VARIANTS["t5"], attention_dropout=0.2)
    inputs = {"source": SOURCE, "target": TARGET}
    np.testing.assert_array_equal(loaded(inputs), model(inputs))


def test_blocks_and_stacks_take_the_settings_too():
    x = np.random.default_rng(0).normal(0, 30, (1, 4, 8)).astype(np.float32)
    block = layers.EncoderBlock.from_config(layers.EncoderBlock(8, 12, 2, norm="pre", rms_norm=True).get_config())
    assert np.std(block(x)) > 10  # nothing normalises a pre-norm block's output
    stack = layers.Encoder.from_config(layers.Encoder(1, 8, 12, 2, norm="pre", rms_norm=True).get_config())
    np.testing.assert_allclose(np.mean(np.square(stack(x)), -1), 1, atol=1e-4)
    with pytest.raises(UserError, match=r"Model\.norm must be one of 'post', 'pre'"):
        layers.DecoderBlock(8, 12, 2, norm="before")


def test_attention_dropout_acts_only_in_training():
    network = randomised(blank_network(Model(**SIZES, attention_dropout=0.5), 20))
    still = forward(randomised(blank_network(Model(**SIZES), 20)))
    np.testing.assert_array_equal(forward(network).states, still.states)
    for dropped in (forward(network, training=True), forward(network, FUSED)):
        assert np.abs(dropped.states - still.states).max() > 0.01
        np.testing.assert_allclose(np.sum(dropped.attention, -1), 1, atol=1e-5)  # the crossover gets it whole


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_ctranslate2_scores_as_the_network_does(name, demo_data, tmp_path):
    model = randomised(layers.Transformer(Corpus(demo_data).vocabulary.size, **SIZES, **VARIANTS[name]))
    save_model(model, tmp_path / "run", demo_data, "en", "xx")
    succeed("export", f"--run_dir={tmp_path / 'run'}", f"--output_dir={tmp_path / 'export'}", "--format=ctranslate2")
    pairs = ["the cat sees a small dog in the old garden", "a dog"], ["lo lo la", "la"]
    expected = Translator.load(tmp_path / "run").score(*pairs)
    assert Translator.load(tmp_path / "export").score(*pairs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("by_the_trainer", [False, True])
def test_relative_positions_start_by_favouring_near_ones(by_the_trainer):
    keras.utils.set_random_seed(0)
    network = layers.Transformer(vocab_size=20, layers=1, width=8, ffn_width=8, heads=2, positions="relative")
    if by_the_trainer:
        initialise(network.named_weights(), 1)
    # T5 puts these in the buckets 1, 7 and 15 of each side, or in 1, 7 and 31 where attention is causal.
    distances = np.array([[1, 7, 128]])
    for stack, side, buckets in (
        (network.encoder, -1, [1, 7, 15]),
        (network.encoder, 1, [1, 7, 15]),
        (network.decoder, -1, [1, 7, 31]),
    ):
        biases = stack.relative(tf.constant(side * distances, tf.int32))[:, 0]
        # The tolerance is three standard deviations of the draw.
        np.testing.assert_allclose(biases, -np.outer([1, 0.5], buckets), atol=2.2)
