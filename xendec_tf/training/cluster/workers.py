"""The workers of a run: finding them, agreeing with them, and noticing when one is gone."""

import contextlib
import faulthandler
import json
import logging
import os
import re
import signal
import textwrap
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.eager import context

from xendec_tf.core.errors import UserError
from xendec_tf.training.cluster import gpus, roll_call, slurm
from xendec_tf.training.cluster.watchdog import Watchdog, lost_contact
from xendec_tf.training.experiment import Hardware
from xendec_tf.training.hardware import has_gpu

log = logging.getLogger(__name__)

_CONNECTION_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
)
_TRACE = re.compile(r"\s|$|Graph execution error|Detected at node")  # what TensorFlow puts around an error's cause


class Cluster:
    def __init__(self, strategy: tf.distribute.Strategy, worker: int = 0, workers: int = 1) -> None:
        self.strategy, self.workers, self.is_chief = strategy, workers, worker == 0
        self.replicas: int = strategy.num_replicas_in_sync
        each = self.replicas // workers
        self.local_replicas = range(worker * each, (worker + 1) * each)
        self._sum = tf.function(lambda x: strategy.run(_all_reduce, [x]), autograph=False)

    def total(self, number: int) -> int:
        """The sum of all workers' numbers. Waits, without a time limit, until all have given theirs."""
        if self.workers == 1:
            return number
        summed = self.strategy.experimental_local_results(self._sum(tf.constant(number, tf.float64)))[0]
        return round(float(summed)) // len(self.local_replicas)

    def chiefs(self, number: int) -> int:
        """The chief's number."""
        return self.total(number if self.is_chief else 0)


@tf.autograph.experimental.do_not_convert
def _all_reduce(value: tf.Tensor) -> tf.Tensor:
    # NCCL would keep the GPUs spinning while the chief validates.
    ring = tf.distribute.experimental.CommunicationOptions(implementation="RING")
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, tf.identity(value), ring)


def find_workers() -> tf.distribute.cluster_resolver.ClusterResolver | None:
    """The cluster in TF_CONFIG, or that of a Slurm step with several tasks."""
    resolvers = tf.distribute.cluster_resolver
    if os.environ.get("TF_CONFIG"):
        try:
            config = json.loads(os.environ["TF_CONFIG"])
            if not config.get("cluster"):
                return None
            resolver = resolvers.TFConfigClusterResolver()
            valid = config["cluster"].keys() <= {"chief", "worker"} and len(config["cluster"].get("chief", [])) <= 1
            valid &= all(x.rpartition(":")[2].isdecimal() for job in config["cluster"].values() for x in job)
            resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id)
        except (ValueError, KeyError, TypeError, AttributeError):
            valid = False
        if not valid:
            raise UserError(
                'TF_CONFIG must look like {"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", '
                '"index": 0}}, with this task in it, and no jobs but "worker" and one "chief"'
            )
        return resolver
    if step := slurm.step_workers():
        spec, seen = tf.train.ClusterSpec({"worker": step[0]}), {"GPU": len(tf.config.list_physical_devices("GPU"))}
        return resolvers.SimpleClusterResolver(spec, "", "worker", step[1], "", seen, "grpc")
    return None


def _local_strategy(hardware: Hardware) -> tf.distribute.Strategy:
    if len(tf.config.list_physical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    if hardware.cpu_devices == 1 or has_gpu():
        return tf.distribute.get_strategy()
    parts = [tf.config.LogicalDeviceConfiguration()] * hardware.cpu_devices
    try:
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    except RuntimeError:  # the same number again is accepted
        raise UserError(f"Hardware.cpu_devices={len(parts)} must be set before this process uses TensorFlow") from None
    devices = [device.name for device in tf.config.list_logical_devices("CPU")]
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def _connect(
    resolver: tf.distribute.cluster_resolver.ClusterResolver, chief_job: str, hardware: Hardware
) -> tf.distribute.Strategy:
    # The heartbeat catches a worker that is frozen, and so still holds its port. Its limit has no public setting.
    context.context().configure_coordination_service(
        service_type="standalone",
        service_leader=f"/job:{chief_job}/replica:0/task:0",
        heartbeat_timeout_in_ms=round(1000 * hardware.silence_seconds),
    )
    options = tf.distribute.experimental.CommunicationOptions(implementation="NCCL" if has_gpu() else "RING")
    handler = signal.getsignal(signal.SIGTERM)
    # Should a worker die just now, TensorFlow waits and holds the interpreter. This timer does not need it.
    faulthandler.dump_traceback_later(hardware.startup_seconds + 60, exit=True)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGTERM, handler)  # TensorFlow has put in its own, which swallows the signal


@contextlib.contextmanager
def join(hardware: Hardware) -> Iterator[Cluster]:
    """Several workers, or several CPU devices, must be joined before any other use of TensorFlow in the process."""
    gpus.require_given(len(tf.config.list_physical_devices("GPU")))
    resolver = find_workers()
    jobs: dict[str, list[str]] = resolver.cluster_spec().as_dict() if resolver else {}
    tasks = [(job, index) for job in sorted(jobs) for index in range(len(jobs[job]))]  # "chief" sorts first
    if resolver is None or len(tasks) == 1:
        yield Cluster(_local_strategy(hardware))
        return

    if context.context()._initialized:
        raise UserError("a cluster can be joined only once, and before this process uses TensorFlow for anything else")
    worker = tasks.index((resolver.task_type, resolver.task_id))
    addresses = {f"{job} {index}": jobs[job][index] for job, index in tasks}
    own, patience = list(addresses.values())[worker], hardware.startup_seconds
    log.info("Worker %d of %d, at %s; waiting up to %g s for the others", worker, len(tasks), own, patience)
    roll_call.meet(addresses, worker, patience)
    cluster, watchdog = (
        Cluster(_connect(resolver, tasks[0][0], hardware), worker, len(tasks)),
        Watchdog(addresses, worker),
    )
    try:
        with watchdog.watching(hardware.silence_seconds):
            yield cluster
        cluster.total(0)  # nobody leaves while another still watches
    except _CONNECTION_ERRORS as error:
        raise UserError(explain(error, watchdog.absent())) from None


def explain(error: tf.errors.OpError, absent: str) -> str:
    """A lost worker and a fault on this one raise the same errors, so TensorFlow's own words are always kept."""
    lines = (line for line in error.message.splitlines() if not _TRACE.match(line))
    said = f"{type(error).__name__}: {textwrap.shorten(' '.join(dict.fromkeys(lines)), 500)}"
    if absent or "heartbeat" in error.message.lower():
        return f"{lost_contact(absent)}\nTensorFlow reported {said}"
    return f"TensorFlow failed, though all workers still answer: {said}"
