"""A run's checkpoints: one folder each, renamed into place when whole."""

import dataclasses
import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
import tensorflow as tf

from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.storage import arrays
from xendec_tf.storage.arrays import DamagedError

log = logging.getLogger(__name__)

FORMAT = 1
WEIGHTS, OPTIMIZER, STATE = "weights.npz", "optimizer.npz", "state.json"
AVERAGE = "average"

Result = TypeVar("Result")


@dataclasses.dataclass
class Progress:
    """All that a run needs, beside its weights and Adam's moments, to go on as if it had never stopped."""

    step: int = 0
    cursor: tuple[int, int, int] = (0, 0, 0)
    seconds: float = 0.0
    validated_step: int = 0
    best_step: int | None = None
    best_bleu: float | None = None
    stale_validations: int = 0
    # A run that ends between two validations gets one more. It may name the best checkpoint, but a resumed run
    # forgets it, and so equals a run that never stopped there.
    final_bleu: float | None = None
    loss_scale: float = 2.0**15
    updates_at_scale: int = 0
    skipped_updates: int = 0

    @property
    def best(self) -> int:
        if self.best_step is None or self.best_bleu is None or (self.final_bleu or 0) > self.best_bleu:
            return self.step
        return self.best_step


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self.folder = run_dir / "checkpoints"

    def steps(self) -> list[int]:
        names = [path.name for path in self.folder.iterdir()] if self.folder.is_dir() else []
        return sorted(int(name) for name in names if name.isdecimal())

    def path(self, step: int) -> Path:
        return self.folder / f"{step:08d}"

    def progress(self, step: int) -> Progress:
        try:
            stored = files.read_json(self.path(step) / STATE, FORMAT)
            return Progress(**stored["progress"] | {"cursor": tuple(stored["progress"]["cursor"])})
        except files.NewerFormatError:
            raise
        except (UserError, FileNotFoundError, KeyError, TypeError):
            raise DamagedError(f"{self.path(step) / STATE} is damaged") from None

    def save(
        self, progress: Progress, weights: Iterable[tuple[str, np.ndarray]], moments: Iterable[tuple[str, np.ndarray]]
    ) -> None:
        try:
            with files.staging(self.path(progress.step)) as folder:
                arrays.write(folder / WEIGHTS, weights)
                arrays.write(folder / OPTIMIZER, moments)
                self.write_progress(progress, folder)
        except OSError as error:
            raise UserError(
                f"cannot save update {progress.step} in {self.folder}: {error.strerror}. The earlier checkpoints are "
                "whole; make room, and run the same command again"
            ) from None

    def write_progress(self, progress: Progress, folder: Path | None = None) -> None:
        state = {"format": FORMAT, "progress": dataclasses.asdict(progress)}
        files.write_json((folder or self.path(progress.step)) / STATE, state)

    def prune(self, keep: int) -> None:
        """Keeps the newest checkpoints, and those that any of them calls the best."""
        steps = self.steps()
        kept: set[int | None] = set(steps[-keep:])
        for step in steps[-keep:]:
            try:
                kept.add(self.progress(step).best_step)
            except DamagedError as error:
                log.warning("%s", error)
        for step in set(steps) - kept:
            files.remove(self.path(step))

    def tidy(self, step: int) -> None:
        """Clears what a killed run left, and sets aside the damaged checkpoints after `step`."""
        for path in self.folder.glob(".[0-9]*"):
            shutil.rmtree(path)
        for later in self.steps():
            if later > step:
                aside = self.path(later).with_suffix(".damaged")
                files.remove(aside)
                self.path(later).rename(aside)

    def newest_whole(self, use: Callable[[int], Result]) -> Result:
        """Calls `use` on each step from the newest back, until one is not damaged."""
        steps = self.steps()
        if not steps:
            raise UserError(f"{self.folder.parent} has no checkpoint yet")
        for step in reversed(steps[1:]):
            try:
                return use(step)
            except DamagedError as error:
                log.warning("%s; using the checkpoint before it", error)
        try:
            return use(steps[0])
        except DamagedError as error:
            raise UserError(f"{error}, and there is no earlier checkpoint") from None

    def restore(self, name: str | int, weights: Mapping[str, tf.Variable]) -> Path:
        """Loads `best`, `last`, `average` or a step, and returns its folder."""

        def load(folder: Path) -> Path:
            arrays.restore(folder / WEIGHTS, weights)
            return folder

        if name == "best":
            return self.newest_whole(lambda step: load(self.path(self.progress(step).best)))
        if name == "last":
            return self.newest_whole(lambda step: load(self.path(step)))
        if name == AVERAGE:
            if not (self.folder / AVERAGE).is_dir():
                raise UserError(f"{self.folder.parent} has no average yet; make one with the `average` command")
            last = files.read_json(self.folder / AVERAGE / STATE, FORMAT)["steps"][-1]
            if last < max(self.steps(), default=0):
                log.warning("the average ends at update %d, and the run has gone on; run `average` again", last)
            return load(self.folder / AVERAGE)
        if not (str(name).isdecimal() and int(name) in self.steps()):
            raise UserError(f"no checkpoint {name!r}: choose best, last, average or one of the steps {self.steps()}")
        self.progress(int(name))
        return load(self.path(int(name)))

    def average(self, count: int) -> list[int]:
        """Stores the mean of the last `count` checkpoints' weights, and returns their steps."""
        steps = self.steps()
        if not 1 <= count <= len(steps):
            raise UserError(f"cannot average {count} checkpoints: {self.folder} has {len(steps)}; see Training.keep")
        steps = steps[-count:]
        for step in steps:
            self.progress(step)
        stored = zip(*(arrays.read(self.path(step) / WEIGHTS) for step in steps), strict=True)
        means = ((each[0][0], sum(x.astype(np.float64) for _, x in each) / count) for each in stored)
        with files.staging(self.folder / AVERAGE) as folder:
            arrays.write(folder / WEIGHTS, ((name, np.asarray(mean, np.float32)) for name, mean in means))
            files.write_json(folder / STATE, {"format": FORMAT, "steps": steps})
        return steps
