"""Imports TensorFlow quietly, and set up to give the same arithmetic everywhere."""

import contextlib
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator

# Keras imports each of these if it is installed, for features that no command uses.
_KERAS_EXTRAS = "matplotlib", "pandas", "scipy", "sklearn"
_is_command = False


def own_process() -> None:
    """Says that this process is a command, so the import may take short cuts that a user's program would feel."""
    global _is_command
    _is_command = True


def import_tensorflow() -> None:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # so that `translate` can run beside `train`
    if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on older CPUs, but it is faster there too
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "tensorflow" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") not in ("0", "1"):
        with _hurried():
            _import_quietly()
    import tensorflow

    tensorflow.config.experimental.enable_tensor_float_32_execution(False)  # so that float32 is that on a GPU too


@contextlib.contextmanager
def _hurried() -> Iterator[None]:
    """The import makes half a million objects and little garbage, and the collector would scan them again and again."""
    collecting = gc.isenabled()
    hidden = [name for name in _KERAS_EXTRAS if _is_command and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if _is_command:
            gc.freeze()
        if collecting:
            gc.enable()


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
