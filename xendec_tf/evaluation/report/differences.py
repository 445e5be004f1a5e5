"""Where a translation and its reference differ."""

import difflib
import itertools

import regex

SHOWN = 1000  # characters of a sentence. Comparing is worse than quadratic, and nobody reads more

# A word is marked whole, so that joined scripts stay joined. Without spaces, the unit is a letter with its marks.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
_UNIT = regex.compile(rf"(?:(?!{_UNSPACED})(?=\w)\X)+|\X")

Runs = list[list[str | bool]]  # [text, whether it is marked]


def units(text: str) -> list[str]:
    return _UNIT.findall(text)


def shortened(text: str) -> str:
    return text if len(text) <= SHOWN else text[:SHOWN] + "…"


def marked(translation: str, reference: str) -> tuple[Runs, Runs]:
    """Both texts, with a mark on what the other lacks or has in another place."""
    sides = [units(shortened(text)) for text in (translation, reference)]
    places = [[index for index, unit in enumerate(side) if not unit.isspace()] for side in sides]
    first, second = ([side[index] for index in own] for side, own in zip(sides, places, strict=True))
    marks = [[True] * len(side) for side in sides]
    # autojunk ignores frequent units in long texts, and so keeps repetitive ones from taking cubic time.
    for *starts, size in difflib.SequenceMatcher(None, first, second, autojunk=True).get_matching_blocks():
        for start, own, flags in zip(starts, places, marks, strict=True):
            for index in own[start : start + size]:
                flags[index] = False
    return _runs(sides[0], marks[0]), _runs(sides[1], marks[1])


def _runs(side: list[str], marks: list[bool]) -> Runs:
    """A space is marked only between two marked units."""
    around = [False, *marks, False]
    flags = [around[n] and around[n + 2] if unit.isspace() else marks[n] for n, unit in enumerate(side)]
    groups = itertools.groupby(zip(side, flags, strict=True), key=lambda pair: pair[1])
    return [["".join(unit for unit, _ in group), flag] for flag, group in groups]
