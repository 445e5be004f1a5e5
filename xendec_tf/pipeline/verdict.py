"""Whether a built model is fit to use, and what would make it better. The limits are rules of thumb."""

import dataclasses
from pathlib import Path

from xendec_tf.core import files
from xendec_tf.pipeline import ledger

FORMAT = 1  # of report.json
POOR, ROUGH, USABLE = "poor", "rough", "usable"

# In hundredths of the way from copying the source to a perfect score, since placeholders and names are free points.
# A model must miss both limits of a grade: BLEU is low on very short lines, and chrF in scripts of many characters.
POOR_BLEU, POOR_CHRF, ROUGH_BLEU, ROUGH_CHRF = 12, 28, 30, 50
FEW_PAIRS, FEW_PASSES, FEW_TEST_LINES = 50_000, 20, 200
MANY_DROPPED = 0.25


@dataclasses.dataclass(frozen=True)
class Evidence:
    bleu: float
    chrf: float
    copy_bleu: float
    copy_chrf: float
    test_lines: int
    validation_chrf: float | None
    pairs_read: int
    pairs_kept: int
    mono_lines: int
    passes: int  # whole ones of the last stage, over its text
    timed: bool  # whether a limit ended it, and not the validations
    still_improving: bool
    adapted: bool


def grade(found: Evidence) -> tuple[str, str]:
    """The grade, and the words that say it."""
    scores = (
        f"It scores BLEU {found.bleu:.1f} and chrF {found.chrf:.1f}, where copying the source scores "
        f"{found.copy_bleu:.1f} and {found.copy_chrf:.1f}."
    )
    bleu, chrf = _gain(found.bleu, found.copy_bleu), _gain(found.chrf, found.copy_chrf)
    if bleu < POOR_BLEU and chrf < POOR_CHRF:
        return POOR, f"This model is too poor to use: most of its translations will be wrong. {scores}"
    if bleu < ROUGH_BLEU and chrf < ROUGH_CHRF:
        return ROUGH, f"This model gives rough drafts: expect to correct most of them. {scores}"
    return USABLE, f"This model gives usable drafts of text like its test set; have a person check them. {scores}"


def _gain(score: float, of_copying: float) -> float:
    return 100 * (score - of_copying) / max(1, 100 - of_copying)


def advice(found: Evidence) -> list[str]:
    """What would help, the likeliest first. Never empty."""
    tips = []
    if found.timed and (found.passes < FEW_PASSES or found.still_improving):
        sign = (
            "validation was still improving"
            if found.still_improving
            else f"its text had been read under {FEW_PASSES} times"
        )
        tips.append(f"Give it more --minutes, or a GPU: when the time ran out, {sign}.")
    if found.validation_chrf and found.chrf < 0.75 * found.validation_chrf:
        tips.append(
            f"Train on text like the test set: the model does much better on the validation set, at chrF "
            f"{found.validation_chrf:.1f}."
        )
    if found.pairs_kept < FEW_PAIRS:
        tips.append(
            f"Add pairs, even from another field: {found.pairs_kept:,} are few. --weights keeps yours in front."
        )
        if not found.adapted:
            tips.append("Build a model from a larger corpus first, and adapt it to these pairs with --init_from.")
    if found.mono_lines < found.pairs_kept:
        tips.append("Add text in the target language with --mono, best of the kind that you will translate.")
    if found.pairs_kept < (1 - MANY_DROPPED) * found.pairs_read:
        tips.append(
            f"See why only {found.pairs_kept:,} of {found.pairs_read:,} pairs were kept; the report lists the causes."
        )
    if found.test_lines < FEW_TEST_LINES:
        tips.append(f"Give a larger --test: scores on {found.test_lines:,} lines are uncertain.")
    return tips or ["Add pairs of the kind that you will translate."]


def closing_words(folder: Path) -> str:
    """What the command prints of a finished build."""
    run, export, page = (folder / name for name in (ledger.RUN, ledger.EXPORT, ledger.PAGE))
    rows = [f"The model is in {run}, its export in {export}, and the report in {page}"]
    if (folder / ledger.FIGURES).exists():  # a cluster's other workers may not see it yet
        verdict = files.read_json(folder / ledger.FIGURES, FORMAT)["verdict"]
        poor = verdict["grade"] == POOR
        rows[:0] = ["Warning: " * poor + verdict["text"], *(f"- {tip}" for tip in verdict["advice"] if poor)]
    return "\n".join(rows)
