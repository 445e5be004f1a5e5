"""Moses tokenisation, through sacremoses."""

import functools
from collections.abc import Iterable
from typing import Any


@functools.cache
def _tools(language: str) -> tuple[Any, Any]:
    import sacremoses  # takes half a second, and most commands never need it

    return sacremoses.MosesTokenizer(language), sacremoses.MosesDetokenizer(language)


def tokenize(lines: Iterable[str], language: str) -> list[str]:
    return [_tools(language)[0].tokenize(line, escape=False, return_str=True) for line in lines]


def detokenize(lines: Iterable[str], language: str) -> list[str]:
    return [_tools(language)[1].detokenize(line.split(), unescape=False) for line in lines]
