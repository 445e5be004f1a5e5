"""A build's report: its scores, text, plan and curves, and whether the model is fit to use."""

import dataclasses
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xendec_tf.autobuild import baseline, state
from xendec_tf.autobuild.settings import Settings, Verdict
from xendec_tf.autobuild.state import BuildState
from xendec_tf.core import files
from xendec_tf.core.records import DOUBTS, count_doubts
from xendec_tf.data.config import MAX_ROW_LENGTH
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.filters import REASONS
from xendec_tf.data.sampler import too_long
from xendec_tf.evaluation import report, sets
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.evaluation.comparison import BETTER, UNCLEAR, WORSE, Assessment, System
from xendec_tf.inference.translator import Translator
from xendec_tf.storage import export_folder, metrics, run_folder
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages

FORMAT = 1  # of report.json
TESTING = "testing"

_CURVES = "loss", "validation_loss", "validation_bleu", "validation_chrf"
_MOST_POINTS = 200
_EXAMPLES = 20
_PARTS = {"parallel": "Training pairs", "mono": "Monolingual text", "backtranslated": "Back-translated pairs"}


class Score(NamedTuple):
    bleu: float
    chrf: float

    @classmethod
    def of(cls, system: dict[str, Any]) -> "Score":
        return cls(system["scores"]["sacrebleu"]["value"], system["scores"]["chrf"]["value"])

    def __str__(self) -> str:
        return f"BLEU {self.bleu:.1f} and chrF {self.chrf:.1f}"


def _gains(model: Score, copy: Score) -> Score:
    """In hundredths of the way from copying the source to a perfect score."""
    return Score(*(100 * (own - free) / max(1, 100 - free) for own, free in zip(model, copy, strict=True)))


def grade_model(limits: Verdict, model: Score, copy: Score, beats_copying: bool = True) -> tuple[str, str]:
    """The grade, and the words that say it. `beats_copying` is whether the test set shows that beyond chance."""
    bleu, chrf = _gains(model, copy)
    scores = f"It scores {model}, where copying the source scores {copy}."
    if model.bleu == 0:
        scores += " BLEU is 0 until four words in a row are right, so chrF decides."
    if bleu < limits.poor[0] and chrf < limits.poor[1]:
        return "poor", f"This model is too poor to use: most of its translations will be wrong. {scores}"
    if not beats_copying:
        return "unknown", f"The test set is too small to tell this model from copying the source. {scores}"
    if bleu < limits.rough[0] and chrf < limits.rough[1]:
        return "rough", f"This model gives rough drafts: expect to correct most of them. {scores}"
    return "usable", f"This model gives usable drafts of text like its test set; have a person check them. {scores}"


def _verdict(limits: Verdict, figures: dict[str, Any]) -> tuple[str, str]:
    """It calls a system better only where the report's table of scores does."""
    model, copy, *starts = figures["overall"]["systems"]

    def metrics_where(verdict: str, other: dict[str, Any]) -> str:
        return ", ".join(
            x["title"] for name, x in figures["metrics"].items() if other["lead"][name]["verdict"] == verdict
        )

    grade, text = grade_model(limits, Score.of(model), Score.of(copy), bool(metrics_where(BETTER, copy)))
    for start in starts:
        better, worse = metrics_where(BETTER, start), metrics_where(WORSE, start)
        text += f" The starting model scores {Score.of(start)}."
        if better:
            text += f" This one improves on it in {better}" + (f", but is worse in {worse}." if worse else ".")
        else:
            text += f" Use the starting model: it is better in {worse}." if worse else f" The two are {UNCLEAR} apart."
    return grade, text + (_general_ability(limits, figures["general"]) if "general" in figures else "")


def _general_ability(limits: Verdict, general: dict[str, Any] | None) -> str:
    if general is None:
        return " What it lost on general text is not measured, which takes a known direction from English."
    agreement, (high, low) = general["agreement"], limits.agreement
    lost = "little" if agreement >= high else "some" if agreement >= low else "much"
    return (
        f" On {general['lines']} general sentences it agrees with the starting model at chrF {agreement:.1f} of 100, "
        f"so {lost} of what that did with other text has changed."
    )


