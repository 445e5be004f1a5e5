"""Cuts text into segments: the sentences that a model translates, and the white space and tags between them."""

from typing import NamedTuple

from xendec_tf.text.protection.columns import Column, Columns
from xendec_tf.text.protection.table import CUT, GAP, NAME, SPECIFIER, TAG, WORD, WRAP, Protection, series, stand_in

LONG = 400  # characters; a longer sentence is cut into parts of at most _PART
_PART = 240

_BREAKS = r"\t-\r\x1c-\x1f\x{85}\x{2028}\x{2029}"
_EDGE = rf"[\p{{Z}}{WRAP}]+"
_TAG, _CLOSE, _OPEN = stand_in(TAG), "\"')\\]»«”“’」』）", "\"'(\\[«»„“‘‚¿¡"
_START = rf"[{_OPEN}{_TAG}]*(?:[\p{{Lu}}\p{{Lo}}\d{series(SPECIFIER, NAME)}]|«\pZ)"
_NEW_LINE = r" *\r?\n[ \t]*"


class Segments(NamedTuple):
    strings: Column  # with a WRAP for each line break inside a sentence, and a GAP between two sentences
    rows: Column  # the text that each is of
    wraps: Column  # the white space that each WRAP stands for


def segments(ops: Columns, texts: Column, protection: Protection) -> Segments:
    """The texts have stand-ins for their spans. Joined, the segments give them back."""
    # WORD marks the places that the next rule must pass over. Here, a line that is a row of a table.
    marked = ops.replace(texts, r"(\n[ \t]*)(\S[^\n]{0,28}[^\s.](?:  |\t))", rf"\1{WORD}\2")
    wrapped = rf"([\pL,])({_NEW_LINE}|  )(\p{{Ll}})|([^\n]{{40}}[\pL,])({_NEW_LINE})(\pL)"
    parts = ops.cut(marked, wrapped, rf"\1\4{CUT}\2\5{CUT}\3\6")
    marked = ops.join(ops.where(parts.found, WRAP, parts.pieces), parts.rows, texts)

    marked = ops.replace(marked, protection.no_sentence_ends(), rf"\0{WORD}")
    ends = rf"([.!?…؟।][{_CLOSE}{_TAG}]*|[.!?]\pZ») ({_START})|([。！？]+[{_CLOSE}]*)([\pL\d{series(SPECIFIER, NAME)}])"
    marked = ops.replace(marked, ends, rf"\1\3{CUT}{GAP}{CUT}\2\4")
    marked = ops.replace(marked, rf"([.!?]{_TAG})({_TAG}*\p{{Lu}})", rf"\1{CUT}\2")
    marked = ops.replace(marked, rf"[ {_BREAKS}]{{2,}}|[{_BREAKS}]", rf"{CUT}\0{CUT}")
    strings, rows = ops.split(ops.replace(marked, WORD, ""))

    # After a comma if there is one, else after a word, else anywhere.
    part = rf".{{1,{_PART}}}\z|.{{100,{_PART}}}(?:[,;:.] |[、，])|.{{1,{_PART}}}[ {WRAP}]|.{{{_PART}}}"
    # Even spelt in bytes, what stays whole fits the longest source that search takes.
    wide = ops.has(ops.where(ops.lengths(strings) > _PART, strings, ""), r"[\p{Lo}\p{So}]")
    strings, of = ops.split(
        ops.only(wide | (ops.lengths(strings) > LONG), lambda x: ops.replace(x, part, rf"\0{CUT}"), strings)
    )
    rows = ops.take(rows, of)

    # Tags round a whole sentence, and white space at its ends, are no business of the model's.
    strings = ops.replace(strings, rf"\A([\p{{Z}}]*{_TAG}+)([^{_TAG}]+)({_TAG}+\p{{Z}}*)\z", rf"\1{CUT}\2{CUT}\3")
    strings, of = ops.split(ops.replace(strings, rf"(?:\A|\x00){_EDGE}|{_EDGE}(?:\z|\x00)", rf"{CUT}\0{CUT}"))
    filled = ops.lengths(strings) > 0
    rows = ops.select(ops.take(rows, of), filled)
    return Segments(ops.select(strings, filled), rows, ops.select(parts.pieces, parts.found))
