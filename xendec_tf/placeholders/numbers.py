"""Writes quantities, dates and times of day as the target language does, so that each keeps its value."""

import functools
import re
from typing import NamedTuple

import babel
import babel.numbers
import babel.units
import re2

from xendec_tf.placeholders import spans
from xendec_tf.placeholders.spans import Hidden
from xendec_tf.placeholders.stand_ins import NUMBER, RESERVED, STAND_IN, TAGS, WORD, series
from xendec_tf.placeholders.string_ops import Mask, StringOps, Strings
from xendec_tf.text import languages

_SYMBOLS = r"%|°|[kKMGTP]i?[Bb]|[kMG]?Hz|[kcmµn]?m|[km]?g|m?[sl]|[kM]?[WV]|h|min|px|pt|dpi|fps|x|×|\p{Sc}"
_UNITS = (
    *("duration-" + x for x in ("millisecond", "second", "minute", "hour", "day", "week", "month", "year")),
    *("length-" + x for x in ("millimeter", "centimeter", "meter", "kilometer", "inch", "foot", "mile")),
    *("digital-" + x for x in ("kilobyte", "megabyte", "gigabyte", "terabyte")),
    *("mass-gram", "mass-kilogram", "mass-pound", "mass-ton", "volume-liter", "angle-degree", "concentr-percent"),
)
_MORE_UNITS = (
    "per ?cent|percentage|points?|times|units?|stars?|euros?|dollars?|(?:kilo|centi|milli)?(?:met|lit)res?|tonnes?"
)

# By its form, 3.11 may be a quantity or a version. These patterns find what stands round a list of such numbers.
_NUMBER = f"[{series(NUMBER)}]"
_LIST = rf"{_NUMBER}(?:(?:,|,? \pL{{1,3}}) {_NUMBER})*"
_LABELS = (
    "version|release|section|chapter|figure|table|clause|paragraph|article|rule|step|item|since"
    "|(?:upgrade|update|downgrade)d? (?:to|from)|(?:new|added|introduced|changed|fixed|deprecated|removed) in"
)
_LABELLED = rf"\b(?i:{_LABELS})s?(?::| is)? {_LIST}|{_LIST} (?:or|and) (?:later|newer|earlier|older)"
_AFTER_A_NAME = rf"(?: \p{{Lu}}[\pL+#]*|[{series(0, NUMBER - 1)}]) {_LIST}"
_AMOUNTS = (
    "be|is|are|was|were|by|of|about|around|approximately|than|only|just|over|under|nearly|almost|least|most|exactly"
    "|value|factor|ratio|scale|size|width|height|weight|price|total|amount|average|default|costs?"
)
_COUNTED = rf"\b(?i:{_AMOUNTS}):? {_LIST}|\b(?:at|for|has|had|have) {_LIST} (?:[a-z]{{3,}}s|children|people)\b"
_VERSION = r"\A\d+\.\d+(?:[abcz]|rc|dev|beta|[A-Z]{3,}|/[\d.]+|\+)\z"  # 3.9b, 4.2BSD, 3.8/3.9, 3.8+
# And 100,200 may be two numbers.
_TUPLE = rf"\b(?i:point|position|coordinates?|ports|colou?r|rgb)(?: is|:)? \(?{_NUMBER}"
THREE_DIGITS = r"(?:\A|[^\d.,])[1-9]\d?\d?[.,]\d{3}(?:[^\d.]|\z)"  # which one language reads as thousands

_HOUR = _MONTH = r"(?:1[0-2]|0?[1-9])"
_LATE_DAY = r"(?:1[3-9]|[23]\d)"
_YEAR = r"(?:19|20)\d\d"
_TIME = rf"{_HOUR}(?:[:.][0-5]\d(?::[0-5]\d)?)?"
HALF_DAY = r"(?: o['’]clock)?[^\pL\pN.,;:]{0,3}(?i:[ap]m\b|[ap]\.m\b)"
_UNTIL = r"(?: ?[-–] ?| (?:to|and|or|until|till) )"
_TIMES = rf"(?:(?:{_NUMBER}, )*{_NUMBER}{_UNTIL})?{_NUMBER}{HALF_DAY}"
_NO_TIME = rf"\b(?:Day|Week|Room|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? {_NUMBER}(?:,|{_UNTIL})"
HOURS = "\xa0h\xa0"  # between the hours and the minutes, in French


class Localised(NamedTuple):
    values: Strings
    unsure: Mask  # whether it was copied, though it may be a quantity that the target language writes otherwise


@functools.cache
def locale_of(language: str) -> babel.Locale | None:
    for code in (languages.standard(language), languages.primary(language)):
        try:
            return babel.Locale.parse(code, sep="-")
        except (ValueError, babel.UnknownLocaleError):
            continue
    return None


@functools.cache
def separators(language: str) -> tuple[str, str] | None:
    """What stands before the decimals, and between thousands."""
    locale = locale_of(language)
    if locale is None:
        return None
    return babel.numbers.get_decimal_symbol(locale), babel.numbers.get_group_symbol(locale)