def advice(limits: Verdict, figures: dict[str, Any], chrf: float, rows: list[dict[str, Any]]) -> Iterator[str]:
    """What would help, the likeliest first. `chrf` is the test set's, and `rows` are the last run's metrics."""
    validations = [row for row in rows if "validation_loss" in row]
    losses = [row["validation_loss"] for row in validations]
    ended_by = next(x for x in figures["stages"] if x["name"] == state.RUN).get("ended_by")
    if ended_by is None:
        yield "Give it more --minutes, or a GPU: there was no time to train."
    elif ended_by == "minutes":
        if len(losses) > 1 and losses[-1] < min(losses[:-1]):
            yield "Give it more --minutes, or a GPU: when the time ran out, validation was still improving."
        elif all(row.get("epoch", 0) < limits.few_passes for row in rows):
            yield f"Give it more --minutes, or a GPU: it had time to read its text under {limits.few_passes} times."
    if chrf < 0.75 * (best := max((row["validation_chrf"] for row in validations), default=0)):
        yield f"Train on text like the test set: the model does much better on the validation set, at chrF {best:.1f}."
    parts = {part["name"]: part for part in figures["text"]["parts"]}
    read, kept = parts["parallel"]["read"], parts["parallel"]["kept"]
    if kept < limits.few_pairs:
        yield f"Add pairs, even from another field: {kept:,} are few. --weights keeps yours in front."
        if "init_from" not in figures["order"]:
            yield "Build a model from a larger corpus first, and adapt it to these pairs with --init_from."
    if parts.get(f"mono_{figures['target']['language']}", parts.get("mono", {})).get("kept", 0) < kept:
        yield "Add text in the target language with --mono, best of the kind that you will translate."
    if kept < limits.few_kept * read:
        yield f"See why only {kept:,} of {read:,} pairs were kept; the report lists the causes."
    if (lines := figures["overall"]["lines"]) < limits.few_test_lines:
        yield f"Give a larger --test: scores on {lines:,} lines are uncertain."


def summary(folder: Path) -> str:
    """What the command prints of a finished build."""
    run, export, page = (folder / name for name in (state.RUN, state.EXPORT, state.PAGE))
    small = folder / state.CTRANSLATE_EXPORT
    exports = f"its exports in {export} and {small}" if export_folder.versions(small) else f"its export in {export}"
    places = f"The model is in {run}, {exports}, and the report in {page}"
    if not (folder / state.FIGURES).exists():  # a cluster's other workers may not see it yet
        return places
    figures = files.read_json(folder / state.FIGURES, FORMAT)
    verdict = figures["verdict"]
    each = [f"{x['name']}: {Score.of(x['systems'][0])}" for x in figures.get("directions", ()) if "systems" in x]
    if verdict["grade"] == "poor":
        return "\n".join([*each, f"Warning: {verdict['text']}", *(f"- {tip}" for tip in verdict["advice"]), places])
    return "\n".join([*each, verdict["text"], places])


def score_test_sets(settings: Settings) -> dict[str, Any]:
    """Scores the model as it ships, glossary included, beside copying the source and any model that it started from.

    With several directions, the figures are those of the weakest, and "directions" has a summary of each.
    """
    folder = settings.config.output_dir
    exports = export_folder.versions(folder / state.CTRANSLATE_EXPORT)
    models = Translator.load_all(exports[-1] if exports else folder / state.RUN)
    corpus = Corpus(folder / state.PREPARED)
    each = {x: _score(settings, model) for x, model in models.items() if corpus.towards(*x).manifest["sets"]}
    if not corpus.is_multilingual:
        return each.popitem()[1]
    rows = []
    for direction in models:
        row: dict[str, Any] = {"name": " to ".join(direction), "has_pairs": direction not in corpus.unseen}
        if own := each.get(direction):
            row |= {"grade": _verdict(settings.verdict, own)[0], "doubts": own["doubts"]["lines"]}
            row |= {"general": own.get("general"), **own["overall"], "name": row["name"]}
        rows.append(row)
    weakest = min(each.values(), key=lambda own: _gains(*map(Score.of, own["overall"]["systems"][:2])).chrf)
    return weakest | {"directions": rows}


def _score(settings: Settings, model: Translator) -> dict[str, Any]:
    config, direction = settings.config, (model.source_lang, model.target_lang)
    run = Run.open(config.output_dir / state.RUN)
    text = sets.from_prepared(config.output_dir / state.PREPARED, direction)
    terms = config.terms()[languages.choose(config.directions, *direction)]
    sources = text.sources or []
    found = model.translate_with_details(sources, glossary=terms, catalogue=text.catalogue, scored=False)
    tally = dataclasses.asdict(model.tally)
    systems = [System("model", [x.text for x in found]), System("source copied", sources)]
    scoring, general = Scoring(text.target_lang), dict[str, Any]()
    if config.origin and not run.weights_only:
        before = baseline.translations(settings)[languages.label(direction)]
        systems.append(System("starting model", before["test"]))
        general["general"] = None
        if was := before.get(baseline.MEASURED):
            now = model.translate(baseline.general_sentences(baseline.MEASURED), glossary=terms)
            general["general"] = {"lines": len(now), "agreement": scoring.scores(now, was)["chrf"]}
    figures = report.collect(Assessment(text, systems, scoring)) | general
    lines = sorted(random.Random(0).sample(range(len(sources)), min(_EXAMPLES, len(sources))))
    columns = {"source": sources, "reference": text.references[0]}
    columns |= {system.name: list(system.translations) for system in systems if system.name != "source copied"}
    examples = [{name: x[line] for name, x in columns.items()} | {"doubts": found[line].doubts} for line in lines]
    counts = count_doubts(found)
    doubts = {"lines": counts[""], "kinds": {name: counts[name] for name in DOUBTS if counts[name]}}
    return figures | {"spans": tally, "doubts": doubts, "examples": examples}


