"""The workers of a run: finding them, agreeing with them, and noticing when one is gone."""

import contextlib
import faulthandler
import json
import logging
import os
import signal
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.eager import context

from xendec_tf.core.errors import UserError
from xendec_tf.training.cluster import roll_call
from xendec_tf.training.cluster.watchdog import Watchdog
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
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        # The port follows the job's number, so that two jobs on one node do not meet.
        port = 20_000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 300 * 32
        # The resolver insists on dealing out GPUs. Slurm has done that, so it gets made-up numbers and gives addresses.
        slurm = resolvers.SlurmClusterResolver(port_base=port, gpus_per_node=tasks, gpus_per_task=1, auto_set_gpu=False)
        spec, gpus = slurm.cluster_spec(), {"GPU": len(tf.config.list_physical_devices("GPU"))}
        return resolvers.SimpleClusterResolver(spec, "", slurm.task_type, slurm.task_id, "", gpus, "grpc")
    return None


def _local_strategy(hardware: Hardware) -> tf.distribute.Strategy:
    if len(tf.config.list_physical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    if hardware.cpu_devices == 1 or has_gpu():
        return tf.distribute.get_strategy()
    parts = [tf.config.LogicalDeviceConfiguration()] * hardware.cpu_devices
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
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
    """Must come before any other use of TensorFlow in the process."""
    resolver = find_workers()
    jobs: dict[str, list[str]] = resolver.cluster_spec().as_dict() if resolver else {}
    tasks = [(job, index) for job in sorted(jobs) for index in range(len(jobs[job]))]  # "chief" sorts first
    if resolver is None or len(tasks) == 1:
        yield Cluster(_local_strategy(hardware))
        return

    worker = tasks.index((resolver.task_type, resolver.task_id))
    addresses = {f"{job} {index}": jobs[job][index] for job, index in tasks}
    log.info("Worker %d of %d; waiting up to %g s for the others", worker, len(tasks), hardware.startup_seconds)
    roll_call.meet(addresses, worker, hardware.startup_seconds)
    cluster, watchdog = (
        Cluster(_connect(resolver, tasks[0][0], hardware), worker, len(tasks)),
        Watchdog(addresses, worker),
    )
    try:
        with watchdog.watching(hardware.silence_seconds):
            yield cluster
        cluster.total(0)  # nobody leaves while another still watches
    except _CONNECTION_ERRORS:
        raise UserError(watchdog.diagnosis()) from None
