"""Which row of a table is its header, and which columns or JSON keys hold the text."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import babel

from xendec_tf.formats.base import Reading, Unit, direction
from xendec_tf.text import languages

_ROLES = (
    {"source", "src", "original", "msgid", "term", "text", "sentence"},
    {"target", "tgt", "trg", "translation", "translated", "msgstr"},
)
_FILLERS = {"text", "sentence", "segment", "string", "term"}
_CODE = re.compile(r"[a-z]{2,3}(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3})){0,2}")
_LANGUAGE_COLUMN = re.compile(r"(.+?)[ _-]?(?:lang|language|locale)(?:[ _-]?code)?")
_QUALIFIED = "-x-other"  # ends the code of a heading such as `German (old)`, which so loses to `German`


def _fold(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", heading[:100]).casefold().split())


@functools.cache
def _codes(kind: str, wanted: tuple[str, ...]) -> dict[str, str]:
    """The codes of `languages`, `territories` or `scripts` by their names, in English and the wanted languages."""
    codes: dict[str, str] = {}
    for language in (*wanted, "en"):
        with contextlib.suppress(babel.UnknownLocaleError, ValueError):
            names = getattr(babel.Locale(languages.primary(language)), kind)
            codes |= {_fold(name): code for code, name in names.items()}
    return codes


def _code(text: str, wanted: tuple[str, ...]) -> str:
    if text in map(str.casefold, wanted):
        return text
    return _codes("languages", wanted).get(text) or (text if _CODE.fullmatch(text) else "")


@functools.lru_cache(1024)
def _language(heading: str, wanted: tuple[str, ...]) -> str:
    """The code that a heading such as `EN`, `translation.de`, `German - DE` or `English (Canada)` names, or ""."""
    if bracketed := re.search(r"[(\[](\w\w[-_][\w-]+)[)\]]", heading):
        return _code(bracketed[1], wanted)
    ignored = _FILLERS.union(*_ROLES)
    bare = "".join(word for word in re.split(r"([\W_])", heading) if word not in ignored)
    parts = [part.strip(" _-") for part in re.split(r"[.:/|()\[\]]| [-–] ", bare) if part.strip(" _-")]
    if not parts or not (code := _code(parts[0], wanted)):
        return ""
    for part in parts[1:]:
        if languages.same(_code(part, wanted), code):
            code = max(code, _code(part, wanted), key=len)
        elif subtag := _codes("territories", wanted).get(part) or _codes("scripts", wanted).get(part):
            code += f"-{subtag}"
        else:
            code += f"-{part}" if len(part) == 2 else _QUALIFIED
    return code


def _role(heading: str) -> int | None:
    """0 for a source, 1 for a target."""
    words = set(re.split(r"[ _.-]+", heading))
    core = words - _FILLERS or words
    return next((role for role, names in enumerate(_ROLES) if core <= names), None)


def _language_columns(headings: list[str]) -> dict[int | None, int]:
    """For each role, the column such as `source_lang` that names its language row by row."""
    named = [_LANGUAGE_COLUMN.fullmatch(heading) for heading in headings]
    return {role: index for index, name in enumerate(named) if name and (role := _role(name[1])) is not None}


def named_languages(row: Sequence[str], wanted: tuple[str, ...]) -> tuple[list[str], bool]:
    """The codes that a row's cells name, and whether another cell is a heading such as `source`."""
    codes = {heading: _language(heading, wanted) for heading in map(_fold, row)}
    has_roles = any(_role(heading) is not None for heading, code in codes.items() if not code)
    return [code for code in codes.values() if code and not code.endswith(_QUALIFIED)], has_roles


def numbered(reading: Reading) -> list[int]:
    """The indices that --columns gives, if it gives numbers."""
    return [int(number) - 1 for number in reading.columns] if all(map(str.isdecimal, reading.columns)) else []


