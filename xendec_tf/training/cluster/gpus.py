"""Stops a job that was given GPUs and cannot use them. It would hold them for days while it trained on the CPU."""

import os
import re
from pathlib import Path

from xendec_tf.core.errors import UserError

ROOT = Path("/")


def _grant() -> str | None:
    """What shows that this process was given GPUs. That its machine has some does not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    # CUDA's base images set NVIDIA_VISIBLE_DEVICES=all, with GPUs or without.
    for name in ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        if re.match(r"\d|GPU-|MIG-", os.environ.get(name, "")):
            return f"{name}={os.environ[name]}"
    if re.match("[1-9]", os.environ.get("SLURM_GPUS_ON_NODE", "")):
        return f"SLURM_GPUS_ON_NODE={os.environ['SLURM_GPUS_ON_NODE']}"
    if "KUBERNETES_SERVICE_HOST" in os.environ or (ROOT / ".dockerenv").exists():
        return next((f"its container has {device}" for device in sorted(ROOT.glob("dev/nvidia[0-9]*"))), None)
    return None


def require_given(seen: int) -> None:
    """`seen` is the number of GPUs that TensorFlow found."""
    if not seen and (grant := _grant()):
        raise UserError(
            f'this job was given GPUs ({grant}), but TensorFlow sees none. Install "tensorflow[and-cuda]", and put '
            "the folder of the driver's libcuda.so.1 on LD_LIBRARY_PATH; TF_CPP_MIN_LOG_LEVEL=0 shows what fails. "
            "To train on the CPU, set CUDA_VISIBLE_DEVICES=-1"
        )
