"""Imports TensorFlow quietly, and set up to give the same arithmetic everywhere."""

import logging
import os
import platform
import sys


def import_tensorflow() -> None:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # so that `translate` can run beside `train`
    if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on older CPUs, but it is faster there too
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "tensorflow" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") not in ("0", "1"):
        _import_quietly()
    import tensorflow

    tensorflow.config.experimental.enable_tensor_float_32_execution(False)  # so that float32 is that on a GPU too


def _import_quietly() -> None:
    """Without TensorFlow's start-up notes, some of which no setting turns off."""
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow"}
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tensorflow.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
