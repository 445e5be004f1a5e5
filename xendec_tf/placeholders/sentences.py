"""Cuts texts into sentences, and keeps the white space and the markup between them from the model."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import re2

from xendec_tf.placeholders.patterns import BREAKS, CLOSING, OPENING, STOPS
from xendec_tf.placeholders.rules import Rules
from xendec_tf.placeholders.stand_ins import (
    BLOCK,
    FOUND,
    GAP,
    HEADING,
    NAME,
    NUMBER,
    SPECIFIER,
    TAGS,
    WORD,
    WRAP,
    series,
)
from xendec_tf.placeholders.string_ops import AROUND, CUT, Ints, Mask, StringOps, Strings
from xendec_tf.text import languages

LONG = 400  # characters. Given more than a long sentence, a model leaves some of it out
_PART = 240  # the most characters of a long sentence's parts


def _any(words: str) -> str:
    return "|".join(words.split())


# Beyond Moses' list for the language, a full stop after one of these, or after a single letter, ends no sentence.
_ABBREVIATIONS = _any(
    "Mr Mrs Ms Dr Prof St Jr Sr Mt Fig Eq Vol vs cf approx incl resp Sept Mon Tue Thu Fri Nr Abb bzw ca inkl Mme Sra"
)
# Nor does one after these, if the next word is in lower case.
_SHORTENED = _any(
    "etc al min max no num avg sec est dept misc orig prev ref esp inc ltd co corp excl temp [^aeiouy\\PL]+"
)
# Nor one after an ordinal. These languages write it so, and an article gives it away in any text.
_DOTTED_ORDINALS = "bs cs da de et fi hr hu is lv nb no pl sk sl sr tr"
_ARTICLE = r"(?:the|am|im|ins|vom|beim|zu[mr]|bis|de[mnrs]|das|die|(?:[ms]?ein|ihr|jed)(?:e[mnrs]?)?) "
# These words have a capital only at the start of a sentence. So "the U.K. Our" is two, and "the U.K. Prime" is one.
_STARTERS = _any(
    "The This That These Those There Here It Its We Our You Your They Their He His She Her I My A An If When While"
    " Do Does Don Did Is Are Was Were Can Please Then But And Or So However Otherwise In On At For To After Before All"
    " Some What Who How Why Where Which Use See Try Go Take Click Press Enter Select Choose Check Make Keep Call Wait"
    " Let Never Only Der Die Das Er Es Wir Ein Eine Bitte Dann Le La Les Il Elle Nous Vous Ce Cette"
)
_STARTER = rf"(?:{_STARTERS})[ ,'’]"
# A single letter after one of these is its name, and no initial.
_LETTERED = _any(
    "gate plan option vitamin drive column row type class group point block terminal room appendix annex key"
)
# A line that ends in one of these goes on in the next.
_LEADING_ON = _any("the an? of and or to with for from that is are be not der die das und oder le la les de du et ou")

_SPAN = series(SPECIFIER, NUMBER)
_CLOSE = rf"[{CLOSING}{TAGS}]*"
_START = rf"[{OPENING}{TAGS}]*(?:[\p{{Lu}}\p{{Lo}}\d{series(SPECIFIER)}{series(NAME, NUMBER)}]|«\pZ)"
_ENDS = (
    rf"([.!?…]{_CLOSE}|[.!?]\pZ») ({_START})"
    rf"|([{STOPS}]{_CLOSE}) ([^\s{STOPS}{CLOSING}])"
    rf"|([。｡！？]+[{CLOSING}]*)([\pL\d{_SPAN}])"
)
_ENDS_IN_LOWER_CASE = (
    rf"""((?: [\p{{Ll}}\d'’-]+|\pL{{5}}|\d\d|[{_SPAN}]|[\pL\d{_SPAN}][)"'’”])[.!?]+[{TAGS}]*) ([{TAGS}]*\p{{Ll}})"""
)
_NEW_LINE = r" *\r?\n[ \t]*"
_EDGE = rf"[\p{{Z}}{WRAP}]+"


class Split(NamedTuple):
    strings: Strings  # with a WRAP for each line break inside a sentence, and a GAP between two sentences
    rows: Ints  # the text that each is of
    wraps: Strings  # the white space that each WRAP stands for


def split(ops: StringOps, texts: Strings, rules: Rules) -> Split:
    """The texts have stand-ins for their spans. Joined, the segments give them back.

    >>> ops, rules = StringOps(), Rules(Protection(), ("en", "de"))
    >>> found = split(ops, ops.strings(["Dr. No left. he ran\\nhome.", "milk\\neggs"]), rules)
    >>> [x.replace(GAP, "_").replace(WRAP, "/") for x in found.strings], found.rows.tolist()
    (['Dr. No left.', '_', 'he ran/home.', 'milk', '\\n', 'eggs'], [0, 0, 0, 1, 1, 1])
    """
    marked, wraps = _unwrapped(ops, texts)
    at_ends = functools.partial(_at_ends, ops, rules.languages[0], rules.protection.abbreviations, CUT + GAP + CUT)
    marked = ops.apply_where(ops.has(marked, f"[.!?…{STOPS}]."), at_ends, marked)
    strings, rows = ops.split(ops.replace(marked, rf"[ {BREAKS}]{{2,}}|[{BREAKS}]|[{BLOCK}{HEADING}]+", AROUND))

    # Even spelt in bytes, what stays whole fits the longest source that search takes.
    lengths = ops.str_len(strings)
    long = (lengths > LONG) | ops.has_in(lengths > _PART, strings, r"\p{Lo}")
    strings, of = ops.split(ops.apply_where(long, functools.partial(_in_parts, ops, _PART), strings))
    rows = ops.take(rows, of)

    # Tags round a whole sentence, an emoji at its end, and white space at its ends are no business of the model's.
    strings = ops.rewrite(
        strings,
        (rf"\A(\pZ*[{TAGS}]+)([^{TAGS}]+)([{TAGS}]+\pZ*)\z", rf"\1{CUT}\2{CUT}\3"),
        (rf"(?:\A|\x00)(?:{_EDGE}|{rules.unknown_signs})+|(?:{_EDGE}|{rules.unknown_signs})+(?:\z|\x00)", AROUND),
    )
    strings, of = ops.split(strings)
    filled = ops.str_len(strings) > 0
    return Split(ops.compress(strings, filled), ops.compress(ops.take(rows, of), filled), wraps)


def _unwrapped(ops: StringOps, texts: Strings) -> tuple[Strings, Strings]:
    """With a WRAP for each line break inside a sentence; and the white space of each."""
    broken = ops.has(texts, r"\n|  ")
    if ops.none(broken):
        return texts, texts[:0]
    # WORD marks the line breaks to pass over: before a row of a table or a new sentence, and after a heading.
    marked = ops.rewrite(
        ops.compress(texts, broken),
        (r"(\n[ \t]*)(\S[^\n]{0,28}[^\s.](?:  |\t))", rf"\1{WORD}\2"),
        (rf"(\n[ \t]*)({_STARTER})", rf"\1{WORD}\2"),
        (rf"{HEADING}[^\n]*\n", rf"\0{WORD}"),
    )
    # Lines that run on to a full stop are one sentence. Other lines are a list, unless they show that they go on.
    runs = ops.cut(marked, rf"(?:[^\n]*[\pL,{_SPAN}]{_NEW_LINE})+[^\n{WORD}]*")
    stopped = ops.has_in(runs.found, runs.pieces, rf"\n.*[.!?:…{STOPS}]")
    stopped &= ~ops.has_in(stopped, runs.pieces, r"\A(?:[^\n]{1,20}\n){2,}[^\n]*\z")  # nobody wraps text so narrowly

    def wrapped(strings: Strings, *contexts: tuple[str, str]) -> Strings:
        """FOUND marks each line break that stands between the two patterns of a context."""
        return ops.rewrite(strings, *((f"({end})({_NEW_LINE}(?:{start}))", rf"\1{FOUND}\2") for end, start in contexts))

    lower, word = r"\p{Ll}", rf"[\pL{_SPAN}]"
    long_line, leading_on = r"[^\n]{40}[\pL,]", rf" (?:{_LEADING_ON})"
    in_a_sentence = (rf"\S \S*{word}", lower), (long_line, word)
    anywhere = (f"{long_line}|{leading_on}|,", lower), (rf"[^\n]{{30}}(?:{leading_on}|,)", word)
    pieces = wrapped(ops.apply_where(stopped, lambda x: wrapped(x, *in_a_sentence), runs.pieces), *anywhere)
    marked = ops.replace(ops.join(pieces, runs.rows, marked), r"([\pL,])(  \p{Ll})", rf"\1{FOUND}\2")

    parts = ops.cut(marked, f"{FOUND}({_NEW_LINE}|  )", rf"{CUT}\1{CUT}")
    marked = ops.join(ops.where(parts.found, WRAP, parts.pieces), parts.rows, marked)
    return ops.place(texts, broken, ops.replace(marked, WORD, "")), ops.found(parts)[0]


@functools.cache
def _non_breaking_prefixes(language: str) -> str:
    """Moses' list, less its letters and numbers, and the words that are abbreviations only before a number."""
    from sacremoses.corpus import NonbreakingPrefixes  # slow to import

    words = NonbreakingPrefixes().words(languages.primary(language))
    return "|".join(re2.escape(word) for word in words if len(word) > 1 and word.isalpha() and not word.isupper())


