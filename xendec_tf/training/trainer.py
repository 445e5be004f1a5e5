"""`Trainer` and its training loop. The `train` command is a call of it."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled

from xendec_tf.core import devices, files
from xendec_tf.core.errors import UserError
from xendec_tf.core.runtime import import_tensorflow
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.data.sampler import Cursor, Sampler, open_sampler
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.vocabulary import FIXED_PIECES
from xendec_tf.training import config, hardware, resume
from xendec_tf.training.chief import Chief
from xendec_tf.training.cost import UpdateCost
from xendec_tf.training.distributed import Cluster, join, time_limit
from xendec_tf.training.experiment import Budget, Experiment, MicroBatches, gin_name
from xendec_tf.training.step import Step, Updater, prefetch
from xendec_tf.training.stopping import StoppingCriteria
from xendec_tf.training.summaries import Monitor, Status

log = logging.getLogger(__name__)

# The settings that have a keyword and a flag of their own, with their sections.
SHORTCUTS = {
    "data_dir": "Data",
    "download_dir": "Data",
    "tokens_per_update": "Batching",
    **dict.fromkeys(("run_dir", "steps", "epochs", "minutes", "log_every", "save_every", "init_from"), "Training"),
}


class TrainingResult(NamedTuple):
    run_dir: Path
    step: int
    ended_by: str | None  # "steps", "epochs", "minutes" or "patience"; None if stopped, so that training again resumes
    seconds: float  # over all starts
    best_bleu: float | None  # of the default checkpoint. On a cluster, only the chief knows it

    @property
    def finished(self) -> bool:
        return self.ended_by is not None


class Trainer:
    """Trains a run, or resumes it.

        Trainer(gin_files=["gin/demo.gin"], params=["Model.dropout = 0.2"], run_dir="runs/demo", minutes=2).train()

    `params` win over the files, and keywords over both. Those are `train`'s flags: `data_dir`, `download_dir`,
    `run_dir`, `steps`, `epochs`, `minutes`, `tokens_per_update`, `log_every`, `save_every` and `init_from`. A ready
    `experiment` takes the place of files and params.
    """

    def __init__(
        self,
        gin_files: Sequence[str | os.PathLike[str]] = (),
        params: Sequence[str] = (),
        *,
        experiment: Experiment | None = None,
        **shortcuts: Any,
    ) -> None:
        if unknown := shortcuts.keys() - SHORTCUTS.keys():
            raise TypeError(f"Trainer takes no {min(unknown)}; its keywords are {', '.join(SHORTCUTS)}")
        if isinstance(gin_files, str | os.PathLike) or isinstance(params, str):
            raise TypeError("pass lists of gin files and params, not one string")
        overrides = {
            f"{SHORTCUTS[name]}.{name}": os.fspath(x) if isinstance(x, os.PathLike) else x
            for name, x in shortcuts.items()
            if x is not None
        }
        if experiment is None:
            experiment = config.load([os.fspath(x) for x in gin_files], params, overrides)
        elif gin_files or params:
            raise TypeError("pass an experiment, or gin files and params, not both")
        else:
            experiment = resume.inherit_shape(experiment.replace(overrides), experiment.changed())
        if not experiment.training.run_dir:
            raise UserError("without a gin file to name it after, the run needs a run_dir")
        self.experiment = experiment
        self._stopping: list[None] = []  # no Event: a signal handler must take no lock

    def stop(self) -> None:
        """From any thread: has `train` finish the update in hand, save, and return. So do SIGTERM and Ctrl-C."""
        self._stopping.append(None)

    def train(
        self,
        *,
        on_progress: Callable[[Status], None] | None = None,
        cluster: Cluster | None = None,
        started: float | None = None,
    ) -> TrainingResult:
        """Prepares the corpus if it is missing, and trains until a limit is reached.

        `on_progress` takes the place of the progress bar; the chief calls it after each update. A process can join its
        workers only once, so one that trains several runs passes each the `cluster` of one `distributed.join`.
        `started` is the `time.monotonic()` from which `Training.minutes` counts, if that is not now.
        """
        started = time.monotonic() if started is None else started
        experiment = resume.with_absolute_paths(self.experiment)
        import_tensorflow()
        with contextlib.ExitStack() as stack:
            stack.callback(self._stopping.clear)
            stack.enter_context(config.applied(experiment))
            stack.enter_context(_repeatable())
            hardware.configure()
            cluster = cluster or stack.enter_context(join(experiment.hardware))
            result = self._train(experiment, cluster, on_progress, started)
            cluster.all_reduce(0)  # the folder is whole before any worker goes on to read it
            return result

    def _train(
        self, experiment: Experiment, cluster: Cluster, on_progress: Callable[[Status], None] | None, started: float
    ) -> TrainingResult:
        training = experiment.training
        if cluster.is_chief:
            files.check_folder(experiment.run_dir, files.RUN)  # before hours of preparing
        if cluster.is_chief and not is_prepared(experiment.data.folder):
            from xendec_tf.data.prepare import prepare, report

            log.info("%s", report(prepare(experiment.data)))
        dtype = tf.as_dtype(cluster.broadcast(hardware.compute_dtype(experiment.hardware).as_datatype_enum))
        corpus = Corpus.for_recipe(experiment.data)
        experiment = resume.as_prepared(experiment, corpus)
        sampler = open_sampler(corpus, training.objective.streams(), experiment.batching, training.seed)
        run = resume.describe(experiment, corpus)
        pretrained = resume.pretrained(experiment, run)
        resume.check_protection(self.experiment, run, pretrained)
        _check_agreement(cluster, experiment, run)
        with contextlib.ExitStack() as stack:
            if cluster.is_chief:
                stack.enter_context(resume.claim(resume.with_origin(run, pretrained), experiment, sampler))
            counts = _piece_counts(sampler, corpus.vocabulary.size) if training.shortlist else None
            step = Step(experiment, corpus.vocabulary.starts_word(), cluster.strategy, dtype, counts)
            progress = _resume(cluster, step, run) or resume.begin(step, experiment, pretrained)
            run.mute_padding(step.weights)
            limits = StoppingCriteria(training, progress, sampler, started)
            split = UpdateCost(experiment, dtype).micro_batches(cluster.replicas, devices.gpu_memory_bytes())
            chief = None
            if cluster.is_chief:
                _announce(experiment, run, step, sampler, cluster, progress, split)
                monitor = stack.enter_context(contextlib.closing(Monitor(experiment, limits, on_progress)))
                chief = Chief(experiment, run, corpus, sampler, step, limits, monitor)
                stack.callback(chief.finish_saving)  # after an error too, and while the folder is still locked
            stack.enter_context(_on_signals(self.stop))
            update = Updater(step, experiment, progress, split.rows)
            ended_by = run_updates(experiment, cluster, update, sampler, limits, chief, lambda: bool(self._stopping))
        return TrainingResult(run.folder, progress.step, ended_by, progress.seconds, progress.highest_bleu)


def _piece_counts(sampler: Sampler, vocab_size: int) -> np.ndarray:
    """In the targets, or in an even sample of millions of their pieces."""
    targets = [part.target.tokens for part in sampler.first]
    counts = np.bincount(np.concatenate([x[:: 1 + len(x) // 10**7] for x in targets]), minlength=vocab_size)
    # A public model's bytes start as copies of <unk>. Unless they all compete, what raises one raises the others.
    counts[:FIXED_PIECES] = counts.max()
    return counts


def _check_agreement(cluster: Cluster, experiment: Experiment, run: Run) -> None:
    """Workers that disagree would hang, or train garbage."""
    own = resume.checksum(experiment, run)
    if cluster.all_reduce(cluster.broadcast(own) != own):
        raise UserError("the workers differ in their gin settings or their prepared data; give all the same command")


def _resume(cluster: Cluster, step: Step, run: Run) -> Progress | None:
    """The chief finds the newest whole checkpoint, and all load that one."""
    checkpoints, progress = run.checkpoints, None
    if cluster.is_chief and checkpoints.steps():
        progress = checkpoints.newest_whole(lambda number: resume.restore(step, checkpoints, number))
    number = cluster.broadcast(progress.step if progress else 0)
    if number and not cluster.is_chief:
        progress = resume.restore(step, checkpoints, number)
    return progress


def _announce(
    experiment: Experiment,
    run: Run,
    step: Step,
    sampler: Sampler,
    cluster: Cluster,
    progress: Progress,
    split: MicroBatches,
) -> None:
    objective = experiment.training.objective
    budget = Budget.of(experiment.batching, objective)
    parameters = sum(weight.shape.num_elements() for weight in step.weights.values())
    log.info(
        f"{gin_name(type(objective))}, {run.source_lang} to {run.target_lang}: {parameters:,} parameters in "
        f"{step.dtype.name} on {'GPU' if hardware.has_gpu() else 'CPU'}, {sampler.count - sampler.too_long:,} examples"
        + (f" and {sampler.second.count:,} second parents" if sampler.second else "")
    )
    log.info(
        f"Each loss gets {budget.tokens:,} tokens an update: {cluster.replicas * split.steps} micro-batches of "
        f"{split.rows} rows x {budget.row_length}; replicas {cluster.replicas}, accumulation {split.steps}"
    )
    if sampler.too_long:
        log.warning(
            f"dropped {sampler.too_long:,} of {sampler.count:,} pairs longer than Batching.row_length "
            f"({budget.row_length})"
        )
        log.info("Raise it to %d to train on all", experiment.data.max_length)
    if progress.step:
        log.info("Resuming %s at update %d", run.folder, progress.step)


@contextlib.contextmanager
def _repeatable() -> Iterator[None]:
    """Deterministic ops on a CPU. Left on, they would make the caller's unseeded random ops fail."""
    # TensorFlow's public call only turns them on.
    before = is_op_determinism_enabled()
    if not hardware.has_gpu():
        tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        if not before:
            disable_op_determinism()


