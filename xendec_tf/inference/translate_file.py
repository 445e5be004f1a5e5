"""Translates a file or a stream in blocks of lines, or fills in a catalogue."""

import collections
import csv
import dataclasses
import functools
import io
import itertools
import logging
import queue
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.core.records import Translation, count_doubts, summarise_doubts
from xendec_tf.formats import directions, filling, readers, wmt
from xendec_tf.formats.base import OtherLanguagesError
from xendec_tf.inference.translator import Translator
from xendec_tf.text import languages, reader
from xendec_tf.text.languages import Direction

log = logging.getLogger(__name__)

_Row = tuple[str, ...]  # a source, and perhaps its target
SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\A(?=\s*[-=+@])")  # a spreadsheet runs such a cell, unless an apostrophe goes before it


@dataclasses.dataclass(frozen=True)
class TranslateJob:
    input: Path
    target: Path | None = None
    n_best: int | None = None
    scores: bool = False
    alignments: bool = False
    sampling: dict[str, Any] = dataclasses.field(default_factory=dict)  # keywords of `Translator.sample`, to sample
    json: bool = False
    table: str = ""  # the separator, if the output is for a spreadsheet

    def __post_init__(self) -> None:
        if sum(map(bool, (self.sampling, self.n_best, self.target))) > 1:
            raise UserError("--sample, --n_best and --target exclude each other")
        if self.json and (self.sampling or self.n_best or self.target or self.alignments):
            raise UserError(
                "--json gives the record of one translation; drop --sample, --n_best, --target and --alignments"
            )
        is_catalogue = filling.is_catalogue(self.input) or self.input.is_dir()
        if is_catalogue and (
            self.sampling or self.n_best or self.target or self.scores or self.alignments or self.json
        ):
            raise UserError(f"{self.input} is a catalogue, which holds one translation of each entry and no scores")
        if self.input == self.target == reader.STDIN:
            raise UserError("--input and --target cannot both be standard input")

    def rows(self) -> Iterator[_Row]:
        """A line to translate keeps its white space, which a protected run gives back."""
        if not self.target:
            return zip(wmt.read(self.input, "src")[0].values() if wmt.root(self.input) else wmt.plain_lines(self.input))
        paths = self.input, self.target
        if any(map(wmt.root, paths)):
            rows: Iterable[Any] = (row for row in wmt.read_set(self.input, [self.target], ("", "")).values() if row[1:])
        else:
            rows = reader.side_by_side(wmt.plain_lines(self.input), wmt.plain_lines(self.target), paths)
        return ((reader.normalise(row[0]), reader.normalise(row[1])) for row in rows)


def translate_lines(job: TranslateJob, load: Callable[[], Translator]) -> Iterator[str]:
    """The output for each block of input. Files are checked before the slow `load`; a stream is read during it."""
    paths = [path for path in (job.input, job.target) if path]
    streamed = any(map(_may_wait, paths))
    total = None if streamed or reader.STDIN in paths else sum(1 for _ in job.rows())
    blocks = (stream_blocks if streamed else reader.chunks)(job.rows(), progress.BLOCK_LINES)
    translator = load()
    origins: collections.Counter[str] = collections.Counter()
    doubts: collections.Counter[str] = collections.Counter()

    def output(block: list[_Row], first_line: int) -> str:
        found = _hypotheses(translator, job, block, first_line)
        best = [each[0] for each in found]
        origins.update(x.origin for x in best)
        doubts.update(count_doubts(best))
        if job.json:
            return "".join(map(_json_line, best))
        return _table(_columns(translator, job, block, found, first_line), job)

    output([], 1)  # what the engine cannot do is refused before any input comes
    yield from progress.in_blocks(output, blocks, total)
    if translator.memory and not job.target:
        counts = f"{translator.memory_matches:,}", f"{origins['repaired']:,}"
        log.info("Took %s lines from the memory, as exact matches, and repaired %s near matches", *counts)
    if doubts:
        log.info("%s", summarise_doubts(doubts, origins.total()))


def open_drafts(
    paths: list[Path], translators: Mapping[Direction, Translator], strict: bool
) -> dict[Path, dict[Direction, filling.Draft]]:
    """Each catalogue in the directions that it allows. One that allows none is left out, or refused if `strict`."""
    offered = list(translators)
    fitting = directions.of_catalogues(paths, offered) if len(offered) > 1 else dict.fromkeys(paths, offered)
    drafts: dict[Path, dict[Direction, filling.Draft]] = collections.defaultdict(dict)
    for path in paths:
        for direction in fitting[path]:
            try:
                drafts[path][direction] = filling.open_draft(path, direction, translators[direction].min_match < 1)
            except OtherLanguagesError:
                if strict and len(offered) == 1:
                    raise
        if strict and not drafts.get(path):
            raise UserError(f"{path} is in other languages; the model translates {languages.in_words(offered)}")
    return drafts


def direction_of(path: Path, fitting: Collection[Direction]) -> Direction:
    try:
        return languages.choose(fitting)
    except UserError as error:
        raise UserError(f"{path} does not settle its direction, so {error}") from None


def fill_catalogue(path: Path, translators: Mapping[Direction, Translator]) -> bytes:
    """The catalogue, with what it lacked translated."""
    drafts = open_drafts([path], translators, strict=True)[path]
    direction = direction_of(path, drafts)
    filled = filling.Filled()
    content = fill(drafts[direction], translators[direction], filled)
    report(filled, translators[direction])
    return content


