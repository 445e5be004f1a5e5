"""The optimizer's settings, and its learning rate."""

import dataclasses

from xendec_tf.core import errors


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Adam, at the rate `rate_factor` D^-0.5 min((n + 1) warmup^-1.5, (n + 1)^-0.5).

    With `cooling`, the rate stays at its peak instead, and falls straight to zero over that last share of the run.
    """

    rate_factor: float = 1.0
    warmup_updates: int = 4000
    beta1: float = 0.9
    beta2: float = 0.98
    epsilon: float = 1e-9
    clip_norm: float | None = None
    cooling: float = 0.0
    muon: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        errors.require_positive(self, "rate_factor", "warmup_updates", "epsilon")
        errors.require_below_one(self, "beta1", "beta2")
        errors.require(self, "clip_norm", self.clip_norm is None or self.clip_norm > 0, "above 0, or None")
        errors.require_probability(self, "cooling", "weight_decay")

    def rate(self, updates: int, width: int, fraction_done: float = 0.0) -> float:
        step, warmup = updates + 1, self.warmup_updates
        later = warmup**-0.5 * min(1, (1 - fraction_done) / self.cooling) if self.cooling else step**-0.5
        return self.rate_factor * width**-0.5 * min(step * warmup**-1.5, later)
