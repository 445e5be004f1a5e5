"""Looks at a translation beside its source, for the faults that show without knowing either language.

The texts are raw, or both have stand-ins. Each check has the name of its doubt in `records.DOUBTS`.
"""

import collections
import functools
import itertools
import math
import re

import babel.numbers
import regex

from xendec_tf.placeholders import numbers
from xendec_tf.placeholders.stand_ins import STAND_IN, TERM, TERM_END, series
from xendec_tf.text import languages
from xendec_tf.text.vocabulary import UNWRITTEN, WORD_START

# The letters that a language takes for one of English, in Debian's catalogues. Most others are near _USUAL_LENGTH.
_LENGTHS = {"en": 1.0, "ar": 0.8, "he": 0.85, "vi": 1.0, "de": 1.2, "fr": 1.18, "es": 1.15, "it": 1.15, "nl": 1.15}
_USUAL_LENGTH = 1.08
_DENSE_SCRIPTS = (regex.compile(r"\p{Han}"), 2), (regex.compile(r"\p{Hangul}"), 1.5), (regex.compile(r"[ぁ-ー]"), 0.5)

_SPELLING = re.compile(f"(?<=[{series(TERM)}])[^{TERM_END}]{{0,60}}{TERM_END}")
_CODE = re.compile(
    r"``.{1,200}?``|`[^`\n]{1,200}`|<[^<>\n]{1,200}>"
    r"|(?<!\S)(?:[\[(]?-\S+|(?=\S{0,80}?(?:[=\\%{}$@]|\w_\w|[a-z]\.[a-z]{2}|/\w+/))\S+)"  # options, paths and the like
    r"|(?m:^)(?:[a-z][\w.-]{0,40} ){1,4}(?=\[[-<])"  # the command in a line of usage
)
_SIGN = re.compile(r"[`<=\\%{}$@_/]|\.[a-z]|(?<!\w)-")  # without one there is no code
_ACCESS_KEY = re.compile(r"\A([^_~&\n]{0,60})[_~&](?=[^_~&\n]{1,60}\Z)")
_QUOTATION = re.compile(r"""(?<!\w)["'“„«»‚‘][^"'“”„«»‚‘’\n]{1,200}["'“”«»‘’](?!\w)""")
_WORD = regex.compile(rf"[{languages.UNSPACED}]|[\pL\pM]+(?:['’-][\pL\pM]+)*|\pN+|{STAND_IN}")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\W{0,3}(?:\s|\Z)|[。！？]|\n")
_LOOP_IN_A_WORD = regex.compile(r"(\pL{2,12}?)[- ]?(?:\1[- ]?){3}")
_LOST_LETTER = regex.compile(rf"\pL{UNWRITTEN}|{UNWRITTEN}\pL")
_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[ \xa0\u202f]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*")
_IDLE_ZEROS = re.compile(r"\A00\Z|\A0+(?=\d)|\.0+\Z")
_MOST_NUMBERS = 20  # that differ, and are compared each with each
_CLOCK = re.compile(r"\d(?::|\s?h\s?)\d\d")
_DOTTED_TIME = re.compile(r"(?<![\d.,])(\d\d?)\.([0-5]\d)(?!\d)")
_PM = re.compile(r"(?<![\d:.])(\d\d?)(?:[:.]\d\d)? ?p\.?m\b", re.IGNORECASE)


