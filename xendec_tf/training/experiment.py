"""Everything that a gin file says about a run."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from xendec_tf.core import errors
from xendec_tf.core.decoding import Decoding
from xendec_tf.data.batching import Batching
from xendec_tf.data.settings import Data
from xendec_tf.layers.architecture import Model
from xendec_tf.objectives.base import Objective
from xendec_tf.objectives.f2 import F2
from xendec_tf.training.schedule import Optimizer


@dataclasses.dataclass(frozen=True)
class Hardware:
    """May change when a run resumes."""

    precision: str = "auto"
    xla: bool | None = None
    cpu_devices: int = 1
    startup_seconds: float = 600.0
    silence_seconds: float = 60.0
    update_seconds: float = 3600.0

    def __post_init__(self) -> None:
        errors.require_choice(self, "precision", "auto", "float32", "bfloat16", "float16")
        errors.require_positive(self, "cpu_devices", "startup_seconds", "silence_seconds", "update_seconds")


@dataclasses.dataclass(frozen=True)
class Training:
    objective: Objective = F2()
    steps: int = 100_000
    seed: int = 1
    run_dir: str = ""
    log_every: int = 100
    save_every: int = 1000
    keep: int = 5
    validate_every: int = 1000
    validation_beam_size: int = 1
    patience: int = 0
    max_faults: int = 5
    init_from: str = ""
    init_checkpoint: str = "last"
    profile: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        errors.require_positive(self, "steps", "log_every", "save_every", "validation_beam_size", "max_faults")
        errors.require_not_negative(self, "validate_every", "patience")
        errors.require(self, "seed", 0 <= self.seed < 2**32, "0 to 2^32 - 1")
        errors.require(self, "keep", self.keep >= 2, "2 or more, so that a damaged checkpoint has one before it")
        ordered = self.profile is None or 1 <= self.profile[0] <= self.profile[1]
        errors.require(self, "profile", ordered, "(first update, last update), counted from 1")

    def ends_at(self, step: int, stale_validations: int) -> bool:
        return step >= self.steps or 0 < self.patience <= stale_validations


@dataclasses.dataclass(frozen=True)
class Experiment:
    data: Data = Data()
    batching: Batching = Batching()
    model: Model = Model()
    optimizer: Optimizer = Optimizer()
    training: Training = Training()
    decoding: Decoding = Decoding()
    hardware: Hardware = Hardware()

    @property
    def run_dir(self) -> Path:
        return Path(self.training.run_dir)

    def bindings(self) -> dict[str, str]:
        """Every parameter in use, with its value in gin's syntax."""
        sections = (getattr(self, field.name) for field in dataclasses.fields(self))
        return dict(binding for section in sections for binding in _bindings(section))

    def objective_bindings(self) -> dict[str, str]:
        return dict(_bindings(self.training.objective))

    def config(self) -> str:
        """A gin file that gives this experiment again."""
        modules = {type(part).__module__ for part in (self.training.objective, self.data.source) if part}
        lines = [f"import {module}" for module in sorted(modules) if not module.startswith("xendec_tf.")]
        return "".join(f"{line}\n" for line in lines + [f"{name} = {x}" for name, x in self.bindings().items()])


def _bindings(settings: object) -> Iterator[tuple[str, str]]:
    nested = []
    for field in dataclasses.fields(settings):  # type: ignore[arg-type]
        name, value = f"{type(settings).__name__}.{field.name}", getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            nested.append(value)
            if type(value) is not field.type:  # a choice among classes
                yield name, f"@{type(value).__name__}()"
        else:
            yield name, repr(value)
    for value in nested:
        yield from _bindings(value)
