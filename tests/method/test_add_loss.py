"""A loss of an objective's own, against NumPy and against a plain gradient tape."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import harness
from xendec_tf.core.errors import UserError
from xendec_tf.data.sampler import Cursor, Sampler
from xendec_tf.mixture import Example
from xendec_tf.objectives.base import Objective
from xendec_tf.training.experiment import Batching, Hardware

ROWS, LENGTH = 5, 16
BATCHING = Batching(tokens_per_update=ROWS * LENGTH, row_length=LENGTH)


@pytest.fixture(scope="module")
def update(tmp_path_factory):
    """`update(replica, rows)` is one replica's share of five rows."""
    random = np.random.default_rng(0)
    sides = [harness.random_sentences(random, random.integers(2, 8, 40)) for _ in range(2)]
    sampler = Sampler([harness.part(tmp_path_factory.mktemp("own"), "pairs", *sides)], None, LENGTH, seed=0)
    plan = sampler.plan(Cursor(), ROWS)
    return lambda replica=0, rows=ROWS: sampler.batch(plan, replica, rows)


def counts(update, *names):
    return dict.fromkeys(names, int((update().first.target.segments > 0).sum()))


@dataclasses.dataclass(frozen=True)
class Table(Objective):
    """Only these losses reach the helper: a sum over positions, a mean over real rows, and a penalty."""

    def helper(self, model, vocab_size):
        return keras.layers.Embedding(vocab_size, 1, name="table")

    def token_counts(self, lengths):
        return {"sum": lengths.first_target.sum()}

    def run(self, batch, learner):
        real = tf.cast(batch.first.target.segments > 0, tf.float32)
        values = learner.helper(batch.first.target.ids)[..., 0] * real
        learner.add_loss("sum", tf.reduce_sum(values**2), 3.0)
        learner.add_loss("mean", tf.math.divide_no_nan(tf.reduce_sum(values), tf.reduce_sum(real[:, 0])), 0.5)
        learner.add_loss("penalty", tf.reduce_sum(learner.helper.embeddings**2))
        learner.add_loss("watched", tf.reduce_sum(learner.helper.embeddings), 0.0)


@pytest.fixture(scope="module")
def table_step():
    return harness.make_step(Table(), batching=BATCHING)


# Four shares of two rows: the third is half padding, and the fourth all padding.
@pytest.mark.parametrize(("replicas", "most_rows"), [(1, None), (1, 2), (4, None)])
def test_each_kind_gives_its_figure_and_gradient_however_the_update_is_split(table_step, update, replicas, most_rows):
    shares = [update(replica, -(-ROWS // replicas)) for replica in range(replicas)]
    figures, gradients = harness.gradients(table_step, shares, counts(update, "sum"), most_rows=most_rows)

    target, table = update().first.target, table_step.helper.embeddings.numpy()[:, 0]
    uses = np.bincount(target.ids[target.segments > 0], minlength=harness.VOCAB)
    expected = {"sum": uses @ table**2 / uses.sum(), "mean": uses @ table / ROWS, "penalty": table @ table}
    total = 3 * expected["sum"] + 0.5 * expected["mean"] + expected["penalty"]
    named = {f"loss/{name}": value for name, value in expected.items()}
    assert figures == pytest.approx(named | {"loss": total, "loss/watched": table.sum()}, abs=1e-6)
    (name,) = (name for name, gradient in gradients.items() if gradient.any())
    slope = 3 * 2 * uses * table / uses.sum() + 0.5 * uses / ROWS + 2 * table
    np.testing.assert_allclose(gradients[name][:, 0], slope, atol=1e-6)


def test_the_loss_scale_multiplies_the_gradient_and_no_figure(table_step, update):
    totals = []
    for scale in (1.0, 1024.0):
        table_step.accumulate([update()], 0, counts(update, "sum"), scale)
        totals.append(table_step.reduce())
        table_step.discard()
    assert totals[1].figures == totals[0].figures
    assert totals[1].gradient_norm == pytest.approx(1024 * totals[0].gradient_norm) and totals[0].gradient_norm


@dataclasses.dataclass(frozen=True)
class OfOneValue(Objective):
    value: object = None

    def token_counts(self, lengths):
        return {}

    def run(self, batch, learner):
        learner.add_loss("own", self.value(learner.network.output_bias))


def test_a_faulty_loss_is_named(update):
    step = harness.make_step(OfOneValue(), batching=BATCHING, seed=None)
    for value, message in (tf.square, "must be a scalar"), (lambda x: tf.stop_gradient(x[0]), "reaches no weight"):
        step.objective = OfOneValue(value)
        with pytest.raises(UserError, match=f"the own loss {message}"):
            harness.exhibits(step, update(), {})
    step.objective = OfOneValue(lambda bias: 1 / bias[0])
    step.accumulate([update()], 0, {})
    assert step.reduce().fault == "the own loss"


def activity(network, example, **options):
    states = network.forward(example.source, example.decoder_input, **options).states
    return tf.reduce_sum(tf.cast(states[..., 0], tf.float32) ** 2 * example.labels[0].share)


@dataclasses.dataclass(frozen=True)
class Quiet(Objective):
    def token_counts(self, lengths):
        return dict.fromkeys(("parallel", "activity"), lengths.first_target.sum())

    def run(self, batch, learner):
        example = Example.of(batch.first)
        learner.add_loss("activity", activity(learner.network, example, mode=learner.mode("activity")), 0.7)
        learner.learn("parallel", example)


@pytest.mark.slow
@pytest.mark.parametrize(("xla", "dtype", "tolerance"), [(False, tf.float32, 1e-5), (True, tf.float16, 2e-2)])
def test_a_loss_of_the_states_adds_what_a_plain_tape_gives(update, xla, dtype, tolerance):
    step = harness.make_step(Quiet(), dtype=dtype, batching=BATCHING, hardware=Hardware(xla=xla))
    tokens, scale = counts(update, "parallel", "activity"), 256.0
    step.accumulate([update()], 0, tokens, scale, most_rows=2)
    figures = step.reduce().figures

    example, weights = Example.of(tf.nest.map_structure(tf.constant, update().first)), step.network.named_weights()
    with tf.GradientTape() as tape:
        own = activity(step.network, example) / tokens["activity"]
        logits = step.network.logits(step.network.forward(example.source, example.decoder_input).states)
        labels = tf.one_hot(example.labels[0].ids, harness.VOCAB, 0.9, 0.1 / (harness.VOCAB - 1))
        each = tf.nn.softmax_cross_entropy_with_logits(labels, logits)
        total = 0.7 * own + tf.reduce_sum(each * example.labels[0].share) / tokens["parallel"]
    assert (figures["loss/activity"], figures["loss"]) == pytest.approx((float(own), float(total)), abs=tolerance)
    for name, gradient in tape.gradient(total, weights).items():
        found = step.accumulator.gradients[name].numpy() / scale
        np.testing.assert_allclose(found, tf.convert_to_tensor(gradient), atol=tolerance, err_msg=name)