@functools.cache
def _units(language: str) -> str:
    """A pattern for what follows a quantity, such as GB, seconds and million."""
    locale = locale_of(language)
    phrases = [babel.units.format_unit(2.5, unit, "long", locale=locale) for unit in _UNITS]
    phrases += [babel.numbers.format_compact_decimal(2 * 10**x, format_type="long", locale=locale) for x in (6, 9, 12)]
    words = sorted({re2.escape(phrase.split()[-1]) for phrase in phrases if len(phrase.split()) > 1})
    return rf"(?:{'|'.join([_SYMBOLS, _MORE_UNITS, *words])})(?:[^\pL{RESERVED}]|\z)"


def has_24_hours(pair: tuple[str, str]) -> bool:
    """Whether am and pm are turned into a time of 24 hours."""
    return languages.primary(pair[0]) == "en" and languages.primary(pair[1]) != "en"


def _clock(source: str, target: str) -> str:
    """What stands between hours and minutes where a time is turned into one of 24 hours; else ""."""
    return "" if not has_24_hours((source, target)) else HOURS if languages.primary(target) == "fr" else ":"


def without_half_days(ops: StringOps, outputs: Strings, pair: tuple[str, str]) -> Strings:
    """A model may copy the pm after a time that now has 24 hours."""
    rule = rf"({_NUMBER}) ?(?i:pm\b|[ap]\.m\b(?:\.( ))?)", r"\1\2"
    return ops.switch(lambda *x: ops.replace(outputs, *rule) if has_24_hours(x) else outputs, *pair, key=_clock)


def localise(ops: StringOps, hidden: Hidden, pair: tuple[str, str]) -> Localised:
    """The value of each of the segments' stand-ins, as the translation is to have it.

    >>> ops = StringOps()
    >>> one, two = (chr(0xEE18 + n) for n in range(2))
    >>> hidden = Hidden(ops.strings([f"Take {one} mg at {two} pm"]), ops.strings(["1,250.5", "8"]))
    >>> localise(ops, hidden, ("en", "de")).values.tolist()
    ['1.250,5', '20']
    """
    # The words round a number tell what it is, whatever tags stand between them.
    no_tag = ~ops.has(ops.found(ops.cut(hidden.strings, STAND_IN))[0], f"[{TAGS}]")
    plain = Hidden(ops.replace(hidden.strings, f"[{TAGS}]", ""), ops.compress(hidden.values, no_tag))
    values, unsure = ops.switch(lambda *x: _quantities(ops, plain, x), *pair, key=lambda a, b: (a, separators(b)))
    dated = Hidden(plain.strings, values)
    dates = ops.switch(lambda *x: _dates(ops, dated, x), *pair, key=lambda a, b: (languages.same(a, b), b))
    values = ops.switch(lambda *x: _times(ops, plain, dates.values, x), *pair, key=_clock)
    unsure |= dates.unsure
    return Localised(ops.place(hidden.values, no_tag, values), ops.place(ops.all_false(no_tag), no_tag, unsure))


def _within(ops: StringOps, strings: Strings, pattern: str) -> Mask:
    """For each stand-in, whether it is inside a match."""
    parts = ops.cut(strings, pattern)
    return ops.take(parts.found, ops.found(ops.cut(parts.pieces, STAND_IN))[1])


def _quantities(ops: StringOps, hidden: Hidden, pair: tuple[str, str]) -> Localised:
    strings, values = hidden
    source, target = map(separators, pair)
    if source is None or target is None or source == target:
        return Localised(values, ops.all_false(values))
    decimal = re2.escape(source[0])
    group = r"[\x{a0}\x{202f}]" if source[1].isspace() else re2.escape(source[1])
    separated = ops.has(values, rf"\d(?:{decimal}|{group})\d")
    if ops.none(separated):
        return Localised(values, separated)
    number = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)(?:{decimal}\d+)?"
    amount = rf"(?:[A-Z]{{0,2}}\p{{Sc}})?{number}(?:(?:{_SYMBOLS}|[\pL°]+[²³]?)(?:/\pL+)*)?"
    quantity = ops.has_in(
        separated, values, rf"\A\(?(?:\pL=|[-+−±~≈<>≤≥=]{{0,2}}){amount}(?:[-/x×±:]{amount})?\+?\)?\z"
    )
    quantity &= ~ops.has_in(quantity, values, _VERSION)
    # Copied, 1.250 would be read as a thousand and more. Copied, 2.5 is only in the wrong style.
    misleading = ops.has_in(separated, values, THREE_DIGITS) & ~ops.has_in(separated, values, r"[`{}%]|://|\A<\pL")

    is_version, may_be_version = ops.all_false(values), ops.all_false(values)
    if source[0] == ".":
        is_version, may_be_version = _versions(ops, hidden, quantity, misleading, pair[0])
    is_tuple = ops.has_in(quantity, values, r"\A\d{3},\d{3}\z") & _within(ops, strings, rf"\({_NUMBER}\)")
    is_tuple |= ops.has_in(quantity, values, r"\A\d+(?:,\d{3})+\z") & _within(ops, strings, _TUPLE)
    converted = quantity & ~is_version & ~may_be_version & ~is_tuple

    swaps = (group, WORD), (decimal, target[0]), (WORD, target[1])
    values = ops.apply_where(converted, lambda x: ops.rewrite(x, *swaps), values)
    if target[1].isspace():  # in "2012 118 800", a reader could not tell where one number ends
        values = ops.replace_in(converted & _within(ops, strings, f"{_NUMBER} {_NUMBER}"), values, target[1], "")
    return Localised(values, may_be_version | (misleading & ~converted))


