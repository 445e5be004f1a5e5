"""The course of a build: every check that needs no TensorFlow, and then the stages that remain."""

import logging
import time
from typing import NamedTuple

from xendec_tf.core import ownership, runtime
from xendec_tf.core.errors import UserError
from xendec_tf.data.inputs import Inputs
from xendec_tf.pipeline import costs, ledger, rules
from xendec_tf.pipeline.census import Census
from xendec_tf.pipeline.ledger import Ledger
from xendec_tf.pipeline.line import only_warnings
from xendec_tf.pipeline.order import BuildOrder
from xendec_tf.pipeline.plan import BuildPlan

log = logging.getLogger(__name__)


class _Findings(NamedTuple):
    inputs: Inputs
    earlier: Ledger | None
    census: Census | None  # unless the plan is final


def dry_run(order: BuildOrder) -> BuildPlan:
    """The stored plan, or else one from estimates of what preparing will give. Writes nothing."""
    with only_warnings():
        _, earlier, census = _look(order)
        if census is None:
            assert earlier
            return earlier.plan
        runtime.import_tensorflow()
        from xendec_tf.pipeline import machine, planning

        settings = planning.hardware(order)
        speed = machine.measure(settings, machine.local_replicas(settings), 1)
        seconds = order.minutes and 60 * order.minutes - costs.preparing_seconds(census)
        return planning.choose(order, census, speed, seconds, None)


def build(order: BuildOrder, started: float | None = None) -> bool:
    """Does what remains. Returns False if it was stopped, so that the same call resumes.

    `started` is the `time.monotonic()` from which the minutes count, if that is not now.
    """
    started = time.monotonic() if started is None else started
    with only_warnings():
        inputs, earlier, census = _look(order)
        if earlier and earlier.is_finished:
            log.info("%s is finished; nothing is changed", order.output_dir)
            return True
        runtime.import_tensorflow()
        from xendec_tf.pipeline import planning
        from xendec_tf.pipeline.builder import Builder
        from xendec_tf.training import hardware
        from xendec_tf.training.cluster.workers import join

        hardware.configure()
        with join(planning.hardware(order)) as cluster:
            return Builder(order, inputs, census, cluster, started).run()


def _look(order: BuildOrder) -> _Findings:
    folder = order.output_dir
    ownership.check(folder, ledger.BUILD)
    inputs = order.inputs()
    earlier = order.earlier(inputs)
    if earlier and earlier.is_done(ledger.PREPARED):
        return _Findings(inputs, earlier, None)
    order.corpus_gin()  # opens --init_from
    census = Census.of_files(inputs, order.source_lang, order.target_lang, order.skip_invalid)
    if order.minutes and order.minutes < (least := rules.least_minutes(census)):
        lines = census.mono.lines + census.source_mono.lines
        text = f"{census.pairs.lines:,} pairs" + f" and {lines:,} monolingual lines" * bool(lines)
        raise UserError(
            f"--minutes={order.minutes:g} is too short for {text}; the least that would do is --minutes={least:g}"
        )
    return _Findings(inputs, earlier, census)