def write_report(build: BuildState, scores: dict[str, Any], limits: Verdict) -> None:
    folder = Path(build.folder)
    runs = [stage.folder for stage in build.plan.stages if stage.kind == state.TRAIN]
    rows = {name: list(metrics.rows(folder / name / metrics.FILE_NAME)) for name in runs}
    purposes = {
        state.PREPARED: "Starts, measures the machine, and reads, cleans and encodes the text.",
        **{stage.name: stage.purpose for stage in build.plan.stages},
        state.EXPORT: "Writes the SavedModel.",
        TESTING: "Translates and scores the test set.",
    }
    figures = scores | {
        "format": FORMAT,
        "order": {name: value for name, value in build.flags.items() if value},
        "seconds": build.seconds,
        "text": _text(folder),
        "plan": [dataclasses.asdict(decision) for decision in build.plan.decisions],
        "stages": [
            {"name": x, "purpose": purposes[x], "seconds": y.seconds, **y.figures} for x, y in build.progress.items()
        ],
        "gin": {name: (folder / name / run_folder.CONFIG).read_text(encoding="utf-8") for name in runs},
        "curves": _curves(rows),
    }
    grade, text = _verdict(limits, scores)
    if directions := scores.get("directions"):
        weakest = f"{scores['source']['language']} to {scores['target']['language']}"
        text = f"The weakest direction is {weakest}, and this verdict is on that one. {text}"
        if unseen := [x["name"] for x in directions if not x["has_pairs"]]:
            text += f" No pair shows {', '.join(unseen)}."
    if not runs:
        text += " It is the starting model as it was: there was no time to train."
    tips = list(advice(limits, figures, Score.of(scores["overall"]["systems"][0]).chrf, rows.get(state.RUN, [])))
    figures["verdict"] = {"grade": grade, "text": text, "advice": tips or ["Add pairs like those you will translate."]}
    page = report.render(figures | {"doubt_words": DOUBTS}, "build.html", Path(__file__).with_name("templates"))
    with files.replacing(folder / state.PAGE) as file:
        file.write(page.encode(errors="replace"))
    files.write_json(folder / state.FIGURES, figures)


def _text(folder: Path) -> dict[str, Any]:
    """What was read, and what of it was trained on."""
    corpus = Corpus(folder / state.PREPARED)
    manifest = corpus.manifest
    run = Run.open(folder / state.RUN)
    row_length = int(run.number("Batching.row_length", MAX_ROW_LENGTH))
    parts = []
    for name, part in manifest["parts"].items():
        kind, _, language = name.partition("_")
        dropped = {REASONS[why]: count for why, count in part["dropped"].items() if count}
        if kind != "mono" and (count := len(too_long(corpus.part(kind), row_length))):
            dropped[f"sentences longer than Batching.row_length ({row_length})"] = count
        title = f"{_PARTS[kind]} ({language})" if kind == "mono" and language else _PARTS[kind]
        if kind == "backtranslated" and run.origin:  # which never back-translates
            title = "General sentences, replayed"
        kept = max(0, part["read"] - sum(dropped.values()))
        parts.append({"name": name, "title": title, "read": part["read"], "kept": kept, "dropped": dropped})
    sizes = {x: {"lines": lines, "held_out": x in manifest["held_out"]} for x, lines in manifest["sets"].items()}
    return {"parts": parts, "sets": sizes, "files": manifest["files"], "cleaned": manifest["clean"]}


def _curves(rows: dict[str, list[dict[str, Any]]]) -> dict[str, list[dict[str, Any]]]:
    """For each figure, a series for each run. Updates count on from one run to the next."""
    curves: dict[str, list[dict[str, Any]]] = {name: [] for name in _CURVES}
    before = 0
    for run, own in rows.items():
        for name in _CURVES:
            points = [{"x": before + x["step"], "value": x[name]} for x in own if math.isfinite(x.get(name, math.nan))]
            curves[name].append({"name": run, "points": points[:: math.ceil(len(points) / _MOST_POINTS) or 1]})
        before += max((row["step"] for row in own), default=0)
    return curves