class Checks:
    def __init__(self, pair: tuple[str, str], pieces: frozenset[str]) -> None:
        """`pieces` are those of the source's vocabulary. A word that is one piece is a common word, and no name."""
        self._source_lang, self._target_lang = pair
        self._pieces = pieces
        source, target = (_LENGTHS.get(languages.primary(code), _USUAL_LENGTH) for code in pair)
        self._ratio = target / source
        self._one_language = languages.same(*pair)

    def failed(self, source: str, translation: str) -> list[str]:
        """
        >>> Checks(("en", "de"), frozenset()).failed("Take 2 pills. Never take them with wine.", "Nimm 3 Pillen.")
        ['omission', 'number']
        """
        source, translation = (_ACCESS_KEY.sub(r"\1", _SPELLING.sub("", text)) for text in (source, translation))
        codes = [_CODE.findall(text) if _SIGN.search(text) else [] for text in (source, translation)]
        prose = [_CODE.sub(" ", text) if own else text for text, own in zip((source, translation), codes, strict=True)]
        words = [_WORD.findall(text) for text in prose]
        code = [_length(_WORD.findall(" ".join(own))) if own else 0 for own in codes]
        expected = self._ratio * _length(words[0]) + code[0]
        length = _length(words[1]) + code[1]
        results = {
            "omission": length < _shortest(expected, *prose),
            "untranslated": not self._one_language and self._is_copied(prose[0], *words),
            "number": self._changes_a_number(source, translation) or self._changes_a_scale(source, translation),
            "repetition": length > 2 * expected + 30 or (_loops(prose[1], words[1]) and not _loops(prose[0], words[0])),
            "letter": UNWRITTEN not in source and _LOST_LETTER.search(translation),
        }
        return [name for name, failed in results.items() if failed]

    def fullness(self, source: str, translation: str) -> float:
        """The translation's length over the expected one. A label's stays near 1, and excess earns little."""
        read, written = (_length(_WORD.findall(_SPELLING.sub("", text))) for text in (source, translation))
        return min(1.1, (written + 20) / (self._ratio * read + 20))

    def _is_copied(self, source: str, read: list[str], written: list[str]) -> bool:
        """Whether a run of the source's words stands in the translation, and is no name or quotation."""
        pairs = set(itertools.pairwise(map(str.lower, written)))
        if pairs.isdisjoint(itertools.pairwise(map(str.lower, read))):
            return False
        words = _WORD.findall(_QUOTATION.sub(" 0 ", source))
        run: list[str] = []
        for word in words:
            run = [*run[-5:], word] if run and (run[-1].lower(), word.lower()) in pairs else [word]
            plain = sum(x.islower() and len(x) > 1 for x in run)
            if plain >= 3 or (plain == 2 and len(run) > 4):
                return True
        letters = [word for word in words if word.isalpha()]
        common = sum(WORD_START + word.lower() in self._pieces and not word.isupper() for word in letters)
        is_no_name = common >= 0.7 * len(letters) or any(word.islower() and len(word) > 5 for word in letters)
        return len(letters) > 1 and is_no_name and letters == [word for word in written if word.isalpha()]

    def _changes_a_number(self, source: str, translation: str) -> bool:
        if _CLOCK.search(source) or _CLOCK.search(translation):  # 8:30 may be 8.30
            source, translation = (_DOTTED_TIME.sub(r"\1:\2", text) for text in (source, translation))
        wanted = _values(source, self._source_lang)
        if not wanted:
            return False
        found = _values(translation, self._target_lang)
        if not _names_the_evening(translation, self._target_lang):
            for hour in map(int, _PM.findall(source)):
                wanted[str(hour)] -= 1
                wanted[str(hour % 12 + 12)] += 1
        missing, extra = wanted - found, found - wanted
        if max(len(missing), len(extra)) > _MOST_NUMBERS:
            return bool(missing)
        # A date may have other marks between its parts, the 1970s may be the 70s, and 12,000 be 12 thousand.
        scaled = _scales(source, self._source_lang), _scales(translation, self._target_lang)
        alike = {x: {y for y in extra if _may_equal(x, y, scaled[0]) or _may_equal(y, x, scaled[1])} for x in missing}
        lost = [x for x in missing if x and not alike[x]]
        extra -= collections.Counter(y for own in alike.values() for y in own)
        # A small number may have become a word.
        return bool(lost) and (any(extra) or any(not x.isdecimal() or len(x) > 2 or int(x) > 12 for x in lost))

    def _changes_a_scale(self, source: str, translation: str) -> bool:
        """An English billion is no German Billion."""
        wanted = _scales(source, self._source_lang) - {3}
        found = wanted and _scales(translation, self._target_lang) - {3}
        return bool(found and found - wanted)


