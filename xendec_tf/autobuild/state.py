"""A build's folder, and build.json in it: the flags, the plan, and how far each stage has come."""

import ast
import contextlib
import dataclasses
import re
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import files, settings_diff
from xendec_tf.storage import export_folder
from xendec_tf.storage.checkpoints import Checkpoints
from xendec_tf.storage.run_folder import same_start

FORMAT = 3
DESCRIPTION, PAGE, FIGURES = export_folder.BUILD, "report.html", "report.json"
PREPARED, BOTH_WAYS, BACKTRANSLATED, RUN = "prepared", "both_ways", "backtranslated", "run"
CTRANSLATE_EXPORT, EXPORT = export_folder.IN_BUILD
BASELINE = "baseline.json"
REPLAY = "general text"  # the topic of a decision
TRAIN, COOL, BACKTRANSLATE, CONVERT = "train", "cool", "backtranslate", "convert"  # the kinds of stage
PIVOT = "pivot"  # as BACKTRANSLATE with several languages, but without monolingual text
START, MIX = "start", "mix"  # two more, which are their stages' names too

_WRITES = PREPARED, f"{BOTH_WAYS}*", f"{BACKTRANSLATED}*", RUN, EXPORT, CTRANSLATE_EXPORT, BASELINE, PAGE, FIGURES
BUILD = files.FolderKind("build folder", "--output_dir", DESCRIPTION, ("order", "plan"), _WRITES)

Values = dict[str, Any]  # by the name of a gin parameter. The objective is given by its name
Figures = dict[str, Any]  # what a stage tells the report


@dataclasses.dataclass(frozen=True)
class Decision:
    topic: str
    choice: str
    reason: str
    gin: Values = dataclasses.field(default_factory=dict)  # for every stage


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    kind: str
    purpose: str
    folder: str
    share: float  # of the time between preparing and exporting
    model: str  # the folder of the run that it starts from, or translates with
    gin: Values
    lines: int = 0  # the most to back-translate, or to replay


@dataclasses.dataclass
class BuildPlan:
    decisions: list[Decision]
    stages: list[Stage]
    closing_seconds: float  # kept back for the export and the report

    @property
    def gin(self) -> Values:
        return {name: value for decision in self.decisions for name, value in decision.gin.items()}

    def allowance(self, stage: Stage, seconds_left: float) -> float:
        """A stage's share of what is really left, so that the later ones make up for an earlier one."""
        remaining = sum(later.share for later in self.stages[self.stages.index(stage) :])
        return max(1.0, (seconds_left - self.closing_seconds) * stage.share / (remaining or 1))

    def with_bindings(self, bindings: Sequence[str]) -> "BuildPlan":
        """Shows the user's bindings, in place of those of an earlier start."""
        decisions = [decision for decision in self.decisions if decision.topic != "--gin_param"]
        note = Decision("--gin_param", "; ".join(bindings), "Wins over the rest, in every stage that trains.")
        return dataclasses.replace(self, decisions=[*decisions, note] if bindings else decisions)

    def __str__(self) -> str:
        rows = [row for x in self.decisions for row in ((x.topic, x.choice), ("", x.reason))]
        rows += [("", ""), *((f"{number}. {x.name}", x.purpose) for number, x in enumerate(self.stages, 1))]
        lines = [textwrap.fill(text, 118, initial_indent=f"{x:<20}", subsequent_indent=" " * 20) for x, text in rows]
        for title, values in [("every stage that trains", self.gin), *((x.name, x.gin) for x in self.stages)]:
            lines += ["", f"# gin, for {title}"]
            lines += [f"{x} = @{y}()" if x == "Training.objective" else f"{x} = {y!r}" for x, y in values.items()]
        return "\n".join(lines)


@dataclasses.dataclass
class StageProgress:
    allowed: float | None = None  # seconds. Fixed when the stage first starts, so that a resumed one keeps its end
    seconds: float = 0.0  # over all starts, less what a kill undid
    done: bool = False
    figures: Figures = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class BuildState:
    folder: str
    flags: dict[str, str]
    plan: BuildPlan
    progress: dict[str, StageProgress] = dataclasses.field(default_factory=dict)  # by the name of the stage
    # These two are not stored.
    doing: str = "starting"  # for the status line
    clock: float = dataclasses.field(default_factory=time.monotonic)  # since when no stage has been charged

    @classmethod
    def read(cls, folder: Path) -> "BuildState":
        stored = files.read_json(folder / DESCRIPTION, FORMAT)
        fields = {"flags": stored.get("order"), "plan": stored.get("plan"), "progress": stored.get("accounts")}
        state = files.typed(fields | {"folder": str(folder)}, cls, folder / DESCRIPTION)
        if stored["format"] == 1:  # it held the values as gin spells them
            for values in [x.gin for x in state.plan.decisions] + [x.gin for x in state.plan.stages]:
                with contextlib.suppress(ValueError, SyntaxError):  # the text then fails the check of its type
                    values |= {x: y[1:-2] if y.startswith("@") else ast.literal_eval(y) for x, y in values.items()}
        return state

    def write(self) -> None:
        own = dataclasses.asdict(self)
        content = {"format": FORMAT, "order": self.flags, "plan": own["plan"], "accounts": own["progress"]}
        files.write_json(self.path(DESCRIPTION), content)

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    def charge(self, stage: str, done: bool = True, **figures: Any) -> None:
        """Adds the time since the last call to `stage`, and writes the state."""
        own = self.progress.get(stage, StageProgress())
        now = time.monotonic()
        self.progress[stage] = StageProgress(own.allowed, own.seconds + now - self.clock, done, figures)
        self.clock = now
        self.write()

    def is_done(self, stage: str) -> bool:
        return stage in self.progress and self.progress[stage].done

    @property
    def has_trained(self) -> bool:
        return any(Checkpoints(self.path(name)).steps() for name in (BOTH_WAYS, RUN))

    @property
    def exports(self) -> list[Path]:
        return export_folder.versions(self.path(EXPORT))

    @property
    def is_finished(self) -> bool:
        """An export or a report that was removed is made again."""
        return bool(self.exports) and all(self.path(name).exists() for name in (PAGE, FIGURES))

    @property
    def seconds(self) -> float:
        return sum(progress.seconds for progress in self.progress.values())

    def seconds_used(self) -> float:
        return self.seconds + time.monotonic() - self.clock

    def conflicts(self, flags: dict[str, str]) -> list[str]:
        """The changes of flags that would spoil training that is done. The prepared folder answers for the corpus."""
        found = []
        for change in settings_diff.between(self.flags, flags) if self.has_trained else []:
            name, was, now = change
            if (
                (name == "minutes" and (self.is_done(RUN) or not was or not now))
                or (name == "init_from" and not same_start(was, now))
                or (name == "gin_param" and (self.is_done(BOTH_WAYS) or self.is_done(RUN)))
                or (name == "gin_param" and re.search(r"\b(Planner|Costs)\.", f"{was} {now}"))  # the plan stays
            ):
                found.append(f"--{change}")
        return found
