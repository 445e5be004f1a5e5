"""Training from Python. The `train` command is a call of `Trainer`."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled

from xendec_tf.core import ownership
from xendec_tf.core.errors import UserError
from xendec_tf.core.runtime import import_tensorflow
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.data.selection import open_stream
from xendec_tf.data.stream import Stream
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.training import config, hardware, origin, start
from xendec_tf.training.budget import Budget
from xendec_tf.training.cluster.workers import Cluster, join
from xendec_tf.training.experiment import Experiment, gin_name
from xendec_tf.training.limits import Limits
from xendec_tf.training.loop import run_updates
from xendec_tf.training.monitoring.chief import Chief
from xendec_tf.training.monitoring.monitor import Status
from xendec_tf.training.step import Step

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
            experiment = origin.inherit_shape(experiment.replace(overrides), experiment.changed())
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
        workers only once, so one that trains several runs passes each the `cluster` of one `workers.join`. `started` is
        the `time.monotonic()` from which `Training.minutes` counts, if that is not now.
        """
        started = time.monotonic() if started is None else started
        experiment = start.with_absolute_paths(self.experiment)
        import_tensorflow()
        with contextlib.ExitStack() as stack:
            stack.callback(self._stopping.clear)
            stack.enter_context(_repeatable())
            hardware.configure()
            cluster = cluster or stack.enter_context(join(experiment.hardware))
            result = self._train(experiment, cluster, on_progress, started)
            cluster.total(0)  # the folder is whole before any worker goes on to read it
            return result

    def _train(
        self, experiment: Experiment, cluster: Cluster, on_progress: Callable[[Status], None] | None, started: float
    ) -> TrainingResult:
        training = experiment.training
        if cluster.is_chief:
            ownership.check(experiment.run_dir, ownership.RUN)  # before hours of preparing
        if cluster.is_chief and not is_prepared(experiment.data.folder):
            from xendec_tf.data.preparation import prepare, report

            log.info("%s", report(prepare(experiment.data)))
        dtype = tf.as_dtype(cluster.chiefs(hardware.compute_dtype(experiment.hardware).as_datatype_enum))
        corpus = Corpus.for_recipe(experiment.data)
        stream = open_stream(corpus, training.objective.streams(), experiment.batching, training.seed)
        run = start.describe(experiment, corpus)
        pretrained = origin.pretrained(experiment, run)
        _check_agreement(cluster, experiment, run)
        with contextlib.ExitStack() as stack:
            if cluster.is_chief:
                stack.enter_context(start.claim(run, experiment, stream))
            step = Step(experiment, corpus.vocabulary.starts_word(), cluster.strategy, dtype)
            progress = _resume(cluster, step, run) or start.begin(step, experiment, pretrained)
            limits, chief = Limits(training, progress, stream, started), None
            if cluster.is_chief:
                _announce(experiment, run, step, stream, cluster, progress)
                chief = stack.enter_context(Chief(experiment, run, corpus, stream, step, limits, on_progress))
            stack.enter_context(_on_signals(self.stop))
            ended_by = run_updates(experiment, cluster, step, stream, limits, chief, lambda: bool(self._stopping))
        return TrainingResult(run.folder, progress.step, ended_by, progress.seconds, progress.highest_bleu)


def _check_agreement(cluster: Cluster, experiment: Experiment, run: Run) -> None:
    """Workers that disagree would hang, or train garbage."""
    own = start.checksum(experiment, run)
    if cluster.total(cluster.chiefs(own) != own):
        raise UserError("the workers differ in their gin settings or their prepared data; give all the same command")


def _resume(cluster: Cluster, step: Step, run: Run) -> Progress | None:
    """The chief finds the newest whole checkpoint, and all load that one."""
    checkpoints, progress = run.checkpoints, None
    if cluster.is_chief and checkpoints.steps():
        progress = checkpoints.newest_whole(lambda number: start.restore(step, checkpoints, number))
    number = cluster.chiefs(progress.step if progress else 0)
    if number and not cluster.is_chief:
        progress = start.restore(step, checkpoints, number)
    return progress


def _announce(
    experiment: Experiment, run: Run, step: Step, stream: Stream, cluster: Cluster, progress: Progress
) -> None:
    objective = experiment.training.objective
    budget = Budget.of(experiment.batching, objective)
    parameters = sum(weight.shape.num_elements() for weight in step.weights.values())
    log.info(
        f"{gin_name(type(objective))}, {run.source_lang} to {run.target_lang}: {parameters:,} parameters in "
        f"{step.dtype.name} on {'GPU' if hardware.has_gpu() else 'CPU'}, {stream.count - stream.too_long:,} examples"
        + (f" and {stream.second.count:,} second parents" if stream.second else "")
    )
    log.info(
        f"Each loss gets {budget.tokens:,} tokens an update: {budget.micro_batches} micro-batches of "
        f"{budget.micro_batch_rows} rows x {budget.row_length}; replicas {cluster.replicas}, accumulation "
        f"{budget.accumulation(cluster.replicas)}"
    )
    if stream.too_long:
        log.warning("skipping %d pairs longer than Batching.row_length (%d)", stream.too_long, budget.row_length)
    if progress.step:
        log.info("Resuming %s at update %d", run.folder, progress.step)


@contextlib.contextmanager
def _repeatable() -> Iterator[None]:
    """Deterministic ops on a CPU. Left on, they would make the caller's unseeded random ops fail."""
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
