"""Turns text into what a protected model reads, and a record of all that was taken out."""

import functools
from typing import NamedTuple

from xendec_tf.text.protection import layout, table
from xendec_tf.text.protection.columns import Column, Columns, Parts
from xendec_tf.text.protection.glossary import Glossary
from xendec_tf.text.protection.table import (
    CUT,
    NAME,
    NUMBER,
    SERIES,
    SPECIFIER,
    SYMBOLS,
    TAG,
    TERM,
    WRAP,
    Protection,
    series,
    stand_in,
)

STAND_IN = f"[{series(SPECIFIER, TERM)}]"
WHOLE = 1000  # a place in a sentence is counted in thousandths of its length
HINT = 40  # the characters of a target term that the model is shown

_REST = r"(?:[^_~&\n]|& )"
# One _, ~ or & before a letter: at the start of a word, inside a word of a short label, or in brackets as in 開く(_O).
_ACCELERATOR = (
    rf"\A(?:({_REST}*)\(([_~&][A-Z])\)"
    rf"|((?:{_REST}*[^\pL\pN_~&\n{table.RESERVED}])?)([_~&])(\pL)"
    rf"|(\p{{Lu}}(?:[^_~&\n{series(SPECIFIER)}]{{0,48}}[A-Za-zÀ-ԯ])?)([_~&])(\p{{Ll}})"
    rf")({_REST}*)\z"
)


class Spans(NamedTuple):
    """One entry for each stand-in, in the order of the text."""

    values: Column  # what it stands for; for a term, the target term
    rows: Column  # its segment
    symbols: Column  # its place in SYMBOLS
    places: Column  # where it is in the segment
    recased: Column  # whether it is a term in another case than the glossary's


class Draft(NamedTuple):
    sources: Column  # what the model is to translate: one string for each segment that is `sent`
    segments: Column  # with numbered stand-ins
    rows: Column  # the text that each segment is of
    sent: Column
    capitals: Column  # whether the segment is all in capitals
    spans: Spans
    wraps: Column  # the white space of each line break inside a sentence
    wrap_rows: Column  # of those taken out of their segment
    wrap_places: Column
    accelerators: Column  # for each text: such as "_O", or ""


def find_spans(ops: Columns, strings: Column, pattern: str, protection: Protection) -> Parts:
    pieces, rows, found = ops.cut(strings, pattern)
    text = ops.has(ops.select(pieces, found), rf"\A(?:{protection.spans(table.TEXT)})\z")
    return Parts(pieces, rows, ops.put(found, found, ~text))


