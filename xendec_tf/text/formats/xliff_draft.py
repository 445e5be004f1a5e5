"""Fills in an XLIFF file."""

import codecs
import copy
import re
from collections.abc import Callable
from pathlib import Path

from lxml import etree

from xendec_tf.core.errors import UserError
from xendec_tf.text import languages as language_codes
from xendec_tf.text.formats import markup, xliff
from xendec_tf.text.formats.inline import Tagged
from xendec_tf.text.formats.markup import Element

_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class XliffDraft:
    def __init__(self, path: Path, languages: tuple[str, str]) -> None:
        self._root, self._content = markup.document(path, "XLIFF", ("xliff",))
        self._language = language_codes.standard(languages[1])
        self._open: list[Tagged] = []
        self.entries = 0
        for unit in list(self._root.iter(*(f"{{*}}{tag}" for tag in xliff.UNITS))):
            stated = xliff.codes(unit, languages)
            if not all(map(language_codes.same, stated, languages)):
                raise UserError(
                    f"{path}, line {unit.sourceline}: the file is from {stated[0]} to {stated[1]}, "
                    f"but the model translates {languages[0]} to {languages[1]}"
                )
            if xliff.is_translatable(unit):
                for holder, source, target in list(xliff.parts(unit)):
                    self._add(holder, source, target)
        self.texts = [tagged.text for tagged in self._open]

    def _add(self, holder: Element, source: Element, target: Element | None) -> None:
        """Starts each missing translation as a copy of its source."""
        if holder.get("approved") == "yes" or {"final", "signed-off"} & {holder.get("state"), _state(target)}:
            return
        if target is not None and _is_filled(target) and not xliff.is_placeholder(holder, source, target):
            marked = xliff.sentences(source)
            empty = {key: x for key, x in xliff.sentences(target).items() if key in marked and not _is_filled(x)}
            for key, sentence in empty.items():
                _copy_content(marked[key], sentence)
            blanks = list(empty.values())
        elif Tagged(source).has_words():
            target = _new_target(source) if target is None else target
            _copy_content(source, target)
            blanks = list(xliff.sentences(target).values()) or [target]
        else:
            return
        if blanks:
            self._open += filter(Tagged.has_words, map(Tagged, blanks))
            self._mark(holder, target)
            self.entries += 1

    def _mark(self, holder: Element, target: Element) -> None:
        if markup.name(holder) == "segment":
            holder.attrib.update({"state": "translated", "subState": xliff.NEEDS_REVIEW_2})
            self._root.set("trgLang", self._root.get("trgLang") or self._language)
        else:
            target.set("state", xliff.NEEDS_REVIEW)
            for file in holder.iterancestors("{*}file"):
                file.set("target-language", file.get("target-language") or self._language)

    def finish(self, translated: Callable[[str], str]) -> bytes:
        """With the file's own declaration, encoding and line ends."""
        if not self.entries:
            return self._content
        for tagged in self._open:
            tagged.replace(translated(tagged.text))
        tree = self._root.getroottree()
        encoding = next((name for bom, name in _BOMS.items() if self._content.startswith(bom)), tree.docinfo.encoding)
        old = self._content.decode(encoding)
        new = etree.tostring(tree, encoding="unicode")
        declaration = re.match(r"\ufeff?(<\?xml\s[^>]*>\s*)?", old)
        assert declaration is not None
        if "\r\n" in old:
            new = new.replace("\n", "\r\n")
        return (declaration[0] + new + old[len(old.rstrip()) :]).encode(encoding, "xmlcharrefreplace")


def _state(target: Element | None) -> str | None:
    return None if target is None else target.get("state")


def _is_filled(element: Element) -> bool:
    return any(map(str.strip, element.itertext()))


def _new_target(source: Element) -> Element:
    """After the source, and indented like it."""
    target = source.makeelement(source.tag.removesuffix(markup.name(source)) + "target")
    if space := source.get(markup.XML_SPACE):
        target.set(markup.XML_SPACE, space)
    before = source.getprevious()
    indent, target.tail = source.getparent().text if before is None else before.tail, source.tail
    source.tail = None
    source.addnext(target)
    source.tail = indent
    return target


def _copy_content(source: Element, target: Element) -> None:
    target.text, target[:] = source.text, [copy.deepcopy(child) for child in source]
