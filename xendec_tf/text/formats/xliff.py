"""XLIFF 1.2 and 2, and Trados's .sdlxliff."""

from collections.abc import Iterator

from xendec_tf.text import languages
from xendec_tf.text.formats import markup
from xendec_tf.text.formats.markup import Element
from xendec_tf.text.formats.reading import Reading, Texts

UNITS = "trans-unit", "unit"
# How `filling` marks its work, in versions 1.2 and 2.
NEEDS_REVIEW, NEEDS_REVIEW_2 = "needs-review-translation", "xendec:needs-review"


def read_xliff(reading: Reading) -> Iterator[Texts]:
    return reading.choose(_segments(reading))


def codes(unit: Element, wanted: tuple[str, ...]) -> tuple[str, str]:
    """The languages that the file states. One that it leaves open is taken to be the one that we lack."""
    source = target = ""
    for outer in unit.iterancestors():
        source = source or outer.get("source-language") or outer.get("srcLang") or ""
        target = target or outer.get("target-language") or outer.get("trgLang") or ""
    if not target and (stated := next(unit.iterchildren("{*}target"), None)) is not None:
        target = markup.language(stated)
    source = source or (wanted[-1] if languages.same(target, wanted[0]) and len(wanted) == 2 else wanted[0])
    return source, target or (wanted[0] if languages.match(wanted, (source,))[-1] is not None else wanted[-1])


def is_translatable(unit: Element) -> bool:
    return markup.inherited(unit, "translate") != "no"


def parts(unit: Element) -> Iterator[tuple[Element, Element, Element | None]]:
    """Each source with its target, after the element that holds the two. A source cut into sentences goes first."""
    for holder in [unit] if markup.name(unit) == "trans-unit" else unit.iterchildren("{*}segment"):
        children = {markup.name(child): child for child in holder}
        if (source := children.get("seg-source", children.get("source"))) is not None:
            yield holder, source, children.get("target")


def sentences(element: Element) -> dict[str, Element]:
    """The segments that version 1.2 marks inside one source or target."""
    return {x.get("mid"): x for x in element.iter("{*}mrk") if x.get("mtype") == "seg"} if len(element) else {}


def is_placeholder(holder: Element, source: Element, target: Element) -> bool:
    """Tools fill a new target with a copy of the source, and say so in its state."""
    state = target.get("state") or holder.get("state")
    return state in ("new", "needs-translation", "initial") and markup.text(target) == markup.text(source)


def _segments(reading: Reading) -> Iterator[tuple[tuple[str, ...], tuple[str, str]]]:
    for unit in markup.units(reading.path, "XLIFF", ("xliff",), UNITS):
        if not is_translatable(unit):
            reading.left_out["not to be translated"] += 1
            continue
        stated = codes(unit, reading.languages)
        for holder, source, target in parts(unit):
            if target is None or is_placeholder(holder, source, target):
                yield stated, (markup.text(source), "")
            elif target.get("state") == NEEDS_REVIEW or holder.get("subState") == NEEDS_REVIEW_2:
                reading.left_out["in need of review"] += 1
            elif (marked := sentences(source)) and (translated := sentences(target)):
                for key, sentence in marked.items():
                    yield stated, (markup.text(sentence), markup.text(translated[key]) if key in translated else "")
            else:
                yield stated, (markup.text(source), markup.text(target))
