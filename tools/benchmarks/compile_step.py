"""Compile a recipe's micro-batch for an A100 and an H100, and print its memory, kernels and bytes moved.

It needs no GPU. The compiler is JAX's build of XLA, so TensorFlow's figures will differ a little. The folder of --keep
is all that peers/run_with_jax.py needs to run the micro-batch on a real GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from xendec_tf import cli

cli.import_tensorflow()

import tensorflow as tf  # noqa: E402

from xendec_tf.core.batch import CONTROL_PIECES, EOS, Batch, Packed, Pairs  # noqa: E402
from xendec_tf.training import config, cost  # noqa: E402
from xendec_tf.training.experiment import Experiment  # noqa: E402
from xendec_tf.training.step import Step, as_tensors  # noqa: E402

COMPILER = Path(__file__).parent / "peers" / "compile_with_jax.py"
SENTENCE = 32  # pieces
SAMPLE = 1000  # entries of each result


def synthetic_arguments(experiment: Experiment, dtype: tf.DType, rows: int) -> tuple:
    """For `Step.learn`: full rows of random pieces, at an update that is past both ramps."""
    random, shape = np.random.default_rng(0), (rows, experiment.batching.row_length)
    segments, positions = np.divmod(np.broadcast_to(np.arange(shape[1], dtype=np.int32), shape), SENTENCE)
    ids = random.integers(CONTROL_PIECES, experiment.data.vocab_size, (3, *shape), np.int32)
    ids[:, positions == SENTENCE - 1] = EOS
    source, target, mono = (Packed(each, segments + 1, positions) for each in ids)
    batch = as_tensors(Batch(Pairs(source, target), Pairs(mono, mono), np.int64(0)))
    counts = dict.fromkeys(cost.UpdateCost(experiment, dtype).losses, tf.constant(float(positions.size)))
    return batch, tf.constant(1e6), counts, tf.constant(1.0)


def weight_distribution(name: str, shape: tf.TensorShape) -> tuple[float, float]:
    """A mean and a standard deviation near those of a new model."""
    return float(name.endswith("gamma")), (2 * shape[0] if name.endswith("kernel") else shape[-1]) ** -0.5


def export(experiment: Experiment, dtype: tf.DType, rows: int, folder: Path, reference: bool) -> int:
    """Writes the micro-batch as StableHLO, and its inputs. Returns the bytes of Adam's moments, which it lacks."""
    step = Step(experiment, np.ones(experiment.data.vocab_size, bool), tf.distribute.get_strategy(), dtype)
    arguments = synthetic_arguments(experiment, dtype, rows)
    (folder / "step.mlir").write_text(step.learn.experimental_get_compiler_ir(*arguments)("stablehlo"))
    # The module takes the arguments, and then the variables. Weights are too large to store, so both sides draw them.
    handles = step.learn.get_concrete_function(*arguments).captured_inputs
    weights = {id(weight.handle): (name, weight) for name, weight in step.weights.items()}
    stored = {f"argument_{n}": x.numpy() for n, x in enumerate(tf.nest.flatten(arguments))}
    first = len(stored)
    for number, handle in enumerate(handles, first):
        if id(handle) in weights:
            name, weight = weights[id(handle)]
            stored[f"normal_{number}"] = normal = weight_distribution(name, weight.shape)
            weight.assign(np.random.RandomState(number).normal(*normal, weight.shape))
    if reference:
        step.learn.python_function(*arguments)  # op by op, so by oneDNN and not by the compiler under test
        for number, handle in enumerate(handles, first):
            if id(handle) not in weights:
                values = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32).numpy().ravel()
                gradient = any(handle is x.handle for x in step.accumulator.gradients.values())
                stored[f"{'gradient' if gradient else 'losses'}_{number}"] = values[:: values.size // SAMPLE | 1]
    np.savez_compressed(folder / "step.npz", **stored)
    return sum(4 * moment.shape.num_elements() for moment in step.optimizer.moments.values())


def report(flags: argparse.Namespace, folder: Path) -> None:
    experiment = config.load(flags.gin_file, flags.gin_param, {"Hardware.xla": True})
    dtype = cost.gpu_dtype(experiment.hardware)
    update = cost.UpdateCost(experiment, dtype)
    rows = update.micro_batches(flags.replicas, cost.GPU_BYTES).rows
    tokens = rows * experiment.batching.row_length
    moments = export(experiment, dtype, rows, folder, flags.reference)
    print(f"{rows} rows x {experiment.batching.row_length} in {dtype.name}; Adam takes {moments / 1e9:.1f} GB")
    print(f"--dry_run: {update.memory_bytes(rows) / 1e9:.1f} GB, {update.kernels:,} kernels", flush=True)
    for gpu in (flags.gpu or [gpu.name for gpu in cost.GPUS]) if flags.jax_python else []:
        command = [flags.jax_python, COMPILER, folder / "step.mlir", gpu]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
        kernels = sum(found["kernels"].values())
        print(
            f"{gpu}, compiled and not run: {(moments + found['held'] + found['temporaries']) / 1e9:.1f} GB, of which "
            f"{found['temporaries'] / 1e9:.1f} are temporaries; {kernels:,} kernels, {kernels / tokens:.3f} a token; "
            f"{found['moved'] / 1e9:,.0f} GB moved, {found['moved'] / tokens / 1e6:.1f} MB a token",
            flush=True,
        )


def main() -> None:
    parser = cli.Parser("compile_step", __doc__)
    parser.add_gin(required=True)
    add = parser.add_argument
    add("--jax_python", metavar="PATH", help='a Python that has "jax[cuda12]==0.10.2"; without it, only export')
    add("--gpu", action="append", choices=[gpu.name for gpu in cost.GPUS], help="default: both, with 80 GB")
    add("--replicas", type=int, default=1, metavar="N", help="that share an update, which bounds the micro-batch")
    add("--keep", type=Path, metavar="DIR", help="a folder in which to leave the modules")
    add("--reference", action="store_true", help="keep this CPU's losses and gradients too; use a small micro-batch")
    flags = parser.parse_args()
    if not flags.jax_python and not flags.keep:
        parser.error("give --jax_python, --keep or both")
    if flags.replicas < 1:
        parser.error("--replicas must be above 0")
    with tempfile.TemporaryDirectory() as temporary:
        folder = flags.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        report(flags, folder)


if __name__ == "__main__":
    main()
