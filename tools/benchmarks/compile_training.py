"""Train a small recipe on a GPU that has JAX but no TensorFlow, by the trainer's own update and batches.

Without --weights, it writes the folder that peers/train_with_jax.py trains from. With it, it makes a run folder of the
weights that came back. The recipe's corpus must be prepared. There is no validation, so the last weights count.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from xendec_tf import cli

cli.import_tensorflow()

import tensorflow as tf  # noqa: E402

from xendec_tf.core.batch import Batch  # noqa: E402
from xendec_tf.data.corpus import Corpus  # noqa: E402
from xendec_tf.data.sampler import Cursor, open_sampler  # noqa: E402
from xendec_tf.layers.transformer import blank_network  # noqa: E402
from xendec_tf.training import config, resume  # noqa: E402
from xendec_tf.training.experiment import Budget, Experiment  # noqa: E402
from xendec_tf.training.step import Step, as_tensors  # noqa: E402


def export(experiment: Experiment, corpus: Corpus, folder: Path, seeds: list[int]) -> None:
    training, streams = experiment.training, experiment.training.objective.streams()
    step = Step(experiment, corpus.vocabulary.starts_word(), tf.distribute.get_strategy(), tf.bfloat16)
    sampler = open_sampler(corpus, streams, experiment.batching, training.seed)
    rows = Budget.of(experiment.batching, training.objective).rows

    @tf.function(jit_compile=True, autograph=False)
    def update(batch: Batch, updates: tf.Tensor, rate: tf.Tensor) -> None:
        first, second = (x.target.segments > 0 for x in (batch.first, batch.second or batch.first))
        real = {"parallel": first, "partner": second, "mono": second, "mixed": first | second}
        counts = {name: tf.reduce_sum(tf.cast(x, tf.float32)) for name, x in real.items()}
        step.learner(batch, updates, counts, 1.0, step.accumulator)
        step._apply_gradients(updates + 1, rate, tf.constant(1.0))

    arguments = as_tensors(sampler.batch(sampler.plan(Cursor(), rows), 0, rows)), tf.constant(0.0), tf.constant(0.0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "update.mlir").write_text(update.experimental_get_compiler_ir(*arguments)("stablehlo"))
    names = {id(weight.handle): name for name, weight in step.weights.items()}
    rates = [experiment.optimizer.rate(n, experiment.model.width, n / training.steps) for n in range(training.steps)]
    plan = {"streams": streams, "batching": dataclasses.asdict(experiment.batching), "rows": rows, "rates": rates}
    plan["variables"] = [names.get(id(x)) for x in update.get_concrete_function(*arguments).captured_inputs]
    (folder / "plan.json").write_text(json.dumps(plan))
    for seed in seeds:
        step.initialise(seed)
        np.savez(folder / f"start_{seed}.npz", **{name: x.numpy() for name, x in step.weights.items()})


def write_run(experiment: Experiment, corpus: Corpus, weights: Path, folder: Path) -> None:
    network = blank_network(experiment.model, corpus.vocabulary.size)
    with np.load(weights) as arrays:
        for name, weight in network.named_weights().items():
            weight.assign(arrays[name])
    dataclasses.replace(resume.describe(experiment, corpus), folder=folder).write_weights_only(network)


def main() -> None:
    parser = cli.Parser("compile_training", __doc__)
    parser.add_gin(required=True)
    parser.add_argument("--folder", type=Path, required=True, help="to write")
    parser.add_argument("--seeds", type=int, nargs="*", default=[1], help="for which to write starting weights")
    parser.add_argument("--weights", type=Path, metavar="FILE.npz", help="what train_with_jax.py wrote")
    flags: argparse.Namespace = parser.parse_args()
    experiment = config.load(flags.gin_file, flags.gin_param, {"Hardware.xla": True, "Data.data_dir": flags.data_dir})
    corpus = Corpus.for_recipe(experiment.data)
    if flags.weights:
        write_run(experiment, corpus, flags.weights, flags.folder)
    else:
        export(experiment, corpus, flags.folder, flags.seeds)


if __name__ == "__main__":
    main()
