"""Which columns of a table, or keys of a JSON object, hold the text."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Sequence

import babel

from xendec_tf.text import languages

_ROLES = (
    {"source", "src", "original", "msgid", "term"},
    {"target", "tgt", "trg", "translation", "translated", "msgstr"},
)
_FILLERS = {"text", "sentence", "segment", "string", "term"}
_CODE = re.compile(r"[a-z]{2,3}(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3})){0,2}")


def _fold(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFC", heading[:100]).casefold().split())


@functools.cache
def _names(wanted: tuple[str, ...]) -> dict[str, str]:
    """The codes of languages by their names, in English and in each wanted language."""
    names: dict[str, str] = {}
    for code in (*wanted, "en"):
        with contextlib.suppress(babel.UnknownLocaleError, ValueError):
            names |= {_fold(name): key for key, name in babel.Locale(languages.primary(code)).languages.items()}
    return names


def _language(heading: str, wanted: tuple[str, ...]) -> str:
    """The code that a heading such as `EN`, `German`, `text_de` or `English (en-GB)` names, or ""."""
    parts = re.split(r"([ _():]+)", heading)
    rest = "".join(part for part in parts if part not in _FILLERS.union(*_ROLES)).strip(" _():")
    for text in (rest, *re.findall(r"\((\w\w[-_][\w-]+)\)", heading)):
        if text in map(str.casefold, wanted) or (_CODE.fullmatch(text) and text not in _names(wanted)):
            return text
        if text in _names(wanted):
            return _names(wanted)[text]
    name, _, region = heading.partition(" (")
    code, region = _names(wanted).get(name, ""), region.rstrip(")")
    return f"{code}-{region}" if code and len(region) == 2 else code


def _role(heading: str) -> int | None:
    words = set(re.split(r"[ _-]+", heading))
    core = words - _FILLERS or words
    return next((role for role, names in enumerate(_ROLES) if core <= names), None)


def places(headings: Sequence[str], wanted: tuple[str, ...], columns: Sequence[str] = ()) -> list[int] | None:
    """Where each wanted language stands: under its name in `columns`, its code, its name, or `source` or `target`."""
    folded = [_fold(heading) for heading in headings]
    if columns:
        names = [_fold(column) for column in columns]
        return [folded.index(name) for name in names] if set(names) <= set(folded) else None
    codes = [_language(heading, wanted) for heading in folded]
    if codes[:1] == ["id"] and any(languages.same(code, "id") for code in codes[1:]):
        codes[0] = ""  # the row's number, beside a column of Indonesian
    chosen = list(languages.match(wanted, tuple(codes)))
    for role, place in enumerate(chosen):
        if place is None:
            fitting = [_role(x) == role if len(wanted) == 2 else x in ("text", "sentence") for x in folded]
            chosen[role] = next((index for index, fits in enumerate(fitting) if fits and index not in chosen), None)
    return None if None in chosen else [place for place in chosen if place is not None]


def of_other_languages(headings: Sequence[str], wanted: tuple[str, ...]) -> bool:
    """Whether a row in which `places` finds nothing is a header all the same, as `en,fr` is for German."""
    folded = [_fold(heading) for heading in headings]
    if {0, 1} <= set(map(_role, folded)):
        return True
    known = set(_names(wanted).values())
    codes = [_language(heading, wanted) for heading in folded if heading not in ("", "id")]
    bare = [re.split("[-_]", code)[0] for code in codes]
    named = {code for code in bare if len(code) == 2 and code in known}
    # Short words look like codes: `to` is Tongan. So one of the languages must be ours.
    return len(named) + (folded[0] == "id") > 1 and any(languages.same(code, ours) for code in named for ours in wanted)
