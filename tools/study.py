"""Train and score the systems of a plan, one run to a core or GPU. Run again, it goes on where it stopped.

A plan is TOML. Keys at the top hold for every system, and a system's lists are added to them:

    gin_files = ["gin/multi30k_ende.gin"]
    seeds = [1, 2]

    [systems.transformer]
    gin_files = ["gin/objectives/transformer.gin"]

    [systems.f2]
    gin_params = ["Noise.mask_probability = 0.3"]
    baseline = "transformer"   # compared seed by seed, by paired bootstrap
    average = 5                # score the mean of the last checkpoints, not the best one

    [systems.second_round]
    start = "f2"               # fine-tunes that system, which stands above it in the plan
    backtranslator = "f2"      # first adds what that system makes of `mono`, a list of files, to a copy of its data
    sample = true              # by sampling, not by beam search

    [systems.tuned.grid]       # a system for each combination, named as in tuned_dropout=0.1_muon=True
    "Model.dropout" = [0.1, 0.2]
    "Optimizer.muon" = [false, true]

With several seeds, a second table gives each system's mean, and its mean difference from its baseline, with 95%
intervals by Student's t. A system's minutes are CPU time, and include the systems that it builds on.
"""

import argparse
import concurrent.futures
import dataclasses
import itertools
import json
import os
import queue
import shutil
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_KEYS = {"gin_files", "gin_params", "seeds", "baseline", "average", "start", "backtranslator", "mono", "sample", "grid"}
_SECONDS = "seconds.json"


@dataclasses.dataclass(frozen=True)
class Trial:
    system: str
    seed: int
    flags: list[str]
    average: int
    baseline: str | None
    work_dir: Path
    start: str | None = None
    backtranslator: str | None = None
    mono: tuple[str, ...] = ()
    sample: bool = False

    def parents(self) -> set[str]:
        return {name for name in (self.start, self.backtranslator) if name}

    def checkpoint(self, system: str | None = None) -> str:
        return "average" if (self.folder(system) / "checkpoints" / "average").exists() else "best"

    def seconds(self) -> dict[str, float]:
        """The CPU time of each run and table that went into this one."""
        return json.loads((self.folder() / _SECONDS).read_text())

    def folder(self, system: str | None = None) -> Path:
        return self.work_dir / f"{system or self.system}-seed{self.seed}"

    def clocks(self) -> list[Path]:
        """Of its training, and of the back-translations, which other trials may share."""
        return [Path(f"{x}.seconds") for x in (self.folder(), *[self.table()] * bool(self.backtranslator))]

    def table(self) -> Path:
        return Path(f"{self.folder(self.backtranslator)}.{'sampled' if self.sample else 'searched'}.tsv")

    def metrics(self, key: str) -> list[dict[str, Any]]:
        rows = map(json.loads, (self.folder() / "metrics.jsonl").read_text().splitlines())
        return [row for row in rows if key in row]


