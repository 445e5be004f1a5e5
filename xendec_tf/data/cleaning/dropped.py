"""dropped.tsv: the pairs that cleaning dropped, for a person to look through."""

from collections.abc import Iterable
from pathlib import Path

FILE_NAME = "dropped.tsv"

# A spreadsheet would read these as a formula, or as quotes around one. A leading apostrophe keeps the cell text.
_SPECIAL = tuple("=+-@\"'\uff1d\uff0b\uff0d\uff20")


def start(folder: Path) -> None:
    (folder / FILE_NAME).write_bytes(b"reason\tsource\ttarget\n")


def append(folder: Path, rows: Iterable[tuple[str, ...]]) -> None:
    """Takes a reason and a normalised pair, which holds no tab or line break."""
    with (folder / FILE_NAME).open("a", encoding="utf-8") as file:
        file.writelines("\t".join("'" * cell.startswith(_SPECIAL) + cell for cell in row) + "\n" for row in rows)
