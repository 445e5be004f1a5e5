"""Reads tables of pairs: TSV, CSV, JSON Lines and Parquet."""

import collections
import contextlib
import csv
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from xendec_tf.core.errors import UserError
from xendec_tf.formats import corrections
from xendec_tf.formats.base import UNTRANSLATED, Reading, Texts, Unit
from xendec_tf.formats.columns import Columns, find_columns, find_header, numbered
from xendec_tf.text import reader

_Row = tuple[int, list[str]]  # the number of its first line, and its cells
_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab"}
_SAMPLE_LINES = 200
_HEADER_ROWS = 10  # a header is one of so many first rows
_PARQUET_BATCH = 16  # rows. Few, since a file stores a repeated cell once, however long it is
_PARQUET_SWELLING = 100  # times its packed size; text stays far below that
_QUOTED_CELL = re.compile(r'(?<![^\t])"(?:[^"]++|"")*+"(?![^\t\n])')
_SURROGATE = re.compile("[\ud800-\udfff]")

csv.field_size_limit(max(csv.field_size_limit(), reader.MAX_LINE_BYTES))


def read_tsv(reading: Reading) -> Iterator[Texts]:
    if _is_quoted(reading):
        return _texts(reading, _quoted_rows(reading, _lines(reading), "\t"), "\t")
    rows = (line.removesuffix("\n").split("\t") for line in _lines(reading))
    return _texts(reading, enumerate(rows, 1), "\t")


def read_csv(reading: Reading) -> Iterator[Texts]:
    sample = list(itertools.islice(_lines(reading), _SAMPLE_LINES))
    lines = _lines(reading)
    if stated := re.fullmatch(r'"?sep=([,;\t])"?\s*', "".join(sample[:1])):  # as Excel reads it
        lines = itertools.chain(["\n"], itertools.islice(lines, 1, None))
    separator = stated[1] if stated else _separator(reading, sample)
    return _texts(reading, _quoted_rows(reading, lines, separator), separator)


def _lines(reading: Reading) -> Iterator[str]:
    for line in reader.marked_lines(reading.path, reading.skip_invalid):
        yield line.rstrip("\r\n").replace("\r", " ") + "\n" if "\r" in line else line


def _is_quoted(reading: Reading) -> bool:
    """Whether a TSV file's quotes are a spreadsheet's, and not text. Refuses a file that can be read both ways."""
    lines, copies = itertools.tee(_lines(reading))
    rows = csv.reader(lines, delimiter="\t", strict=True)
    first_quote = done = 0
    certain = unquoted_text = False
    with contextlib.suppress(csv.Error):
        for cells in rows:
            own = list(itertools.islice(copies, rows.line_num - done))
            outside = "".join(own)
            if '"' in outside:
                outside = _QUOTED_CELL.sub("", outside)
                if '"' in outside:
                    break
                first_quote = first_quote or done + 1
                # A doubled quote, or lines that make no table unless a cell spans them.
                certain = certain or '"' in "".join(cells) or len({line.count("\t") for line in own}) > 1
            unquoted_text = unquoted_text or any(map(str.isalpha, outside))
            done = rows.line_num
        else:
            if first_quote and not certain and (unquoted_text or done == 1):
                raise _ambiguous_quotes(reading, first_quote)
            return bool(first_quote)
    if _is_mostly_quoted(reading):  # but for a quote in the next row, which may have been edited by hand
        raise _ambiguous_quotes(reading, done + 1)
    return False


def _is_mostly_quoted(reading: Reading) -> bool:
    """Whether far more of the first lines with quotes look like a spreadsheet's than like text."""
    sample = list(itertools.islice((line for line in _lines(reading) if '"' in line), _SAMPLE_LINES))
    quoted = [line for line in sample if '"' not in _QUOTED_CELL.sub("", line)]
    stray = len(sample) - len(quoted)
    return len(quoted) > 10 * stray or sum('""' in line for line in quoted) > stray