def expand_grids(systems: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    expanded = {}
    for name, own in systems.items():
        grid = own.get("grid", {})
        for values in itertools.product(*grid.values()):
            chosen = dict(zip(grid, values, strict=True))
            label = "".join(f"_{parameter.rpartition('.')[2]}={value}" for parameter, value in chosen.items())
            bindings = [f"{parameter} = {value!r}" for parameter, value in chosen.items()]
            expanded[name + label.replace("/", "-")] = own | {"gin_params": own.get("gin_params", []) + bindings}
    return expanded


def read_plan(path: Path, work_dir: Path, train_flags: list[str], chosen: list[str]) -> list[Trial]:
    plan, trials = tomllib.loads(path.read_text(encoding="utf-8-sig")), []
    systems = plan.pop("systems")
    chosen = [system for name in chosen for system in expand_grids({name: systems.get(name, {})})]
    for name, own in expand_grids(systems).items():
        if unknown := (plan | own).keys() - _KEYS:
            sys.exit(f"error: {path}: unknown keys {sorted(unknown)}")
        flags = [
            f"--{key[:-1]}={x}" for key in ("gin_files", "gin_params") for x in plan.get(key, []) + own.get(key, [])
        ]
        rules = plan | own
        for seed in rules.get("seeds", [1]):
            seeded = [*flags, *train_flags, f"--gin_param=Training.seed={seed}"]
            stages = {key: rules[key] for key in ("start", "backtranslator", "mono", "sample") if key in rules}
            trials.append(Trial(name, seed, seeded, rules.get("average", 0), rules.get("baseline"), work_dir, **stages))
    if absent := set(chosen) - {trial.system for trial in trials}:
        sys.exit(f"error: {path} has no system {min(absent)}")
    trials = [trial for trial in trials if not chosen or trial.system in chosen]
    for index, trial in enumerate(trials):
        if trial.baseline and not any((x.system, x.seed) == (trial.baseline, trial.seed) for x in trials):
            sys.exit(f"error: {path}: {trial.system} has no baseline {trial.baseline} with seed {trial.seed}")
        if absent := trial.parents() - {x.system for x in trials[:index] if x.seed == trial.seed}:
            sys.exit(f"error: {path}: {trial.system} needs {min(absent)} with seed {trial.seed} above it")
    return trials


class Devices:
    """Runs each command on a core of its own, or on a GPU of its own and its share of the cores."""

    def __init__(self, cores: list[int], gpus: list[str]) -> None:
        self.count = len(gpus or cores)
        self._free: queue.Queue[tuple[list[int], str]] = queue.Queue()
        for number in range(self.count):
            self._free.put((cores[number :: self.count] or cores, gpus[number] if gpus else ""))

    def run(self, trial: Trial, command: str, *flags: object, clock: Path | None = None) -> str:
        """Adds its CPU time to the file `clock`."""
        cores, gpu = self._free.get()
        log = trial.work_dir / f"{trial.folder().name}.log"
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": gpu}
        try:
            os.sched_setaffinity(0, cores)  # of this thread, and so of the child
            with log.open("a") as file:
                line = [sys.executable, "-m", f"xendec_tf.{command}", *map(str, flags)]
                with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=file, text=True, env=variables) as process:
                    assert process.stdout
                    output = process.stdout.read()
                    _, status, usage = os.wait4(process.pid, 0)
                    process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            self._free.put((cores, gpu))
        if clock:
            with clock.open("a") as file:
                print(usage.ru_utime + usage.ru_stime, file=file)
        if process.returncode:
            sys.exit(f"error: {command} stopped with status {process.returncode}; see {log}")
        return output


def local_gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    return [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]


def refuse_other_settings(trial: Trial, settings: list[str]) -> None:
    """`train` would resume under new settings, and the table would credit them with the old weights."""
    stored = trial.folder() / "config.gin"
    lines = stored.read_text(encoding="utf-8").splitlines() if stored.exists() else []
    earlier = {line.partition(" = ")[0]: line for line in lines}
    free = "Training.steps", "Training.run_dir", "Data.data_dir", "Data.download_dir", "Training.init_from", "Decoding."
    if changed := [x for x in settings if earlier.get(x.partition(" = ")[0], x) != x and not x.startswith(free)]:
        sys.exit(f"error: {trial.folder()} was not trained with {'; '.join(changed)}. Give the system a new name")


