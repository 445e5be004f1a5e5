"""Which corpus to prepare, and how to batch it."""

import abc
import dataclasses
import math
import re
from pathlib import Path
from typing import ClassVar, NamedTuple

from xendec_tf.core import errors
from xendec_tf.text import languages
from xendec_tf.text.processor import Protection, TextProcessor
from xendec_tf.text.vocabulary import FIXED_PIECES, MAX_PIECES

MAX_ROW_LENGTH = 4096
PATH_LISTS = "train", "dev", "test", "mono", "source_mono"  # the fields of `Files` that hold paths


class SourceSize(NamedTuple):
    """Estimates for a corpus that is not prepared yet; 0 where there is none."""

    download_bytes: int = 0  # still to fetch
    working_bytes: int = 0  # to unpack that
    pair_pieces: int = 0  # on one side
    mono_pieces: int = 0  # in both languages


@dataclasses.dataclass(frozen=True)
class Source(abc.ABC):
    """Where a corpus comes from."""

    multilingual: ClassVar[bool] = False  # whether `fetch` takes several codes between commas

    @abc.abstractmethod
    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> "Files":
        """Downloads or generates whatever `download_dir` lacks."""

    def estimate_size(self, source_lang: str, target_lang: str, download_dir: Path) -> SourceSize:
        """For `train --dry_run`, so it reaches no network and writes nothing."""
        return SourceSize()


@dataclasses.dataclass(frozen=True)
class Files(Source):
    """Text on disk. A path is a prefix of PREFIX.LANG, a file or a folder. Without `dev`, pairs are held out."""

    multilingual: ClassVar[bool] = True

    train: tuple[str, ...] = ()
    dev: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    mono: tuple[str, ...] = ()
    source_mono: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()  # for each of `train`, its share of the updates
    columns: str = ""  # which two of a table, as "en,de" or "2,4"

    def __post_init__(self) -> None:
        errors.require(self, "weights", all(0 < x < math.inf for x in self.weights), "numbers above 0 (--weights)")

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> "Files":
        return self


@dataclasses.dataclass(frozen=True)
class Data:
    """The corpus, and how it is prepared. docs/configuration.md describes each parameter."""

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
    vocabulary_from: str = ""
    hold_out_test: bool = False  # even beside a given validation set
    clean: bool = False
    protect: bool | None = None  # None leaves it to `prepare.with_protection`
    protection: Protection = Protection()
    backtranslation_round: int = 1

    def __post_init__(self) -> None:
        for name in ("source_lang", "target_lang"):
            value = getattr(self, name)
            spelt = re.fullmatch(r"(?:[\w-]+(?:, ?[\w-]+)*)?", value)
            errors.require(self, name, bool(spelt), "a code such as 'en', or several such as 'en,de'")
            codes = languages.listed(languages.standard_list(value))
            errors.require(self, name, len(set(codes)) == len(codes), "a list of different codes")
        different = self.directions or not (self.source_lang and self.target_lang)
        errors.require(self, "target_lang", bool(different), "different from the source language")
        errors.require(self, "reverse", not (self.reverse and self.is_multilingual), "off with several languages")
        sizes = f"{FIXED_PIECES + 1} to {MAX_PIECES:,}"
        errors.require(self, "vocab_size", FIXED_PIECES < self.vocab_size <= MAX_PIECES, sizes)
        errors.require(self, "max_length", 2 <= self.max_length <= MAX_ROW_LENGTH, f"2 to {MAX_ROW_LENGTH}")
        errors.require(self, "max_ratio", self.max_ratio >= 1, "1 or more")
        errors.require_positive(self, "vocab_sample", "backtranslation_round")
        errors.require(self, "protect", not (self.protect and self.moses), "off with --moses, which cuts spans apart")

    @property
    def is_multilingual(self) -> bool:
        return "," in self.source_lang + self.target_lang

    @property
    def directions(self) -> list[languages.Direction]:
        return languages.directions(self.source_lang, self.target_lang)

    def towards(self, direction: languages.Direction) -> "Data":
        return dataclasses.replace(self, source_lang=direction[0], target_lang=direction[1])

    @property
    def processor(self) -> TextProcessor:
        return TextProcessor(self.moses, self.protection if self.protect else None)

    @property
    def folder(self) -> Path:
        kind = {"_moses": self.moses, "_clean": self.clean, "_protected": self.protect}
        return Path(self.data_dir or f"prepared/{self.name}" + "".join(name for name in kind if kind[name]))


@dataclasses.dataclass(frozen=True)
class Batching:
    """How the prepared text is mixed and packed into updates."""

    tokens_per_update: int = 4096
    micro_batch_tokens: int | None = None  # None for what the device holds
    row_length: int = 256
    mono_ratio: float | None = None
    add_backtranslated: bool = False
    backtranslated_ratio: float | None = None
    reverse_share: float = 0.0
    temperature: float = 5.0  # a direction's share of the updates is its size to the power of 1 / this
    source_room: int = 0  # further positions in a row of sources

    def __post_init__(self) -> None:
        errors.require_positive(self, "tokens_per_update")
        most = self.micro_batch_tokens
        errors.require(self, "micro_batch_tokens", most is None or most > 0, "above 0, or None to suit the device")
        errors.require(self, "row_length", 2 <= self.row_length <= MAX_ROW_LENGTH, f"2 to {MAX_ROW_LENGTH}")
        errors.require(self, "mono_ratio", 0 <= (self.mono_ratio or 0) <= 10, "0 to 10, or None for all")
        ratio = self.backtranslated_ratio
        errors.require(self, "backtranslated_ratio", ratio is None or ratio > 0, "above 0, or None for as they come")
        errors.require_below_one(self, "reverse_share")
        errors.require(self, "source_room", 0 <= self.source_room <= MAX_ROW_LENGTH, f"0 to {MAX_ROW_LENGTH}")
        errors.require(self, "temperature", self.temperature >= 1, "1 or more")

    def order(self) -> dict[str, float | None]:
        """The settings that decide which row a cursor points at."""
        names = "row_length", "mono_ratio", "backtranslated_ratio", "reverse_share", "temperature", "source_room"
        return {name: getattr(self, name) for name in names}
