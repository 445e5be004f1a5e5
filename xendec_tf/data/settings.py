"""Which corpus to prepare."""

import abc
import dataclasses
import re
from pathlib import Path

from xendec_tf.core import errors
from xendec_tf.core.errors import UserError
from xendec_tf.text.vocabulary import FIXED_PIECES

MAX_ROW_LENGTH = 4096


@dataclasses.dataclass(frozen=True)
class Source(abc.ABC):
    """Where a corpus comes from."""

    @abc.abstractmethod
    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> "Files":
        """Downloads or generates whatever `download_dir` lacks."""


@dataclasses.dataclass(frozen=True)
class Files(Source):
    """Text on disk. `train`, `dev` and `test` name prefixes of PREFIX.LANG(.gz), or .tsv files."""

    train: tuple[str, ...] = ()
    dev: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    mono: tuple[str, ...] = ()
    source_mono: tuple[str, ...] = ()

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> "Files":
        return self


def parallel_paths(prefix: str, languages: tuple[str, str]) -> tuple[Path, ...]:
    """The one table, or the two aligned files, that `prefix` names."""
    if prefix.lower().endswith((".tsv", ".tsv.gz")):
        return (existing(prefix),)
    return tuple(existing(f"{prefix}.{language}", f"{prefix}.{language}.gz") for language in languages)


def existing(*names: str) -> Path:
    for name in names:
        if Path(name).is_file():
            return Path(name)
    raise UserError(f"no such file: {' or '.join(names)}")


@dataclasses.dataclass(frozen=True)
class Data:
    name: str = "corpus"
    source: Source | None = None
    source_lang: str = ""
    target_lang: str = ""
    reverse: bool = False
    vocab_size: int = 8000
    vocab_sample: int = 500_000
    max_length: int = 256
    max_ratio: float = 4.0
    skip_invalid: bool = False
    moses: bool = False
    data_dir: str = ""
    download_dir: str = "downloads"
    vocabulary_from: str = dataclasses.field(default="", repr=False)  # prepared folders store a digest of the repr

    def __post_init__(self) -> None:
        for name in ("source_lang", "target_lang"):
            errors.require(self, name, bool(re.fullmatch(r"[\w-]*", getattr(self, name))), "a code such as 'en'")
        different = not self.source_lang or self.source_lang != self.target_lang
        errors.require(self, "target_lang", different, "different from the source language")
        errors.require(self, "vocab_size", FIXED_PIECES < self.vocab_size <= 10**6, f"{FIXED_PIECES + 1} to 1,000,000")
        errors.require(self, "max_length", 2 <= self.max_length <= MAX_ROW_LENGTH, f"2 to {MAX_ROW_LENGTH}")
        errors.require(self, "max_ratio", self.max_ratio >= 1, "1 or more")
        errors.require_positive(self, "vocab_sample")

    @property
    def folder(self) -> Path:
        return Path(self.data_dir or f"prepared/{self.name}{'_moses' * self.moses}")
