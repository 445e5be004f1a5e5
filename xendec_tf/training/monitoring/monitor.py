"""The chief's reports: the progress bar, metrics.jsonl and TensorBoard."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from xendec_tf.core import progress as bars
from xendec_tf.storage import metrics, run_folder
from xendec_tf.training.budget import Budget
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.limits import Limits

if TYPE_CHECKING:
    from xendec_tf.training.monitoring.board import Board

log = logging.getLogger(__name__)


class Status(NamedTuple):
    """Where a run stands after an update. As a string, it is the text of the progress line."""

    step: int
    fraction_done: float  # of the nearest limit on updates, epochs and minutes
    seconds_left: float | None  # an estimate; None until there is a pace to go by
    loss: float
    tokens_per_second: float
    best_bleu: float | None

    def __str__(self) -> str:
        text = f"update {self.step}, loss {self.loss:.3f}, {self.tokens_per_second:,.0f} tokens/s"
        if self.seconds_left is None:
            return text
        minutes, seconds = divmod(round(self.seconds_left), 60)
        end = time.strftime(
            "%H:%M" if minutes < 720 else "%b %d %H:%M", time.localtime(time.time() + self.seconds_left)
        )
        return f"{text}, {minutes // 60}:{minutes % 60:02}:{seconds:02} left, ends {end}"


class Monitor(contextlib.AbstractContextManager):
    def __init__(self, experiment: Experiment, limits: Limits, on_progress: Callable[[Status], None] | None) -> None:
        self._experiment, self._training, self._limits = experiment, experiment.training, limits
        self._budget, self._progress = Budget.of(experiment.batching, self._training.objective), limits.progress
        self._metrics, self._events = experiment.run_dir / metrics.FILE_NAME, experiment.run_dir / run_folder.EVENTS
        self._first_step, progress = self._progress.step, self._progress
        validated = progress.validated_step if progress.final_bleu is None else progress.step
        metrics.rewind(self._metrics, progress.step, validated, progress.average_bleu is not None)
        self._board: Board | None = None
        self._show = on_progress or self._draw
        shape = "{l_bar}{bar}| {elapsed}{postfix}"
        self._bar = bars.bar(
            "training", total=1, initial=limits.fraction_done(), miniters=0, bar_format=shape, disable=bool(on_progress)
        )
        self._updates, self._tokens, self._seconds = 0, 0, 0.0
        self._started, self._profiling = 0.0, False

    @property
    def board(self) -> "Board":
        """Opened on first use, so that the first update does not wait for TensorBoard's imports."""
        if self._board is None:
            from xendec_tf.training.monitoring.board import Board

            self._board = Board(self._events, self._experiment, self._first_step)
        return self._board

    def before_update(self) -> None:
        first, last = self._training.profile or (0, 0)
        if first <= self._progress.step + 1 <= last and not self._profiling:
            tf.profiler.experimental.start(str(self._events))
            self._profiling = True
        self._started = time.perf_counter()

    def after_update(self, figures: Mapping[str, float], counts: Mapping[str, int]) -> None:
        progress, limits = self._progress, self._limits
        self._updates, self._seconds = self._updates + 1, self._seconds + time.perf_counter() - self._started
        self._tokens += sum(counts.values())
        speed, done = self._tokens / self._seconds, limits.fraction_done()
        self._show(Status(progress.step, done, limits.seconds_left(), figures["loss"], speed, progress.highest_bleu))
        if self._training.profile and progress.step >= self._training.profile[1]:
            self._stop_profile()
        if progress.step % self._training.log_every and done < 1:
            return
        row = dict(figures, seconds_per_step=self._seconds / self._updates, tokens_per_second=speed)
        row |= {f"schedule/{name}": x for name, x in self._training.objective.schedules(progress.step - 1).items()}
        for name, count in counts.items():
            row |= {f"tokens/{name}": count}
        self._write(
            row | {"budget": self._budget.tokens, "epoch": progress.cursor[0], "skipped": progress.skipped_updates}
        )
        self._updates, self._tokens, self._seconds = 0, 0, 0.0

    def _draw(self, status: Status) -> None:
        self._bar.set_postfix_str(str(status), refresh=False)
        self._bar.update(min(status.fraction_done, 1 - 1e-9) - self._bar.n)  # rounding must not take it past the end

    def validated(self, figures: Mapping[str, float], averaged: Sequence[int] = ()) -> None:
        """`averaged` are the updates whose mean was scored, if it was not the last weights."""
        self._write({metrics.OF_AVERAGE * bool(averaged) + name: x for name, x in figures.items()})
        progress = self._progress
        what = f"The mean of updates {', '.join(map(str, averaged))}" if averaged else f"Update {progress.step}"
        each = [f"{name.partition('/')[2]} {x:.2f}" for name, x in figures.items() if "validation_bleu/" in name]
        bleu = f"{figures['validation_bleu']:.2f}" + (f" ({', '.join(each)})" if each else "")
        best = "the mean" if progress.average_is_best else f"update {progress.best}"
        verdict = f"the best is {best}" if progress.step else "before fine-tuning"
        log.info("%s: validation BLEU %s, loss %.3f; %s", what, bleu, figures["validation_loss"], verdict)

    def _write(self, row: Mapping[str, float]) -> None:
        metrics.append(self._metrics, {"step": self._progress.step, **row})
        self.board.scalars(self._progress.step, row)

    def _stop_profile(self) -> None:
        if self._profiling:
            tf.profiler.experimental.stop()
            self._profiling = False

    def __exit__(self, *error: object) -> None:
        self._stop_profile()
        self._bar.close()
        if self._board:
            self._board.close()
