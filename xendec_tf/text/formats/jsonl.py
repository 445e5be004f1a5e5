"""JSON Lines: an object a line, with a key for each language, or with such an object under `translation`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from xendec_tf.text import reader
from xendec_tf.text.formats import headings
from xendec_tf.text.formats.reading import Reading, Texts

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON can spell these; UTF-8 text cannot hold them


def read_jsonl(reading: Reading) -> Iterator[Texts]:
    number = 0

    def units() -> Iterator[tuple[tuple[str, ...], list[Any]]]:
        nonlocal number
        for number, line in enumerate(reader.raw_lines(reading.path, reading.skip_invalid), 1):
            if line is None:
                yield reading.columns or reading.languages, [None] * len(reading.languages)
            elif line.strip():
                unit = _object(reading, number, line)
                yield tuple(unit), ["" if value is None else value for value in unit.values()]

    for texts in reading.choose(units(), lambda keys: headings.places(keys, reading.languages, reading.columns)):
        if None in texts:
            yield texts
        elif wrong := [value for value in texts if not isinstance(value, str)]:
            raise reading.fault(number, f"{json.dumps(wrong[0])[:40]} stands where a string is needed")
        elif not any(map(_NOT_TEXT.search, map(str, texts))):
            yield texts
        elif reading.skip_invalid:
            yield (None,) * len(texts)
        else:
            raise reader.not_text(f"{reading.path}, line {number}", "it spells a NUL or half a surrogate pair")


def _object(reading: Reading, number: int, line: str) -> dict[str, Any]:
    try:
        unit = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise reading.fault(number, f"not one JSON object on one line: {getattr(error, 'msg', error)}") from None
    if not isinstance(unit, dict):
        raise reading.fault(number, "not a JSON object, with a key for each language")
    return unit["translation"] if isinstance(unit.get("translation"), dict) else unit
