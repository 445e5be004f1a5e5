"""Runs a build's stages. Every worker of a cluster trains; the chief alone does the rest, and keeps the ledger."""

import contextlib
import logging
import math
import random
import time
from pathlib import Path
from typing import Any

from xendec_tf.core import files, ownership
from xendec_tf.data import preparation
from xendec_tf.data.inputs import Inputs, reservoir
from xendec_tf.inference import bulk
from xendec_tf.pipeline import costs, ledger, machine, planning, summary
from xendec_tf.pipeline.census import Census
from xendec_tf.pipeline.ledger import Account, Ledger
from xendec_tf.pipeline.line import ProgressLine
from xendec_tf.pipeline.order import BuildOrder
from xendec_tf.pipeline.plan import BACKTRANSLATE, COOL, Stage
from xendec_tf.serving import versions
from xendec_tf.storage.checkpoints import Checkpoints
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.reader import normalise
from xendec_tf.training.cluster.workers import Cluster
from xendec_tf.training.monitoring.monitor import Status
from xendec_tf.training.trainer import Trainer

log = logging.getLogger(__name__)


class Builder:
    _ledger: Ledger

    def __init__(
        self, order: BuildOrder, inputs: Inputs, census: Census | None, cluster: Cluster, started: float
    ) -> None:
        self._order, self._inputs, self._census, self._cluster = order, inputs, census, cluster
        self._folder, self._allowed = order.output_dir, order.minutes and 60 * order.minutes
        self._lap, self._booked = started, 0.0  # since when time is not in the ledger, and how much is
        self._line = ProgressLine(self._used, self._allowed)

    def run(self) -> bool:
        """Returns False if training was stopped."""
        chief = self._cluster.is_chief
        with contextlib.ExitStack() as stack:
            if chief:
                busy = f"another build is using {self._folder}; stop it, or name another --output_dir"
                stack.enter_context(ownership.claim(self._folder, ledger.BUILD, busy))
                stack.enter_context(self._line.showing())
                self._prepare()
            self._share_ledger()
            for number, stage in enumerate(stages := self._ledger.plan.stages, 1):
                if self._ledger.is_done(stage.name):
                    continue
                self._line.begin(f"stage {number} of {len(stages)}, {stage.name}" if stages[1:] else "training")
                if chief and stage.name not in self._ledger.accounts:
                    allowed = self._allowed and self._ledger.plan.allowance(stage, self._allowed - self._booked)
                    self._ledger.accounts[stage.name] = Account(allowed)
                    self._ledger.write()
                self._share_ledger()
                if stage.kind != BACKTRANSLATE and not self._train(stage):
                    return False
                if stage.kind == BACKTRANSLATE and chief:
                    self._backtranslate(stage)
            if chief:
                self._ship()
        return True

    def _used(self) -> float:
        return self._booked + time.monotonic() - self._lap

    def _book(self, stage: str, done: bool = True, **figures: Any) -> None:
        """Charges the time since the last booking to `stage`."""
        account, now = self._ledger.accounts.setdefault(stage, Account()), time.monotonic()
        account.seconds, account.done, account.figures = account.seconds + now - self._lap, done, figures
        self._lap, self._booked = now, self._ledger.seconds
        self._ledger.write()

    def _share_ledger(self) -> None:
        self._cluster.total(0)
        if not self._cluster.is_chief:
            self._ledger = Ledger.read(self._folder)
        self._cluster.total(0)  # the chief writes no more until all have read

    def _prepare(self) -> None:
        """A draft of the plan names the vocabulary. The plan is then made from what cleaning left, and stays."""
        order, cluster, census = self._order, self._cluster, self._census
        if earlier := order.earlier(self._inputs):
            self._ledger, self._booked = earlier, earlier.seconds
            if earlier.is_done(ledger.PREPARED):
                log.info("Resuming %s", self._folder)
                return
        assert census
        self._line.begin("preparing")
        speed = machine.measure(planning.hardware(order), cluster.replicas, cluster.workers)
        if not earlier:
            left = self._allowed and self._allowed - costs.preparing_seconds(census)
            self._ledger = Ledger(
                self._folder, order.record(self._inputs), planning.choose(order, census, speed, left, None)
            )
            self._ledger.write()
        draft = self._ledger.plan
        corpus = preparation.prepare(planning.experiment(order, draft, draft.stages[0]).data)
        left = self._allowed and self._allowed - self._used()
        self._ledger.plan = planning.choose(order, census.counted(corpus), speed, left, corpus.vocabulary.size)
        self._book(ledger.PREPARED)

    def _train(self, stage: Stage) -> bool:
        account, plan = self._ledger.accounts[stage.name], self._ledger.plan
        experiment = planning.experiment(self._order, plan, stage, minutes=account.allowed and account.allowed / 60)
        chief, checkpoints = self._cluster.is_chief, Checkpoints(experiment.run_dir)
        if stage.kind == COOL:
            # The run's end is put so that its rate starts to fall at the update that it has reached.
            before = self._ledger.accounts[stage.folder].figures
            if before["ended_by"] != "patience":
                if chief:
                    self._book(stage.name, **before)
                return True
            steps = math.ceil(before["updates"] / max(1 - experiment.optimizer.cooling, 0.5))
            experiment = experiment.replace({"Training.steps": steps, "Training.patience": 0})
        elif chief and checkpoints.steps():
            account.seconds = checkpoints.newest_whole(checkpoints.progress).seconds
            self._booked = self._ledger.seconds
        result = Trainer(experiment=experiment).train(on_progress=self._show, cluster=self._cluster, started=self._lap)
        if result.finished and chief:
            self._book(stage.name, updates=result.step, ended_by=result.ended_by, validation_bleu=result.best_bleu)
        return result.finished

    def _show(self, status: Status) -> None:
        best = "" if status.best_bleu is None else f", BLEU {status.best_bleu:.1f}"
        self._line.detail = f"update {status.step:,}, loss {status.loss:.2f}{best}"

    def _backtranslate(self, stage: Stage) -> None:
        account, folder = self._ledger.accounts[stage.name], self._folder / stage.folder
        job = bulk.Job([self._sample_mono(stage)], folder / "pairs.tsv")

        def go_on(done: int) -> bool:
            self._line.detail = f"{done:,} lines"
            self._book(stage.name, done=False)
            return account.seconds < (account.allowed or math.inf)

        run = Run.open(self._folder / stage.model, beam_size=int(stage.gin["Decoding.beam_size"]))
        lines = bulk.backtranslate(job, run, "best", go_on)
        preparation.add_backtranslations(
            self._folder / ledger.PREPARED, [str(job.output)], run.target_lang, stage.round
        )
        self._book(stage.name, lines=lines)

    def _sample_mono(self, stage: Stage) -> Path:
        """Distinct lines in a seeded order, so that the part for which there is time is a fair sample."""
        order, path = self._order, self._folder / stage.folder / "mono.txt"
        if not path.exists():
            sample = reservoir(self._inputs.mono[order.target_lang].rows(order.skip_invalid), stage.lines)
            lines = list(dict.fromkeys(filter(None, (normalise(line or "") for (line,) in sample))))
            random.Random(0).shuffle(lines)
            path.parent.mkdir(exist_ok=True)
            with files.replacing(path) as file:
                file.writelines(f"{line}\n".encode() for line in lines)
        return path

    def _ship(self) -> None:
        if not self._ledger.is_exported:
            self._line.begin("exporting")
            versions.export([self._folder / ledger.RUN], self._folder / ledger.EXPORT, glossary=self._order.glossary)
            self._book(ledger.EXPORT)
        self._line.begin("testing")
        tested = summary.assess(self._order)
        self._book(summary.TESTING)
        summary.write(self._ledger, tested)
        self._line.begin("done")
