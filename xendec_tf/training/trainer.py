"""The training loop."""

import contextlib
import logging
import signal
from collections.abc import Iterator

import tensorflow as tf

from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.data.preparation import prepare, report
from xendec_tf.data.stream import Cursor, Stream, open_stream
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.training import hardware, start
from xendec_tf.training.budget import Budget
from xendec_tf.training.cluster.watchdog import time_limit
from xendec_tf.training.cluster.workers import Cluster, join
from xendec_tf.training.experiment import Experiment, Training
from xendec_tf.training.feed import feed
from xendec_tf.training.monitoring.chief import Chief
from xendec_tf.training.step import Step
from xendec_tf.training.update import Updater

log = logging.getLogger(__name__)


def train(experiment: Experiment) -> tuple[Progress, bool]:
    """Trains or resumes. Returns where the run stands, and whether it is finished rather than interrupted."""
    experiment = start.with_absolute_paths(experiment)
    training = experiment.training
    hardware.configure()
    with join(experiment.hardware) as cluster, contextlib.ExitStack() as stack:
        if cluster.is_chief and not is_prepared(experiment.data.folder):
            log.info("%s", report(prepare(experiment.data)))
        dtype = tf.as_dtype(cluster.chiefs(hardware.compute_dtype(experiment.hardware).as_datatype_enum))
        corpus = Corpus.for_recipe(experiment.data)
        stream = open_stream(corpus, training.objective.streams(), experiment.batching, training.seed)
        run = start.describe(experiment, corpus)
        pretrained = start.pretrained(experiment, run)
        _check_agreement(cluster, experiment, run)
        if cluster.is_chief:
            stack.enter_context(start.claim(run, experiment))

        step = Step(experiment, corpus.vocabulary.starts_word(), cluster.strategy, dtype)
        progress = _resume(cluster, step, run) or start.begin(step, experiment, pretrained)
        budget = Budget.of(experiment.batching, training.objective)
        chief = None
        if cluster.is_chief:
            _announce(run, step, stream, budget, cluster, progress)
            chief = stack.enter_context(Chief(experiment, run, corpus, stream, step, progress))
        return progress, _loop(experiment, cluster, step, stream, budget, progress, chief)


def _loop(
    experiment: Experiment,
    cluster: Cluster,
    step: Step,
    stream: Stream,
    budget: Budget,
    progress: Progress,
    chief: Chief | None,
) -> bool:
    training, update, stop = experiment.training, Updater(step, experiment, progress), False
    works = feed(stream, Cursor(*progress.cursor), budget, training.objective, cluster.replicas, cluster.local_replicas)
    with _stop_signals() as signals, contextlib.closing(works):
        while True:
            if _validation_due(training, progress) and not stop:
                if chief:
                    chief.validate()
                progress.validated_step = progress.step
                progress.stale_validations = cluster.chiefs(progress.stale_validations)
                stop = cluster.total(len(signals)) > 0
            finished = training.ends_at(progress.step, progress.stale_validations)
            if finished or stop:
                break
            with time_limit(experiment.hardware.update_seconds) if cluster.workers > 1 else contextlib.nullcontext():
                work = next(works)
                if chief:
                    chief.monitor.before_update()
                figures, stop = update(work, lambda: bool(signals))
            if chief and figures:
                chief.monitor.after_update(figures, work.counts)
                if progress.step % training.save_every == 0:
                    chief.save()
        if chief:
            chief.save()
            if finished and not stop:
                chief.validate_at_end()
    return finished


def _validation_due(training: Training, progress: Progress) -> bool:
    every = training.validate_every
    return every > 0 and progress.step % every == 0 and progress.validated_step < progress.step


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


def _announce(run: Run, step: Step, stream: Stream, budget: Budget, cluster: Cluster, progress: Progress) -> None:
    parameters = sum(weight.shape.num_elements() for weight in step.weights.values())
    log.info(
        f"{type(step.objective).__name__}, {run.source_lang} to {run.target_lang}: {parameters:,} parameters in "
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
def _stop_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the update in hand is finished and saved first."""
    received: list[int] = []
    earlier = {x: signal.signal(x, lambda number, _: received.append(number)) for x in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