def _at_ends(ops: StringOps, language: str, own: Sequence[str], cut: str, texts: Strings) -> Strings:
    """With `cut` in place of the space after each sentence but the last. `own` are the user's abbreviations."""
    return ops.switch(lambda code: ops.rewrite(texts, *_end_rules(code, own, cut)), language)


def _end_rules(language: str, own: Sequence[str], cut: str) -> tuple[tuple[str, str], ...]:
    always = "|".join([r"e\.g|i\.e|z\. ?B|vs|cf|Mr|Mrs|Dr", *(re2.escape(word.strip(". ")) for word in own)])
    article = "" if languages.primary(language) in _DOTTED_ORDINALS.split() else _ARTICLE
    initials = r"(?:\pL\.)*[\p{Lu}\p{Ll}]"
    usually = rf"{_ABBREVIATIONS}|{_non_breaking_prefixes(language)}|{initials}|{article}\d\d?\d?"
    before = r"(?:\A|[^\pL\pN'’.,])"
    # WORD marks a full stop for the later rules to pass over.
    return (
        (rf"{before}(?i:{usually})\.", rf"\0{WORD}"),
        (rf"{WORD}( {_STARTER})", r"\1"),
        (rf"\b((?i:{_LETTERED}) \pL\.){WORD}", r"\1"),
        (rf"{before}(?i:{always})\.", rf"\0{WORD}"),
        (rf"({before}(?i:{_SHORTENED})\.|\.\.)( \p{{Ll}})|({before}(?:No|Art|pp)\.)( [\d{_SPAN}])", rf"\1\3{WORD}\2\4"),
        (_ENDS, rf"\1\3\5{cut}\2\4\6"),
        (_ENDS_IN_LOWER_CASE, rf"\1{cut}\2"),
        (rf"([.!?][{TAGS}])([{TAGS}]*\p{{Lu}})", rf"\1{CUT}\2"),
        (WORD, ""),
    )


