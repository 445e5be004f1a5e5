"""BLEU under noisy input: dropped words, and words switched to the target language."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from xendec_tf.core import progress
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.inference.api import Translator

KINDS = "code_switching", "drop_words"

Links = Sequence[tuple[int, int]]
Curves = dict[str, dict[str, list[float]]]  # kind of noise, then system: BLEU at each fraction


def _chosen(words: int, eligible: Sequence[int], fraction: float, seed: Sequence[int]) -> set[int]:
    """On average `fraction` of the words. A larger fraction picks the same ones and more."""
    random = np.random.RandomState(seed)
    count = int(fraction * words + random.random_sample())
    return set(random.permutation(list(eligible))[:count].tolist())


def drop_words(source: str, fraction: float, seed: Sequence[int]) -> str:
    words = source.split()
    dropped = _chosen(len(words), range(len(words)), fraction, seed)
    return " ".join(word for index, word in enumerate(words) if index not in dropped)


def switch_code(source: str, reference: str, links: Links, fraction: float, seed: Sequence[int]) -> str:
    """Replaces source words with the reference words that they align to. A word without links stays."""
    words, translated = source.split(), reference.split()
    for index in _chosen(len(words), sorted({own for own, _ in links}), fraction, seed):
        words[index] = " ".join(translated[other] for own, other in sorted(links) if own == index)
    return " ".join(words)


def noisy_inputs(
    aligner: Translator, sources: Sequence[str], references: Sequence[str], fractions: Sequence[float], seed: int
) -> dict[tuple[str, float], list[str]]:
    """Made once, from one model's alignments, so that every system sees the same."""
    lines = list(enumerate(zip(sources, references, aligner.align(sources, references), strict=True)))
    inputs = {}
    for fraction in fractions:
        inputs["code_switching", fraction] = [switch_code(*line, fraction, (seed, number)) for number, line in lines]
        inputs["drop_words", fraction] = [drop_words(line[0], fraction, (seed, number)) for number, line in lines]
    return inputs


def measure(
    systems: Mapping[str, Translator],
    inputs: Mapping[tuple[str, float], list[str]],
    references: Sequence[str],
    scoring: Scoring,
) -> Curves:
    curves: Curves = {kind: {name: [] for name in systems} for kind in KINDS}
    for (kind, _), sources in progress.bar("robustness", inputs.items()):
        for name, system in systems.items():
            curves[kind][name].append(scoring.scores(system.translate(sources), references)["tokenized_bleu"].value)
    return curves


def table(curves: Curves, fractions: Sequence[float]) -> str:
    rows = [["noise", "system", *(f"{fraction:g}" for fraction in fractions)]]
    rows += [[kind, name, *(f"{x:.2f}" for x in scores)] for kind in curves for name, scores in curves[kind].items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def plot(curves: Curves, fractions: Sequence[float]) -> bytes:
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (kind, systems) in zip(figure.subplots(1, 2, sharey=True), curves.items(), strict=True):
        lines = [axes.plot(fractions, scores, marker="o")[0] for scores in systems.values()]
        axes.set(title=kind.replace("_", " "), xlabel="fraction of source words", ylabel="tokenized BLEU")
        axes.grid(alpha=0.3)
        for text in axes.legend(lines, list(systems)).get_texts():
            text.set_parse_math(False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return content.getvalue()
