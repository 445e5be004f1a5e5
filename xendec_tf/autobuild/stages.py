"""Runs a build's stages. Every worker of a cluster trains; the chief alone does the rest, and keeps the state."""

import contextlib
import dataclasses
import importlib.util
import logging
import math
import random
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from xendec_tf.autobuild import estimates, planner, report, state
from xendec_tf.autobuild.config import FLAG_OF, BuildConfig
from xendec_tf.autobuild.constants import GIN_FILE, Tuning
from xendec_tf.autobuild.state import BuildState, Plan, Stage, StageProgress
from xendec_tf.core import files, progress
from xendec_tf.core.errors import UserError
from xendec_tf.data import prepare
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.data.raw_corpus import Inputs, reservoir
from xendec_tf.inference import backtranslate
from xendec_tf.serving import exporter
from xendec_tf.storage.checkpoints import Checkpoints
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.reader import normalise
from xendec_tf.training import hardware
from xendec_tf.training.config import load_settings
from xendec_tf.training.distributed import Cluster, join
from xendec_tf.training.summaries import Status
from xendec_tf.training.trainer import Trainer

log = logging.getLogger(__name__)


class Builder:
    """One start of a build. `started` is the `time.monotonic()` from which its minutes count."""

    _state: BuildState
    _cluster: Cluster

    def __init__(self, config: BuildConfig, inputs: Inputs, started: float) -> None:
        self._config = config
        self._inputs = inputs
        self._folder = config.output_dir
        self._allowed = config.minutes and 60 * config.minutes
        self._tuning = load_settings(Tuning, [GIN_FILE], config.gin_param)
        self._base = planner.base_experiment(config)
        self._recorded = 0.0  # the seconds that the state holds
        self._recorded_at = started
        self._doing = "starting"

    def dry_run(self) -> Plan:
        """The stored plan, or else one from estimates of what preparing will give. Writes nothing."""
        earlier = self._earlier()
        return earlier.plan if earlier and self._keeps_plan(earlier) else self._draft()[0]

    def run(self) -> bool:
        """Does what remains. Returns False if training was stopped, so that the same command resumes."""
        if (earlier := self._earlier()) and earlier.is_finished:
            log.info("%s is finished; nothing is changed", self._folder)
            return True
        hardware.configure()
        with join(self._base.hardware) as self._cluster, contextlib.ExitStack() as stack:
            chief = self._cluster.is_chief
            if chief:
                busy = f"another build is using {self._folder}; stop it, or name another --output_dir"
                stack.enter_context(files.claim_folder(self._folder, state.BUILD, busy))
                stack.enter_context(self._status_line())
                self._start()
            self._share_state()
            for stage in self._state.plan.stages:
                if self._state.is_done(stage.name):
                    continue
                if chief and stage.name not in self._state.progress:
                    allowed = self._allowed and self._state.plan.allowance(stage, self._allowed - self._recorded)
                    self._state.progress[stage.name] = StageProgress(allowed)
                    self._state.write()
                self._share_state()
                self._doing = stage.name
                if stage.kind in (state.TRAIN, state.COOL) and not self._train(stage):
                    return False
                if stage.kind == state.CONVERT and chief:
                    self._convert(stage)
                if stage.kind == state.BACKTRANSLATE and chief:
                    self._backtranslate(stage)
            if chief:
                self._ship()
        return True

    def _earlier(self) -> BuildState | None:
        """The state of an earlier start. Refuses flags that would spoil its work, and a folder that lost some."""
        folder = self._folder
        earlier = BuildState.read(folder) if (folder / state.DESCRIPTION).exists() else None
        conflicts = earlier.conflicts(self._config.record()) if earlier else []
        if earlier and earlier.exports and Export.open(earlier.exports[0]).glossary != self._config.terms():
            conflicts.append("it was exported with another --glossary")
        if prepared := is_prepared(folder / state.PREPARED):
            corpus = Corpus(folder / state.PREPARED)
            request = prepare.Request(self._base.data, self._inputs.paths())
            # Unless the user sets the vocabulary's size, the plan chose it.
            names = [x for x in request.differences(corpus) if x != "Data.vocab_size" or x in self._config.stated]
            conflicts += [f"{FLAG_OF.get(name, name)} has changed since the text was prepared" for name in names]
        for name, found in ((state.PREPARED, prepared), (state.RUN, Checkpoints(folder / state.RUN).steps())):
            if earlier and earlier.is_done(name) and not found:
                raise UserError(f"{folder / name} was deleted or emptied; put it back, or name another --output_dir")
        if conflicts:
            further = f"; with --init_from={folder}, a new build goes on from its model"
            further = further if earlier and earlier.is_finished else ""
            raise UserError(f"{folder} holds another build: {'; '.join(conflicts)}. Name another --output_dir{further}")
        return earlier if earlier and earlier.is_done(state.PREPARED) else None

    def _keeps_plan(self, earlier: BuildState) -> bool:
        """Until there is a checkpoint, other flags get a new plan."""
        flags = self._config.record()
        return earlier.has_trained or all(earlier.flags[x] == flags[x] for x in ("minutes", "gin_param", "init_from"))

    def _draft(self, replicas: int | None = None, workers: int = 1) -> tuple[Plan, estimates.Situation]:
        """A plan from the files as they are. It checks the flags, and sizes the vocabulary."""
        tuning, base, minutes = self._tuning, self._base, self._config.minutes
        text = estimates.count_files(self._inputs, base, tuning)
        if minutes and minutes < (least := planner.least_minutes(tuning, base, text)):
            raise UserError(
                f"--minutes={minutes:g} is too short for {text.pairs.lines:,} pairs and {text.mono.lines:,} "
                f"monolingual lines; the least that would do is --minutes={least:g}"
            )
        speed = estimates.measure_speed(base.hardware, tuning.costs, replicas, workers)
        seconds = self._allowed and self._allowed - estimates.preparing_seconds(text, base, tuning.costs)
        situation = estimates.Situation(tuning, base, text, speed, seconds)
        return planner.choose_plan(self._config, situation), situation

    def _start(self) -> None:
        """Resumes, or else prepares the text and makes the plan from what cleaning left."""
        flags = self._config.record()
        if earlier := self._earlier():  # again, now that the folder is locked
            if earlier.flags["minutes"] != flags["minutes"]:  # the stage in hand gets a new allowance
                earlier.progress = {name: own for name, own in earlier.progress.items() if own.done}
            self._recorded = earlier.seconds
            if self._keeps_plan(earlier):
                log.info("Resuming %s", self._folder)
                planner.check_bindings(self._config, earlier.plan)
                self._state = dataclasses.replace(earlier, flags=flags)
                return
        self._doing = "preparing"
        draft, situation = self._draft(self._cluster.replicas, self._cluster.workers)
        data = planner.stage_experiment(self._config, draft, draft.stages[0]).data
        corpus = Corpus(data.folder) if is_prepared(data.folder) else prepare.prepare(data)
        text = estimates.count_prepared(corpus, situation.text, self._tuning)
        seconds = self._allowed and max(1.0, self._allowed - self._seconds_used())
        situation = dataclasses.replace(situation, text=text, seconds=seconds, vocab_size=corpus.vocabulary.size)
        spent = {state.PREPARED: earlier.progress[state.PREPARED]} if earlier else {}
        self._state = BuildState(str(self._folder), flags, planner.choose_plan(self._config, situation), spent)
        self._record(state.PREPARED)

    def _seconds_used(self) -> float:
        return self._recorded + time.monotonic() - self._recorded_at

    def _record(self, stage: str, done: bool = True, **figures: Any) -> None:
        """Charges the time since the last call to `stage`, and writes the state."""
        own = self._state.progress.get(stage, StageProgress())
        now = time.monotonic()
        self._state.progress[stage] = StageProgress(own.allowed, own.seconds + now - self._recorded_at, done, figures)
        self._recorded = self._state.seconds
        self._recorded_at = now
        self._state.write()

    def _share_state(self) -> None:
        self._cluster.all_reduce(0)
        if not self._cluster.is_chief:
            self._state = BuildState.read(self._folder)
        self._cluster.all_reduce(0)  # the chief writes no more until all have read

    @contextlib.contextmanager
    def _status_line(self) -> Iterator[None]:
        """A thread keeps its clock going through the calls that report nothing."""
        ended = threading.Event()
        budget = f" of {tqdm.format_interval(self._allowed)}" if self._allowed else ""

        def tick() -> None:
            while not ended.wait(1 if sys.stderr.isatty() else 30):
                bar.set_description_str(f"{tqdm.format_interval(self._seconds_used())}{budget}, {self._doing}")

        with progress.sole_bar(self._doing, bar_format="{desc}", leave=False) as bar:
            threading.Thread(target=tick, daemon=True).start()
            try:
                yield
            finally:
                ended.set()

    def _train(self, stage: Stage) -> bool:
        own = self._state.progress[stage.name]
        experiment = planner.stage_experiment(self._config, self._state.plan, stage, own.allowed and own.allowed / 60)
        chief = self._cluster.is_chief
        checkpoints = Checkpoints(experiment.run_dir)
        if stage.kind == state.COOL:
            before = self._state.progress[stage.folder].figures
            if before["ended_by"] != "patience":  # it has cooled already
                if chief:
                    self._record(stage.name, **before)
                return True
            # The run's end is put so that its rate starts to fall at the update that it has reached.
            steps = math.ceil(before["updates"] / max(1 - experiment.optimizer.cooling, 0.5))
            experiment = experiment.replace({"Training.steps": steps, "Training.patience": 0})
        elif chief and checkpoints.steps():
            own.seconds = checkpoints.newest_whole(checkpoints.progress).seconds
            self._recorded = self._state.seconds

        def show(status: Status) -> None:
            best = "" if status.best_bleu is None else f", BLEU {status.best_bleu:.1f}"
            self._doing = f"{stage.name}: update {status.step:,}, loss {status.loss:.2f}{best}"

        trainer = Trainer(experiment=experiment)
        result = trainer.train(on_progress=show, cluster=self._cluster, started=self._recorded_at)
        if result.ended_by == "minutes" and result.step < self._tuning.planner.least_updates:
            if chief:  # so that the next start plans afresh
                files.remove(experiment.run_dir)
            raise UserError(
                f"no time was left to train: --minutes={self._config.minutes:g} ran out at update {result.step}. "
                "Run the command again with more; the prepared text is kept"
            )
        if result.finished and chief:
            self._record(stage.name, updates=result.step, ended_by=result.ended_by, validation_bleu=result.best_bleu)
        return result.finished

    def _convert(self, stage: Stage) -> None:
        start = self._config.starting_model(Corpus(self._folder / state.PREPARED).processor)
        run = dataclasses.replace(start, folder=self._folder / stage.folder, decoding=self._base.decoding)
        network = start.network()
        files.remove(run.folder)  # that of a start which was killed just before it could record this stage
        run.write_weights_only(network)
        self._record(stage.name, updates=0)

    def _backtranslate(self, stage: Stage) -> None:
        job = backtranslate.Job([self._sample_mono(stage)], self._folder / stage.folder / "pairs.tsv")

        def go_on(done: int) -> bool:
            self._doing = f"{stage.name}: {done:,} lines"
            self._record(stage.name, done=False)
            own = self._state.progress[stage.name]
            return own.seconds < (own.allowed or math.inf)

        run = Run.open(self._folder / stage.model, beam_size=stage.gin["Decoding.beam_size"])
        lines = backtranslate.backtranslate(job, run, "best", go_on)
        prepare.add_backtranslations(self._folder / state.PREPARED, [str(job.output)], run.target_lang)
        self._record(stage.name, lines=lines)

    def _sample_mono(self, stage: Stage) -> Path:
        """Distinct lines in a seeded order, so that the part for which there is time is a fair sample."""
        path = self._folder / stage.folder / "mono.txt"
        if not path.exists():
            rows = self._inputs.mono[self._config.target_lang].rows(self._config.skip_invalid)
            sample = [normalise(line or "") for (line,) in reservoir(rows, stage.lines)]
            lines = list(dict.fromkeys(filter(None, sample)))
            random.Random(0).shuffle(lines)
            path.parent.mkdir(exist_ok=True)
            with files.replacing(path) as file:
                file.writelines(f"{line}\n".encode() for line in lines)
        return path

    def _ship(self) -> None:
        if not self._state.exports:
            self._doing = "exporting"
            if importlib.util.find_spec("ctranslate2"):
                self._export_ctranslate2()  # first, since the SavedModel marks this stage as done
            exporter.export([self._folder / state.RUN], self._folder / state.EXPORT, glossary=self._config.glossary)
            self._record(state.EXPORT)
        self._doing = report.TESTING
        scores = report.score_test_set(self._config, self._state.plan.greedy_test)
        self._record(report.TESTING)
        report.write_report(self._state, scores, self._tuning.verdict)

    def _export_ctranslate2(self) -> None:
        runs = [self._folder / state.RUN]
        try:
            exporter.export(
                runs, self._folder / state.CTRANSLATE_EXPORT, "best", "ctranslate2", "int8", self._config.glossary
            )
        except UserError as error:  # not every network is one of CTranslate2's
            log.warning("there is no CTranslate2 export: %s", error)
