"""The files that a corpus is read from, the sample that is drawn from them, and the validation and test sets."""

import collections
import dataclasses
import hashlib
import itertools
import logging
import math
import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from xendec_tf import formats
from xendec_tf.cleaning.cleaner import Cleaner, refuse_copies
from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.data.config import Data, Files
from xendec_tf.data.corpus import text_digest
from xendec_tf.data.filters import Classifier, Filter, Filtered, Row, Text, describe, key, without_bulk
from xendec_tf.formats import directions
from xendec_tf.text import languages, reader
from xendec_tf.text.languages import Direction
from xendec_tf.text.reader import normalise

log = logging.getLogger(__name__)

Sets = dict[str, dict[str, list[Text]]]  # for `dev` and `test`, the pairs of each label

_LEAST_SAMPLE = 100_000  # pairs, for cleaning and for holding out, however small the vocabulary's sample is


@dataclasses.dataclass
class FileGroup:
    """Files that are read end to end, and have one share of the updates or one score."""

    label: str
    files: Sequence[Any]  # of `formats.PairFile` or `formats.LineFile`
    share: float = 1.0
    counts: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # of rows, by file

    @property
    def direction(self) -> Direction:
        return self.files[0].languages

    def rows(self, skip_invalid: bool = False) -> Iterator[Row]:
        for number, file in enumerate(self.files):
            self.counts[number] = 0
            rows = file.read(skip_invalid)
            for row in rows if isinstance(file, formats.PairFile) else zip(rows):
                self.counts[number] += 1
                yield row

    def record(self) -> list[dict[str, Any]]:
        """For the manifest: what each file gave, and what its reader passed over."""
        names = [file.name.encode(errors="replace").decode() for file in self.files]  # they need not be UTF-8
        return [
            {"name": names[number], "read": self.counts[number], "left_out": dict(file.left_out)}
            for number, file in enumerate(self.files)
        ]


@dataclasses.dataclass(frozen=True)
class Inputs:
    train: list[FileGroup]  # one for each weighted path, or one for all; and that for each direction
    sets: dict[str, list[FileGroup]]  # `dev` and `test`, if given, with one for each path
    mono: dict[str, FileGroup]  # by language

    @classmethod
    def find(cls, source: Files, data: Data) -> "Inputs":
        """Refuses a path that names nothing, before any file is read."""
        if not source.train:
            raise UserError("a corpus needs training pairs (--train)")
        if data.is_multilingual and (source.columns or source.source_mono):
            raise UserError("with several languages, files name theirs: leave out --columns, and give all as --mono")
        train = _weighted(_by_path(source.train, source, data), source.weights)
        sets = {name: _by_path(paths, source, data) for name in ("dev", "test") if (paths := getattr(source, name))}
        if data.is_multilingual:
            _check_coverage(train, data)
            lines = directions.find_lines(source.mono, languages.listed(data.target_lang))
            found = _grouped(lines, lambda file: file.languages[0])
        else:
            texts = {data.target_lang: source.mono, data.source_lang: source.source_mono}
            found = {language: formats.find_lines(paths, language) for language, paths in texts.items() if paths}
        mono = {language: FileGroup(language, _outside(files, data.folder)) for language, files in found.items()}
        return cls(train, sets, mono)

    def towards(self, direction: Direction) -> "Inputs":
        """The pairs of one direction."""
        sets = {name: own for name, groups in self.sets.items() if (own := _of(groups, direction))}
        return Inputs(_of(self.train, direction), sets, {})

    def paths(self) -> list[Path]:
        groups = itertools.chain(self.train, *self.sets.values(), self.mono.values())
        return [path for group in groups for file in group.files for path in file.paths]

    def record(self, sets: Collection[str]) -> dict[str, Any]:
        """For the manifest, once all was read: what each file gave, and which of these sets were not given."""
        read = {"parallel": self.train} | self.sets | {f"mono_{code}": [x] for code, x in self.mono.items()}
        return {
            "held_out": [name for name in sets if name not in self.sets],
            "files": {name: [file for group in groups for file in group.record()] for name, groups in read.items()},
        }


def _of(groups: Iterable[FileGroup], direction: Direction) -> list[FileGroup]:
    return [group for group in groups if group.direction == direction]


