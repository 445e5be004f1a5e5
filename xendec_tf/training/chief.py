"""What the chief alone does: it saves, validates and reports."""

import concurrent.futures
import dataclasses
import functools
import logging
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xendec_tf.data.corpus import Corpus
from xendec_tf.data.sampler import Sampler
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage import checkpoints
from xendec_tf.storage.checkpoints import AVERAGE, WEIGHTS, Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.optimizer import local_arrays
from xendec_tf.training.step import Step
from xendec_tf.training.stopping import StoppingCriteria
from xendec_tf.training.summaries import Illustrator, Monitor

log = logging.getLogger(__name__)

_SAMPLES = 8
_DRAWING_PAUSE_SECONDS = 60  # drawing a crossover takes longer than validating a small model
_LEAST_LONG_SHARE = 0.1  # of the references, with the four words that BLEU needs
VALIDATED_LINES = 2000  # of all directions of a multilingual corpus together
_LEAST_LINES = 100  # of each


class _Set(NamedTuple):
    direction: Direction
    sources: list[str]
    references: list[str]
    catalogue: bool


def _validation_sets(corpus: Corpus) -> dict[str, _Set]:
    """Many directions are each scored on an even sample, or validating would take longer than training."""
    directions = [own for own in corpus.each_direction() if own.has("dev")]
    most = max(VALIDATED_LINES // len(directions), _LEAST_LINES)
    sets = {}
    for own in directions:
        direction, sides, paths = own.directions[0], own.evaluation_set("dev"), own.set_lines("dev")
        for name, lines in paths.items():
            if corpus.is_multilingual:
                name = languages.label(direction) + (f"/{name}" if len(paths) > 1 else "")
                lines = slice(lines.start, lines.stop, math.ceil(len(sides[0]) / most))
            sets[name] = _Set(direction, sides[0][lines], sides[1][lines], own.is_catalogue("dev"))
    return sets


class Validator:
    """Shares the network's variables. Imports and traces the search when first called, to delay no update."""

    def __init__(self, run: Run, network: Transformer, corpus: Corpus, beam_size: int) -> None:
        self._run = dataclasses.replace(run, decoding=run.decoding.given(beam_size=beam_size))
        self._network = network
        self._sets = _validation_sets(corpus)

    @functools.cached_property
    def _translators(self) -> dict[Direction, Any]:
        from xendec_tf.inference.translator import Translator

        # A young model fails most checks, and further tries would double the time that validation takes.
        return Translator.of_each_direction(self._run, self._network, tries_again=False)

    def __call__(self) -> tuple[dict[str, float], list[tuple[str, str, str]]]:
        """The scores, and some (source, reference, translation) rows.

        With several sets or directions, a score is the mean of theirs, which follow it as SCORE/SET. So a small set
        counts as much as a large one. `validation_score` ranks the checkpoints: it is BLEU, or chrF for a set too short
        for BLEU.
        """
        each = {}
        samples = []
        for name, (direction, sources, references, catalogue) in self._sets.items():
            translator = self._translators[direction]
            translations = translator.translate(sources, catalogue=catalogue)
            each[name] = self._scores(translator, sources, references, translations)
            rows = list(zip(sources, references, translations, strict=True))
            samples += rows[: math.ceil(_SAMPLES / len(self._sets))]
        figures = {}
        for score in next(iter(each.values())):
            figures[score] = statistics.fmean(scores[score] for scores in each.values())
            figures |= {f"{score}/{name}": scores[score] for name, scores in each.items() if len(each) > 1}
        return figures, samples

    def _scores(
        self, translator: Any, sources: list[str], references: list[str], translations: list[str]
    ) -> dict[str, float]:
        from xendec_tf.evaluation.bleu import Scoring

        scoring = Scoring(translator.target_lang)
        scores = scoring.scores(translations, references)
        long_share = statistics.fmean(len(words) >= 4 for words in scoring.tokens(references))
        return {
            "validation_score": scores["tokenized_bleu" if long_share >= _LEAST_LONG_SHARE else "chrf"],
            "validation_bleu": scores["tokenized_bleu"],
            "validation_sacrebleu": scores["sacrebleu"],
            "validation_chrf": scores["chrf"],
            "validation_loss": translator.cross_entropy(sources, references),
        }


class Chief:
    def __init__(
        self,
        experiment: Experiment,
        run: Run,
        corpus: Corpus,
        sampler: Sampler,
        step: Step,
        limits: StoppingCriteria,
        monitor: Monitor,
    ) -> None:
        self._training = experiment.training
        self._step = step
        self._limits = limits
        self._progress = limits.progress
        self._saved = dataclasses.replace(self._progress)
        self._checkpoints = run.checkpoints
        self._checkpoints.tidy(self._progress.step)
        self._saving: concurrent.futures.Future[None] | None = None
        self._validator = Validator(run, step.network, corpus, self._training.validation_beam_size)
        self._illustrator = Illustrator(step, sampler, run.vocabulary)
        self._next_drawing = 0.0
        self.monitor = monitor

    def after_update(self, figures: Mapping[str, float], counts: Mapping[str, int]) -> None:
        self.monitor.after_update(figures, counts)
        if self._saving and self._saving.done():
            self.finish_saving()
        if self._progress.step % self._training.save_every == 0:
            self.save()

    def save(self) -> None:
        """Copies a checkpoint to the host, or only its state if the weights are there already. A thread writes it."""
        progress = dataclasses.replace(self._progress)
        if progress == self._saved or not progress.step:
            return
        self.finish_saving()  # so that the host holds one copy at most
        arrays = []
        if progress.step != self._saved.step:
            step = self._step
            arrays = [list(local_arrays(step.strategy, x)) for x in (step.weights, step.optimizer.moments)]
        self._saved = progress
        writer = concurrent.futures.ThreadPoolExecutor(1)
        self._saving = writer.submit(self._write, progress, arrays)
        writer.shutdown(wait=False)

    def _write(self, progress: Progress, arrays: Sequence[checkpoints.Arrays]) -> None:
        if arrays:
            self._checkpoints.save(progress, *arrays)
        else:
            self._checkpoints.write_progress(progress)
        self._checkpoints.prune(self._training.keep)

    def finish_saving(self) -> None:
        """Waits until the last `save` is on disk, and raises its error if it failed."""
        saving = self._saving
        self._saving = None
        if saving:
            saving.result()

    def validate(self, scheduled: bool = True) -> None:
        began = time.monotonic()
        self.save()  # first, because a validation may outlast the notice that a pre-emption gives
        progress = self._progress
        figures, samples = self._validator()
        bleu, score = figures["validation_bleu"], figures["validation_score"]
        if not scheduled:
            progress.final_bleu, progress.final_score = bleu, score
        elif progress.best_score and score <= progress.best_score:  # BLEU stays 0 until a 4-gram is right
            progress.stale_validations += 1
        elif progress.step:  # at 0, the weights belong to another run
            progress.best_step, progress.best_bleu, progress.best_score = progress.step, bleu, score
            progress.stale_validations = 0
        if scheduled:
            progress.validated_step = progress.step
        self.monitor.validated(figures)
        self.monitor.board.table(progress.step, "translations", ("source", "reference", "translation"), samples)
        if began >= self._next_drawing or self._limits.reached():
            self._illustrator.show(self.monitor.board, progress.step)
            self._next_drawing = time.monotonic() + _DRAWING_PAUSE_SECONDS
        self._limits.closing_seconds = (time.monotonic() - began) * (2 if self._training.average_last else 1)
        self._limits.count_time()
        self.save()

    def close(self) -> None:
        """Gives the last weights, and then the mean of the last checkpoints, their chance to be the best."""
        progress = self._progress
        if not self._training.validate_every:
            return
        if progress.validated_step < progress.step and progress.final_bleu is None:
            self.validate(scheduled=False)
        self.finish_saving()
        count = min(self._training.average_last, len(self._checkpoints.steps()))
        if count > 1 and progress.average_bleu is None:
            try:
                self._validate_average(count)
            except checkpoints.DamagedError as error:
                log.warning("%s; the run ends without an average", error)

    def _validate_average(self, count: int) -> None:
        """Leaves the average in the network, which is trained no further."""
        folder = self._checkpoints.path(self._progress.step) / AVERAGE
        steps = self._checkpoints.average(count, folder)
        checkpoints.restore_variables(folder / WEIGHTS, self._step.network.named_weights())
        figures, _ = self._validator()
        self._progress.average_bleu = figures["validation_bleu"]
        self._progress.average_score = figures["validation_score"]
        self.monitor.validated(figures, steps)
        self._limits.count_time()
        self.save()
