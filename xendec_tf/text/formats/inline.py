"""XLIFF's inline elements as plain tags for a model to place, and back."""

import copy
import itertools
import re
from collections.abc import Iterator

from xendec_tf.text.formats import markup
from xendec_tf.text.formats.markup import Element

# Codes that open and close in two elements, by the closing one.
_OPENERS = {"ept": "bpt", "ex": "bx", "ec": "sc", "em": "sm"}


def _holds_text(element: Element) -> bool:
    protected = element.get("mtype") == "protected" or element.get("translate") == "no"
    return markup.name(element) in (*markup.SPANS, "mrk") and not protected


def _closers(children: list[Element]) -> dict[int, int]:
    """For each code that closes one among the same children, and in good nesting, that one's place."""
    pairs, opened = {}, []
    for place, child in enumerate(children):
        key = child.get("startRef") or child.get("rid") or child.get("id")
        if markup.name(child) in _OPENERS.values():
            opened.append((markup.name(child), key, place))
        elif opened and opened[-1][:2] == (_OPENERS.get(markup.name(child)), key):
            pairs[place] = opened.pop()[2]
    return pairs


class Tagged:
    """The content of an element as `text`, in which `<g1>...</g1>` is a span and `<x2/>` is any other code."""

    def __init__(self, element: Element) -> None:
        self._element, self._numbers = element, itertools.count(1)
        # Each tag's element, and whether what follows goes inside it (1), after it (0) or after its parent (-1).
        self._tags: dict[str, tuple[Element, int]] = {}

        self._taken = set(re.findall(r"</?[gx](\d+)/?>", "".join(element.itertext())))
        self.text = "".join(self._parts(element))
        if markup.inherited(element, markup.XML_SPACE) != "preserve":
            self.text = re.sub(r"\n[ \t]{2,}+(?=\S)", " ", self.text)  # the layout of the XML, not a line break

    def _tag(self, spelling: str, element: Element, step: int) -> str:
        self._tags[spelling] = element, step
        return spelling

    def _parts(self, element: Element) -> Iterator[str]:
        yield element.text or ""
        children = list(element)
        closers = _closers(children)
        numbers: dict[int, int] = {}
        openers = set(closers.values())
        for place, child in enumerate(children):
            if place in closers:
                yield self._tag(f"</g{numbers[closers[place]]}>", child, 0)
            else:
                number = numbers[place] = next(n for n in self._numbers if str(n) not in self._taken)
                if _holds_text(child):
                    yield self._tag(f"<g{number}>", child, 1)
                    yield from self._parts(child)
                    yield self._tag(f"</g{number}>", child, -1)
                else:
                    yield self._tag(f"<g{number}>" if place in openers else f"<x{number}/>", child, 0)
            yield child.tail or ""

    def _split(self, text: str) -> list[str]:
        return re.split(r"(</?[gx]\d+/?>)", text)

    def has_words(self) -> bool:
        return any(part.strip() for part in self._split(self.text) if part not in self._tags)

    def _is_sound(self, parts: list[str]) -> bool:
        tags, opened = [part for part in parts if part in self._tags], []
        for tag in tags:
            if tag.startswith("<g"):
                opened.append(tag[1:])
            elif tag.startswith("</") and (not opened or opened.pop() != tag[2:]):
                return False
        return sorted(tags) == sorted(self._tags)

    def replace(self, translation: str) -> None:
        """Puts a translation in place of the content. If it lost or tangled a tag, all go around it, in their order."""
        parts = self._split(markup.NOT_IN_XML.sub("", translation))
        if not self._is_sound(parts):
            source, tags = self._split(self.text), list(self._tags)
            leading = itertools.takewhile(lambda part: part in self._tags or not part.strip(), source)
            before = sum(part in self._tags for part in leading)
            parts = [*tags[:before], "".join(part for part in parts if part not in self._tags), *tags[before:]]
        parent, last = self._element, None
        parent.text, parent[:] = None, []
        for part in parts:
            if part not in self._tags:
                if last is None:
                    parent.text = (parent.text or "") + part
                else:
                    last.tail = (last.tail or "") + part
                continue
            original, step = self._tags[part]
            if step < 0:
                parent, last = parent.getparent(), parent
                continue
            last = original.makeelement(original.tag, original.attrib) if step else copy.deepcopy(original)
            last.tail = None
            parent.append(last)
            if step:
                parent, last = last, None
