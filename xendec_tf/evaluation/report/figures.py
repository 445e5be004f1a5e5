"""All that a report shows, as data that `json.dumps` takes. docs/evaluation.md lists the keys."""

import bisect
import collections
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xendec_tf.evaluation import significance
from xendec_tf.evaluation.assessment import Assessment, digits
from xendec_tf.evaluation.report import differences
from xendec_tf.text import languages

FORMAT = 1
EXAMPLES = 10

_LENGTH_GROUPS, _LEAST_IN_GROUP = 6, 20
_NAME_LENGTH = 18
_TITLES = {
    "sacrebleu": "BLEU",
    "chrf": "chrF",
    "tokenized_bleu": "Tokenized BLEU",
    "bleurt": "BLEURT",
    "yisi": "YiSi-1",
    "yisi_contextual": "YiSi-1, contextual",
}


def collect(assessment: Assessment) -> dict[str, Any]:
    text, tallies = assessment.text, assessment.tallies
    short = short_names([*(system.name for system in assessment.systems), *text.parts])
    return {
        "format": FORMAT,
        "set": text.label,
        "source": _side(text.source_lang, text.sources or []),
        "target": _side(text.target_lang, text.references[0]),
        "references": len(text.references),
        "resamples": significance.RESAMPLES,
        "systems": [short[system.name] for system in assessment.systems],
        "full_names": {own: name for name, own in short.items() if own != name},
        "metrics": {
            name: {"title": title, "signature": tallies[name].signature, "digits": digits(name)}
            for name, title in _TITLES.items()
            if name in tallies
        },
        "warnings": assessment.warnings,
        "overall": assessment.group(text.label, range(len(text))),
        "by_set": [assessment.group(short[name], lines) for name, lines in text.parts.items()],
        "by_length": _by_length(assessment),
        "sentences": _sentences(assessment, short),
    }


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Long paths lose their first folders, as far as that keeps them apart. An ensemble's are joined by a plus."""

    def tail(path: str, least: int) -> str:
        pieces = path.split("/")
        while len(pieces) > least and len("/".join(pieces)) > _NAME_LENGTH:
            del pieces[0]
        return "/".join(pieces)

    for least in itertools.count(1):
        short = {name: " + ".join(tail(path, least) for path in name.split(" + ")) for name in names}
        if len(set(short.values())) == len(short):
            break
    return short


def _side(language: str, lines: Sequence[str]) -> dict[str, str]:
    """The direction comes from the letters: a code may not tell it, and a line may start with a Latin name."""
    kinds = collections.Counter(unicodedata.bidirectional(x) for line in lines[:1000] for x in line[:200])
    return {"language": language, "direction": "rtl" if 2 * (kinds["R"] + kinds["AL"]) > kinds["L"] else "ltr"}


def _by_length(assessment: Assessment) -> dict[str, Any]:
    """Groups of about equal size, so that their intervals are alike for one-word labels and for paragraphs."""
    text = assessment.text
    side, lines, language = "reference", text.references[0], text.target_lang
    if text.sources is not None:
        side, lines, language = "source", text.sources, text.source_lang
    unspaced = bool(language) and languages.unspaced(language)
    lengths = [len("".join(line.split())) if unspaced else len(line.split()) for line in lines]
    count = min(_LENGTH_GROUPS, len(lengths) // _LEAST_IN_GROUP)
    ordered = sorted(lengths)
    limits = [ordered[len(ordered) * n // count - 1] for n in range(1, count)]
    members = collections.defaultdict(list)
    for line, length in enumerate(lengths):
        members[bisect.bisect_left(limits, length)].append(line)
    groups = []
    for _, own in sorted(members.items()):
        low, high = min(lengths[line] for line in own), max(lengths[line] for line in own)
        groups.append(assessment.group(f"{low}–{high}" if low < high else str(low), tuple(own)))
    return {"unit": f"{side} {'characters' if unspaced else 'words'}", "groups": groups}


def _sentences(assessment: Assessment, short: dict[str, str]) -> dict[str, Any]:
    """Ranked by chrF, which unlike BLEU is sound on one short sentence. Among equals, the longer comes first."""
    text, tally = assessment.text, assessment.tallies["chrf"]
    chrf = tally.scored(tally.counts)
    texts = [text.sources or text.references[0], *text.references, *(x.translations for x in assessment.systems)]
    scored = [line for line in range(len(text)) if any(reference[line] for reference in text.references)]
    distinct = {tuple(each[line] for each in texts): line for line in reversed(scored)}.values()

    def ranked(merit: np.ndarray, lines: Iterable[int]) -> list[int]:
        return sorted(lines, key=lambda line: (-merit[line], -len(text.references[0][line]), line))

    flawed = (line for line in distinct if chrf[line, 0] < 100)
    worst = ranked(-chrf[:, 0], flawed)[: min(EXAMPLES, (len(distinct) + 1) // 2)]
    chosen = {"worst": worst, "best": ranked(chrf[:, 0], set(distinct) - set(worst))[:EXAMPLES]}
    first = assessment.systems[0].translations
    counts = {"exact": sum(any(first[line] == each[line] for each in text.references) for line in scored)}
    if len(assessment.systems) > 1:
        for name, lead in ("ahead", chrf[:, 0] - chrf[:, 1]), ("behind", chrf[:, 1] - chrf[:, 0]):
            chosen[name] = ranked(lead, (line for line in distinct if lead[line] > 0))[:EXAMPLES]
            counts[name] = int(np.sum(lead > 0))
    examples = {
        name: [_example(assessment, line, chrf[line], short) for line in lines] for name, lines in chosen.items()
    }
    return {"counts": counts, **examples}


def _example(assessment: Assessment, line: int, chrf: np.ndarray, short: dict[str, str]) -> dict[str, Any]:
    """A line with the first two systems' translations, against the reference that is nearest to the first's."""
    text = assessment.text
    given = [system.translations[line] for system in assessment.systems[:2]]

    def differing(reference: str) -> int:
        return sum(len(str(run)) for side in differences.marked(given[0], reference) for run, mark in side if mark)

    reference = min((each[line] for each in text.references if each[line]), key=differing)
    marked = [differences.marked(translation, reference) for translation in given]
    part, lines = next(
        ((short[name], own) for name, own in text.parts.items() if line in own), (None, range(len(text)))
    )
    return {
        "set": part,
        "line": line - lines.start + 1,
        "source": None if text.sources is None else differences.shortened(text.sources[line]),
        "reference": marked[0][1],
        "translations": [{"text": runs, "chrf": float(chrf[index])} for index, (runs, _) in enumerate(marked)],
    }
