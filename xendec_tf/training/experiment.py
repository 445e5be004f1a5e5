"""Everything that a gin file says about a run."""

import ast
import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from xendec_tf.core import errors
from xendec_tf.core.decoding_config import Decoding
from xendec_tf.data.config import Batching, Data, Source
from xendec_tf.layers.config import Model
from xendec_tf.objectives.base import Objective
from xendec_tf.objectives.f2 import F2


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
    frozen: tuple[str, ...] = ()
    frozen_pieces: bool = False

    def __post_init__(self) -> None:
        errors.require_positive(self, "rate_factor", "warmup_updates", "epsilon")
        errors.require_below_one(self, "beta1", "beta2")
        errors.require(self, "clip_norm", self.clip_norm is None or self.clip_norm > 0, "above 0, or None")
        errors.require_probability(self, "cooling", "weight_decay")

    def rate(self, updates: int, width: int, fraction_done: float = 0.0) -> float:
        step, warmup = updates + 1, self.warmup_updates
        later = warmup**-0.5 * min(1, (1 - fraction_done) / self.cooling) if self.cooling else step**-0.5
        return self.rate_factor * width**-0.5 * min(step * warmup**-1.5, later)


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
    epochs: float | None = None
    minutes: float | None = None
    seed: int = 1
    run_dir: str = ""
    log_every: int = 100
    save_every: int = 1000
    keep: int = 5
    validate_every: int = 1000
    validation_beam_size: int = 1
    patience: int = 0
    average_last: int = 0
    max_faults: int = 5
    shortlist: int = 0
    init_from: str = ""
    init_checkpoint: str = "last"
    profile: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        errors.require_positive(self, "steps", "log_every", "save_every", "validation_beam_size", "max_faults")
        errors.require_not_negative(self, "validate_every", "patience", "shortlist")
        errors.require(self, "seed", 0 <= self.seed < 2**32, "0 to 2^32 - 1")
        errors.require(self, "keep", self.keep >= 2, "2 or more, so that a damaged checkpoint has one before it")
        ordered = self.profile is None or 1 <= self.profile[0] <= self.profile[1]
        errors.require(self, "profile", ordered, "(first update, last update), counted from 1")
        for name in ("epochs", "minutes"):
            errors.require(self, name, getattr(self, name) is None or getattr(self, name) > 0, "above 0, or None")
        kept = self.average_last == 0 or 2 <= self.average_last <= self.keep
        errors.require(self, "average_last", kept, f"0, or 2 to Training.keep ({self.keep})")


@dataclasses.dataclass(frozen=True)
class Experiment:
    data: Data = Data()
    batching: Batching = Batching()
    model: Model = Model()
    optimizer: Optimizer = Optimizer()
    training: Training = Training()
    decoding: Decoding = Decoding()
    hardware: Hardware = Hardware()
    imports: tuple[str, ...] = dataclasses.field(default=(), compare=False)  # the modules that the gin files import
    user_bindings: tuple[tuple[str, str], ...] = ()  # (name, value in gin), of the user's own configurables

    @property
    def run_dir(self) -> Path:
        return Path(self.training.run_dir)

    def replace(self, values: Mapping[str, Any]) -> "Experiment":
        """With other values for parameters of its sections, such as "Training.steps"."""
        changes = collections.defaultdict[str, dict[str, Any]](dict)
        for name, value in values.items():
            section, parameter = name.split(".")
            changes[section.lower()][parameter] = value
        return dataclasses.replace(self, **{x: dataclasses.replace(getattr(self, x), **changes[x]) for x in changes})

    def bindings(self) -> dict[str, str]:
        """Every parameter in use, with its value in gin's syntax."""
        own = {name: text for name, text, _ in parameters(self) if not name.startswith("Experiment.")}
        return own | dict(self.user_bindings)

    def defaults(self) -> dict[str, str]:
        """Likewise with its default, where it has one."""
        return {name: default for name, _, default in parameters(self) if default}

    def changed(self) -> set[str]:
        """The parameters that are not at their defaults."""
        return {name for name, _ in self.bindings().items() - self.defaults().items()}

    def objective_bindings(self) -> dict[str, str]:
        return {name: text for name, text, _ in parameters(self.training.objective)} | dict(self.user_bindings)

    def config(self, *omitted: str) -> str:
        """A gin file that gives this experiment again."""
        modules = {type(part).__module__ for part in (self.training.objective, self.data.source) if part}
        lines = [f"import {x}" for x in sorted({*modules, *self.imports}) if not x.startswith("xendec_tf.")]
        lines += [f"{name} = {x}" for name, x in self.bindings().items() if name not in omitted]
        return "".join(f"{line}\n" for line in lines)


CHOICES = Objective, Source  # a gin file picks one of their subclasses with @Name()


def gin_name(cls: type) -> str:
    """A class's name in gin files and in a run's identity: its own `gin_name`, never an inherited one."""
    return vars(cls).get("gin_name", cls.__name__)


def parameters(settings: Any, scope: str = "", seen: dict | None = None) -> Iterator[tuple[str, str, str | None]]:
    """The name, value and default, in gin's syntax, of each parameter of a dataclass, and then of those within it.

    A class that stands twice with different values gets a scope. Values that gin cannot spell are left out.
    """
    seen, nested = {} if seen is None else seen, []
    for field in filter(lambda x: x.init, dataclasses.fields(settings)):
        value, name = getattr(settings, field.name), f"{scope}{gin_name(type(settings))}.{field.name}"
        text = _in_gin(value)
        if text and text.startswith("@"):
            inner = scope if seen.setdefault(type(value), value) == value else f"{re.sub('[./]', '_', name)}/"
            nested.append((value, inner))
            if inner != scope:
                text = text.replace("@", f"@{inner}")
            elif type(value) is type(field.default) and not isinstance(value, CHOICES):
                continue  # a section, which needs no binding
        if text:
            yield name, text, _in_gin(field.default)
    for value, inner in nested:
        yield from parameters(value, inner, seen)


def _in_gin(value: Any) -> str | None:
    if dataclasses.is_dataclass(type(value)):
        return f"@{gin_name(type(value))}()"
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return None
    return repr(value)


def _ceiling(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


class MicroBatches(NamedTuple):
    """How a replica goes through its share of an update. The last may end in rows of padding."""

    steps: int  # of gradient accumulation
    rows: int

    @classmethod
    def of(cls, share: int, most_rows: int) -> "MicroBatches":
        """As few as can be, and then as small."""
        steps = _ceiling(share, max(1, most_rows))
        return cls(steps, _ceiling(share, steps))


@dataclasses.dataclass(frozen=True)
class Budget:
    """One update. It depends neither on the replicas nor on their micro-batches, and so neither does the update."""

    row_length: int
    rows: int

    @classmethod
    def of(cls, batching: Batching, objective: Objective) -> "Budget":
        rows = _ceiling(batching.tokens_per_update * objective.budget_factor, batching.row_length)
        return cls(batching.row_length, rows)

    @property
    def tokens(self) -> int:
        """Target positions for each loss, padding included."""
        return self.rows * self.row_length

    def share(self, replicas: int) -> int:
        """The consecutive rows of each replica. Where they do not divide, the last shares end in padding."""
        return _ceiling(self.rows, replicas)
