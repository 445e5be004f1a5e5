"""What the chief alone does: it saves, validates and reports."""

import contextlib
import dataclasses
import functools

from xendec_tf.data.corpus import Corpus
from xendec_tf.data.stream import Stream
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.training.budget import Budget
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.monitoring.illustration import Illustrator
from xendec_tf.training.monitoring.monitor import Monitor
from xendec_tf.training.monitoring.validation import Validator
from xendec_tf.training.optimizer import local_arrays
from xendec_tf.training.step import Step


class Chief(contextlib.AbstractContextManager):
    def __init__(
        self, experiment: Experiment, run: Run, corpus: Corpus, stream: Stream, step: Step, progress: Progress
    ) -> None:
        self._training, self._step, self._progress = experiment.training, step, progress
        self._checkpoints, self._saved = run.checkpoints, dataclasses.replace(progress)
        self._checkpoints.tidy(progress.step)
        self._validator = Validator(run, step.network, corpus, self._training.validation_beam_size)
        self._illustrator = Illustrator(step, stream, run.vocabulary)
        self.monitor = Monitor(experiment, Budget.of(experiment.batching, step.objective), progress)

    def save(self) -> None:
        """Writes a checkpoint, or only its state if the weights are there already."""
        progress, arrays = self._progress, functools.partial(local_arrays, self._step.strategy)
        if progress == self._saved or not progress.step:
            return
        if progress.step == self._saved.step:
            self._checkpoints.write_progress(progress)
        else:
            self._checkpoints.save(progress, arrays(self._step.weights), arrays(self._step.adam.moments))
        self._saved = dataclasses.replace(progress)
        self._checkpoints.prune(self._training.keep)

    def validate(self, scheduled: bool = True) -> None:
        self.save()  # first, because a validation may outlast the notice that a pre-emption gives
        progress, (figures, samples) = self._progress, self._validator()
        bleu = figures["validation_bleu"]
        if not scheduled:
            progress.final_bleu = bleu
        elif not progress.best_bleu or bleu > progress.best_bleu:  # BLEU stays 0 until a 4-gram is right
            progress.best_step, progress.best_bleu, progress.stale_validations = progress.step, bleu, 0
        else:
            progress.stale_validations += 1
        if scheduled:
            progress.validated_step = progress.step
        self.monitor.validated(figures)
        self.monitor.board.table(progress.step, "translations", ("source", "reference", "translation"), samples)
        self._illustrator.show(self.monitor.board, progress.step)
        self.save()

    def validate_at_end(self) -> None:
        """Gives the last weights their chance to be the best, if there is a best to beat."""
        progress = self._progress
        if (
            self._training.validate_every
            and 0 < progress.validated_step < progress.step
            and progress.final_bleu is None
        ):
            self.validate(scheduled=False)

    def __exit__(self, *error: object) -> None:
        self.monitor.__exit__(*error)
