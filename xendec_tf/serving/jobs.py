"""The work of a request: its texts go to the translator as lines, and come back as answers; or a file is filled."""

import dataclasses
import itertools
import math
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xendec_tf.core.errors import UserError
from xendec_tf.core.records import Translation
from xendec_tf.formats import filling
from xendec_tf.inference.translator import Translator
from xendec_tf.text import reader

BATCH_CHARACTERS = 16_000
_OVERHEAD = 20  # characters; what even an empty line costs


class Answer(NamedTuple):
    best: Translation
    alternatives: Sequence[str] = ()


class AbandonedError(Exception):
    """The client has left, so its work stops."""


@dataclasses.dataclass
class Job:
    translator: Translator
    texts: list[str]
    alternatives: bool = False
    abandoned: threading.Event = dataclasses.field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.size = sum(map(_size, self.texts))


def _size(text: str) -> int:
    return len(text) + _OVERHEAD * (1 + text.count("\n"))


def parts(lines: list[str], room: int = BATCH_CHARACTERS) -> Iterator[slice]:
    """A batch's worth at a time, which bounds the translator's memory."""
    start = total = 0
    for index, size in enumerate(map(_size, lines)):
        if total and total + size > room:
            yield slice(start, index)
            start = index
            total = 0
        total += size
    yield slice(start, len(lines))


def translate(jobs: Sequence[Job]) -> list[list[Answer]]:
    """The answers of each job. All have one translator."""
    translator = jobs[0].translator
    lines: list[str] = []
    wants: list[bool] = []  # for each line, whether alternatives are asked for
    counts: list[int] = []  # for each text, its lines
    for job in jobs:
        for text in job.texts:
            own = _split_lines(translator, text)
            lines += own
            wants += [job.alternatives] * len(own)
            counts.append(len(own))

    def by_line() -> Iterator[Answer]:
        for part in parts(lines):
            if all(job.abandoned.is_set() for job in jobs):
                raise AbandonedError
            yield from _search(translator, lines[part], wants[part])

    found = by_line()
    answers = (_join_lines(list(itertools.islice(found, count))) for count in counts)
    return [list(itertools.islice(answers, len(job.texts))) for job in jobs]


def fill(job: Job, name: str, content: bytes, progress: dict[str, int]) -> dict[str, Any]:
    """Fills a catalogue as `translate` does, and meanwhile counts its texts in `progress`."""
    translator = job.translator
    with tempfile.NamedTemporaryFile(suffix=Path(name).suffix) as file:
        path = Path(file.name)
        path.write_bytes(content)
        try:
            with reader.open_bytes(path) as unpacked:  # or a small file could unpack to any size
                if unpacked.read(len(content) + 1) != content:
                    raise UserError(f"{path} is compressed; unpack it")
            draft = filling.open_draft(path, (translator.source_lang, translator.target_lang), translator.min_match < 1)
        except UserError as error:
            raise UserError(str(error).replace(file.name, name)) from None
    requests = filling.requests_of(draft)
    found: list[Translation] = []
    texts = [request.text for request in requests]
    tenth = sum(map(_size, texts)) // 10  # so that a small file shows progress too
    for part in parts(texts, min(max(tenth, BATCH_CHARACTERS // 8), BATCH_CHARACTERS)):
        progress.update(done=len(found), total=len(requests))
        found += translator.translate_with_details(requests[part], scored=False)
    filled = filling.Filled()
    return {"file": filling.fill(draft, found, filled), **vars(filled)}


def _search(translator: Translator, lines: list[str], wants: list[bool]) -> Iterator[Answer]:
    """The best is always that of `translate`. Alternatives, where a line wants them, are the rest of the same beam."""
    wanting = list(itertools.compress(lines, wants))
    beams = iter(translator.n_best(wanting, translator.beam_size) if wanting else [])
    for best, wanted in zip(translator.translate_with_details(lines, scored=False), wants, strict=True):
        yield Answer(best, _others(best, [hypothesis.text for hypothesis in next(beams)]) if wanted else ())


def _others(best: Translation, texts: list[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text != best.text]


def _split_lines(translator: Translator, text: str) -> list[str]:
    """Only a protected model, or a human, keeps the line breaks of a text."""
    return [text] if translator.protects or translator.memory.lookup(text) else text.split("\n")


def _join_lines(lines: list[Answer]) -> Answer:
    """The k-th alternative of a text joins the k-th of each line, or its best if it has fewer.

    The text is as far from the memory as its farthest line, and has the doubts of all.
    """
    if len(lines) == 1:
        return lines[0]
    written = [line.best for line in lines if line.best.text.strip()] or [lines[0].best]
    farthest = min(written, key=lambda found: (found.origin == "memory", found.origin == "repaired", found.match or 0))
    best = dataclasses.replace(
        farthest,
        text="\n".join(line.best.text for line in lines),
        score=math.fsum(found.score for found in written),
        doubts=tuple(dict.fromkeys(name for found in written for name in found.doubts)),
    )
    ranks = range(max(len(line.alternatives) for line in lines))
    joined = ["\n".join(others[k] if k < len(others) else own.text for own, others in lines) for k in ranks]
    return Answer(best, _others(best, joined))
