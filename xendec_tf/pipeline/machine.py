"""Measures the machine, in under a second."""

import time
from collections.abc import Callable

import tensorflow as tf

from xendec_tf.pipeline.costs import Speed
from xendec_tf.text.vocabulary import cores
from xendec_tf.training import hardware
from xendec_tf.training.experiment import Hardware

_PROBE_SECONDS = 0.25
_CPU_PRODUCT, _GPU_PRODUCT = (2048, 256, 1024), (8192, 1024, 4096)  # rows, and a feed-forward layer's widths
_WORDS = [str(number) for number in range(20_000)]


def local_replicas(settings: Hardware) -> int:
    return len(tf.config.list_physical_devices("GPU")) or settings.cpu_devices


def measure(settings: Hardware, replicas: int, workers: int) -> Speed:
    gpu, dtype = hardware.has_gpu(), hardware.compute_dtype(settings)
    devices = replicas if gpu else workers  # several replicas on a CPU share its cores
    flops = _flops(_GPU_PRODUCT if gpu else _CPU_PRODUCT, dtype)
    search_flops = flops if dtype == tf.float32 else _flops(_GPU_PRODUCT if gpu else _CPU_PRODUCT, tf.float32)
    python_rate = _rate(lambda: {word: len(word.upper()) for word in _WORDS}) * len(_WORDS)
    name = f"{devices} x " * (devices > 1) + ("GPU" if gpu else f"{cores()} CPU core" + "s" * (cores() > 1))
    return Speed(f"{name}, in {dtype.name}", flops * devices, search_flops, python_rate, replicas, gpu)


def _flops(sizes: tuple[int, int, int], dtype: tf.DType) -> float:
    rows, inner, columns = sizes
    left, right = tf.ones([rows, inner], dtype), tf.ones([inner, columns], dtype)
    return 2 * rows * inner * columns * _rate(lambda: tf.matmul(left, right)[0, 0].numpy())  # reading waits for a GPU


def _rate(work: Callable[[], object]) -> float:
    """Calls a second, after one that builds the kernel."""
    work()
    started, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _PROBE_SECONDS or not calls:
        work()
        calls += 1
    return calls / seconds