def places_of(ops: Columns, parts: Parts, strings: Column) -> Column:
    """How much of the rest of its string lies before each match."""
    lengths = ops.lengths(parts.pieces)
    before = ops.sums_before(lengths)
    before -= ops.take(before, ops.search(parts.rows, parts.rows))
    rest = ops.take(ops.lengths(strings), parts.rows) - lengths
    return ops.select(before * WHOLE // ops.where(rest > 0, rest, 1), parts.found)


def hide(ops: Columns, texts: Column, protection: Protection, glossary: Glossary | None = None) -> Draft:
    texts = ops.replace(ops.replace(ops.valid(texts), "\ufeff", ""), r"\x00", " ")
    parts = find_spans(ops, texts, f"{protection.spans()}|{table.OWN_MARKS}", protection)
    markup = ops.select(parts.pieces, parts.found)
    specifier, tag = (ops.has(markup, rf"\A(?:{protection.spans(kind)})\z") for kind in (SPECIFIER, TAG))
    marks = ops.where(specifier, stand_in(SPECIFIER), ops.where(tag, stand_in(TAG), stand_in(NAME)))
    texts = ops.join(ops.put(parts.pieces, parts.found, marks), parts.rows, texts)

    label = ops.has(ops.where(ops.lengths(texts) <= layout.LONG, texts, ""), _ACCELERATOR)
    accelerators = ops.replace(ops.where(label, texts, ""), _ACCELERATOR, r"\2\4\5\7\8")
    texts = ops.only(label, lambda x: ops.replace(x, _ACCELERATOR, r"\1\3\5\6\8\9"), texts)

    strings, rows, wraps = layout.segments(ops, texts, protection)
    worded = ops.has(strings, r"\pL")
    parts = ops.cut(ops.where(worded, strings, ""), WRAP)
    wrap_rows, wrap_places = ops.select(parts.rows, parts.found), places_of(ops, parts, strings)
    strings = ops.only(worded, functools.partial(_plain, ops), strings)
    capitals = ~ops.has(strings, r"[\p{Ll}\p{Lo}]")
    capitals &= ops.has(ops.where(capitals, strings, ""), r"\p{Lu}\p{Lu}")

    strings, spans = _numbered(ops, strings, markup, glossary)
    sent = ops.has(strings, r"\pL")
    sources = ops.only(capitals, functools.partial(sentence_case, ops), strings)
    if glossary:
        term = spans.symbols >= TERM * SERIES
        hints = ops.replace(ops.select(spans.values, term), rf"\A(.{{{HINT}}}).+", r"\1")
        symbols = ops.take(ops.strings(SYMBOLS), ops.select(spans.symbols, term))
        sources = ops.fill(sources, f"[{series(TERM)}]", hinted(symbols, hints))
    return Draft(
        ops.select(sources, sent), strings, rows, sent, capitals, spans, wraps, wrap_rows, wrap_places, accelerators
    )


def hinted(symbols: Column, terms: Column) -> Column:
    """The model reads the target term, so as to fit the sentence round it, but writes only the stand-in."""
    return symbols + " " + terms + table.TERM_END


def sentence_case(ops: Columns, strings: Column) -> Column:
    parts = ops.cut(strings, rf"\A([^\pL{table.RESERVED}]*)(\pL)", rf"\1{CUT}\2{CUT}")
    return ops.join(ops.where(parts.found, parts.pieces, ops.lower(parts.pieces)), parts.rows, strings)


def _plain(ops: Columns, strings: Column) -> Column:
    """One normalised line. No-break spaces become words, so that the words beside them keep their pieces."""
    for pattern, rewrite in ((WRAP, " "), ("\xa0", f" {table.NO_BREAK} "), ("\u202f", f" {table.NARROW_NO_BREAK} ")):
        strings = ops.replace(strings, pattern, rewrite)
    return ops.normalise(strings)


def _numbered(ops: Columns, strings: Column, markup: Column, glossary: Glossary | None) -> tuple[Column, Spans]:
    """Hides terms and then numbers, since a term may hold a number; and numbers the stand-ins of each kind."""
    terms = ops.strings([])
    recased = ops.lengths(terms) > 0
    if glossary:
        parts, terms, as_listed = glossary.match(ops, strings)
        strings = ops.join(ops.where(parts.found, stand_in(TERM), parts.pieces), parts.rows, strings)
        recased = ~as_listed
    parts = ops.cut(strings, f"{STAND_IN}|{table.NUMBERS}")
    found, rows = ops.select(parts.pieces, parts.found), ops.select(parts.rows, parts.found)
    kinds = ops.find([stand_in(kind) for kind in table.KINDS], found)
    kinds = ops.where(kinds < 0, NUMBER, kinds)
    symbols = kinds * SERIES + ops.rank(rows * len(table.KINDS) + kinds) % SERIES
    values = ops.put(ops.put(found, kinds <= NAME, markup), kinds >= TERM, terms)
    spans = Spans(values, rows, symbols, places_of(ops, parts, strings), ops.put(kinds < 0, kinds >= TERM, recased))
    numbered = ops.put(parts.pieces, parts.found, ops.take(ops.strings(SYMBOLS), symbols))
    return ops.join(numbered, parts.rows, strings), spans
