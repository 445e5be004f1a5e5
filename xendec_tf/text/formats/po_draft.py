"""Fills in a .po or .pot file line by line, so that a diff shows the new translations and no more."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polib
from babel.messages import plurals

from xendec_tf.core.errors import UserError
from xendec_tf.text import languages as language_codes
from xendec_tf.text.formats import po

_ARGUMENT = re.compile(r"%[^\s%a-zA-Z(]*(?:\(\w*\))?[a-zA-Z]*|\{[^{}]*\}")
_NEEDED = {"MIME-Version": "1.0", "Content-Transfer-Encoding": "8bit"}
_OPTIONAL = "Project-Id-Version", "PO-Revision-Date", "Last-Translator", "Language-Team"  # msgfmt -c asks for them


class PoDraft:
    def __init__(self, path: Path, languages: tuple[str, str]) -> None:
        catalogue, lines, self._encoding = po.load(path)
        self._bom = "\ufeff" * lines[0].startswith("\ufeff")
        self._return = "\r" * lines[0].endswith("\r")
        self._blocks = _blocks([lines[0].removeprefix("\ufeff"), *lines[1:]])
        self._header: dict[str, str] = catalogue.metadata
        stated, target = self._header.get("Language"), languages[1]
        if ".pot" in map(str.lower, path.suffixes[-2:]):
            stated = ""  # some tools put the source language in a template
        if stated and not language_codes.same(stated, target):
            raise UserError(f"{path} is a catalogue for {stated}, by its Language header, but the model gives {target}")

        self._changes = {} if stated else {"Language": language_codes.standard(target).replace("-", "_")}
        forms = po.plural_forms(self._header.get("Plural-Forms", ""))
        is_template = not stated and not any(any(entry.msgstr_plural.values()) for entry in catalogue)
        if forms is None or is_template:  # a template may come with English's rule
            self._changes["Plural-Forms"] = _plural_header(stated or target)
            forms = po.plural_forms(self._changes["Plural-Forms"])
        assert forms is not None

        blocks = [block for block in self._blocks if _find(block, "msgid") is not None]
        self._head = next((block for block in blocks if _is_header(block)), None)
        entries = [entry for entry in catalogue if not entry.obsolete and (entry.msgid or entry.msgctxt is not None)]
        blocks = [block for block in blocks if not _is_header(block)]
        if len(blocks) != len(entries) or any(_find(block, "msgstr") is None for block in blocks):
            raise UserError(f"{path} has a msgid without a msgstr; is it cut short?")
        wanted = [(block, entry, _wanted(entry, *forms)) for block, entry in zip(blocks, entries, strict=True)]
        self._open = [item for item in wanted if any(item[2].values())]
        self.texts = [text for _, _, sources in self._open for text in sources.values()]
        self.entries = len(self._open)

    def finish(self, translated: Callable[[str], str]) -> bytes:
        for block, entry, sources in self._open:
            fields = []
            for form, source in sources.items():
                text = translated(source) if source else entry.msgstr_plural[form]
                fields += _field("msgstr" if form is None else f"msgstr[{form}]", text)
            self._set_translation(block, fields)
            if "fuzzy" not in entry.flags:
                self._mark_fuzzy(block)
        charset = re.search(r"charset=([\w.:-]+)", self._header.get("Content-Type", ""))
        if charset and charset[1] != "CHARSET":
            try:
                return self._text().encode(self._encoding)
            except UnicodeEncodeError:
                pass  # the file's charset lacks a letter of the translations
        self._changes["Content-Type"] = "text/plain; charset=UTF-8"
        return self._text().encode()

    def _set_translation(self, block: list[str], fields: list[str]) -> None:
        end = max(index for index, line in enumerate(block) if line.strip()[:1] not in ("", "#")) + 1
        block[_find(block, "msgstr") : end] = [line + self._return for line in fields]

    def _mark_fuzzy(self, block: list[str]) -> None:
        start = min(x for x in (_find(block, "msgctxt"), _find(block, "msgid")) if x is not None)
        while start and block[start - 1].startswith("#|"):
            start -= 1
        for index in reversed(range(start)):
            if block[index].startswith("#~"):  # what lies above belongs to an obsolete entry
                break
            if block[index].startswith("#,"):
                block[index] = "#, fuzzy," + block[index][2:]
                return
        block.insert(start, "#, fuzzy" + self._return)

    def _text(self) -> str:
        if self._head is None:
            self._head = [line + self._return for line in ('msgid ""', 'msgstr ""', "")]
            self._blocks.insert(0, self._head)
            self._header = dict.fromkeys(_OPTIONAL, "") | _NEEDED
        if self._changes:
            header = "".join(f"{key}: {value}\n" for key, value in (self._header | self._changes).items())
            self._set_translation(self._head, _field("msgstr", header))
        return self._bom + "\n".join(line for block in self._blocks for line in block)


def _plural_header(code: str) -> str:
    """CLDR's rule. A language that it lacks gets English's."""
    regional = language_codes.standard(code).replace("-", "_")
    known = plurals.PLURALS.get(regional) or plurals.PLURALS.get(language_codes.primary(code), plurals.DEFAULT_PLURAL)
    return "nplurals={}; plural={};".format(*known)


def _blocks(lines: list[str]) -> list[list[str]]:
    """The lines of each entry, with the comments before it."""
    blocks: list[list[str]] = [[]]
    complete = False
    for line in lines:
        if complete and line.lstrip().startswith(("#", "msgctxt", "msgid")):
            blocks.append([])
            complete = False
        blocks[-1].append(line)
        complete = complete or line.lstrip().startswith("msgstr")
    return blocks


def _find(block: list[str], keyword: str) -> int | None:
    return next((index for index, line in enumerate(block) if line.lstrip().startswith(keyword)), None)


def _is_header(block: list[str]) -> bool:
    before = [line for line in block[: _find(block, "msgstr")] if not line.lstrip().startswith("#")]
    return re.fullmatch(r'\s*msgid\s*(""\s*)+', "".join(before)) is not None


def _wanted(entry: Any, count: int, form_of: list[int]) -> dict[int | None, str]:
    """For each form, the text to translate, or "" if it has a translation. None is the form of a plain entry."""
    if not entry.msgid_plural:
        return {None: "" if entry.msgstr else entry.msgid}
    if entry.msgstr_plural and all(entry.msgstr_plural.values()):
        return {}
    # Russian's form for 1 also serves 21, so it cannot come from "One file" where the plural is "%d files".
    alike = sorted(_ARGUMENT.findall(entry.msgid)) == sorted(_ARGUMENT.findall(entry.msgid_plural))
    singular = form_of[1] if form_of[1] != form_of[2] and (alike or form_of[1] not in form_of[2:]) else None
    sources = [entry.msgid if form == singular else entry.msgid_plural for form in range(count)]
    return {form: "" if entry.msgstr_plural.get(form) else source for form, source in enumerate(sources)}


def _field(keyword: str, text: str) -> list[str]:
    """A string of several lines starts with an empty one, as gettext's tools write it."""
    lines = [f'"{polib.escape(line)}"' for line in re.findall(r"[^\n]*\n|[^\n]+", text.replace("\0", ""))]
    return [f"{keyword} {lines[0]}"] if len(lines) == 1 else [f'{keyword} ""', *lines]
