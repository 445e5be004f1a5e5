"""Trains a study's trials, one for each system and seed, and keeps their translations of a prepared set."""

import contextlib
import logging
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any

from xendec_tf.core import files, settings_diff
from xendec_tf.core.decoding_config import Sampling
from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import MANIFEST, Corpus, file_digest, is_prepared
from xendec_tf.data.prepare import add_backtranslations, prepare
from xendec_tf.inference.backtranslate import Job, backtranslate
from xendec_tf.inference.translator import Translator
from xendec_tf.storage.checkpoints import Checkpoints
from xendec_tf.storage.run_folder import Run
from xendec_tf.studies.plan import System
from xendec_tf.text.languages import label
from xendec_tf.training.resume import as_prepared
from xendec_tf.training.trainer import Trainer

log = logging.getLogger(__name__)

FORMAT = 1
_FOLDER = files.FolderKind("study's folder", "--work_dir", "study.json", ("trials",), ())
# These change no trained weight, or else `Trainer` compares what they point at.
_FREE = "Data.", "Decoding.", "Training.run_dir", "Training.init_from", "Batching.micro_batch_tokens"

Trials = dict[tuple[str, int], "Trial"]  # by system and seed


class Trial:
    """Making one reads its gin files, once, and prepares its corpus if that is missing. `flags` are `Trainer`'s."""

    def __init__(self, system: System, seed: int, folder: Path, set_name: str, earlier: Trials, **flags: Any) -> None:
        self.system, self.folder, self.checkpoints = system, folder, Checkpoints(folder)
        self.parents = {name: earlier[name, seed] for name in (system.start, system.backtranslator) if name}
        self._start = self.parents[system.start].folder if system.start else None
        params = [*system.gin_params, f"Training.seed={seed}"]
        origin = self._start if self.checkpoints.steps() else None  # else it may not be trained yet
        self._experiment = Trainer(system.gin_files, params, run_dir=folder, init_from=origin, **flags).experiment
        if not is_prepared(self._experiment.data.folder):
            prepare(self._experiment.data)
        self._set_name = set_name
        self._corpus = corpus = Corpus.for_recipe(self._experiment.data)
        directions = [x for x in corpus.directions if corpus.towards(*x).has(set_name)]
        if not directions:
            raise UserError(f"{corpus.folder} has no {set_name} set")
        self.sets = {x: corpus.towards(*x).evaluation_set(set_name) for x in directions}
        tags = {x: f".{label(x)}" if len(corpus.directions) > 1 else "" for x in directions}
        self.outputs = {x: folder / f"{set_name}{tags[x]}.out" for x in directions}
        self._checkpoint = "average" if system.average else "best"
        made = "sampled" if system.sample else "searched"
        self._table = folder.with_name(f"{system.backtranslator}-seed{seed}.{made}.tsv")
        data = file_digest(corpus.folder / MANIFEST), directions, corpus.backtranslation_round
        self._record = folder / f"{set_name}.request"  # what the translations depend on, beside the run
        self._request = repr((self._experiment.decoding, system.average, data))

    def check(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Refuses to go on under other settings. Takes and returns what decides the run beside its gin parameters."""
        stages = {key: getattr(self.system, key) for key in ("start", "backtranslator", "mono", "sample")}
        stages["init_from"] = self.system.start or self._experiment.training.init_from
        modules = filter(None, (getattr(sys.modules[name], "__file__", None) for name in self._experiment.imports))
        code = {Path(path).name: file_digest(Path(path)) for path in modules}
        if not self.checkpoints.steps():
            return stages | code
        asked = as_prepared(self._experiment, self._corpus).bindings()
        bindings = {name: x for name, x in asked.items() if not name.startswith(_FREE)}
        changes = settings_diff.between(Run.open(self.folder).settings | earlier, bindings | stages)
        gone = [f"{x.folder} is gone" for x in self.parents.values() if not x.checkpoints.steps()]
        remedy = "Give the system a new name, or remove that run"
        settings_diff.refuse([*changes, *gone], f"the plan would mix results in {self.folder}", remedy)
        for change in settings_diff.between(earlier, code):  # only a warning: the edit may be to another class
            log.warning("%s after %s began; remove that run if the edit bears on it", change, self.folder)
        return stages | code | earlier

    def is_done(self) -> bool:
        return self._record.exists() and self._record.read_text() == self._request

    def finish(self) -> bool:
        """Returns False if another command is at it."""
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(files.sole_writer(self.folder))
            except UserError:
                return False
            log.info("Run %s", self.folder)
            self._record.unlink(missing_ok=True)
            data_dir = self._with_backtranslations() if self.system.backtranslator else None
            if not Trainer(experiment=self._experiment, init_from=self._start, data_dir=data_dir).train().finished:
                log.info("Stopped and saved; the same command resumes")
                signal.raise_signal(signal.SIGTERM)  # the trainer took the first, which was to end the command
            if self.system.average:
                self.checkpoints.average(self.system.average)
            translators = Translator.load_all(self.folder, self._checkpoint, **vars(self._experiment.decoding))
            for direction, (sources, _) in self.sets.items():
                catalogue = self._corpus.towards(*direction).is_catalogue(self._set_name)
                lines = translators[direction].translate(sources, catalogue=catalogue)
                with files.replacing(self.outputs[direction]) as file:
                    file.writelines(f"{line}\n".encode() for line in lines)
            self._record.write_text(self._request)
        return True

    def _with_backtranslations(self) -> Path:
        """The trial's own copy of the prepared folder. Other trials may share the table that it adds."""
        teacher, data_dir = self.parents[self.system.backtranslator], Path(f"{self.folder}.data")
        if not self.checkpoints.steps():
            job = Job([Path(x) for x in self.system.mono], self._table, Sampling() if self.system.sample else None)
            with files.taking_turns(teacher.folder), Path(f"{self._table}.seconds").open("a") as clock:
                started = time.monotonic()
                backtranslate(job, Run.open(teacher.folder), teacher._checkpoint)
                print(time.monotonic() - started, file=clock)
            files.remove(data_dir)
            shutil.copytree(self._corpus.folder, data_dir)
            add_backtranslations(data_dir, [str(self._table)], self._corpus.target_lang)
        return data_dir

    def seconds(self) -> dict[Path, float]:
        """The time of each run and table that went into this one."""
        spent = {self.folder: self.checkpoints.newest_whole(self.checkpoints.progress).seconds}
        if self.system.backtranslator:
            spent[self._table] = sum(map(float, Path(f"{self._table}.seconds").read_text().split()))
        return spent | {key: x for parent in self.parents.values() for key, x in parent.seconds().items()}


def run_all(systems: dict[str, System], work_dir: Path, set_name: str, share: bool, **flags: Any) -> Trials:
    """Checks all before it trains any. With `share`, it then locks only the trial in hand."""
    busy = None if share else f"another study is using {work_dir}; give both --share to divide its runs"
    trials: Trials = {}
    with contextlib.ExitStack() as lock:
        lock.enter_context(files.claim_folder(work_dir, _FOLDER, busy))
        path = work_dir / _FOLDER.description
        stored = files.read_json(path, FORMAT).get("trials") if path.exists() else {}
        records = files.typed(stored, dict[str, dict[str, Any]], path)
        for name, system in systems.items():
            for seed in sorted(system.seeds):
                run = f"{name}-seed{seed}"
                trials[name, seed] = Trial(system, seed, work_dir / run, set_name, trials, **flags)
                records[run] = trials[name, seed].check(records.get(run, {}))
        for (name, seed), trial in trials.items():
            if not trial.sets.items() <= trials[trial.system.baseline or name, seed].sets.items():
                raise UserError(f"{name} and its baseline {trial.system.baseline} have different {set_name} sets")
        files.write_json(path, {"format": FORMAT, "trials": records})
        if share:
            lock.close()
        while waiting := [trial for trial in trials.values() if not trial.is_done()]:
            if not any(trial.finish() for trial in waiting if set(trial.parents.values()).isdisjoint(waiting)):
                time.sleep(1)
    return trials
