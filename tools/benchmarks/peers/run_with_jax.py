"""Runs the micro-batch that `compile_step.py --keep` left in a folder on this machine's GPU, and prints a JSON line.

It needs JAX and no TensorFlow. If the folder holds a CPU's results, it also gives the difference from those.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from compile_with_jax import kernels_and_bytes, load

SAMPLE = 1000  # as in compile_step.py


def argument(stored, number, like):
    if f"argument_{number}" in stored:
        return jnp.asarray(stored[f"argument_{number}"])
    if f"normal_{number}" in stored:
        return jnp.asarray(np.random.RandomState(number).normal(*stored[f"normal_{number}"], like.shape), like.dtype)
    return jnp.zeros(like.shape, like.dtype)


def differences(stored, values):
    """Each is the norm of the difference over the norm of the CPU's values."""
    found = {}
    for kind in ("losses", "gradient"):
        if own := [(stored[f"{kind}_{n}"], x) for n, x in enumerate(values) if f"{kind}_{n}" in stored]:
            expected = np.concatenate([sample for sample, _ in own])
            computed = np.concatenate([np.asarray(x).ravel()[:: x.size // SAMPLE | 1] for _, x in own])
            found[f"{kind}_difference"] = float(np.linalg.norm(computed - expected) / np.linalg.norm(expected))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=10, help="to time, after the one that is compared")
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    device = jax.devices()[0]
    stored = np.load(flags.folder / "step.npz")
    step, inputs, updated = load(flags.folder / "step.mlir")
    compiled = step.lower(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs)).compile()
    values = [argument(stored, number, like) for number, like in enumerate(inputs)]

    def run():
        started = time.perf_counter()
        for number, result in zip(updated, jax.block_until_ready(compiled(*values)), strict=True):
            values[number] = result
        return time.perf_counter() - started

    run()
    figures = {"device": device.device_kind, "jax": jax.__version__, **differences(stored, values)}
    seconds = [run() for _ in range(flags.steps)]
    median = statistics.median(seconds)
    figures |= {"seconds": median, "fastest": min(seconds), "slowest": max(seconds)}
    figures["tokens_a_second_for_each_loss"] = round(inputs[0].size / median)
    figures["kernels"] = kernels_and_bytes(compiled.as_text())[0].total()
    figures["peak_bytes"] = (device.memory_stats() or {}).get("peak_bytes_in_use")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
