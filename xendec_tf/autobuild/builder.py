"""One start of a build. Every worker of a cluster trains; the chief alone does the rest, and keeps the state."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator

from tqdm import tqdm

from xendec_tf.autobuild import estimates, planner, stages, state
from xendec_tf.autobuild.config import FLAG_OF, BuildConfig
from xendec_tf.autobuild.settings import Settings
from xendec_tf.autobuild.state import BuildPlan, BuildState, StageProgress
from xendec_tf.core import files, progress, settings_diff
from xendec_tf.core.errors import UserError
from xendec_tf.data import prepare
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.storage.checkpoints import Checkpoints
from xendec_tf.storage.export_folder import Export
from xendec_tf.training import hardware
from xendec_tf.training.distributed import Cluster, join

log = logging.getLogger(__name__)


class Builder:
    """`started` is the `time.monotonic()` from which the minutes count."""

    def __init__(self, config: BuildConfig, started: float) -> None:
        self._config = config
        self._folder = config.output_dir
        self._allowed = config.minutes and 60 * config.minutes
        self._settings = Settings(config)
        self._state = BuildState(str(self._folder), config.record(), BuildPlan([], [], 0), clock=started)

    def dry_run(self) -> BuildPlan:
        """The stored plan, or else one from estimates of what preparing will give. Writes nothing."""
        plan = self._state.plan if self._resume() else planner.make_plan(self._survey())
        first = next(stage for stage in plan.stages if stage.folder)
        self._settings.stage_experiment(plan, first)  # refuses a binding that does not suit the plan
        return plan.with_bindings(self._config.gin_param)

    def run(self) -> bool:
        """Does what remains. Returns False if training was stopped, so that the same command resumes."""
        if self._resume() and self._state.is_finished:
            log.info("%s is finished; nothing is changed", self._folder)
            return True
        hardware.configure()
        if (start := self._config.origin) and start.origin:
            log.info("Starting from %s", start.origin)  # with its licence
        with join(self._settings.base.hardware) as cluster, contextlib.ExitStack() as stack:
            if cluster.is_chief:
                busy = f"another build is using {self._folder}; stop it, or name another --output_dir"
                stack.enter_context(files.claim_folder(self._folder, state.BUILD, busy))
                stack.enter_context(self._status_line())
                if self._resume():  # again, now that the folder is locked
                    log.info("Resuming %s", self._folder)
                else:
                    self._prepare_and_plan(cluster)
                self._state.plan = self._state.plan.with_bindings(self._config.gin_param)
            if not self._run_stages(cluster):
                return False
            if cluster.is_chief:
                stages.ship(self._settings, self._state)
        return True

    def _resume(self) -> bool:
        """Takes over an earlier start's progress. Returns whether its plan still holds."""
        earlier = BuildState.read(self._folder) if (self._folder / state.DESCRIPTION).exists() else None
        self._check_against(earlier)
        if not earlier or not earlier.is_done(state.PREPARED):
            return False
        changed = {name for name, now in self._state.flags.items() if earlier.flags.get(name) != now}
        if changed & {"minutes", "gin_param", "init_from"} and not earlier.has_trained:
            self._state.progress = {state.PREPARED: earlier.progress[state.PREPARED]}
            return False
        self._state.plan = earlier.plan
        # With other minutes, the stage in hand gets a new allowance.
        self._state.progress = {x: own for x, own in earlier.progress.items() if own.done or "minutes" not in changed}
        return True

    def _check_against(self, earlier: BuildState | None) -> None:
        """Refuses flags that would spoil an earlier start's work, and a folder that lost some of it."""
        folder = self._folder
        conflicts = earlier.conflicts(self._state.flags) if earlier else []
        if earlier and earlier.exports:
            export = Export.open(earlier.exports[0])
            if [export.towards(*x).glossary for x in export.directions] != list(self._config.terms().values()):
                conflicts.append("it was exported with another --glossary")
        if prepared := is_prepared(folder / state.PREPARED):
            corpus = Corpus(folder / state.PREPARED)
            provenance = prepare.Provenance(self._settings.base.data, self._config.inputs.paths())
            # Unless the user sets the vocabulary's size, the plan chose it.
            names = [x for x, _, _ in provenance.changes(corpus) if x != "Data.vocab_size" or x in self._config.stated]
            conflicts += [f"{FLAG_OF.get(name, name)} has changed since the text was prepared" for name in names]
        for name, found in ((state.PREPARED, prepared), (state.RUN, Checkpoints(folder / state.RUN).steps())):
            if earlier and earlier.is_done(name) and not found:
                raise UserError(f"{folder / name} was deleted or emptied; put it back, or name another --output_dir")
        remedy = "Name another --output_dir"
        if earlier and earlier.is_finished:
            remedy += f"; with --init_from={folder}, a new build goes on from its model"
        settings_diff.refuse(conflicts, f"{folder} holds another build", remedy)

    def _survey(self, replicas: int | None = None, workers: int = 1) -> estimates.Situation:
        """The text as it is in the files, the machine, and the time that preparing should leave."""
        settings, minutes = self._settings, self._config.minutes
        text = estimates.count_files(settings)
        if minutes and minutes < (least := planner.least_minutes(settings, text)):
            raise UserError(
                f"--minutes={minutes:g} is too short for {text.pairs.lines:,} pairs and {text.mono.lines:,} "
                f"monolingual lines; the least that would do is --minutes={least:g}"
            )
        seconds = self._allowed and self._allowed - estimates.preparing_seconds(text, settings)
        return estimates.Situation(settings, text, estimates.measure_speed(settings, replicas, workers), seconds)

    def _prepare_and_plan(self, cluster: Cluster) -> None:
        """Preparing needs the size of the vocabulary. The plan waits for what cleaning leaves."""
        self._state.doing = "preparing"
        self._state.path(state.BASELINE).unlink(missing_ok=True)  # --init_from may have changed
        settings, situation = self._settings, self._survey(cluster.replicas, cluster.workers)
        estimate, model = planner.choose_size(situation)
        data = settings.experiment(settings.recipe | model.gin | {"Data.vocab_size": estimate.vocab_size}).data
        corpus = Corpus(data.folder) if is_prepared(data.folder) else prepare.prepare(data)
        text = estimates.count_prepared(corpus, situation.text, settings)
        seconds = self._allowed and max(1.0, self._allowed - self._state.seconds_used())
        situation = situation._replace(text=text, seconds=seconds, vocab_size=corpus.vocabulary.size)
        self._state.plan = planner.make_plan(situation)
        self._state.charge(state.PREPARED)

    def _run_stages(self, cluster: Cluster) -> bool:
        self._share_state(cluster)
        for stage in self._state.plan.stages:
            if self._state.is_done(stage.name):
                continue
            if cluster.is_chief and stage.name not in self._state.progress:
                allowed = self._allowed and self._state.plan.allowance(stage, self._allowed - self._state.seconds)
                self._state.progress[stage.name] = StageProgress(allowed)
                self._state.write()
            self._share_state(cluster)
            self._state.doing = stage.name
            if cluster.is_chief or stage.kind in stages.ON_EVERY_WORKER:
                figures = stages.KINDS[stage.kind](self._settings, self._state, stage, cluster)
                if figures is None:
                    return False
                if cluster.is_chief:
                    self._state.charge(stage.name, **figures)
        return True

    def _share_state(self, cluster: Cluster) -> None:
        cluster.all_reduce(0)
        if not cluster.is_chief:
            self._state = BuildState.read(self._folder)
        cluster.all_reduce(0)  # the chief writes no more until all have read

    @contextlib.contextmanager
    def _status_line(self) -> Iterator[None]:
        """A thread keeps its clock going through the calls that report nothing."""
        ended = threading.Event()
        budget = f" of {tqdm.format_interval(self._allowed)}" if self._allowed else ""

        def tick() -> None:
            while not ended.wait(1 if sys.stderr.isatty() else 30):
                used = tqdm.format_interval(self._state.seconds_used())
                bar.set_description_str(f"{used}{budget}, {self._state.doing}")

        with progress.sole_bar(self._state.doing, bar_format="{desc}", leave=False) as bar:
            threading.Thread(target=tick, daemon=True).start()
            try:
                yield
            finally:
                ended.set()