def add_backtranslations(trial: Trial, devices: Devices) -> str:
    """Returns the trial's own prepared folder."""
    teacher, data, made = trial.folder(trial.backtranslator), Path(f"{trial.folder()}.data"), trial.table()
    if not data.exists():
        model = f"--run_dir={teacher}", f"--checkpoint={trial.checkpoint(trial.backtranslator)}"
        flags = *model, f"--output={made}", *["--sample"] * trial.sample, "--input", *trial.mono
        devices.run(trial, "backtranslate", *flags, clock=trial.clocks()[1])
        settings = devices.run(trial, "train", *trial.flags, "--dry_run").splitlines()
        source = next(line.split("'")[1] for line in settings if line.startswith("Data.data_dir = "))
        source = source or json.loads((teacher / "run.json").read_text())["data_dir"]  # a recipe's own folder
        partial = shutil.copytree(source, f"{data}.partial", dirs_exist_ok=True)
        language = json.loads(Path(source, "manifest.json").read_text())["target_lang"]
        devices.run(trial, "prepare", f"--data_dir={partial}", f"--backtranslated={made}", f"--target_lang={language}")
        Path(partial).rename(data)
    return str(data)


def train_and_translate(trial: Trial, devices: Devices, which: str) -> None:
    """A model translates each set once: the translations are kept until its settings change."""
    run, record, flags = f"--run_dir={trial.folder()}", trial.folder() / f"{which}.request", list(trial.flags)
    if trial.backtranslator:
        flags.append(f"--data_dir={add_backtranslations(trial, devices)}")
    if trial.start:
        flags.append(f"--init_from={trial.folder(trial.start)}")
    settings = [line for line in devices.run(trial, "train", run, *flags, "--dry_run").splitlines() if " = " in line]
    refuse_other_settings(trial, settings)
    request = json.dumps([settings, trial.average])
    if record.exists() and record.read_text() == request:
        return
    devices.run(trial, "train", run, *flags, clock=trial.clocks()[0])
    seconds = {clock.stem: sum(map(float, clock.read_text().split())) for clock in trial.clocks()}
    for parent in trial.parents():
        seconds |= json.loads((trial.folder(parent) / _SECONDS).read_text())
    (trial.folder() / _SECONDS).write_text(json.dumps(seconds))
    if trial.average:
        devices.run(trial, "average", run, f"--last={trial.average}")
    checkpoint = f"--checkpoint={'average' if trial.average else 'best'}"
    devices.run(trial, "evaluate", run, checkpoint, f"--set={which}", f"--output={trial.folder() / which}.out")
    record.write_text(request)


def score(trial: Trial, devices: Devices, which: str) -> dict[str, Any]:
    run = json.loads((trial.folder() / "run.json").read_text())
    flags = [f"--hypothesis={trial.folder() / which}.out", f"--target_lang={run['target_lang']}", "--json"]
    flags.append(f"--reference={run['data_dir']}/{which}.{run['target_lang']}")
    compared = [f"--baseline={trial.folder(trial.baseline) / which}.out"] if trial.baseline else []
    cased, lower = (json.loads(devices.run(trial, "evaluate", *flags, *more)) for more in (compared, ["--lowercase"]))
    last = json.loads(max(trial.folder().glob("checkpoints/*[0-9]/state.json")).read_text())["progress"]
    return {
        "system": trial.system,
        "seed": trial.seed,
        "BLEU": f"{cased['tokenized_bleu']:.2f}",
        "lower-cased": f"{lower['tokenized_bleu']:.2f}",
        "sacreBLEU": f"{cased['sacrebleu']:.2f}",
        "chrF": f"{cased['chrf']:.2f}",
        "p": f"{cased['paired_bootstrap']['tokenized_bleu']['p_value']:.3f}" if compared else "",
        "updates": last["step"],
        "minutes": round(sum(trial.seconds().values()) / 60, 1),
    }


def t_quantile(freedom: int) -> float:
    """The 97.5th percentile of Student's t. With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom - 1)."""
    angles = np.linspace(0, np.pi / 2, 1_000_000)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95, mass / mass[-1], angles)))