def fill(draft: filling.Draft, translator: Translator, filled: filling.Filled) -> bytes:
    requests = filling.requests_of(draft)
    translate = functools.partial(translator.translate_with_details, scored=False)
    blocks = progress.in_blocks(translate, reader.chunks(requests, progress.BLOCK_LINES), len(requests))
    return filling.fill(draft, [found for block in blocks for found in block], filled)


def report(filled: filling.Filled, translator: Translator) -> None:
    if not translator.protects:
        log.warning("this model was trained without protection, so it may lose placeholders and tags")
    if translator.memory:
        log.info("Took %s entries from the memory, and marked them as exact matches", f"{filled.exact:,}")
    repaired = f"; {filled.repaired:,} are repaired near matches" if filled.repaired else ""
    log.info("Translated %s entries, and marked them for review%s", f"{filled.for_review:,}", repaired)
    if filled.left_alone:
        log.info("Left alone: %s", readers.in_words(filled.left_alone))
    if filled.left_empty:
        log.warning("left %s entries empty or fuzzy, as the model gave no usable translation", f"{filled.left_empty:,}")
    if filled.doubts:
        log.info("%s", summarise_doubts(filled.doubts, filled.total))


def _may_wait(path: Path) -> bool:
    if path == reader.STDIN:
        return sys.stdin.isatty() or not sys.stdin.seekable()
    return path.exists() and not path.is_file()


def _json_line(found: Translation) -> str:
    fields = {name: getattr(found, name) for name in ("text", "score", "origin", "match", "doubts")}
    return msgspec.json.encode(fields).decode() + "\n"


def _columns(
    translator: Translator, job: TranslateJob, block: list[_Row], found: list[list[Translation]], first_line: int
) -> list[list[str]]:
    flat = [(index, x) for index, each in enumerate(found) for x in each]
    columns = []
    if job.n_best:
        columns.append([str(first_line + index) for index, _ in flat])
    if not job.target:
        texts = [re.sub(r"\r?\n", " ", x.text) for _, x in flat]  # a human's may have line breaks
        columns.append([_FORMULA.sub("'", text) for text in texts] if job.table else texts)
    if job.scores or job.n_best or job.target:
        columns.append([f"{x.score:.6f}" for _, x in flat])
    if job.alignments:
        # One rank of the lists at a time, so that a refusal names the right line.
        sources = [row[0] for row in block]
        ranks = [[each[n].text if n < len(each) else "" for each in found] for n in range(job.n_best or 1)]
        aligned = [translator.align(sources, texts, first_line=first_line) for texts in ranks]
        links = [rank[index] for index, each in enumerate(found) for rank in aligned[: len(each)]]
        columns.append([" ".join(itertools.starmap("{}-{}".format, each)) for each in links])
    return columns


def _table(columns: list[list[str]], job: TranslateJob) -> str:
    if job.table:
        text = io.StringIO()
        csv.writer(text, delimiter=job.table, lineterminator="\n").writerows(zip(*columns, strict=True))
        return text.getvalue()
    if len(columns) > 1:
        columns = [[cell.replace("\t", " ") for cell in column] for column in columns]
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True))


def _hypotheses(
    translator: Translator, job: TranslateJob, block: list[_Row], first_line: int
) -> list[list[Translation]]:
    """For each row, its translations, best first."""
    sources = [row[0] for row in block]
    if job.target:
        targets = [row[1] for row in block]
        scores = translator.score(sources, targets, first_line=first_line)
        return [[Translation(text, score)] for text, score in zip(targets, scores, strict=True)]
    if job.sampling:
        return [
            [Translation(x.text, x.score)] for x in translator.sample(sources, first_line=first_line, **job.sampling)
        ]
    if job.n_best:
        lists = translator.n_best(sources, job.n_best, first_line=first_line)
        return [[Translation(x.text, x.score) for x in each] for each in lists]
    return [
        [x] for x in translator.translate_with_details(sources, first_line=first_line, scored=job.scores or job.json)
    ]


Item = TypeVar("Item")


def stream_blocks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Each block is all that has arrived, up to `size`: one line from a co-process, and `size` from a full pipe.

    Reading starts at once, and goes on while the caller works, at most a block ahead.
    """
    arrived: queue.Queue[Any] = queue.Queue(size)
    threading.Thread(target=_read, args=(items, arrived, sys.stdin), daemon=True).start()
    return _drain(arrived, size)


def _read(items: Iterable[Any], arrived: queue.Queue[Any], _stdin: object) -> None:
    """Holds on to stdin, since Python aborts if it closes that at exit while this thread waits on it."""
    try:
        for item in items:
            arrived.put(item)
        arrived.put(StopIteration())
    except Exception as error:
        arrived.put(error)


def _drain(arrived: queue.Queue[Any], size: int) -> Iterator[list[Any]]:
    while True:
        block = [arrived.get()]
        while len(block) < size and not arrived.empty():
            block.append(arrived.get())
        end = block.pop() if isinstance(block[-1], Exception) else None
        if block:
            yield block
        if isinstance(end, StopIteration):
            return
        if end:
            raise end
