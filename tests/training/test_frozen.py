import numpy as np
import pytest

from tests import harness
from xendec_tf.core.batch import NEVER
from xendec_tf.core.errors import UserError
from xendec_tf.data.sampler import Cursor, Partners, Sampler
from xendec_tf.objectives.f2 import F2
from xendec_tf.objectives.plain import Plain
from xendec_tf.training.experiment import Optimizer, Training


@pytest.fixture
def sampler(tmp_path):
    pairs = harness.part(tmp_path, "pairs", [[20, 21, 2], [22, 2]], [[7, 12, 2], [9, 9, 7, 2]])
    mono = harness.part(tmp_path, "mono", [[15, 7, 2], [17, 2]], [[15, 7, 2], [17, 2]])
    return Sampler([pairs], Partners(mono, 8), 8, seed=1)


def gradients(step, sampler):
    plan, rows = harness.one_epoch(sampler)
    counts = step.objective.token_counts(plan.lengths)
    return harness.gradients(step, [sampler.batch(plan, 0, rows)], counts, updates=50_000)


def test_frozen_weights_stay_and_the_others_get_their_usual_gradient(sampler):
    optimizer = Optimizer(frozen=("tables/*", "encoder/layer_0/ffn/*"), weight_decay=0.1)
    step = harness.make_step(Plain(), optimizer=optimizer)
    _, expected = gradients(harness.make_step(Plain()), sampler)
    _, found = gradients(step, sampler)
    assert set(expected) - set(found) == {x for x in expected if x.startswith(("tables/", "encoder/layer_0/ffn/"))}
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6, err_msg=name)

    before = {name: weight.numpy() for name, weight in step.weights.items() if weight.shape.rank == 2}
    step.apply(0, 0.1)
    assert {name for name, value in before.items() if (step.weights[name].numpy() != value).any()} == {*before} & {
        *found
    }


@pytest.mark.parametrize(("pattern", "cause"), [("embedding/*", "matches no weight"), ("*", "no weight to train")])
def test_a_pattern_that_freezes_nothing_or_all_is_refused(pattern, cause):
    with pytest.raises(UserError, match=cause):
        harness.make_step(Plain(), optimizer=Optimizer(frozen=(pattern,)))


def test_with_frozen_pieces_only_the_rows_of_the_bytes_move(sampler):
    step = harness.make_step(Plain(), vocab=300, optimizer=Optimizer(frozen_pieces=True, weight_decay=0.1))
    before = step.weights["tables/shared"].numpy()
    plan, rows = harness.one_epoch(sampler)
    step.accumulate([sampler.batch(plan, 0, rows)], 0, step.objective.token_counts(plan.lengths))
    step.apply(0, 0.1)
    assert np.flatnonzero((step.weights["tables/shared"].numpy() != before).any(1)).tolist() == [*range(3, 261)]


@pytest.mark.parametrize("objective", [Plain(), pytest.param(F2(), marks=pytest.mark.slow)])
def test_a_shortlist_is_a_softmax_in_which_rare_pieces_of_other_batches_are_impossible(sampler, objective):
    size = 3 + 4 * 8 * harness.one_epoch(sampler)[1]  # both sides of both parents, in rows of 8
    counts = np.arange(100)  # the batch's own pieces are among the rarest
    training = Training(objective, shortlist=3)
    short = harness.make_step(objective, vocab=100, piece_counts=counts, training=training)
    own = [0, 2, 7, 9, 12, 15, 17, 20, 21, 22]
    listed = np.isin(counts, [*own, *range(100 - size + len(own), 100)])
    whole = harness.make_step(objective, vocab=100)
    whole.network.output_bias.assign(np.where(listed, 0, NEVER).astype(np.float32))
    (loss, found), (expected_loss, expected) = gradients(short, sampler), gradients(whole, sampler)
    assert loss["loss"] == pytest.approx(expected_loss["loss"], rel=1e-5)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def test_longer_rows_of_sources_hold_every_pair_once_in_fewer_rows(tmp_path):
    random = np.random.default_rng(0)
    lengths = random.integers(2, 9, 200)
    sides = harness.random_sentences(random, lengths + 3), harness.random_sentences(random, lengths)
    pairs = harness.part(tmp_path, "long", *sides)
    roomy = Sampler([pairs], None, 16, seed=1, source_room=8)
    _, rows = harness.one_epoch(roomy)
    assert rows < 0.75 * harness.one_epoch(Sampler([pairs], None, 16, seed=1))[1]
    batch = roomy.batch(roomy.plan(Cursor(), rows), 0, rows).first
    found = [
        tuple(side.ids[row][side.segments[row] == segment].tolist() for side in batch)
        for row in range(rows)
        for segment in range(1, batch.target.segments[row].max() + 1)
    ]
    assert sorted(found) == sorted(zip(*sides, strict=True))
