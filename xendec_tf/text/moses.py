"""Moses tokenisation, through sacremoses."""

import functools
from collections.abc import Iterable
from typing import Any

import regex

from xendec_tf.text import languages

# Moses sees a span as its first character and this letter, and so as one word.
_STAND_IN = "\u01c2"


@functools.cache
def _tools(language: str) -> tuple[Any, Any]:
    import sacremoses  # takes half a second, and most commands never need it

    code = languages.primary(language)
    return sacremoses.MosesTokenizer(code), sacremoses.MosesDetokenizer(code)


@functools.cache
def _spans(language: str) -> Any:
    """What Moses would cut up beyond repair. It takes the marks that it does not know for punctuation."""
    known_marks = "".join(regex.findall(r"\p{M}", _tools(language)[0].IsAlnum))
    patterns = (
        r"""\b(?:[a-zA-Z]{2,10}://|www\.)[^\s<>"]*[\w/=#]""",  # less the punctuation after it
        r"(?<![\w.+\-])\w[\w.+\-]*+@[\w\-]++(?:\.[\w\-]++)+",
        r"\b\d{1,2}(?::\d\d){1,2}\b",
        rf"[\p{{L}}\p{{N}}\p{{M}}][[\p{{M}}\u200c\u200d]--[{known_marks}]]+",
        _STAND_IN,
    )
    return regex.compile("|".join(patterns), regex.VERSION1)


def tokenize_plain(lines: Iterable[str], language: str) -> list[str]:
    """As Moses' own script does, for scores that compare with published ones."""
    return [_tools(language)[0].tokenize(line, escape=False, return_str=True) for line in lines]


def tokenize(lines: Iterable[str], language: str) -> list[str]:
    """Moses, except that URLs, e-mail addresses, times, and words with marks or joiners stay whole."""
    return [_keeping_spans(line, language) for line in lines]


def _keeping_spans(line: str, language: str) -> str:
    hidden = []

    def hide(span: Any) -> str:
        shown = span[0][0].replace(_STAND_IN, "")  # Moses looks at the case of a word after a full stop
        hidden.append(span[0].removeprefix(shown))
        return shown + _STAND_IN

    first, *rest = tokenize_plain([_spans(language).sub(hide, line)], language)[0].split(_STAND_IN)
    return first + "".join(span + text for span, text in zip(hidden, rest, strict=True))


def detokenize(lines: Iterable[str], language: str) -> list[str]:
    return [_tools(language)[1].detokenize(line.split(), unescape=False) for line in lines]