@contextlib.contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Python lets only the main thread handle signals, and cannot put back a handler that C code installed."""
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    earlier = {x: signal.signal(x, lambda *_: stop()) for x in numbers if signal.getsignal(x) is not None}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def run_updates(
    experiment: Experiment,
    cluster: Cluster,
    update: Updater,
    sampler: Sampler,
    limits: StoppingCriteria,
    chief: Chief | None,
    wants_stop: Callable[[], bool],
) -> str | None:
    """Returns the limit that ended the run, or None if it was stopped."""
    training, progress = experiment.training, limits.progress
    budget = Budget.of(experiment.batching, training.objective)
    every = training.validate_every
    stop = False

    def validate() -> bool:
        """Returns whether anyone asked to stop meanwhile."""
        if chief:
            chief.validate()
        progress.validated_step = progress.step
        progress.stale_validations = cluster.broadcast(progress.stale_validations)
        limits.read_clock(cluster)
        return cluster.all_reduce(wants_stop()) > 0

    works = prefetch(
        sampler, Cursor(*progress.cursor), budget, training.objective, cluster.replicas, cluster.local_replicas
    )
    with contextlib.closing(works):
        if every and training.init_from and not progress.step:
            stop = validate()
        while True:
            if every and progress.step % every == 0 and progress.validated_step < progress.step and not stop:
                stop = validate()
            if stop or limits.reached():
                break
            with time_limit(experiment.hardware.update_seconds) if cluster.replicas > 1 else contextlib.nullcontext():
                work = next(works)
                with chief.monitor.timing() if chief else contextlib.nullcontext():
                    figures, stop = update(work, wants_stop, limits.fraction_done())
                limits.read_clock(cluster)
            if chief and figures:
                chief.after_update(figures, work.counts)
    # A run that is stopped at its last update still owes the last validation.
    ended_by = None if stop and every else limits.reached()
    if chief:
        chief.save()
        if ended_by:
            chief.close()
        chief.finish_saving()
    return ended_by
