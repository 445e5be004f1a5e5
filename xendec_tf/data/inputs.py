"""The files that a corpus is read from, grouped by the path that named them."""

import collections
import dataclasses
import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.data.filters import Row
from xendec_tf.data.settings import Data, Files
from xendec_tf.text import formats, reader


@dataclasses.dataclass
class Pool:
    """Files that are read end to end, and have one share of the updates or one score."""

    label: str
    files: Sequence[Any]  # of `formats.PairFile` or `formats.LineFile`
    share: float = 1.0
    counts: dict[int, int] = dataclasses.field(default_factory=dict)  # the rows of each file, once it is read

    def rows(self, skip_invalid: bool = False) -> Iterator[Row]:
        for number, file in enumerate(self.files):
            count = 0
            rows = file.read(skip_invalid)
            for count, row in enumerate(rows if isinstance(file, formats.PairFile) else zip(rows), 1):  # noqa: B007
                yield row
            self.counts[number] = count

    def record(self) -> list[dict[str, Any]]:
        """For the manifest: what each file gave, and what its reader passed over."""
        return [
            {"name": _printable_name(file), "read": self.counts[number], "left_out": dict(file.left_out)}
            for number, file in enumerate(self.files)
        ]


def _printable_name(file: Any) -> str:
    """A file's name need not be UTF-8, but the manifest is."""
    return file.name.encode(errors="replace").decode()


@dataclasses.dataclass(frozen=True)
class Inputs:
    train: list[Pool]  # one for each weighted path, or one for all
    sets: dict[str, list[Pool]]  # `dev` and `test`, if given, with one for each path
    mono: dict[str, Pool]  # by language

    @classmethod
    def find(cls, source: Files, data: Data) -> "Inputs":
        """Refuses a path that names nothing, before any file is read."""
        if not source.train:
            raise UserError("a corpus needs training pairs (--train)")
        train = _by_path(source.train, source, data)
        if source.weights and len(source.weights) != len(train):
            raise UserError(
                f"--weights needs one number for each --train path, but has {len(source.weights)} for {len(train)}; "
                "two aligned files count as one path"
            )
        if len(source.weights) > 1:
            weights = [weight / max(source.weights) for weight in source.weights]
            for pool, weight in zip(train, weights, strict=True):
                pool.share = weight / math.fsum(weights)
        else:
            train = [Pool("parallel", [file for pool in train for file in pool.files])]
        sets = {name: _by_path(paths, source, data) for name in ("dev", "test") if (paths := getattr(source, name))}
        texts = {data.target_lang: source.mono, data.source_lang: source.source_mono}
        mono = {x: Pool(x, _outside(formats.find_lines(paths, x), data.folder)) for x, paths in texts.items() if paths}
        return cls(train, sets, mono)

    def paths(self) -> list[Path]:
        pools = itertools.chain(self.train, *self.sets.values(), self.mono.values())
        return [path for pool in pools for file in pool.files for path in file.paths]


def _outside(files: Iterable[Any], folder: Path) -> list[Any]:
    """The prepared folder may lie below a folder that is read, and is no part of it."""
    return [x for x in files if not (x.in_folder and x.paths[0].resolve().is_relative_to(folder.resolve()))]


def _by_path(paths: Sequence[str], source: Files, data: Data) -> list[Pool]:
    found = _outside(formats.find_pairs(paths, (data.source_lang, data.target_lang), source.columns), data.folder)
    groups = [list(group) for _, group in itertools.groupby(found, lambda file: file.origin)]
    given = []
    for first, *_ in groups:
        folders = (Path(x) for x in paths[first.origin :] if first.in_folder and first.paths[0].is_relative_to(x))
        given.append(next(folders, Path(first.name)).absolute())
    return [Pool(label, group) for label, group in zip(_labels(given), groups, strict=True)]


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
