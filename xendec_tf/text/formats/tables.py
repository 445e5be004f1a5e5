"""Tab- and comma-separated tables, as corpora come and as spreadsheets save them."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from xendec_tf.text import reader
from xendec_tf.text.formats import headings, quoting
from xendec_tf.text.formats.reading import Reading, Texts

_Row = tuple[int, list[str]]  # the number of its first line, and its cells
_SEPARATED = {",": "comma", ";": "semicolon", "\t": "tab"}
_SAMPLE_LINES = 200
_TITLE_ROWS = 10

csv.field_size_limit(max(csv.field_size_limit(), reader.MAX_LINE_BYTES))


def read_tsv(reading: Reading) -> Iterator[Texts]:
    if quoting.is_a_spreadsheets(_lines(reading)):
        return _texts(reading, _quoted_rows(reading, _lines(reading), "\t"), "\t")
    return _texts(reading, _plain_rows(reading), "\t")


def read_csv(reading: Reading) -> Iterator[Texts]:
    sample = list(itertools.islice(_lines(reading), _SAMPLE_LINES))
    if stated := re.fullmatch(r'"?sep=([,;\t])"?\s*', "".join(sample[:1])):  # as Excel reads it
        separator, lines = stated[1], itertools.chain(["\n"], itertools.islice(_lines(reading), 1, None))
    else:
        separator, lines = _separator(reading, sample), itertools.chain(_lines(reading))
    return _texts(reading, _quoted_rows(reading, lines, separator), separator)


def _lines(reading: Reading) -> Iterator[str]:
    """A line that is not text keeps its quotes and separators, and holds a NUL."""
    for line in reader.raw_lines(reading.path, reading.skip_invalid, marked=True):
        assert line is not None
        yield re.sub(r"\r+$", "", line).replace("\r", " ") if "\r" in line else line


def _plain_rows(reading: Reading) -> Iterator[_Row]:
    for number, line in enumerate(_lines(reading), 1):
        cells = line.removesuffix("\n").split("\t")
        if '"' in line and not reading.warnings and quoting.looks_quoted(cells):
            reading.warnings.append(
                f"{reading.path}, line {number}: quotes are text, since the file as a whole is not quoted as "
                "spreadsheets quote. If one added these, save the sheet as .csv"
            )
        yield number, cells


def _quoted_rows(reading: Reading, lines: Iterable[str], separator: str) -> Iterator[_Row]:
    rows, number = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t"), 1
    try:
        for cells in rows:
            yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        cause = f"a cell opens with a quote that does not close it ({error}); inside quotes, a quote is written twice"
        raise reading.fault(number, cause) from None


def _width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _separator(reading: Reading, sample: list[str]) -> str:
    """The one that gives a header; else the one that gives the most rows of one width, best of two cells."""
    merits = {}
    for separator in _SEPARATED:
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):  # a wrong separator, or the end of the sample
            rows.extend(filter(_width, csv.reader(sample, delimiter=separator, strict=True, skipinitialspace=True)))
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
        merits[separator] = _header(reading, rows) is not None, count, width == 2
    best, second, _ = sorted(merits, key=merits.__getitem__, reverse=True)
    if merits[best] == merits[second] and merits[best][1] and not merits[best][0] and len(reading.languages) == 2:
        raise reading.fault(
            None,
            f"either {_SEPARATED[best]}s or {_SEPARATED[second]}s could separate the columns; "
            f"add a header, such as {best.join(reading.languages)!r} or {second.join(reading.languages)!r}",
        )
    return best


def _numbered(reading: Reading) -> list[int]:
    return [int(x) - 1 for x in reading.columns] if all(map(str.isdecimal, reading.columns)) else []


def _header(reading: Reading, rows: list[list[str]]) -> tuple[int, list[int] | None] | None:
    """Which row is the header, and where it has our languages. It is the first row, or lies below a narrower title."""
    names = () if _numbered(reading) else reading.columns
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[:_TITLE_ROWS]]
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if index == 0 or filled[0] < filled[index]:
            places = headings.places(row, reading.languages, names)
            if places or headings.of_other_languages(row, reading.languages):
                return index, places
    return None


def _texts(reading: Reading, rows: Iterator[_Row], separator: str) -> Iterator[Texts]:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    top = list(itertools.islice(rows, _TITLE_ROWS))
    found = _header(reading, [cells for _, cells in top])
    header, places, most = None, _numbered(reading), None
    if found:
        header, top = top[found[0]][1], top[found[0] + 1 :]
        places, most = places or found[1] or [], len(header)
        if not places:
            raise reading.lacking(header, ". --columns picks columns by name or number" * (len(reading.languages) > 1))
    elif len(reading.languages) == 1:
        yield from _single_column(reading, itertools.chain(top, rows), separator)
        return
    elif reading.columns and not places and top:
        raise reading.fault(top[0][0], f"no header has the columns {' and '.join(reading.columns)} of --columns")
    elif not places:
        places, most = [0, 1], 2

    least, invalid = max(places) + 1, (None,) * len(places)
    for number, cells in itertools.chain(top, rows):
        if reading.skip_invalid and "\0" in "".join(cells):
            yield invalid
        elif len(cells) < least or (most and len(cells) > most and _width(cells) > most):
            width = len(cells) if len(cells) < least else _width(cells)
            fault = f"{width} {_SEPARATED[separator]}-separated column{'s' * (width > 1)}, where "
            if header:
                raise reading.fault(number, f"{fault}the header has {most}")
            advice = f". Pick two, as with --columns=1,2, or add a header that names {' and '.join(reading.languages)}"
            if width < least:
                advice = ". Name the file .csv if commas or semicolons separate them" * (
                    width == 1 and separator == "\t"
                )
            raise reading.fault(number, f"{fault}{least} are needed{advice}")
        elif cells != header:  # files that were joined repeat it
            yield tuple([cells[place] for place in places])


def _single_column(reading: Reading, rows: Iterable[_Row], separator: str) -> Iterator[Texts]:
    """Monolingual text under no header: each row is a line."""
    for _, cells in rows:
        line = (separator + " " * (separator != "\t")).join(cells[: _width(cells)])
        yield (None if "\0" in line else line,)