def _grouped(items: Iterable[Any], by: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return groups


def _weighted(groups: list[FileGroup], weights: Sequence[float]) -> list[FileGroup]:
    """The groups with their paths' shares. Without weights, those of a direction become one."""
    paths = list(dict.fromkeys(group.label for group in groups))
    if weights and len(weights) != len(paths):
        raise UserError(
            f"--weights needs one number for each --train path, but has {len(weights)} for {len(paths)}; "
            "two aligned files count as one path"
        )
    if len(weights) <= 1:
        files = _grouped((file for group in groups for file in group.files), lambda file: file.languages)
        return [FileGroup("parallel", own) for own in files.values()]
    scaled = [weight / max(weights) for weight in weights]
    return [dataclasses.replace(x, share=scaled[paths.index(x.label)] / math.fsum(scaled)) for x in groups]


def _check_coverage(train: Sequence[FileGroup], data: Data) -> None:
    """A new model cannot learn a language that no pair shows. One that is adapted may know it."""
    trained = [group.direction for group in train]
    unread = [code for code in languages.listed(data.source_lang) if not any(code in x for x in trained)]
    unwritten = [code for code in languages.listed(data.target_lang) if all(code != x[1] for x in trained)]
    if (unread or unwritten) and not data.vocabulary_from:
        lacking = f"into {unwritten[0]}" if unwritten else f"in {unread[0]}"
        raise UserError(f"--train has no pair {lacking}; it has {languages.in_words(list(dict.fromkeys(trained)))}")


def _outside(files: Iterable[Any], folder: Path) -> list[Any]:
    """The prepared folder may lie below a folder that is read, and is no part of it."""
    return [x for x in files if not (x.in_folder and x.paths[0].resolve().is_relative_to(folder.resolve()))]


def _by_path(paths: Sequence[str], source: Files, data: Data) -> list[FileGroup]:
    """A group for each path and direction."""
    if data.is_multilingual:
        found = directions.find_pairs(paths, data.directions)
    else:
        found = formats.find_pairs(paths, (data.source_lang, data.target_lang), source.columns)
    groups = list(_grouped(_outside(found, data.folder), lambda file: file.origin).values())
    given = []
    for first, *_ in groups:
        folders = (Path(x) for x in paths[first.origin :] if first.in_folder and first.paths[0].is_relative_to(x))
        given.append(next(folders, Path(first.name)).absolute())
    labelled = zip(_labels(given), groups, strict=True)
    return [
        FileGroup(label, own) for label, group in labelled for own in _grouped(group, lambda x: x.languages).values()
    ]


def _labels(paths: Sequence[Path]) -> list[str]:
    """Short, distinct names that are safe in a TensorBoard tag: `news`, or `old-dev` and `new-dev`."""
    labels = []
    for path in paths:
        packed = path.suffix in reader.COMPRESSED
        labels.append((path.with_suffix("") if packed else path).stem if path.is_file() else path.name)
    times = collections.Counter(labels)
    labels = [f"{path.parent.name}-{x}" if times[x] > 1 else x for path, x in zip(paths, labels, strict=True)]
    labels = [re.sub(r"[^\w.-]+", "_", label) or "set" for label in labels]
    return labels if len(set(labels)) == len(labels) else [f"{x}-{number}" for number, x in enumerate(labels, 1)]


def reservoir(rows: Iterable[Row], size: int) -> list[Row]:
    """A seeded sample. Reading it also finds a faulty file before the slow work starts."""
    sample: list[Row] = []
    draw = random.Random(0).random
    for total, row in enumerate(progress.bar("reading", rows, unit=" pairs", unit_scale=True, delay=1), 1):
        if total <= size:
            sample.append(row)
        elif (place := int(draw() * total)) < size:
            sample[place] = row
    return sample


def held_out_size(pairs: int) -> int:
    """Of each set that is held out from so many pairs."""
    return min(pairs // 20, 1000)


def read_set(groups: Sequence[FileGroup]) -> dict[str, list[Text]]:
    """Given sets are not filtered, so that their scores compare with other people's."""
    found = {}
    for group in groups:
        found[group.label] = [tuple(normalise(side or "") for side in row) for row in group.rows()]
        if not any(map(all, found[group.label])):
            raise UserError(f"{group.files[0].paths[0]} holds no pair of sentences to evaluate on")
    return found


def held_out_keys(sets: Sets) -> frozenset[str]:
    """What no side of a training pair may be."""
    pairs = (pair for labelled in sets.values() for own in labelled.values() for pair in own)
    return frozenset(key(side) for pair in pairs for side in pair)


def hold_out(
    samples: dict[str, Sequence[Text]], names: Sequence[str], data: Data, earlier: Mapping[str, frozenset[str]]
) -> Sets:
    """Sets of one pair in twenty from each sample of distinct pairs. No sentence stands in them twice.

    `earlier` has the sentences in each set of other languages. Pairs with those come first, as they cannot train.
    """
    sets: Sets = {name: {} for name in names}
    taken = set[str]().union(*earlier.values())
    for label, sample in samples.items():
        # By a hash, so that the order and the format of the files do not matter, and more pairs change few.
        ordered = sorted(sample, key=lambda pair: hashlib.blake2b("\n".join(pair).encode(), digest_size=8).digest())
        size = held_out_size(len(sample))
        shared = {x: [pair for pair in ordered if not earlier[x].isdisjoint(map(key, pair))] for x in earlier}
        needed = max(0, size - min(len(shared.get(name, ())) for name in names))
        chosen = list(itertools.islice(_usable(ordered, taken, data), len(names) * needed))
        for number, name in enumerate(names):
            if pairs := [*shared.get(name, ()), *chosen[number :: len(names)]][:size]:
                sets[name][label] = pairs
    if not all(sets.values()):
        count = sum(map(len, samples.values()))
        raise UserError(f"{count:,} training pairs are too few, or too long, to hold some out; give --{names[0]}")
    return sets


def _usable(pairs: Iterable[Text], taken: set[str], data: Data) -> Iterator[Text]:
    """There is no vocabulary yet, so length is judged by bytes, of which a piece has about four."""
    for pair in pairs:
        short, long = sorted(len(side.encode()) for side in pair)
        if long <= 3 * data.max_length and long <= data.max_ratio * (short + 4) and taken.isdisjoint(map(key, pair)):
            taken.update(map(key, pair))
            yield pair


def write_sets(folder: Path, sets: Sets, direction: Direction, stem: str = "") -> dict[str, Any]:
    """Returns their fields of the manifest."""
    digests = {}
    for name, labelled in sets.items():
        for side, language in enumerate(direction):
            lines = [pair[side] for pairs in labelled.values() for pair in pairs]
            (folder / f"{name}.{stem}{language}").write_bytes("".join(f"{line}\n" for line in lines).encode())
            digests[f"{name}.{stem}{language}"] = text_digest(lines)
    counts = {name: {label: len(pairs) for label, pairs in labelled.items()} for name, labelled in sets.items()}
    return {
        "sets": {name: sum(own.values()) for name, own in counts.items()},
        "set_paths": {name: own for name, own in counts.items() if len(own) > 1},
        "set_sha256": digests,
    }


def sample_corpus(
    inputs: Inputs, data: Data, earlier: Mapping[str, frozenset[str]]
) -> tuple[Sets, Classifier | None, Filtered]:
    """The first pass over the pairs: the sets, the classifier of `--clean`, and a sample for the vocabulary."""
    sets = {name: read_set(groups) for name, groups in inputs.sets.items()}
    lacking = [name for name in ("dev", "test") if name not in sets and ("dev" not in sets or data.hold_out_test)]
    least = _LEAST_SAMPLE if data.clean or lacking else 1
    sizes = {group.label: max(1, round(data.vocab_sample * group.share)) for group in inputs.train}
    read = {x.label: without_bulk(x.rows(data.skip_invalid), data.max_length, data.processor) for x in inputs.train}
    samples = {label: reservoir(rows, max(sizes[label], least)) for label, rows in read.items()}
    classify = None
    if data.clean:
        pairs = list(dict.fromkeys(pair for rows in samples.values() for pair in _filtered(rows, sets, data).texts))
        log.info("Learning from %s pairs which to drop", f"{len(pairs):,}")
        classify = Cleaner(pairs, (data.source_lang, data.target_lang)).reasons
        refuse_copies(pairs, classify(pairs), (data.source_lang, data.target_lang))
    if lacking:
        kept = {label: _filtered(rows, sets, data, classify).texts for label, rows in samples.items()}
        sets = hold_out(kept, lacking, data, earlier) | sets
    sample: list[Row] = []
    for label, rows in samples.items():
        sample += rows if len(rows) <= sizes[label] else random.Random(0).sample(rows, sizes[label])
    return sets, classify, _filtered(sample, sets, data, classify)


def _filtered(rows: list[Row], sets: Sets, data: Data, classify: Classifier | None = None) -> Filtered:
    row_filter = Filter(data.max_length, data.processor, held_out_keys(sets))
    kept = row_filter.apply(rows, classify)
    if not kept.texts:
        raise UserError(f"nothing is left of {len(rows):,} training pairs; dropped: {describe(row_filter.dropped)}")
    return kept