def _length(words: list[str]) -> float:
    """In letters. A number or a stand-in counts as a short word."""
    letters = "".join(word if word[0].isalpha() else "xx" for word in words)
    if max(letters, default="") < "\u1100":
        return len(letters)
    return len(letters) + sum(more * len(script.findall(letters)) for script, more in _DENSE_SCRIPTS)


def _shortest(expected: float, source: str, translation: str) -> float:
    """Lengths scatter with their square root (Gale and Church, 1993), so a label may shrink more than a paragraph.

    About 3% of the human translations in newstest2013 are shorter than this.
    """
    fewer_sentences = len(_SENTENCE_END.findall(translation)) < len(_SENTENCE_END.findall(source))
    fewer_commas = translation.count(",") < source.count(",")
    return (0.78 + 0.1 * fewer_sentences + 0.04 * fewer_commas) * expected - 0.8 * math.sqrt(expected)


def _loops(text: str, words: list[str]) -> bool:
    """Whether a phrase stands three times in a row, or a long word or phrase twice."""
    words = [word.lower() for word in words]
    for size in range(1, 9) if len(set(words)) < len(words) else ():
        repeated = 0  # words in a row that equal the word `size` places before
        for index in range(size, len(words)):
            repeated = repeated + 1 if words[index] == words[index - size] else 0
            if repeated >= size:
                letters = sum(len(word) for word in words[index - size + 1 : index + 1] if word.isalpha())
                if letters > 5 or (letters and repeated >= 2 * size):
                    return True
    return bool(_LOOP_IN_A_WORD.search(text))


def _values(text: str, language: str) -> collections.Counter[str]:
    """The numbers as a reader of that language takes them, each with a point before its decimals and no idle zero."""
    point, comma = numbers.separators(language) or (".", ",")
    values = collections.Counter[str]()
    for number in _DIGITS.findall(text):
        number = "".join(number.split())
        if re.fullmatch(rf"[1-9]\d{{0,2}}(?:{re.escape(comma)}\d{{3}})+(?:{re.escape(point)}\d+)?", number):
            number = number.replace(comma, "")
        values[_IDLE_ZEROS.sub("", number.replace(",", "."))] += 1
    return values


def _may_equal(short: str, long: str, scales: set[int]) -> bool:
    """`scales` are the powers of ten that words such as "thousand" may give the short one."""
    if long in ("19" + short, "20" + short) and len(short) == 2:
        return True
    if short.count(".") > 1 or long.count(".") > 1 or not short or not long:
        return short in [part.lstrip("0") for part in long.split(".")]
    return any(math.isclose(float(short) * 10**x, float(long), rel_tol=1e-14) for x in (0, *scales))


@functools.cache
def _evening(language: str) -> re.Pattern[str]:
    locale = numbers.locale_of(language)
    widths = locale.day_periods["stand-alone"].values() if locale else ()
    names = {x.split()[-1] for width in widths for key, x in width.items() if re.match("pm|after|evening|night", key)}
    return re.compile(
        "|".join([r"\d ?p\.?m\b", *(re.escape(name) for name in names if not name.isascii() or name[2:])]), re.I
    )


def _names_the_evening(text: str, language: str) -> bool:
    return bool(_evening(language).search(text))


@functools.cache
def _scale_words(language: str) -> dict[int, str]:
    """For each power of ten, the stem of its word, such as "milliar". A language that counts otherwise has none."""
    locale = numbers.locale_of(language)
    if locale is None:
        return {}
    phrases = {
        x: babel.numbers.format_compact_decimal(2 * 10**x, format_type="long", locale=locale) for x in (3, 6, 9, 12)
    }
    return {power: x.split()[1].lower()[:7] for power, x in phrases.items() if re.fullmatch(r"2\s\w{5,}", x)}


def _scales(text: str, language: str) -> set[int]:
    text = text.lower()
    return {power for power, stem in _scale_words(language).items() if stem in text}