def _in_parts(ops: StringOps, size: int, strings: Strings) -> Strings:
    """With a CUT after at most `size` characters: after a comma if there is one, else after a word, else anywhere."""
    part = rf".{{1,{size}}}\z|.{{{size // 3},{size}}}(?:[,;:.] |[、，])|.{{1,{size}}}[ {WRAP}]|.{{{size}}}"
    return ops.replace(strings, part, rf"\0{CUT}")


def fit(
    ops: StringOps, lines: Strings, language: str, pieces: int, too_long: Callable[[Strings], Mask]
) -> tuple[Strings, Ints]:
    """Cuts lines ever more finely, until no part has more than that many pieces. Gives the parts, and their lines."""
    # The characters that fit: of common words, of single letters, and of letters that are spelt in four bytes each.
    sizes = {min(max(size, 1), _PART) for size in (3 * pieces, pieces - 3, (pieces - 6) // 4)}
    cuts = [functools.partial(_at_ends, ops, language, (), CUT)]
    cuts += [functools.partial(_in_parts, ops, size) for size in sorted(sizes, reverse=True)]
    parts, rows = lines, ops.arange(lines)
    long = ~ops.all_false(lines)
    for cut in cuts:
        long = ops.place(long, long, too_long(ops.compress(parts, long)))
        if ops.none(long):
            break
        parts, of = ops.split(ops.apply_where(long, cut, parts))
        rows = ops.take(rows, of)
        long = ops.take(long, of)
        parts = ops.apply_where(long, ops.normalise, parts)
    return parts, rows