def _candidates(reading: Reading, row: Sequence[str]) -> list[list[int]]:
    """For each text, the columns that fit it: by --columns, else by language, else by role."""
    headings = list(map(_fold, row))
    wanted = reading.languages

    def where(values: Sequence[Any], value: Any) -> list[int]:
        return [index for index, own in enumerate(values) if own == value]

    if reading.columns and not numbered(reading):
        return [where(headings, _fold(name)) for name in reading.columns]
    codes = [_language(heading, wanted) for heading in headings]
    if codes[:1] == ["id"] and any(languages.same(code, "id") for code in codes[1:]):
        codes[0] = ""  # the row's number, beside a column of Indonesian
    by_language = [[] if i is None else where(codes, codes[i]) for i in languages.match(wanted, tuple(codes))]
    roles = list(map(_role, headings))
    if len(wanted) == 2:
        return [found or where(roles, role) for role, found in enumerate(by_language)]
    if not by_language[0] and len(_language_columns(headings)) == 2:
        return [where(roles, 0), where(roles, 1)]
    return [by_language[0] or where(headings, "text") or where(headings, "sentence")]


def _names_two_sides(row: Sequence[str], wanted: tuple[str, ...]) -> bool:
    """Whether a row reads as a header of pairs in some languages, as `source,target` and `en,fr` do."""
    headings = list(map(_fold, row))
    if {0, 1} <= set(map(_role, headings)):
        return True
    codes = [_language(heading, wanted) for heading in headings if heading != "id"]
    known = {code for code in _codes("languages", wanted).values() if len(code) == 2}
    named = known & {re.split("[-_]", code)[0] for code in codes if not code.endswith(_QUALIFIED)}
    # Short words look like codes: `to` is Tongan. So one of the languages must be ours.
    ours = any(languages.same(code, language) for code in named for language in wanted)
    return ours and (len(named) > 1 or headings[0] == "id")


def find_header(reading: Reading, rows: list[list[str]]) -> int | None:
    """The lowest of a table's first rows that names the wanted columns; else the first that names others."""
    header = other = None
    widest = 0
    role_columns: set[int] = set()
    for index, row in enumerate(rows):
        width = sum(bool(cell.strip()) for cell in row)
        candidates = _candidates(reading, row)
        named = {column for columns in candidates for column in columns}
        two_sides = _names_two_sides(row, reading.languages)
        # Data may name languages too: row after row, or beside the columns that a header calls source and target.
        alike = (x for x in rows if all(x[column : column + 1] == [row[column]] for column in named))
        recurs = two_sides and any(_fold("".join(x)) != _fold("".join(row)) for x in alike)
        is_data = recurs or row in rows[:index] or not role_columns <= named
        # One cell such as `Text` may as well be data, unless it is in the first row or below narrower ones.
        if all(candidates) and not is_data and (len(candidates) == 2 or two_sides or width > widest):
            header = index
            role_columns = {column for column in named if _role(_fold(row[column])) is not None}
        elif other is None and two_sides and not all(candidates):
            other = index
        widest = max(widest, width)
    return other if header is None else header


class Columns(NamedTuple):
    texts: list[int]
    languages: list[int | None]  # for each text, the column that names its language in each row, if there is one

    def unit(self, cells: Sequence[Any], wanted: tuple[str, ...]) -> Unit:
        texts = [cells[index] for index in self.texts]
        if self.languages.count(None) == len(texts):
            return wanted, texts
        stated = ["" if index is None else _fold(str(cells[index] or "")) for index in self.languages]
        codes = [_language(name, wanted) or name for name in stated]
        return direction(codes[0], codes[1], wanted) if len(codes) == 2 else (codes[0] or wanted[0],), texts


def find_columns(reading: Reading, header: Sequence[str]) -> Columns | None:
    """Where the wanted texts stand under a header. Refuses one in which two columns fit a text."""
    candidates = [[index] for index in numbered(reading)] or _candidates(reading, header)
    if not all(candidates) or max(map(max, candidates)) >= len(header):
        return None
    for first, *others in candidates:
        if others:
            remedy = reading.advice("pick with --columns=SOURCE,TARGET", "rename one")
            raise reading.error(None, f"both {header[first]!r} and {header[others[0]]!r} could hold a text; {remedy}")
    headings = list(map(_fold, header))
    texts = [index for (index,) in candidates]
    return Columns(texts, [_language_columns(headings).get(_role(headings[index])) for index in texts])
