"""gettext's catalogues: .po, and the compiled .mo."""

import gettext
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polib

from xendec_tf.core.errors import UserError
from xendec_tf.text import languages, reader
from xendec_tf.text.formats.reading import UNTRANSLATED, Reading, Texts

_COUNTS = range(200)  # enough to meet each plural form that is in ordinary use


class _Source(str):
    """polib would also break lines at form feeds and U+2028."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def load(path: Path) -> tuple[Any, list[str], str]:
    """A .po file's entries, its lines as they stand, and its encoding."""
    with reader.open_bytes(path) as file:
        content = file.read()
    encoding = polib.detect_encoding(content)
    try:
        lines = content.decode(encoding).split("\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not {encoding} text; the header must name the file's charset") from None
    except LookupError:
        raise UserError(f"{path}: the header's charset, {encoding}, is no text encoding") from None
    plain = [_plain(path, number, line) for number, line in enumerate(lines, 1)]
    while plain and plain[-1][:1] in ("", "#"):  # polib would lose the entry before a closing comment
        plain.pop()
    try:
        return polib.pofile(_Source("\n".join(plain) + "\n"), encoding=encoding), lines, encoding
    except OSError as error:
        line = re.findall(r"\(line (\d+)\)", str(error))[-1]
        raise UserError(f"{path}, line {line}: not the syntax of a gettext catalogue") from None


def _plain(path: Path, number: int, line: str) -> str:
    """A line in the part of gettext's syntax that polib reads rightly."""
    line = line.removeprefix("\ufeff").strip()
    if "\r" in line or "\0" in line:
        cause = "it holds a NUL; UTF-16?" if "\0" in line else reader.BARE_RETURNS
        raise UserError(f"{path}, line {number}: {cause}")
    if line.startswith("#"):
        return "#, " + line[2:] if line.startswith("#,") else line if line.startswith("#~ ") else ""
    if line and not re.fullmatch(r'[\w\[\]]*\s*"(?:[^"\\]++|\\.)*+"', line):
        raise UserError(f"{path}, line {number}: not the syntax of a gettext catalogue, or cut short")
    return re.sub(r"\\(\\|a|0[0-3][0-7])", _control_character, line)


def _control_character(escape: re.Match[str]) -> str:
    code = escape[1]
    return escape[0] if code in ("\\", "000") else polib.escape("\a" if code == "a" else chr(int(code, 8)))


def plural_forms(header: str) -> tuple[int, list[int]] | None:
    """From a Plural-Forms header, the number of forms, and the form that each count takes."""
    try:
        number, rule = re.findall(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", header)[0]
        return int(number), list(map(gettext.c2py(rule.strip()), _COUNTS))
    except (IndexError, ValueError, ZeroDivisionError):
        return None


def read_po(reading: Reading) -> Iterator[Texts]:
    return _entries(reading, load(reading.path)[0])


def read_mo(reading: Reading) -> Iterator[Texts]:
    with reader.open_bytes(reading.path) as file:
        content = file.read()
    if not content.endswith(b"\0"):
        raise reading.fault(None, "not a whole .mo catalogue: its last string has no end")
    try:
        catalogue = polib.mofile(content)
    except (OSError, struct.error, UnicodeDecodeError, LookupError) as error:
        raise reading.fault(None, f"not a whole .mo catalogue ({error})") from None
    return _entries(reading, catalogue)


def _codes(reading: Reading, header: dict[str, str]) -> tuple[str, str]:
    """The languages of msgid and msgstr. By custom the first is English, and a header names only the second."""
    source, target, wanted = header.get("X-Source-Language", ""), header.get("Language", ""), reading.languages
    if not target:
        target = next((code for code in reversed(wanted) if not languages.same(code, source or "en")), wanted[-1])
    if source in ("", "C") and len(wanted) == 2 and languages.same(target, wanted[1]):
        if not languages.same(wanted[0], "en"):
            reading.warnings.append(f"{reading.path} does not say what language its msgids are in; read as {wanted[0]}")
        return wanted[0], target
    return "en" if source in ("", "C") else source, target


def _entries(reading: Reading, catalogue: Any) -> Iterator[Texts]:
    places = languages.places(reading.languages, codes := _codes(reading, catalogue.metadata))
    if places is None:
        raise reading.lacking(codes)
    forms = plural_forms(catalogue.metadata.get("Plural-Forms", ""))
    for entry in catalogue:
        if entry.obsolete or not entry.msgid:
            continue
        fuzzy = "fuzzy" in getattr(entry, "flags", ())
        for pair in _pairs(entry, forms[1] if forms else [1, 0, 1]):
            texts = tuple([pair[place] for place in places])
            if not all(texts):
                reading.left_out[UNTRANSLATED] += 1
            elif fuzzy and 1 in places:
                reading.left_out["fuzzy"] += 1
            else:
                yield texts


def _pairs(entry: Any, form_of: list[int]) -> list[tuple[str, str]]:
    """The singular with the form for one thing, and the plural with the form that most counts take."""
    if not entry.msgid_plural:
        return [(entry.msgid, entry.msgstr)]
    forms = entry.msgstr_plural
    many = max(sorted(set(form_of[2:])), key=form_of[2:].count) if len(forms) > 1 else 0
    return [(entry.msgid, forms.get(form_of[1], "")), (entry.msgid_plural, forms.get(many, ""))]