def _ambiguous_quotes(reading: Reading, line: int) -> UserError:
    as_text = "cut it into two aligned files" if len(reading.languages) == 2 else "name it .txt"
    cause = f"the quotes may be text or a spreadsheet's. If a spreadsheet's, name the file .csv; if text, {as_text}"
    return reading.error(line, cause)


def _quoted_rows(reading: Reading, lines: Iterable[str], separator: str) -> Iterator[_Row]:
    rows = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    number = 1
    try:
        for cells in rows:
            yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        cause = f"a cell opens with a quote that does not close it ({error}); inside quotes, a quote is written twice"
        raise reading.error(number, cause) from None


def _width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _separator(reading: Reading, sample: list[str]) -> str:
    """The one that gives a header; then the one that gives the most rows of one width, best of two cells."""
    merits = {}
    for separator in _SEPARATORS:
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):  # a wrong separator, or the end of the sample
            rows.extend(filter(_width, csv.reader(sample, delimiter=separator, strict=True, skipinitialspace=True)))
        header = find_header(reading, rows[:_HEADER_ROWS])
        widths = collections.Counter(len(row) for row in rows if len(row) > 1 or header is not None)
        width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
        merits[separator] = header is not None, count, width == 2
    best, second, _ = sorted(merits, key=merits.__getitem__, reverse=True)
    has_header, count, _ = merits[best]
    if merits[best] == merits[second] and count and not has_header and len(reading.languages) == 2:
        cause = f"either {_SEPARATORS[best]}s or {_SEPARATORS[second]}s could separate the columns"
        raise reading.error(None, f"{cause}; add a header, such as {best.join(reading.languages)!r}")
    return best


def _texts(reading: Reading, rows: Iterator[_Row], separator: str) -> Iterator[Texts]:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    top = list(itertools.islice(rows, _HEADER_ROWS))
    index = find_header(reading, [cells for _, cells in top])
    if index is None:
        if reading.columns and not numbered(reading) and top:
            raise reading.error(top[0][0], f"no header has the columns {' and '.join(reading.columns)} of --columns")
        header = []
        indices = numbered(reading) or list(range(len(reading.languages)))
        columns = Columns(indices, [None] * len(indices))
    else:
        header = top[index][1]
        columns = _required_columns(reading, header)
        top = top[index + 1 :]
        reading.left_out.update(["above the header"] * index)
    units = _units(reading, itertools.chain(top, rows), header, columns, separator)
    if set(columns.languages) == {None}:
        return (tuple(texts) for _, texts in units)
    return reading.select(units)


def _required_columns(reading: Reading, header: list[str]) -> Columns:
    if columns := find_columns(reading, header):
        return columns
    raise reading.lacking(header, reading.advice(". --columns picks columns by name or number", ""))


def _units(reading: Reading, rows: Iterable[_Row], header: list[str], columns: Columns, sep: str) -> Iterator[Unit]:
    least = max(index or 0 for index in (*columns.texts, *columns.languages)) + 1
    most = len(header) or (None if reading.columns else least)
    for number, cells in rows:
        if reading.skip_invalid and "\0" in "".join(cells):
            yield reading.languages, [None] * len(reading.languages)
        elif len(cells) < least or (most and len(cells) > most and _width(cells) > most):
            width = len(cells) if len(cells) < least else _width(cells)
            found = f"{width} {_SEPARATORS[sep]}-separated {'column' if width == 1 else 'columns'}"
            raise reading.error(number, f"{found}, where {_expected(reading, header, width, least)}")
        elif cells != header:  # files that were joined repeat it
            yield columns.unit(cells, reading.languages)


def _expected(reading: Reading, header: list[str], width: int, least: int) -> str:
    if header:
        return f"the header has {len(header)}"
    names = " and ".join(reading.languages)
    if len(reading.languages) == 1:
        return f"1 is needed. Name the file .txt if each line is one text, or add a header that names {names}"
    if width < least and reader.suffix(reading.path) == ".csv":
        return f"{least} are needed"
    if width < least:
        return f"{least} are needed. Name the file .csv if commas or semicolons separate them"
    remedy = reading.advice("Pick two, as with --columns=1,2, or add", "Add")
    return f"2 are needed. {remedy} a header that names {names}"


