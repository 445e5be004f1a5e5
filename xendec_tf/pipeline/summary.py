"""A build's report: the evaluation's figures, and beside them the text, the plan, the curves and a verdict."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

from xendec_tf.core import files
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.filters import REASONS
from xendec_tf.evaluation import sets
from xendec_tf.evaluation.assessment import Assessment, System
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.evaluation.report import figures, page
from xendec_tf.inference.api import Translator
from xendec_tf.pipeline import ledger, verdict
from xendec_tf.pipeline.ledger import Ledger
from xendec_tf.pipeline.order import BuildOrder
from xendec_tf.pipeline.plan import TRAIN
from xendec_tf.storage import metrics, run_folder

TESTING = "testing"

_CURVES = "loss", "validation_loss", "validation_bleu", "validation_chrf"
_MOST_POINTS = 200
_PARTS = {"parallel": "Training pairs", "mono": "Monolingual text", "backtranslated": "Back-translated pairs"}


class Tested(NamedTuple):
    figures: dict[str, Any]  # the evaluation's
    spans: dict[str, int]


def assess(order: BuildOrder) -> Tested:
    """Scores the model as it ships, glossary included, beside copying the source."""
    model = Translator.load(order.output_dir / ledger.RUN)
    text = sets.from_prepared(order.output_dir / ledger.PREPARED, (model.source_lang, model.target_lang))
    sources = text.sources or []
    systems = [System("model", model.translate(sources, glossary=order.glossary)), System("source copied", sources)]
    assessment = Assessment(text, systems, Scoring(text.target_lang))
    return Tested(figures.collect(assessment), dataclasses.asdict(model.tally))


def write(record: Ledger, tested: Tested) -> None:
    content = collect(record, tested)
    with files.replacing(record.folder / ledger.PAGE) as file:
        file.write(page.render(content, "build.html", Path(__file__).with_name("templates")).encode(errors="replace"))
    files.write_json(record.folder / ledger.FIGURES, content)


def collect(record: Ledger, tested: Tested) -> dict[str, Any]:
    folder, plan = record.folder, record.plan
    manifest = Corpus(folder / ledger.PREPARED).manifest
    runs = [stage.folder for stage in plan.stages if stage.kind == TRAIN]
    rows = {name: list(metrics.rows(folder / name / metrics.FILE_NAME)) for name in runs}
    evidence = _evidence(record, tested, manifest, rows[ledger.RUN])
    grade, text = verdict.grade(evidence)
    purposes = {
        ledger.PREPARED: "Starts, measures the machine, and reads, cleans and encodes the text.",
        **{stage.name: stage.purpose for stage in plan.stages},
        ledger.EXPORT: "Writes the SavedModel.",
        TESTING: "Translates and scores the test set.",
    }
    return tested.figures | {
        "format": verdict.FORMAT,
        "verdict": {"grade": grade, "text": text, "advice": verdict.advice(evidence)},
        "order": {name: x for name, x in record.order.items() if x and name != "files"},
        "seconds": record.seconds,
        "text": _text(manifest),
        "plan": [dataclasses.asdict(decision) for decision in plan.decisions],
        "stages": [
            {"name": name, "purpose": purposes[name], "seconds": account.seconds, **account.figures}
            for name, account in record.accounts.items()
        ],
        "gin": {name: (folder / name / run_folder.CONFIG).read_text(encoding="utf-8") for name in runs},
        "curves": _curves(rows),
        "spans": tested.spans,
    }


def _text(manifest: dict[str, Any]) -> dict[str, Any]:
    parts = []
    for name, part in manifest["parts"].items():
        kind = next(kind for kind in _PARTS if name.startswith(kind))
        dropped = {REASONS[why]: count for why, count in part["dropped"].items() if count}
        parts.append(
            {
                "name": name,
                "title": _PARTS[kind] + f" ({part['languages'][0]})" * (kind == "mono"),
                "read": part["read"],
                "kept": part["read"] - sum(dropped.values()),
                "dropped": dropped,
            }
        )
    held = {
        name: {"lines": lines, "held_out": name in manifest["held_out"]} for name, lines in manifest["sets"].items()
    }
    return {"parts": parts, "sets": held, "files": manifest["files"], "cleaned": manifest["clean"]}


def _curves(rows: dict[str, list[dict[str, Any]]]) -> dict[str, list[dict[str, Any]]]:
    """For each figure, a series for each run. Updates count on from one run to the next."""
    curves: dict[str, list[dict[str, Any]]] = {name: [] for name in _CURVES}
    before = 0
    for run, own in rows.items():
        for name in _CURVES:
            points = [
                {"x": before + row["step"], "value": row[name]} for row in own if math.isfinite(row.get(name, math.nan))
            ]
            curves[name].append({"name": run, "points": points[:: -(-len(points) // _MOST_POINTS) or 1]})
        before += max((row["step"] for row in own), default=0)
    return curves


def _evidence(record: Ledger, tested: Tested, manifest: dict[str, Any], rows: list[dict[str, Any]]) -> verdict.Evidence:
    overall, pairs = tested.figures["overall"], manifest["parts"]["parallel"]
    model, copy = (system["scores"] for system in overall["systems"])
    validations = [row for row in rows if "validation_loss" in row]
    losses = [row["validation_loss"] for row in validations]
    return verdict.Evidence(
        bleu=model["sacrebleu"]["value"],
        chrf=model["chrf"]["value"],
        copy_bleu=copy["sacrebleu"]["value"],
        copy_chrf=copy["chrf"]["value"],
        test_lines=overall["lines"],
        validation_chrf=max((row["validation_chrf"] for row in validations), default=None),
        pairs_read=pairs["read"],
        pairs_kept=pairs["read"] - sum(pairs["dropped"].values()),
        mono_lines=manifest["parts"].get(f"mono_{manifest['target_lang']}", {}).get("kept", 0),
        passes=max((row.get("epoch", 0) for row in rows), default=0),
        timed=record.accounts[ledger.RUN].figures["ended_by"] != "patience",
        still_improving=len(losses) > 1 and losses[-1] < min(losses[:-1]),
        adapted=bool(record.order["init_from"]),
    )
