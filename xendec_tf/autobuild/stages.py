"""The work of each kind of stage. It returns its figures for the report, or None if it was stopped."""

import dataclasses
import functools
import importlib.util
import logging
import math
import random
from collections.abc import Iterable, Mapping
from pathlib import Path

from xendec_tf.autobuild import baseline, pivoting, report, state
from xendec_tf.autobuild.config import BuildConfig
from xendec_tf.autobuild.settings import Settings
from xendec_tf.autobuild.state import BuildState, Figures, Stage
from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.data import prepare
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.filters import Row
from xendec_tf.data.raw_corpus import reservoir
from xendec_tf.data.sampler import too_long
from xendec_tf.inference import backtranslate
from xendec_tf.inference.translator import Translator
from xendec_tf.serving import exporter
from xendec_tf.storage.checkpoints import OPTIMIZER, Checkpoints, Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.languages import Direction, label
from xendec_tf.text.reader import normalise
from xendec_tf.training.distributed import Cluster
from xendec_tf.training.summaries import Status
from xendec_tf.training.trainer import Trainer

log = logging.getLogger(__name__)


def train(settings: Settings, build: BuildState, stage: Stage, cluster: Cluster) -> Figures | None:
    own = build.progress[stage.name]
    experiment = settings.stage_experiment(build.plan, stage)
    experiment = experiment.replace({"Training.minutes": own.allowed and own.allowed / 60})
    checkpoints = Checkpoints(experiment.run_dir)
    if stage.kind == state.COOL:
        before = build.progress[stage.folder].figures
        if before["ended_by"] != "patience":  # it has cooled already
            return before
        # The run's end is put so that its rate starts to fall at the update that it has reached.
        steps = math.ceil(before["updates"] / max(1 - experiment.optimizer.cooling, 0.5))
        experiment = experiment.replace({"Training.steps": steps, "Training.patience": 0})
    elif cluster.is_chief and checkpoints.steps():
        own.seconds = checkpoints.newest_whole(checkpoints.progress).seconds

    def show(status: Status) -> None:
        best = "" if status.best_bleu is None else f", BLEU {status.best_bleu:.1f}"
        build.doing = f"{stage.name}: update {status.step:,}, loss {status.loss:.2f}{best}"

    result = Trainer(experiment=experiment).train(on_progress=show, cluster=cluster, started=build.clock)
    if result.ended_by == "minutes" and result.step < settings.rules.least_updates:
        if cluster.is_chief:  # so that the next start plans afresh
            files.remove(experiment.run_dir)
        raise UserError(
            f"no time was left to train: --minutes={settings.config.minutes:g} ran out at update {result.step}. "
            "Run the command again with more; the prepared text is kept"
        )
    figures = {"updates": result.step, "ended_by": result.ended_by, "validation_bleu": result.best_bleu}
    return figures if result.finished else None


def try_start(settings: Settings, build: BuildState, stage: Stage, cluster: Cluster) -> Figures:
    """Comes before training, since its time on this machine says how much to keep back for the end."""
    found = baseline.translations(settings, stage.lines)
    costs, directions = settings.costs, settings.config.directions
    build.plan.closing_seconds = costs.closing_factor * found["seconds"] + costs.closing * len(
        {x[1] for x in directions}
    )
    sources = baseline.general_sentences(baseline.REPLAYED)
    targets = {x: found[label(x)].get(baseline.REPLAYED) for x in directions}
    if replayed := {x: list(zip(sources, own, strict=False)) for x, own in targets.items() if own}:
        training = next(x for x in build.plan.stages if x.kind == state.TRAIN)
        row_length = settings.stage_experiment(build.plan, training).batching.row_length
        if 2 * _add_replay(build.path(state.PREPARED), replayed, row_length) < sum(map(len, replayed.values())):
            log.warning("no general sentences are replayed: most are too long for a row, or badly translated")
            build.plan.decisions = [x for x in build.plan.decisions if x.topic != state.REPLAY]
    return {}


def _add_replay(prepared: Path, pairs: Mapping[Direction, Iterable[Row]], row_length: int) -> int:
    """They take the place of back-translations, as machine-made pairs. Returns how many can be trained on."""
    corpus = Corpus(prepared)
    if corpus.part_name("backtranslated") not in corpus.manifest["parts"]:
        try:
            corpus = prepare.add_machine_made(corpus, pairs)
        except UserError:  # the filters left nothing
            return 0
    part = corpus.part("backtranslated")
    return part.target.count - len(too_long(part, row_length))


