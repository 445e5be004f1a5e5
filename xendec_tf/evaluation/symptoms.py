"""Signs that a text is not in the form that a score assumes."""

import re
from collections.abc import Iterator, Sequence

_PIECE_MARKS = {"BPE's mark '@@ '": re.compile(r"\S@@( |$)"), "SentencePiece's mark U+2581": re.compile("\u2581")}
# Only the full stop and the comma: French puts a space before the other marks.
_DETACHED = re.compile(r" \.$| [,，] | 。$| @-@ | &(apos|quot);")
_ATTACHED = re.compile(r"[^ .]\.$|\S, |\S，|\S。$")


def of_pieces(name: str, lines: Sequence[str], references: Sequence[Sequence[str]]) -> Iterator[str]:
    """A mark that the line's reference has too is text."""
    for title, mark in _PIECE_MARKS.items():
        marked = (number for number, line in enumerate(lines) if mark.search(line))
        if found := [number for number in marked if not any(mark.search(text[number]) for text in references)]:
            yield (
                f"{name} holds {title} in {len(found):,} of {len(lines):,} lines, first in line {found[0] + 1}. "
                "Join the pieces into words, or the scores are too low"
            )


def of_tokenising(name: str, lines: Sequence[str]) -> Iterator[str]:
    detached, attached = (sum(bool(sign.search(line)) for line in lines) for sign in (_DETACHED, _ATTACHED))
    if detached > max(attached, len(lines) / 10):
        yield (
            f"{name} looks tokenised: punctuation stands apart in {detached:,} of {len(lines):,} lines. "
            "Detokenise it, or give --pretokenized if all the text is tokenised alike"
        )
