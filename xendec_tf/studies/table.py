"""A study's scores: a row for each trial, and then each system's means and its lead over its baseline."""

import collections
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from xendec_tf.core import files
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.evaluation.comparison import interval, p_value, resample
from xendec_tf.studies.trials import Trial, Trials
from xendec_tf.text.languages import Direction, label
from xendec_tf.text.reader import read_lines

Scores = dict[str, np.ndarray]  # by column: the score of the whole set, then those of its resamples
_LEGEND = "95% intervals: ± is over the seeds, on these sentences; (low to high) is over sentences, with these runs.\n"


def _scores(trial: Trial, direction: Direction) -> Scores:
    """Sets of one size get the same resamples, so differences are paired."""
    sides = [list(read_lines(trial.outputs[direction]))], [trial.sets[direction][1]]
    cased, lower = (Scoring(direction[1], lowercase).line_counts(*sides) for lowercase in (False, True))
    counts = {"BLEU": cased["tokenized_bleu"], "lower-cased": lower["tokenized_bleu"]}
    counts |= {"sacreBLEU": cased["sacrebleu"], "chrF": cased["chrf"]}
    return {name: np.append(counts[name].values(), resampled) for name, resampled in resample(counts).items()}


def _columns(each: dict[Direction, Scores], directions: Iterable[Direction]) -> Scores:
    """The means over these directions, and if there are several, the BLEU of each."""
    bleu = {f"BLEU {label(x)}": each[x]["BLEU"] for x in directions}
    means = {name: np.mean([each[x][name] for x in directions], 0) for name in next(iter(each.values()))}
    return means | (bleu if len(bleu) > 1 else {})


def with_intervals(values: np.ndarray) -> str:
    """The mean of `values` [seeds, 1 + resamples], with an interval by Student's t and one by the bootstrap."""
    seeds, margin = len(values), ""
    if seeds > 1:  # with t = sqrt(seeds - 1) tan(angle), the angle's density is cos(angle)^(seeds - 2)
        angles = np.linspace(0, np.pi / 2, 1_000_000)
        mass = np.cumsum(np.cos(angles) ** (seeds - 2))
        t = np.sqrt(seeds - 1) * np.tan(np.interp(0.95, mass / mass[-1], angles))
        margin = f" ± {t * values[:, 0].std(ddof=1) / np.sqrt(seeds):.2f}"
    mean = interval(values[:, 0].mean(), values[:, 1:].mean(0))
    return f"{mean['value']:.2f}{margin} ({mean['low']:.2f} to {mean['high']:.2f})"


def write(stem: Path, trials: Trials) -> str:
    """Writes STEM.md, which it returns, and its first table as STEM.json."""
    scores = {key: {direction: _scores(trial, direction) for direction in trial.sets} for key, trial in trials.items()}
    rows, groups = [], collections.defaultdict(list)
    for (name, seed), trial in trials.items():
        own, baseline, p = _columns(scores[name, seed], trial.sets), trial.system.baseline, ""
        groups[name].append(own)
        if baseline not in ("", name):
            lead = {key: own[key] - x for key, x in _columns(scores[baseline, seed], trial.sets).items()}
            groups[f"{name} minus {baseline}"].append(lead)
            p = f"{p_value(lead['BLEU'][0], lead['BLEU'][1:]):.3f}"
        cost = {"updates": trial.checkpoints.steps()[-1], "minutes": round(sum(trial.seconds().values()) / 60, 1)}
        rows.append({"system": name, "seed": seed, **{key: f"{x[0]:.2f}" for key, x in own.items()}, "p": p, **cost})
    means = [
        {"system": name, "seeds": len(each)}
        | {key: with_intervals(np.array([x[key] for x in each])) for key in each[0]}
        for name, each in groups.items()
    ]
    text = "\n".join([_markdown(rows), _markdown(means), _LEGEND])
    for suffix, content in (".md", text), (".json", json.dumps(rows, indent=1)):
        with files.taking_turns(stem.parent), files.replacing(stem.with_suffix(suffix)) as file:
            file.write(content.encode())
    return text


def _markdown(rows: list[dict[str, Any]]) -> str:
    heads = list({head: None for row in rows for head in row})
    lines = [heads, ["---"] * len(heads), *([str(row.get(x, "")).replace("|", r"\|") for x in heads] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