def mix(settings: Settings, build: BuildState, stage: Stage, cluster: Cluster) -> Figures:
    """Moves the weights back towards the starting model's (Wortsman et al., 2022), as the run's last checkpoint."""
    run, share = Run.open(build.path(state.RUN)), settings.rules.adapted_share
    last = run.checkpoints.steps()[-1]
    if (run.checkpoints.path(last) / OPTIMIZER).exists():  # or else it is the mixture, and the start was then killed
        start = settings.config.starting_model().network().named_weights()
        # The tables stay as adapted, since they hold all that was learnt of letters which the starting model lacks.
        mixed = (
            (name, (x if name.startswith("tables/") else share * x + (1 - share) * start[name]).numpy())
            for name, x in run.network().named_weights().items()
        )
        run.checkpoints.save(Progress(last + 1), mixed, None)
    return {}


def convert(settings: Settings, build: BuildState, stage: Stage, cluster: Cluster) -> Figures:
    start = settings.config.starting_model()
    run = dataclasses.replace(start, folder=build.path(stage.folder), decoding=settings.base.decoding)
    network = start.network()
    files.remove(run.folder)  # that of a start which was killed just before it could record this stage
    run.write_weights_only(network)
    return {"updates": 0}


def translate_back(settings: Settings, build: BuildState, stage: Stage, cluster: Cluster) -> Figures:
    if settings.config.is_multilingual:
        return pivot(settings, build, stage, cluster)
    folder = build.path(stage.folder)
    if not (folder / "mono.txt").exists():
        _sample_mono(settings.config, stage.lines, folder / "mono.txt")
    job = backtranslate.Job([folder / "mono.txt"], folder / "pairs.tsv")
    run = Run.open(build.path(stage.model), beam_size=stage.gin["Decoding.beam_size"])
    lines = backtranslate.backtranslate(job, run, "best", functools.partial(_has_time, build, stage))
    prepare.add_backtranslations(build.path(state.PREPARED), [str(job.output)], run.target_lang)
    return {"lines": lines}


def pivot(settings: Settings, build: BuildState, stage: Stage, cluster: Cluster) -> Figures:
    """Keeps nothing until it ends, so a start that was killed gives its time back."""
    config, corpus = settings.config, Corpus(build.path(state.PREPARED))
    if state.BACKTRANSLATED not in corpus.manifest["parts"]:
        build.progress[stage.name].seconds = 0
        run = Run.open(build.path(stage.model), beam_size=1)
        translators = Translator.of_each_direction(run, run.network(), tries_again=False)
        routes = pivoting.routes(config.inputs, config.directions, with_mono=stage.kind == state.BACKTRANSLATE)
        go_on = functools.partial(_has_time, build, stage)
        made = pivoting.translate(config.inputs, routes, translators, stage.lines, go_on)
        corpus = prepare.add_machine_made(corpus, made)
    return {"lines": corpus.entry(state.BACKTRANSLATED)[1]["read"]}


def _has_time(build: BuildState, stage: Stage, lines: int) -> bool:
    build.doing = f"{stage.name}: {lines:,} lines"
    build.charge(stage.name, done=False)
    own = build.progress[stage.name]
    return own.seconds < (own.allowed or math.inf)


def _sample_mono(config: BuildConfig, count: int, path: Path) -> None:
    """Distinct lines in a seeded order, so that the part for which there is time is a fair sample."""
    rows = config.inputs.mono[config.target_lang].rows(config.skip_invalid)
    sample = [normalise(line or "") for (line,) in reservoir(rows, count)]
    lines = list(dict.fromkeys(filter(None, sample)))
    random.Random(0).shuffle(lines)
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


KINDS = {state.TRAIN: train, state.COOL: train, state.CONVERT: convert, state.BACKTRANSLATE: translate_back}
KINDS |= {state.START: try_start, state.MIX: mix, state.PIVOT: pivot}
ON_EVERY_WORKER = state.TRAIN, state.COOL  # the chief alone runs the others


def ship(settings: Settings, build: BuildState) -> None:
    """Exports, tests and reports. No plan lists this, since it is done again whenever its files are missing."""
    runs, glossary = [build.path(state.RUN)], settings.config.glossary
    if not build.exports:
        build.doing = "exporting"
        if importlib.util.find_spec("ctranslate2"):  # first, since the SavedModel marks exporting as done
            try:
                exporter.export(runs, build.path(state.CTRANSLATE_EXPORT), "best", "ctranslate2", "int8", glossary)
            except UserError as error:  # not every network is one of CTranslate2's
                log.warning("there is no CTranslate2 export: %s", error)
        exporter.export(runs, build.path(state.EXPORT), glossary=glossary)
        build.charge(state.EXPORT)
    build.doing = report.TESTING
    scores = report.score_test_sets(settings)
    build.charge(report.TESTING)
    report.write_report(build, scores, settings.verdict)
