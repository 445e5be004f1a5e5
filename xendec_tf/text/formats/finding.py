"""Which files a path names."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.text import reader


@dataclasses.dataclass
class PairFile:
    paths: tuple[Path, ...]
    name: str
    origin: int  # which of the given paths it came from; two aligned files count as one

    def read(self, skip_invalid: bool = False) -> Iterator[tuple[str | None, str | None]]:
        return reader.raw_pairs(self.paths, skip_invalid)


@dataclasses.dataclass
class LineFile:
    paths: tuple[Path, ...]
    name: str

    def read(self, skip_invalid: bool = False) -> Iterator[str | None]:
        return reader.raw_lines(self.paths[0], skip_invalid)


def _existing(name: str) -> Path:
    for suffix in ("", *reader.COMPRESSED):
        if Path(name + suffix).is_file():
            return Path(name + suffix)
    raise UserError(f"no such file: {name} or {name}.gz")


def find_pairs(paths: Sequence[str], languages: Sequence[str], columns: Sequence[str] | None = None) -> list[PairFile]:
    found = []
    for origin, path in enumerate(paths):
        names = [path] if path.lower().endswith((".tsv", ".tsv.gz")) else [f"{path}.{code}" for code in languages]
        found.append(PairFile(tuple(map(_existing, names)), path, origin))
    return found


def find_lines(paths: Sequence[str], language: str) -> list[LineFile]:
    return [LineFile((_existing(path),), path) for path in paths]
