"""A prepared folder, read in one direction, and the memory-mapped arrays that hold its sentences."""

import contextlib
import copy
import hashlib
import itertools
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xendec_tf.core import files
from xendec_tf.core.batch import spans
from xendec_tf.core.errors import UserError
from xendec_tf.data.config import MAX_ROW_LENGTH, Data
from xendec_tf.placeholders import catalogues
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction
from xendec_tf.text.processor import Protection, TextProcessor
from xendec_tf.text.reader import read_lines
from xendec_tf.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

FORMAT = 4  # it adds directions. A folder whose vocabulary has none is written as format 3
SIDES = "source", "target"  # what the parts of a multilingual folder have in place of languages
MANIFEST = "manifest.json"
_BLOCK = 2**20  # sentences that are sorted at once


def _token_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 2**16 else "<u4"


class Sentences:
    """NAME.tokens holds all ids end to end, and NAME.offsets where each sentence starts. NAME.order lists the sentences
    by length, and NAME.histogram says how many have each length.
    """

    def __init__(self, stem: Path, count: int, vocab_size: int) -> None:
        self.count = count
        self.offsets = _mapped(f"{stem}.offsets", "<i8", count + 1)
        self.tokens = _mapped(f"{stem}.tokens", _token_type(vocab_size), int(self.offsets[-1]))
        self.order = _mapped(f"{stem}.order", "<u4", count)
        self.histogram = _mapped(f"{stem}.histogram", "<i8", MAX_ROW_LENGTH + 1)
        self.longest = int(np.flatnonzero(self.histogram)[-1])

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.offsets[indices + 1] - self.offsets[indices]

    def ids(self, indices: np.ndarray) -> np.ndarray:
        """The sentences at `indices`, end to end."""
        return self.tokens[spans(self.offsets[indices], self.lengths(indices))]


class TaggedSentences(Sentences):
    """The sources of a multilingual part. It has a pool for each direction, and each sentence starts with its tag."""

    ends: np.ndarray  # of each pool
    targets: np.ndarray  # the number of each pool's target language, from 1
    tag_lengths: np.ndarray

    def pool_of(self, indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.ends, indices, "right")


def _mapped(name: str, dtype: str, count: int) -> np.ndarray:
    path = Path(name)
    if not path.exists() or path.stat().st_size != count * np.dtype(dtype).itemsize:
        fault = "does not have the size that it was written with" if path.exists() else "is missing"
        raise _damaged(path, fault)
    return np.asarray(np.memmap(name, dtype, "r"))


def _damaged(path: Path, fault: str) -> UserError:
    return UserError(f"{path} {fault}; remove {path.parent}, and prepare the corpus again")


