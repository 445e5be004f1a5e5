"""Paired bootstrap resampling (Koehn, 2004), through sacrebleu."""

import logging
from collections.abc import Sequence

from sacrebleu.significance import PairedTest

from xendec_tf.evaluation.bleu import Scoring

RESAMPLES = 1000


def compare(
    scoring: Scoring, baseline: Sequence[str], system: Sequence[str], references: Sequence[str]
) -> dict[str, dict[str, float]]:
    """For each metric, the baseline's score and the chance of so large a difference between equal systems."""
    logging.getLogger("sacrebleu").setLevel(logging.WARNING)
    results = {}
    for name, (metric, systems, wanted) in scoring.measures([baseline, system], references).items():
        named = list(zip(("baseline", "system"), systems, strict=True))
        _, table = PairedTest(named, {name: metric}, [wanted], "bs", RESAMPLES)()
        before, after = next(column for title, column in table.items() if title != "System")
        # sacrebleu counts only resampled differences above the real one, and so calls a tie significant.
        results[name] = {"baseline": before.score, "p_value": 1.0 if before.score == after.score else after.p_value}
    return results
