"""One update, with its guards: loss scaling, and the refusal of what is not finite."""

import logging
import math
from collections.abc import Callable

import tensorflow as tf

from xendec_tf.core.errors import UserError
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.feed import Work
from xendec_tf.training.step import Step

log = logging.getLogger(__name__)

SCALE_GROWTH_UPDATES = 2000
MAX_SCALE = 2.0**24


class Updater:
    """All workers see the same all-reduced figures, so they all decide alike."""

    def __init__(self, step: Step, experiment: Experiment, progress: Progress) -> None:
        self._step, self._experiment, self._progress = step, experiment, progress
        self._scaled = step.dtype == tf.float16
        self._faults = 0

    def __call__(
        self, work: Work, wants_stop: Callable[[], bool] = bool, fraction_done: float = 0.0
    ) -> tuple[dict[str, float] | None, bool]:
        """Returns the update's figures, or None if it was skipped, and whether any worker wants to stop."""
        step, progress = self._step, self._progress
        scale = progress.loss_scale if self._scaled else 1.0
        for batches in work.rounds:
            step.accumulate(batches, progress.step, work.counts, scale)
        figures, norm, stop, fault = step.reduce(wants_stop())
        progress.cursor = work.end
        if fault:
            step.discard()
            self._skip(fault, overflowed=self._scaled and math.isfinite(figures["loss"]))
            return None, stop

        optimizer = self._experiment.optimizer
        norm, limit = norm / scale, optimizer.clip_norm
        rate = optimizer.rate(progress.step, self._experiment.model.width, fraction_done)
        step.apply(progress.step, rate, (limit / norm if limit and norm > limit else 1.0) / scale)
        figures |= {"gradient_norm": norm, "learning_rate": rate}
        figures |= {f"padding/{name}": share for name, share in work.padding.items()}
        progress.step, self._faults = progress.step + 1, 0
        progress.final_bleu = progress.average_bleu = None
        if self._scaled:
            figures["loss_scale"] = scale
            progress.updates_at_scale += 1
            if progress.updates_at_scale == SCALE_GROWTH_UPDATES:
                progress.loss_scale, progress.updates_at_scale = min(MAX_SCALE, 2 * scale), 0
        return figures, stop

    def _skip(self, broken: str, overflowed: bool) -> None:
        progress = self._progress
        progress.skipped_updates += 1
        if overflowed and progress.loss_scale > 1:
            progress.loss_scale, progress.updates_at_scale = progress.loss_scale / 2, 0
            return
        fault = f"update {progress.step + 1}: {broken} is NaN or infinite"
        self._faults += 1
        if self._faults >= self._experiment.training.max_faults:
            raise UserError(
                f"{fault}, {self._faults} times in a row (Training.max_faults). The checkpoints are whole; try a lower "
                "Optimizer.rate_factor or a longer Optimizer.warmup_updates"
            )
        log.warning("%s; the batch is skipped, and no weight is touched", fault)