def mean_with_interval(values: list[float]) -> str:
    mean = f"{statistics.mean(values):.2f}"
    if len(values) < 2:
        return mean
    margin = t_quantile(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return f"{mean} ± {margin:.2f}"


def over_seeds(trials: list[Trial], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row for each system. Its difference from its baseline is paired by seed."""
    bleu = {(row["system"], row["seed"]): float(row["BLEU"]) for row in rows}
    summary = []
    for system, baseline in {trial.system: trial.baseline for trial in trials}.items():
        own = [row for row in rows if row["system"] == system]
        means = {"system": system, "seeds": len(own)}
        for name in ("BLEU", "lower-cased", "chrF"):
            means[name] = mean_with_interval([float(row[name]) for row in own])
        means["BLEU over its baseline"] = ""
        if baseline:
            gains = [bleu[system, row["seed"]] - bleu[baseline, row["seed"]] for row in own]
            means["BLEU over its baseline"] = f"{mean_with_interval(gains)} over {baseline}"
        summary.append(means)
    return summary


def markdown(rows: list[dict[str, Any]]) -> str:
    cells = [list(rows[0]), ["---"] * len(rows[0]), *(list(map(str, row.values())) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def plot(trials: list[Trial], path: Path) -> None:
    """Validation, by greedy search, against the CPU time up to then."""
    figure = Figure((11, 4.5), layout="constrained")
    for axes, key in zip(figure.subplots(1, 2), ("validation_bleu", "validation_loss"), strict=True):
        for trial in trials:
            rows, seconds = trial.metrics(key), trial.seconds()
            own, last = seconds.pop(trial.folder().name), max((row["step"] for row in rows), default=1)
            minutes = [(sum(seconds.values()) + own * row["step"] / last) / 60 for row in rows]
            axes.plot(minutes, [row[key] for row in rows], marker=".", label=trial.folder().name)
        axes.set(xlabel="core-minutes", ylabel=key.replace("_", " "))
        axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plan", type=Path)
    parser.add_argument("--work_dir", type=Path, required=True, help="gets the runs, SET.md, SET.json and curves.png")
    parser.add_argument(
        "--set", choices=["dev", "test"], default="dev", help="tune on dev; score test once, at the end"
    )
    parser.add_argument(
        "--systems", nargs="+", default=[], metavar="NAME", help="only these systems or grids; name what they need too"
    )
    parser.add_argument("--cores", type=int, nargs="+", default=sorted(os.sched_getaffinity(0)))
    parser.add_argument("--gpus", nargs="*", default=local_gpus(), metavar="ID", help="default: all that are visible")
    parser.add_argument("--download_dir")
    flags = parser.parse_args()
    try:
        train_flags = [f"--download_dir={flags.download_dir}"] if flags.download_dir else []
        trials = read_plan(flags.plan, flags.work_dir, train_flags, flags.systems)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"error: {flags.plan} is not a plan: {error}")
    flags.work_dir.mkdir(parents=True, exist_ok=True)
    devices = Devices(flags.cores, flags.gpus)
    with concurrent.futures.ThreadPoolExecutor(devices.count) as pool:
        started: dict[tuple[str, int], concurrent.futures.Future[None]] = {}

        def run(trial: Trial) -> None:
            for parent in trial.parents():
                started[parent, trial.seed].result()
            try:
                train_and_translate(trial, devices, flags.set)
            except BaseException:  # the reason is raised when the other systems end, which can take hours
                print(f"{trial.folder().name} failed; the others go on", file=sys.stderr, flush=True)
                raise

        for trial in trials:
            started[trial.system, trial.seed] = pool.submit(run, trial)
        for future in started.values():
            future.result()
        rows = list(pool.map(lambda trial: score(trial, devices, flags.set), trials))
    table = markdown(rows)
    summary = over_seeds(trials, rows)
    if len(summary) < len(rows):
        table += "\n" + markdown(summary)
    (flags.work_dir / f"{flags.set}.md").write_text(table, encoding="utf-8")
    (flags.work_dir / f"{flags.set}.json").write_text(json.dumps(rows, indent=1))
    plot(trials, flags.work_dir / "curves.png")
    print(table, end="")


if __name__ == "__main__":
    main()