def _checked(reading: Reading, place: str, unit: Unit) -> Unit:
    """JSON and Parquet can hold nulls, numbers, and strings that are not text."""
    codes, values = unit
    texts = ["" if value is None else value for value in values]
    for text in texts:
        if not isinstance(text, str):
            raise reading.error(None, f"{place}: {json.dumps(text)[:40]} stands where a string is needed")
        if len(text) > reader.MAX_LINE_BYTES:
            raise reading.error(None, f"{place}: longer than the limit of {reader.MAX_LINE_BYTES:,} bytes a text")
        if "\0" in text or (not text.isascii() and _SURROGATE.search(text)):
            if reading.skip_invalid:
                return codes, [None] * len(texts)
            raise reader.not_text(f"{reading.path}, {place}", "it holds a NUL or a part of a character")
    return codes, texts


def read_jsonl(reading: Reading) -> Iterator[Texts]:
    if corrections.holds_corrections(reading.path):
        return corrections.read_pairs(reading)
    return reading.select(_json_units(reading))


def _json_units(reading: Reading) -> Iterator[Unit]:
    columns_of = functools.lru_cache(1024)(functools.partial(find_columns, reading))
    keys: list[str] = []
    served = False
    for number, line in enumerate(reader.raw_lines(reading.path, reading.skip_invalid), 1):
        if line is None:
            yield reading.languages, [None] * len(reading.languages)
        elif line.strip():
            record = _json_object(reading, number, line)
            if columns := columns_of(tuple(record)):
                served = True
                yield _checked(reading, f"line {number}", columns.unit(list(record.values()), reading.languages))
            else:
                keys = keys or list(record)
                reading.left_out[UNTRANSLATED] += 1
    if keys and not served:
        _required_columns(reading, keys)


def _json_object(reading: Reading, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise reading.error(number, f"not one JSON object on one line: {getattr(error, 'msg', error)}") from None
    if not isinstance(record, dict):
        raise reading.error(number, "not a JSON object, with a key for each language")
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def read_parquet(reading: Reading) -> Iterator[Texts]:
    return reading.select(_parquet_units(reading))


def _batch_rows(metadata: Any) -> int:
    """One row at a time if a column swells so much that it may hold a cell over the limit."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    for chunk in (group.column(index) for group in groups for index in range(group.num_columns)):
        if chunk.total_uncompressed_size > max(reader.MAX_LINE_BYTES, _PARQUET_SWELLING * chunk.total_compressed_size):
            return 1
    return _PARQUET_BATCH


def _parquet_units(reading: Reading) -> Iterator[Unit]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        # With these options, a page is in memory at a time, and not a whole row group.
        with reading.path.open("rb") as raw, parquet.ParquetFile(raw, buffer_size=2**16, pre_buffer=False) as file:
            names = file.schema_arrow.empty_table().flatten().column_names
            columns = _required_columns(reading, [name.removeprefix("translation.") for name in names])
            used = {index: names[index] for index in (*columns.texts, *columns.languages) if index is not None}
            number = 0
            for batch in file.iter_batches(_batch_rows(file.metadata), columns=list(used.values()), use_threads=False):
                table = pa.table(batch).flatten()
                values = [table[name].cast(pa.large_binary()).to_pylist() for name in used.values()]
                for row in zip(*values, strict=True):
                    number += 1
                    texts = [(value or b"").decode(errors="surrogateescape") for value in row]
                    cells: Any = dict(zip(used, texts, strict=True))
                    yield _checked(reading, f"row {number}", columns.unit(cells, reading.languages))
    except (pa.ArrowException, OSError) as error:
        raise reading.error(None, f"not readable as Parquet with text columns: {str(error).splitlines()[0]}") from None
