"""The one reader of users' text: UTF-8, perhaps gzipped, with lines that end at LF and nowhere else."""

import contextlib
import functools
import gzip
import io
import itertools
import logging
import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from xendec_tf.core.errors import UserError

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1_000_000
STDIN = Path("-")

_BARE_RETURNS = ". Only a line feed ends a line, and a carriage return alone does not"

Item = TypeVar("Item")


def normalise(line: str) -> str:
    """NFC, with every run of whitespace folded to one space."""
    line = unicodedata.normalize("NFC", line)
    # The only printable whitespace is the space, and this test costs a fraction of splitting.
    return line.strip() if line.isprintable() and "  " not in line else " ".join(line.split())


def _open(path: Path) -> Any:
    if path == STDIN:
        return contextlib.nullcontext(sys.stdin.buffer)
    return io.BufferedReader(gzip.GzipFile(path), 2**16) if path.suffix == ".gz" else path.open("rb")


def raw_lines(path: Path, skip_invalid: bool = False) -> Iterator[str | None]:
    """Each line as it stands, with its line end. With `skip_invalid`, None stands for a line that is not text."""
    name, number = "standard input" if path == STDIN else path, 0
    try:
        with _open(path) as file:
            for number, raw in enumerate(iter(functools.partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
                if len(raw) > MAX_LINE_BYTES:
                    raise UserError(f"{name}, line {number}: longer than the limit of {MAX_LINE_BYTES:,} bytes a line")
                try:
                    line = raw.decode().removeprefix("\ufeff")
                except UnicodeDecodeError:
                    line = "\0"
                if "\0" not in line:  # UTF-16 without a BOM is valid UTF-8, full of NULs
                    yield line
                elif skip_invalid:
                    yield None
                else:
                    raise UserError(
                        f"{name}, line {number}: not UTF-8 text (Latin-1 or UTF-16?). Save the file as UTF-8; "
                        "in training data, `prepare --skip_invalid` (Data.skip_invalid) drops and counts such lines"
                    )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file; it breaks after line {number}: {error}") from None
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None


def read_lines(path: Path) -> Iterator[str]:
    """Normalised lines, blank ones included."""
    return (normalise(line or "") for line in raw_lines(path))


def side_by_side(first: Iterable[Item], second: Iterable[Item], names: tuple[Any, Any]) -> Iterator[tuple[Item, Item]]:
    """`zip`, refusing sides of unequal length."""
    ended: Any = object()
    pairs = itertools.zip_longest(first, second, fillvalue=ended)
    for shared, pair in enumerate(pairs):
        if pair[0] is ended or pair[1] is ended:
            longer = shared + 1 + sum(1 for _ in pairs)
            counts = (shared, longer) if pair[0] is ended else (longer, shared)
            fault = f"{names[0]} has {counts[0]} lines, but {names[1]} has {counts[1]}; they must be aligned"
            raise UserError(fault + _BARE_RETURNS * (shared == 1))
        yield pair


def raw_pairs(paths: tuple[Path, ...], skip_invalid: bool = False) -> Iterator[tuple[str | None, str | None]]:
    """The pairs of two aligned files, or of one file with two tab-separated columns, in which quotes are text."""
    if len(paths) == 2:
        yield from side_by_side(raw_lines(paths[0], skip_invalid), raw_lines(paths[1], skip_invalid), paths)
        return
    warned = False
    for number, line in enumerate(raw_lines(paths[0], skip_invalid), 1):
        if line is None or line.isspace():
            yield line, line
            continue
        columns = line.split("\t")
        if len(columns) != 2:
            fault = f"{paths[0]}, line {number}: {len(columns)} tab-separated columns, where 2 are needed"
            raise UserError(fault + _BARE_RETURNS * ("\r" in line.rstrip()))
        if not warned and '"' in line and _looks_quoted(columns):
            log.warning("%s, line %d: quotes are text. If a spreadsheet added these, save without", paths[0], number)
            warned = True
        yield columns[0], columns[1]


def _looks_quoted(columns: list[str]) -> bool:
    wrapped = [cell for cell in map(str.strip, columns) if cell.startswith('"') and cell.endswith('"')]
    return len(wrapped) == 2 or any('""' in cell for cell in wrapped)


def read_pairs(paths: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    return ((normalise(source or ""), normalise(target or "")) for source, target in raw_pairs(paths))


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])
