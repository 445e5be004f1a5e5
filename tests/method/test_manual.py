"""The examples of docs/python.md, run as they stand."""

import dataclasses
import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import harness
from tests.support import TINY, blocks, metrics, succeed, write
from xendec_tf import layers, noise
from xendec_tf.core.batch import Batch, Packed, Pairs
from xendec_tf.method import Key, from_padded
from xendec_tf.mixture import Example
from xendec_tf.objectives.base import Objective
from xendec_tf.objectives.f2 import F2
from xendec_tf.training import config


def example(word):
    return next(block for block in blocks("python.md", "python") if word in block)


def padded(sentences, length=None):
    length = length or max(map(len, sentences))
    return np.array([[*x, *[0] * (length - len(x))] for x in sentences], np.int32)


def test_the_plain_loop_has_the_trainers_losses_and_gradients(monkeypatch):
    # Dropout is off, as the trainer draws its own. Plain SGD at rate 1 shows the gradients as the change in weights.
    network = layers.Transformer
    monkeypatch.setattr(layers, "Transformer", lambda **sizes: network(**sizes, dropout=0.0))
    monkeypatch.setattr(keras.optimizers, "Adam", lambda *_, **__: keras.optimizers.SGD(1.0))
    loop = {}
    exec(example("GradientTape"), loop)

    updates, random = 9000, np.random.default_rng(0)  # part of the way up both ramps
    x, y, u = (harness.random_sentences(random, random.integers(2, longest, 8)) for longest in (9, 12, 10))
    length = max(map(len, x + y + u))
    source, target, mono = (
        Packed(ids, (ids > 0).astype(np.int32), np.tile(np.arange(length, dtype=np.int32), (8, 1)))
        for ids in (padded(side, length) for side in (x, y, u))
    )
    counts = {"parallel": target.segments.sum(), "mono": mono.segments.sum()}
    counts["mixed"] = (target.segments | mono.segments).sum()
    step = harness.make_step(F2())
    batch = Batch(Pairs(source, target), Pairs(mono, mono), np.int64(updates))
    figures, gradients = harness.gradients(step, [batch], counts, updates)

    weights = loop["model"].named_weights()
    assert weights.keys() == gradients.keys()
    for name, weight in weights.items():
        weight.assign(step.weights[name])
    loop["optimizer"].iterations.assign(updates)
    losses = loop["train_step"](padded(x), padded(y), padded(u))
    for name in counts:
        assert float(losses[name]) == pytest.approx(figures[f"loss/{name}"], abs=1e-4)
    for name, weight in weights.items():
        np.testing.assert_allclose(tf.subtract(step.weights[name], weight), gradients[name], atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_the_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for block in blocks("python.md", "python"):
        if "SpanCrossover" not in block:
            exec(block.replace('run_dir="', 'steps=2, run_dir="'), scope)
    assert scope["result"].step == 2
    assert scope["one"].target_lang == scope["each"].target_lang == "xx"
    assert "Total params" in capsys.readouterr().out
    assert scope["logits"].shape == (1, 3, 8000)
    assert scope["log_probabilities"].shape == (2, 8000)
    assert scope["own_model"].output_shape == (None, None, 8000)
    inputs = {"source": scope["ids"], "target": [[1, 9]]}
    np.testing.assert_array_equal(scope["own_translator"].model(inputs), scope["network"](inputs))
    later = [scope["train_step"]([[7, 8, 2]], [[11, 2]], [[14, 15, 2]]) for _ in range(100)]
    assert later[-1]["parallel"] < later[0]["parallel"] - 0.5


@pytest.fixture
def spans(tmp_path, monkeypatch):
    """The page's module, in the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("spans", None)
    return write(tmp_path / "spans.py", [example("SpanCrossover")])


@pytest.mark.slow
@pytest.mark.usefixtures("shared_steps")
def test_the_example_objective_goes_from_its_module_to_a_table(spans, demo_data):
    small = [flag.removeprefix("--gin_param=") for flag in TINY if flag.startswith("--gin_param")]
    small += [f"Data.data_dir='{demo_data}'", "Training.steps=2", "Training.validate_every=0", "Decoding.beam_size=1"]
    (plan,), (line,) = blocks("python.md", "toml"), blocks("python.md", "sh")
    write("plan.toml", [plan.replace('"Training.steps = 100"', json.dumps(small)[1:-1])])
    printed = succeed(*line.split()[1:]).out
    assert all(f"| {name} | 3 | " in printed for name in ("f2", "anchored", "anchored minus f2"))
    logged = [metrics(f"study/anchored-seed{seed}")[0] for seed in (1, 2, 3)]
    assert len({row["loss/anchor"] for row in logged}) == 3
    paper = sum(logged[0][f"loss/{name}"] for name in ("parallel", "mono", "mixed"))
    assert logged[0]["loss"] == pytest.approx(paper + 0.1 * logged[0]["loss/anchor"])
    write(spans, [spans.read_text(), "# edited"])
    assert "warning: spans.py changed after study/anchored-seed1 began" in succeed(*line.split()[1:]).err


def test_the_example_crossover_takes_spans_and_its_parents_bindings(spans):
    sys.path.append(str(spans.parent))
    own = ["import spans", "Crossover.beta = (1, 1)", "Crossover.max_trust = 0.5", "SpanCrossover.max_trust = 0.25"]
    for choice in ("F2.crossover = @SpanCrossover()", "Training.objective = @Anchored()"):
        experiment = config.load(["gin/demo.gin"], [*own, choice, "F2.mono_weight = 2"])
        crossover = experiment.training.objective.crossover
        assert (crossover.span, crossover.beta, crossover.max_trust, crossover.trust_updates) == (3, (1, 1), 0.25, 1000)
        assert experiment.training.objective.mono_weight == 2 and config.load([], [experiment.config()]) == experiment
    chosen = crossover.choose(from_padded([[*[7] * 8, 2, 0]] * 20), Key(0, rows=20)).numpy()
    assert (chosen[:, :8] == chosen[:, [0, 0, 0, 3, 3, 3, 6, 6]]).all() and not chosen[:, 8:].any()
    assert (chosen[:, 0] != chosen[:, 3]).any()


@dataclasses.dataclass(frozen=True)
class MaskedSource(Objective):
    """The example that the page has shown in a release."""

    rate: float = 0.1

    def token_counts(self, lengths):
        return {"masked": lengths.first_target.sum()}

    def run(self, batch, learner):
        source = batch.first.source
        masked = noise.mask(source, noise.pick(source, self.rate, learner.key / "mask"))
        learner.learn("masked", Example.of(batch.first._replace(source=masked)))


def test_an_objective_from_nothing_trains(demo_data, tmp_path):
    own = write(tmp_path / "own.gin", [f"import {__name__}", "Training.objective = @MaskedSource()"])
    succeed(
        "train", *TINY, f"--gin_file={own}", f"--data_dir={demo_data}", f"--run_dir={tmp_path / 'run'}", "--steps=30"
    )
    logged = metrics(tmp_path / "run")
    assert logged[-1]["loss/masked"] < logged[0]["loss/masked"] - 0.5
    assert f"import {__name__}" in (tmp_path / "run/config.gin").read_text()
