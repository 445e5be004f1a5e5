"""Compiles a StableHLO module for a GPU that need not be there, and prints a JSON line. compile_step.py calls it.

It needs "jax[cuda12]==0.10.2", whose build of XLA's GPU compiler runs without a GPU or a driver.
"""

import argparse
import collections
import json
import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
from jax._src.interpreters import mlir
from jax.experimental import topologies
from jax.extend.core import Primitive
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

TARGET = """
gpu_device_info {{
  {own}
  shared_memory_per_block: 49152 threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}
platform_name: "CUDA" device_description_str: "NVIDIA {name}"
runtime_version {{ major: 12 minor: 9 }} dnn_version_info {{ major: 9 minor: 22 }}
"""
GPUS = {
    "A100": """cuda_compute_capability { major: 8 } core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.41
        device_memory_size: 84929347584 memory_bandwidth: 2039000000000 l2_cache_size: 41943040
        shared_memory_per_block_optin: 166912 shared_memory_per_core: 167936""",
    "H100": """cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
        device_memory_size: 84929347584 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
        shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472""",
}
DTYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16, "i1": jnp.bool_, "i32": jnp.int32, "i64": jnp.int64}
NO_KERNEL = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier"}
INSTRUCTION = re.compile(r"^\s+(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)", re.MULTILINE)
ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def arrays(types):
    return [jax.core.ShapedArray(tuple(x.shape), DTYPES[str(x.element_type)]) for x in map(ir.RankedTensorType, types)]


def load(path):
    """The module as a jitted function, the shapes of its arguments, and the argument that each result replaces."""
    text = path.read_text().replace("mhlo.copy", "stablehlo.convert")  # TensorFlow leaves one op that is not StableHLO

    def lower(context, *arguments):
        module = ir.Module.parse(text)
        results = ir.SymbolTable(module.operation)["main"].type.results
        outer = context.module_context
        symbol = mlir.merge_mlir_modules(outer.module, "step", module, dst_symtab=outer.symbol_table)
        return func.CallOp(results, ir.FlatSymbolRefAttr.get(symbol), list(arguments)).results

    with mlir.make_ir_context():
        signature = ir.SymbolTable(ir.Module.parse(text).operation)["main"].type
        inputs = arrays(signature.inputs)
        outputs = arrays(signature.results)
    step = Primitive("step")
    step.multiple_results = True
    step.def_abstract_eval(lambda *_: outputs)
    mlir.register_lowering(step, lower)
    updated = [int(x) for x in re.findall(r"parameter_number = (\d+)", text)]  # in place, as TensorFlow would
    return jax.jit(step.bind, donate_argnums=updated), inputs, updated


def compile_for(name, path):
    step, inputs, _ = load(path)
    target = TARGET.format(name=name, own=GPUS[name])
    device = topologies.get_topology_desc(name, "cuda", target_config=target, topology="1x1x1").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in inputs]
    return step.lower(*shapes).compile()


def kernels_and_bytes(module):
    """Counts each launch's whole operands and results. So a cache is ignored, and a slice counts as its tensor."""
    sizes = {}
    kernels = collections.Counter()
    moved = 0
    for name, shape, operation, operands in INSTRUCTION.findall(module[module.index("\nENTRY") :]):
        found = ARRAY.findall(shape)
        if operation == "custom-call" and len(found) > 1:  # cuBLAS's workspace
            found.pop()
        sizes[name] = sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dims))) for bits, dims in found)
        if operation not in NO_KERNEL:
            kernels[operation] += 1
            moved += sizes[name] + sum(sizes[x] for x in set(re.findall(r"%[\w.-]+", operands)))
    return kernels, moved


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="the optimised module is written beside it")
    parser.add_argument("gpu", choices=GPUS)
    flags = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.devices()
    compiled = compile_for(flags.gpu, flags.module)
    optimised = compiled.as_text()
    flags.module.with_suffix(f".{flags.gpu}.hlo").write_text(optimised)
    kernels, moved = kernels_and_bytes(optimised)
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    print(json.dumps({"kernels": kernels, "moved": moved, "held": held, "temporaries": memory.temp_size_in_bytes}))


if __name__ == "__main__":
    main()
