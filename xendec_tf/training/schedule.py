"""The optimizer's settings, and its learning rate."""

import dataclasses

from xendec_tf.core import errors


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Adam, at the rate `rate_factor` D^-0.5 min((n + 1) warmup^-1.5, (n + 1)^-0.5)."""

    rate_factor: float = 1.0
    warmup_updates: int = 4000
    beta1: float = 0.9
    beta2: float = 0.98
    epsilon: float = 1e-9
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        errors.require_positive(self, "rate_factor", "warmup_updates", "epsilon")
        errors.require_below_one(self, "beta1", "beta2")
        errors.require(self, "clip_norm", self.clip_norm is None or self.clip_norm > 0, "above 0, or None")

    def rate(self, updates: int, width: int) -> float:
        step = updates + 1
        return self.rate_factor * width**-0.5 * min(step * self.warmup_updates**-1.5, step**-0.5)
