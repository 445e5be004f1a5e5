"""Runs the updates that compile_training.py left in a folder, and writes the last weights of each seed.

It needs JAX, and the packages of tools/requirements-serve.txt for the sampler.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from compile_with_jax import load

sys.path.insert(0, str(Path(__file__).resolve().parents[3]))

from xendec_tf.core.batch import Streams
from xendec_tf.data.config import Batching
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.sampler import Cursor, open_sampler


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--output", required=True, help="the weights of seed 1 go to OUTPUT_1.npz")
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    plan = json.loads((flags.folder / "plan.json").read_text())
    update, inputs, updated = load(flags.folder / "update.mlir")
    names = dict(enumerate(plan["variables"], len(inputs) - len(plan["variables"])))
    for path in sorted(flags.folder.glob("start_*.npz")):
        seed, start, started = int(path.stem.removeprefix("start_")), np.load(path), time.perf_counter()
        sampler = open_sampler(Corpus(flags.data_dir), Streams(*plan["streams"]), Batching(**plan["batching"]), seed)
        values = {
            n: jnp.array(start[x]) if x else jnp.zeros(inputs[n].shape, inputs[n].dtype) for n, x in names.items()
        }
        cursor = Cursor()
        for number, rate in enumerate(plan["rates"]):
            rows = sampler.plan(cursor, plan["rows"])
            batch, cursor = jax.tree.leaves(sampler.batch(rows, 0, plan["rows"])), rows.end
            jax.block_until_ready(values)  # each update that is waiting to run holds its own working memory
            results = update(*batch, np.float32(number), np.float32(rate), *values.values())
            values.update(zip(updated, results, strict=True))
        np.savez(f"{flags.output}_{seed}.npz", **{name: values[n] for n, name in names.items() if name})
        print(f"{flags.folder}, seed {seed}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