def _versions(ops: StringOps, hidden: Hidden, quantity: Mask, misleading: Mask, language: str) -> tuple[Mask, Mask]:
    """Of the numbers such as 3.11: those that name something, and those of which nothing says what they are."""
    strings, values = hidden
    dotted = ops.has_in(quantity, values, r"\A\d+\.\d+(?:-[\d.]+)?\z")
    before, _ = spans.neighbours(ops, strings)
    measured = _within(ops, strings, rf"{_LIST}[ \-{RESERVED}]*{_units(language)}|{_NUMBER}{HALF_DAY}")
    measured |= (before == " ") & spans.shifted(ops, ops.has(values, r"\A[=≈]\z"), -1)
    named = _within(ops, strings, _LABELLED) | (_within(ops, strings, _AFTER_A_NAME) & ~measured)
    counted = measured | misleading | _within(ops, strings, _COUNTED) | ops.has_in(dotted, values, r"\A0\.")
    rows = ops.found(ops.cut(strings, STAND_IN))[1]
    counted = ops.take(ops.any_in(dotted & ~named & counted, rows, strings), rows)  # as both are in "0.0 to 1.0"
    return dotted & named, dotted & ~named & ~counted


def _dates(ops: StringOps, hidden: Hidden, pair: tuple[str, str]) -> Localised:
    """In the target's order, if the form tells the day from the month. 03/04/2020 does not, and is copied."""
    values = hidden.values
    locale = None if languages.same(*pair) else locale_of(pair[1])
    dated = ops.has(values, rf"\A\d\d?[./]\d\d?[./]{_YEAR}\z")
    if locale is None or ops.none(dated):
        return Localised(values, ops.all_false(values))
    dated &= ~_within(ops, hidden.strings, rf"(?i:version|release|build) {_NUMBER}")
    pattern = re.sub("\u200f|\\s*'.*", "", locale.date_formats["short"].pattern)
    form = re.sub("y+|M+|d+", lambda field: rf"\{'dMy'.index(field[0][0]) + 1}", pattern)
    month_first = ops.has_in(dated, values, rf"\A{_MONTH}/{_LATE_DAY}/")
    unsure = ops.has_in(dated, values, rf"\A{_MONTH}/{_MONTH}/")
    values = ops.replace_in(month_first, values, r"\A(\d+)/(\d+)/", r"\2/\1/")
    return Localised(ops.replace_in(dated & ~unsure, values, rf"\A(\d\d?)[./]({_MONTH})[./]({_YEAR})\z", form), unsure)


def _times(ops: StringOps, hidden: Hidden, others: Strings, pair: tuple[str, str]) -> Strings:
    """With 20 for the 8 of "8 pm", and the `others` for all else. A model often drops the pm."""
    if not has_24_hours(pair) or ops.none(ops.has(hidden.strings, _NUMBER + HALF_DAY)):
        return others
    phrases = ops.cut(hidden.strings, f"{_NO_TIME}|{_TIMES}").pieces
    phrase_of = ops.found(ops.cut(phrases, STAND_IN))[1]
    timed = ops.take(ops.matches(phrases, _TIMES), phrase_of) & ops.matches(hidden.values, rf"{_TIME}(?:-{_TIME})?")

    parts = ops.cut(ops.where(timed, hidden.values, ""), _TIME)
    times, rows = ops.found(parts)
    phrase_of = ops.take(phrase_of, rows)
    hours = ops.from_digits(ops.replace(times, r"[:.].*", "")) % 12
    # Only a phrase's last time has its am or pm. In "9 to 5 pm" the hour falls, so the clock has passed twelve.
    twelves = ops.exclusive_cumsum(ops.cast(hours > spans.shifted(ops, hours)))
    last = ops.searchsorted(phrase_of, phrase_of + 1) - 1
    in_other_half = (ops.take(twelves, last) - twelves) % 2 > 0
    pm = ops.take(ops.has(phrases, r"(?i)p\.?m\z"), phrase_of) != in_other_half

    converted = ops.to_digits(hours + 12 * ops.cast(pm)) + ops.replace(times, r"\A\d+", "")
    if _clock(*pair) == HOURS:
        converted = ops.replace(converted, r"\A(\d+)[:.](\d+)\z", rf"\1{HOURS}\2")
    return ops.where(timed, ops.rejoin(parts, converted, hidden.values), others)
