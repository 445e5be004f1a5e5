"""The constants that `build` plans and judges by. gin/build.gin has their values, meanings and reasons."""

import dataclasses
import functools
from typing import Any

import numpy as np

from xendec_tf.core import errors
from xendec_tf.training import config

GIN_FILE = "gin/build.gin"


class _Positive:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            holds = np.size(value) > 0 and (name == "regularisation" or np.min(value) > 0)
            errors.require(self, name, bool(holds), "above 0")


@dataclasses.dataclass(frozen=True)
class Planner(_Positive):
    sizes: tuple[tuple[int, int, int, int, int, int], ...]
    pieces_per_parameter: float
    parameters_per_piece: float
    vocabulary_factor: float
    least_vocabulary: int
    row_lengths: tuple[int, ...]
    fitting_share: float
    wanted_updates: int
    batch_range: tuple[int, int]
    regularisation: tuple[tuple[float, float, float], ...]
    later_rate: float
    adapting_rate: float
    public_rates: tuple[float, float]
    public_batch: int
    public_updates: int
    public_f2: tuple[int, int]
    public_scoring_share: float
    warmup: tuple[float, int]
    cooling: float
    validations: int
    validation_share: float
    checkpoints: int
    length_penalty: float
    least_updates: int
    patience: int
    untimed_cooling: float
    untimed_hours: float
    untimed_passes: int
    backtranslation_shares: tuple[float, float]
    reverse_share: float
    backtranslated_ratio: float
    backtranslated_lines: int
    least_mono: float
    backtranslation_mono: float
    backtranslation_needs: tuple[int, int]

    def __post_init__(self) -> None:
        super().__post_init__()
        errors.require_probability(self, "fitting_share", "validation_share")
        errors.require(self, "backtranslation_shares", sum(self.backtranslation_shares) < 1, "below 1 together")
        errors.require(self, "regularisation", self.regularisation[0][0] == 0, "a list that starts at 0 passes")


@dataclasses.dataclass(frozen=True)
class Costs(_Positive):
    reference: tuple[float, float]
    efficiency: tuple[float, float]
    public_efficiency: tuple[float, float]
    bytes_per_piece: float
    padding: float
    starting: float
    preparing: tuple[float, float, float]
    tracing: float
    update: float
    scoring: float
    closing: float
    least_training: float


@dataclasses.dataclass(frozen=True)
class Verdict:
    poor: tuple[float, float]
    rough: tuple[float, float]
    few_pairs: int
    few_passes: int
    few_test_lines: int
    few_kept: float


@config.register
@dataclasses.dataclass(frozen=True)
class Tuning:
    planner: Planner
    costs: Costs
    verdict: Verdict


@functools.cache
def recipe() -> dict[str, Any]:
    """The ordinary parameters that the file sets."""
    experiment = config.load([GIN_FILE], overrides={"Training.run_dir": ""})
    names = [name.split(".") for name in sorted(experiment.changed())]
    return {f"{section}.{name}": getattr(getattr(experiment, section.lower()), name) for section, name in names}
