"""The chief's reports: the progress bar, metrics.jsonl and TensorBoard."""

import contextlib
import logging
import time
from collections.abc import Mapping

import tensorflow as tf

from xendec_tf.core import progress as bars
from xendec_tf.storage import run_folder
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.training.budget import Budget
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.monitoring import metrics
from xendec_tf.training.monitoring.board import Board

log = logging.getLogger(__name__)


class Monitor(contextlib.AbstractContextManager):
    def __init__(self, experiment: Experiment, budget: Budget, progress: Progress) -> None:
        self._training, self._budget, self._progress = experiment.training, budget, progress
        self._metrics, self._events = experiment.run_dir / run_folder.METRICS, experiment.run_dir / run_folder.EVENTS
        metrics.rewind(self._metrics, progress)
        self.board = Board(self._events, experiment, progress.step)
        self._bar = bars.bar(
            "training", total=self._training.steps, initial=progress.step, unit="update", smoothing=0.02
        )
        self._updates, self._tokens, self._seconds = 0, 0, 0.0
        self._started, self._profiling = 0.0, False

    def before_update(self) -> None:
        first, last = self._training.profile or (0, 0)
        if first <= self._progress.step + 1 <= last and not self._profiling:
            tf.profiler.experimental.start(str(self._events))
            self._profiling = True
        self._started = time.perf_counter()

    def after_update(self, figures: Mapping[str, float], counts: Mapping[str, int]) -> None:
        progress, seconds = self._progress, time.perf_counter() - self._started
        progress.seconds += seconds
        self._updates, self._seconds = self._updates + 1, self._seconds + seconds
        self._tokens += sum(counts.values())
        speed = self._tokens / self._seconds
        self._bar.set_postfix_str(f"loss {figures['loss']:.3f}, {speed:,.0f} tokens/s", refresh=False)
        self._bar.update()
        if self._training.profile and progress.step >= self._training.profile[1]:
            self._stop_profile()
        if progress.step % self._training.log_every and progress.step < self._training.steps:
            return
        row = dict(figures, seconds_per_step=self._seconds / self._updates, tokens_per_second=speed)
        row |= {f"schedule/{name}": x for name, x in self._training.objective.schedules(progress.step - 1).items()}
        for name, count in counts.items():
            row |= {f"tokens/{name}": count, f"padding/{name}": 1 - count / self._budget.tokens}
        self._write(
            row | {"budget": self._budget.tokens, "epoch": progress.cursor[0], "skipped": progress.skipped_updates}
        )
        self._updates, self._tokens, self._seconds = 0, 0, 0.0

    def validated(self, figures: Mapping[str, float]) -> None:
        self._write(figures)
        step, bleu, loss = self._progress.step, figures["validation_bleu"], figures["validation_loss"]
        log.info(
            "Update %d: validation BLEU %.2f, loss %.3f; the best is update %d", step, bleu, loss, self._progress.best
        )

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
        self.board.close()
