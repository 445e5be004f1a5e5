"""The training loop. Every worker runs it, and all take the same turns."""

import contextlib
from collections.abc import Callable

from xendec_tf.data.stream import Cursor, Stream
from xendec_tf.training.budget import Budget
from xendec_tf.training.cluster.watchdog import time_limit
from xendec_tf.training.cluster.workers import Cluster
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.feed import feed
from xendec_tf.training.limits import Limits
from xendec_tf.training.monitoring.chief import Chief
from xendec_tf.training.step import Step
from xendec_tf.training.update import Updater


def run_updates(
    experiment: Experiment,
    cluster: Cluster,
    step: Step,
    stream: Stream,
    limits: Limits,
    chief: Chief | None,
    wants_stop: Callable[[], bool],
) -> str | None:
    """Returns the limit that ended the run, or None if it was stopped."""
    training, progress = experiment.training, limits.progress
    update, budget = Updater(step, experiment, progress), Budget.of(experiment.batching, training.objective)
    every, stop = training.validate_every, False

    def validate() -> bool:
        """Returns whether anyone asked to stop meanwhile."""
        if chief:
            chief.validate()
        progress.validated_step = progress.step
        progress.stale_validations = cluster.chiefs(progress.stale_validations)
        limits.read_clock(cluster)
        return cluster.total(wants_stop()) > 0

    works = feed(stream, Cursor(*progress.cursor), budget, training.objective, cluster.replicas, cluster.local_replicas)
    with contextlib.closing(works):
        if every and training.init_from and not progress.step:
            stop = validate()
        while True:
            if every and progress.step % every == 0 and progress.validated_step < progress.step and not stop:
                stop = validate()
            if stop or limits.reached():
                break
            with time_limit(experiment.hardware.update_seconds) if cluster.workers > 1 else contextlib.nullcontext():
                work = next(works)
                if chief:
                    chief.monitor.before_update()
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
    return ended_by
