"""What differs from language to language in letters: their case, and those that a model has no piece for."""

import functools
from collections.abc import Sequence

from xendec_tf.placeholders.stand_ins import RESERVED
from xendec_tf.placeholders.string_ops import CUT, Mask, StringOps, Strings
from xendec_tf.text import languages
from xendec_tf.text.vocabulary import UNWRITTEN

_DOTLESS_I = {"tr", "az", "crh", "tt"}  # I is the capital of ı, and İ that of i

# T5 writes <unk> for these letters of German and French. The letters round it tell which one it means.
_FIRST = rf"(\A|[^\pL{UNWRITTEN}]){UNWRITTEN}"
_MISSING_LETTERS = {
    "de": (
        (rf"{_FIRST}(ff|fe|ft|ko|ku|rt|s[et][erl]|se|de|dem|dip|l(?:[^t]|t[aeu][np]|\z))", r"\1Ö\2"),
        (rf"{_FIRST}(\p{{Ll}})", r"\1Ä\2"),
    ),
    "fr": (
        (rf"(\A|[.!?:] |[«(] ?){UNWRITTEN}( )", r"\1À\2"),
        (rf"{_FIRST}(tre|tes)", r"\1Ê\2"),
        (rf"{_FIRST}(a\b)", r"\1Ç\2"),
        (rf"{_FIRST}(g[eé])", r"\1Â\2"),
        (rf"\A{UNWRITTEN}(u|il)", r"Œ\1"),
        (rf"{UNWRITTEN}(u|il|tus|tal|so|d[èi]|no|cu)", r"œ\1"),
        (rf"([ao]){UNWRITTEN}(l)", r"\1ë\2"),
        (rf"(gu){UNWRITTEN}(s?(?:\PL|\z))", r"\1ë\2"),
        (rf"([aou]){UNWRITTEN}", r"\1ï"),
    ),
}


def lower(ops: StringOps, strings: Strings, language: str) -> Strings:
    return ops.lower(_if_dotless(ops, strings, language, ("I", "ı"), ("İ", "i")))


def upper(ops: StringOps, strings: Strings, language: str) -> Strings:
    return ops.upper(_if_dotless(ops, strings, language, ("i", "İ")))


def _if_dotless(ops: StringOps, strings: Strings, language: str, *rules: tuple[str, str]) -> Strings:
    def is_dotless(code: str) -> bool:
        return languages.primary(code) in _DOTLESS_I

    return ops.switch(lambda x: ops.rewrite(strings, *rules) if is_dotless(x) else strings, language, key=is_dotless)


def capitalise(ops: StringOps, strings: Strings, language: str) -> Strings:
    return upper(ops, ops.replace(strings, r"\A(.).*", r"\1"), language) + ops.replace(strings, r"\A.", "")


def is_acronym(ops: StringOps, strings: Strings, words: Sequence[str]) -> Mask:
    """Of strings in capitals: whether each is one word, which has no vowel, or is short and not among `words`."""
    short = ops.matches(strings, r"\PL*\pL{2,5}\PL*")
    known = ops.index(words, ops.lower(ops.replace(strings, r"\PL+", ""))) >= 0
    return (short & ~known) | ops.matches(strings, r"\PL*[B-DF-HJ-NP-TV-XZ]+\PL*")


def sentence_case(ops: StringOps, strings: Strings, language: str) -> Strings:
    parts = ops.cut(strings, rf"\A([^\pL{RESERVED}]*)(\pL)", rf"\1{CUT}\2{CUT}")
    return ops.join(ops.where(parts.found, parts.pieces, lower(ops, parts.pieces, language)), parts.rows, strings)


def restore(ops: StringOps, outputs: Strings, language: str) -> Strings:
    """With the letter that spelling allows in place of each UNWRITTEN, where that is known.

    >>> ops = StringOps()
    >>> restore(ops, ops.strings([f"{UNWRITTEN}ffnungszeiten der {UNWRITTEN}rzte"]), "de").tolist()
    ['Öffnungszeiten der Ärzte']
    """

    def restored(strings: Strings, code: str) -> Strings:
        rules = _MISSING_LETTERS.get(languages.primary(code), ())
        return ops.rewrite(strings, (f"{UNWRITTEN}+", UNWRITTEN), *rules)

    lacking = ops.has(outputs, UNWRITTEN)
    return ops.apply_where(lacking, lambda x: ops.switch(functools.partial(restored, x), language), outputs)
