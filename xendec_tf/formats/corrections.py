"""The file in which `serve` keeps corrections: a JSON object a line, for any number of directions, oldest first."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.formats.base import Reading, Texts
from xendec_tf.text import languages, reader

FORMAT = 1
MARK = "xendec_corrections"  # each line's first key, which gives its format
_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
_Marked: Any = msgspec.defstruct("_Marked", [(MARK, int)])


class Correction(msgspec.Struct):
    source_lang: str
    target_lang: str
    source: _Text
    target: _Text

    def serves(self, direction: Sequence[str]) -> bool:
        """Not the opposite direction, since nobody vouches for the source."""
        return bool(languages.fitting([(self.source_lang, self.target_lang)], *direction))


def holds_corrections(path: Path) -> bool:
    lines = reader.marked_lines(path, skip_invalid=True) if reader.suffix(path) == ".jsonl" else ()
    return f'"{MARK}"' in next(filter(str.strip, lines), "")


def read(path: Path) -> Iterator[Correction]:
    for number, line in enumerate(reader.marked_lines(path, skip_invalid=True), 1):
        if not line.strip() or _is_torn(line):
            continue
        if "\0" in line:
            raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8")
        try:
            if (version := msgspec.json.decode(line, type=_Marked).xendec_corrections) > FORMAT:
                raise files.NewerFormatError(f"{path} has format {version}, above this release's {FORMAT}; upgrade")
            yield msgspec.json.decode(line, type=Correction)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not a correction as `serve` writes them: {error}") from None


def _is_torn(line: str) -> bool:
    """Whether a kill or a full disk cut the file's last line short, before its correction was acknowledged."""
    start = f'{{"{MARK}":'
    if line.endswith("\n") or not start.startswith(line.rstrip("\0")[: len(start)]):
        return False
    try:
        msgspec.json.decode(line)
    except (msgspec.DecodeError, RecursionError):
        return True
    return False


def read_pairs(reading: Reading) -> Iterator[Texts]:
    """The newest correction of each source, oldest first."""
    every = list(read(reading.path))
    own = [x for x in every if len(reading.languages) == 1 or x.serves(reading.languages)]
    if every and not own:
        raise reading.lacking(f"{x.source_lang} to {x.target_lang}" for x in every)
    latest = {(reader.compose(x.source).strip(), languages.primary(x.target_lang)): row for row, x in enumerate(own)}
    reading.left_out.update({"in other directions": len(every) - len(own), "corrected again": len(own) - len(latest)})
    newest = (own[row] for row in sorted(latest.values()))
    return reading.select(((x.source_lang, x.target_lang), (x.source, x.target)) for x in newest)


def append(path: Path, correction: Correction) -> None:
    """Returns when it is on disk. The file is opened anew each time, since an editor may have replaced it."""
    line = msgspec.json.encode({MARK: FORMAT} | msgspec.structs.asdict(correction)) + b"\n"
    with path.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - reader.MAX_LINE_BYTES, 0))
        unended = file.read().rpartition(b"\n")[2]
        if _is_torn(unended.decode(errors="replace")):
            file.truncate(size - len(unended))
        elif unended:
            file.write(b"\n")
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
    files.sync(path.parent)