class SentenceWriter(contextlib.AbstractContextManager):
    """Appends sentences in constant memory."""

    def __init__(self, stem: Path, vocab_size: int) -> None:
        self._stem = stem
        self._type = _token_type(vocab_size)
        self._tokens = Path(f"{stem}.tokens").open("wb")  # noqa: SIM115
        self._offsets = Path(f"{stem}.offsets").open("wb")  # noqa: SIM115
        self._end = 0
        self._offsets.write(bytes(8))
        self._histogram = np.zeros(MAX_ROW_LENGTH + 1, "<i8")
        self.digest = hashlib.sha256()

    @property
    def count(self) -> int:
        return int(self._histogram.sum())

    def add(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        content = ids.astype(self._type).tobytes()
        self._tokens.write(content)
        self.digest.update(content)
        self._offsets.write((self._end + np.cumsum(lengths)).astype("<i8").tobytes())
        self._end += len(ids)
        self._histogram += np.bincount(lengths, minlength=len(self._histogram))

    def __exit__(self, error: object, *details: object) -> None:
        with self._tokens, self._offsets:
            pass
        if error is None:
            Path(f"{self._stem}.histogram").write_bytes(self._histogram.tobytes())
            self._write_order()

    def _write_order(self) -> None:
        """A counting sort, one block of sentences at a time."""
        free = np.cumsum(self._histogram) - self._histogram
        with Path(f"{self._stem}.order").open("wb") as file:
            for start in range(0, self.count, _BLOCK):
                lengths = np.diff(np.fromfile(f"{self._stem}.offsets", "<i8", _BLOCK + 1, offset=8 * start))
                order = (start + np.argsort(lengths.astype(np.uint16), kind="stable")).astype("<u4")
                found, counts = np.unique(lengths, return_counts=True)
                for length, group in zip(found, np.split(order, np.cumsum(counts)[:-1]), strict=True):
                    file.seek(4 * int(free[length]))
                    file.write(group.tobytes())
                    free[length] += len(group)


class Part(NamedTuple):
    """Aligned sentences. Monolingual text is its own source."""

    source: Sentences
    target: Sentences


def set_stem(direction: Direction) -> str:
    """What stands between a set's name and its language, in the name of a multilingual folder's file."""
    return f"{languages.label(direction)}."


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_digest(lines: list[str]) -> str:
    """Of the text and not the file, so that a checkout's change of line ends is no edit."""
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


class Corpus:
    """A prepared folder. Its parts are `parallel`, `mono`, `source_mono` and `backtranslated`.

    A multilingual one has several codes as `source_lang` and `target_lang`. Its parts hold all its directions, and its
    sets belong to each: see `towards`.
    """

    def __init__(self, folder: Path, source_lang: str | None = None, backtranslation_round: int = 1) -> None:
        """Opens the folder in the direction that it was prepared in, unless `source_lang` is its target."""
        if not is_prepared(folder):
            raise UserError(f"{folder} is not a prepared folder: it has no {MANIFEST}. Make it with `prepare`")
        self.folder, self.backtranslation_round = folder, backtranslation_round
        self.manifest: dict[str, Any] = files.read_json(folder / MANIFEST, FORMAT)
        self.source_lang: str = self.manifest["source_lang"]
        self.target_lang: str = self.manifest["target_lang"]
        self.is_multilingual = "directions" in self.manifest
        self._set_stem = ""
        if source_lang and not self.is_multilingual and self.side_of(source_lang) == 1:
            self.source_lang, self.target_lang = self.target_lang, self.source_lang
        self.processor = files.typed(self.manifest, TextProcessor, folder / MANIFEST)
        self.vocabulary = Vocabulary.load(folder, self.manifest["vocabulary_sha256"])

    @classmethod
    def for_recipe(cls, data: Data) -> "Corpus":
        """The folder's languages win. `Data.reverse` holds where the recipe names the same ones, or none."""
        corpus = cls(data.folder)
        stored = corpus.manifest["filters"] | {"vocab_size": corpus.vocabulary.size, "moses": corpus.processor.moses}
        stored |= {"clean": corpus.manifest.get("clean", False), "protect": corpus.processor.protection is not None}
        for name, value in stored.items():
            if (asked := getattr(data, name)) not in (value, getattr(Data, name)):
                log.warning("%s is used as it was prepared, with Data.%s = %s, not %s", data.folder, name, value, asked)
        if corpus.processor.protection and data.protection not in (corpus.processor.protection, Protection()):
            log.warning("%s is used as it was prepared, with its own Protection settings", data.folder)
        named = data.source_lang, data.target_lang
        agrees = corpus.is_multilingual or not any(named) or [corpus.side_of(code) for code in named] == [0, 1]
        return cls(data.folder, corpus.target_lang if data.reverse and agrees else None, data.backtranslation_round)

    @property
    def directions(self) -> list[Direction]:
        return languages.directions(self.source_lang, self.target_lang)

    @property
    def unseen(self) -> list[Direction]:
        """The directions that no training pair shows."""
        trained = self.pool_directions("parallel")
        return [x for x in self.directions if x not in trained] if self.is_multilingual else []

    def towards(self, source_lang: str, target_lang: str) -> "Corpus":
        """With the sets of one direction."""
        if "," not in self.source_lang + self.target_lang:
            return self
        other = copy.copy(self)
        direction = other.source_lang, other.target_lang = languages.choose(self.directions, source_lang, target_lang)
        other.manifest = self.manifest | self.manifest["directions"][languages.label(direction)]
        other._set_stem = set_stem(direction)
        return other

    def each_direction(self) -> list["Corpus"]:
        return [self.towards(*direction) for direction in self.directions]

    def side_of(self, language: str) -> int | None:
        """0 if the code names the source, 1 if the target, in whatever spelling; else None."""
        own = self.source_lang, self.target_lang
        return own.index(language) if language in own else languages.match((language,), own)[0] if language else None

    def part_name(self, kind: str) -> str:
        later = self.backtranslation_round if self.backtranslation_round > 1 else ""
        if self.is_multilingual:
            return kind
        return {
            "parallel": "parallel",
            "mono": f"mono_{self.target_lang}",
            "source_mono": f"mono_{self.source_lang}",
            "backtranslated": f"backtranslated{later}_{self.target_lang}",
        }[kind]

    def entry(self, kind: str) -> tuple[str, dict[str, Any]]:
        """The stored name of a part, and what the manifest says of it."""
        name = self.part_name(kind)
        if name not in self.manifest["parts"] and self.is_multilingual:
            raise UserError(
                f"{self.folder} has no {name} text. With several languages, prepare all monolingual text as --mono, "
                "which may name the files of the pairs; or train with gin/objectives/transformer.gin"
            )
        if name not in self.manifest["parts"]:
            raise UserError(f"{self.folder} has {self._remedy(*name.split('_', 1))}")
        return name, self.manifest["parts"][name]

    def _remedy(self, kind: str, language: str) -> str:
        if kind.startswith("backtranslated"):
            later = f" --round={self.backtranslation_round}" if self.backtranslation_round > 1 else ""
            return (
                f"no back-translations of {language}. Make them with `backtranslate`, and add them with "
                f"`prepare --backtranslated=FILE --target_lang={language}{later}`"
            )
        flag = "mono" if language == self.manifest["target_lang"] else "source_mono"
        return (
            f"no monolingual text in {language}. Prepare a folder with --{flag}=FILE, or train at 0x, on the parallel "
            "text, with --gin_param=Batching.mono_ratio=0"
        )

    def part(self, kind: str) -> Part:
        sides = self._sides(self.entry(kind)[0])
        if self.is_multilingual:
            return Part(self._tagged(kind), sides[SIDES[1]])
        only = next(iter(sides.values()))
        return Part(sides.get(self.source_lang, only), sides.get(self.target_lang, only))

    def _tagged(self, kind: str) -> TaggedSentences:
        name, entry = self.entry(kind)
        sources = TaggedSentences(self.folder / f"{name}.{SIDES[0]}", entry["kept"], self.vocabulary.size)
        directions, targets = self.pool_directions(kind), languages.listed(self.manifest["target_lang"])
        forced = self.vocabulary.forces_target
        sources.ends = np.array([lines.stop for lines, _ in self.pools(kind)])
        sources.targets = np.array([targets.index(target) + 1 for _, target in directions])
        sources.tag_lengths = np.array([len(self.vocabulary.towards(x).prefix) - forced for x in directions])
        return sources

    def _sides(self, name: str) -> dict[str, Sentences]:
        entry, size = self.manifest["parts"][name], self.vocabulary.size
        return {x: Sentences(self.folder / f"{name}.{x}", entry["kept"], size) for x in entry["languages"]}

    def check_whole(self) -> None:
        """Refuses a folder that lost a file, or in which one was damaged or a set was edited."""
        for name in self.manifest["parts"]:
            self.check_part(name)
        for corpus in self.each_direction():
            for name in corpus.manifest["sets"]:
                corpus.evaluation_set(name)

    def check_part(self, name: str) -> None:
        """Reads all its ids. The part's fingerprint opens with the checksum of each side."""
        checksums = self.manifest["parts"][name]["fingerprint"].split("-")
        for language, checksum in zip(self._sides(name), checksums, strict=False):
            path = self.folder / f"{name}.{language}.tokens"
            if not file_digest(path).startswith(checksum):
                raise _damaged(path, "is not as it was written")

    def pools(self, kind: str) -> list[tuple[range, float]]:
        """The lines that came from each weighted path, with its share of the part. Without weights, there is one."""
        entry = self.entry(kind)[1]
        pools = entry.get("pools") or [{"kept": entry["kept"], "share": 1.0}]
        ends = itertools.accumulate(pool["kept"] for pool in pools)
        return [(range(end - pool["kept"], end), pool["share"]) for pool, end in zip(pools, ends, strict=True)]

    def pool_directions(self, kind: str) -> list[Direction]:
        """For each of `pools`, if the folder is multilingual."""
        return [tuple(pool["direction"]) for pool in self.entry(kind)[1].get("pools", ()) if "direction" in pool]

    def has(self, name: str) -> bool:
        return name in self.manifest["sets"]

    def evaluation_set(self, name: str) -> tuple[list[str], list[str]]:
        """The sources and references of `dev` or `test`, with all its paths end to end."""
        sources, references = (self._set_lines(name, x) for x in (self.source_lang, self.target_lang))
        return sources, references

    def is_catalogue(self, name: str) -> bool:
        """Whether `dev` or `test` holds a catalogue's entries, and so perhaps accelerators."""
        origin = "parallel" if name in self.manifest.get("held_out", ()) else name
        return any(catalogues.is_catalogue(file["name"]) for file in self.manifest.get("files", {}).get(origin, ()))

    def set_lines(self, name: str) -> dict[str, slice]:
        """Where each path given as `dev` or `test` stands in `evaluation_set(name)`, by a short name of the path."""
        counts = self.manifest.get("set_paths", {}).get(name) or {name: self.manifest["sets"][name]}
        ends = itertools.accumulate(counts.values())
        return {label: slice(end - count, end) for (label, count), end in zip(counts.items(), ends, strict=True)}

    def _set_lines(self, name: str, language: str) -> list[str]:
        path = self.folder / f"{name}.{self._set_stem}{language}"
        lines = list(read_lines(path))
        recorded = self.manifest.get("set_sha256", {}).get(path.name)  # format 1 has only the count
        if len(lines) != self.manifest["sets"][name] or recorded not in (None, text_digest(lines)):
            raise UserError(
                f"{path} was changed after `prepare` wrote it, so scores on it would mislead. "
                "Put it back, or prepare a new folder"
            )
        return lines
