"""The sentences that systems are scored on."""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xendec_tf import formats
from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.evaluation import sacrebleu_sets
from xendec_tf.evaluation.bleu import normalise_tokenized
from xendec_tf.formats import wmt
from xendec_tf.placeholders import catalogues
from xendec_tf.text import languages, reader
from xendec_tf.text.languages import Direction

log = logging.getLogger(__name__)

_Rows = list[tuple[Any, list[str]]]  # each an id, and a source followed by its references


@dataclasses.dataclass(frozen=True)
class EvaluationSet:
    label: str
    source_lang: str
    target_lang: str
    sources: list[str] | None
    references: list[list[str]]  # one or more translations of all the lines
    parts: dict[str, range] = dataclasses.field(default_factory=dict)  # the sets that it joins, if several
    reads: tuple[Path, ...] = ()  # the files or folders that it came from
    segment_ids: Sequence[Any] = ()  # of each source segment in WMT's layouts; None for one without a reference
    catalogue: bool = False  # whether the sources are a program's strings, which may hold accelerators

    def __len__(self) -> int:
        return len(self.references[0])


@dataclasses.dataclass(frozen=True)
class SetChoice:
    """The flags that name an evaluation set, under their own names."""

    source: Path | None = None
    reference: Sequence[Path] = ()
    test: Sequence[str] = ()
    columns: str | None = None
    set: str | None = None
    data_dir: Path | None = None
    pretokenized: bool = False

    def __post_init__(self) -> None:
        if self.test and (self.source or self.reference or self.set):
            raise UserError("--test names the set, and so excludes --source, --reference and --set")
        if self.source and not self.reference:
            raise UserError("--source and --reference go together")

    def read(self, direction: Direction, trained_on: str | None = None) -> EvaluationSet:
        """The given files, else a set of the prepared folder that the model was `trained_on`."""
        if self.test:
            return from_pairs(self.test, direction, self.columns, self.pretokenized)
        if self.reference:
            return from_lines(self.source, self.reference, direction, self.pretokenized)
        folder = self.data_dir or trained_on
        if not folder or not is_prepared(Path(folder)):
            fault = f"the prepared folder {folder} is missing" if folder else "the model names no prepared folder"
            raise UserError(f"{fault}; give --data_dir, --test, or --source and --reference")
        return from_prepared(Path(folder), direction, self.set)


def normaliser(pretokenized: bool) -> Callable[[str], str]:
    return normalise_tokenized if pretokenized else reader.normalise


def _from_rows(label: str, direction: Direction, rows: _Rows, pretokenized: bool) -> EvaluationSet:
    """A row with fewer references than others repeats its first, which changes no score."""
    scored = [texts for _, texts in rows if len(texts) > 1]
    sources = [reader.normalise(texts[0]) for texts in scored]
    references = [
        [normaliser(pretokenized)(texts[index if index < len(texts) else 1]) for texts in scored]
        for index in range(1, max(map(len, scored), default=2))
    ]
    if len(scored) < len(rows):
        log.warning("%s: segments without a reference are not scored: %d", label, len(rows) - len(scored))
    ids = [key if len(texts) > 1 else None for key, texts in rows]
    return EvaluationSet(label, *direction, sources, references, segment_ids=ids)


def read_translations(path: Path, text: EvaluationSet, set_name: object) -> list[str]:
    """A system's output in the set's order: by id where both have ids, else line by line."""
    (segments,) = wmt.read(path, "hyp")
    ids = [key for key in text.segment_ids if key is not None]
    distinct = {key for key in ids if isinstance(key, tuple)}  # a plain set has no ids, and two sets may share theirs
    if wmt.has_ids(segments) and ids and len(distinct) == len(ids):
        if missing := next((key for key in ids if key not in segments), None):
            raise UserError(f"{path} lacks segment {missing[1]} of document {missing[0]}, which {set_name} has")
        return [segments[key] for key in ids]
    lines = list(segments.values())
    if len(lines) == len(text.segment_ids):  # it translates the segments without a reference too
        lines = list(itertools.compress(lines, (key is not None for key in text.segment_ids)))
    return [line for line, _ in reader.side_by_side(lines, text.references[0], (path, set_name))]


def from_lines(
    source: Path | None, references: Sequence[Path], direction: Direction, pretokenized: bool = False
) -> EvaluationSet:
    reads = (source, *references) if source else tuple(references)
    text = _from_rows(str(reads[0]), direction, list(wmt.read_set(source, references, direction).items()), pretokenized)
    return dataclasses.replace(text, sources=text.sources if source else None, reads=reads)


def from_pairs(
    paths: Sequence[str], direction: Direction, columns: str | None = None, pretokenized: bool = False
) -> EvaluationSet:
    """Each path or sacrebleu://NAME is a set. Where the only path is a folder, each of its files is."""
    rows: _Rows = []
    reads: list[Path] = []
    parts: dict[str, range] = {}
    start = 0
    for name, own, files in _named_sets(paths, direction, columns):
        if name in parts:
            raise UserError(f"--test names {name} twice")
        rows += own
        reads += files
        if count := sum(len(texts) > 1 for _, texts in own):
            parts[name] = range(start, start + count)
            start += count
        else:
            log.warning("%s has no pairs to score", name)
    text = _from_rows(" + ".join(paths) if len(paths) <= 3 else f"{len(parts)} sets", direction, rows, pretokenized)
    catalogue = any(catalogues.is_catalogue(str(path)) for path in reads)
    return dataclasses.replace(text, parts=parts if len(parts) > 1 else {}, reads=tuple(reads), catalogue=catalogue)


def _named_sets(
    paths: Sequence[str], direction: Direction, columns: str | None
) -> Iterator[tuple[str, _Rows, list[Path]]]:
    """Each set's name, rows and files, in the order given."""
    for published, names in itertools.groupby(paths, lambda path: str(path).startswith(sacrebleu_sets.SCHEME)):
        if published:
            for name in names:
                files = sacrebleu_sets.fetch(name, direction)
                yield name, list(wmt.read_set(files[0], files[1:], direction).items()), files
            continue
        groups = collections.defaultdict(list)
        for index, file in enumerate(formats.find_pairs(list(names), direction, columns)):
            groups[file.origin if len(paths) > 1 else index].append(file)
        for group in groups.values():
            name = group[0].name if len(group) == 1 else os.path.commonpath([file.paths[0] for file in group])
            yield name, [row for file in group for row in _rows(file)], [x for file in group for x in file.paths]


def _rows(file: formats.PairFile) -> _Rows:
    """Aligned files keep every line, as a file of translations does. Other formats may hold untranslated units."""
    pairs = [[source or "", target or ""] for source, target in file.read()]
    if pairs and any(map(wmt.root, file.paths)):  # again, for their ids and further references
        return list(wmt.read_set(file.paths[0], file.paths[-1:], file.languages).items())
    if len(file.paths) == 2:
        return list(enumerate(pairs))
    sides = [sum(bool(reader.normalise(text)) for text in pair) for pair in pairs]
    if 1 in sides:
        log.warning("%s: pairs that lack a side are not scored: %d", file.name, sides.count(1))
    return list(enumerate(pair for pair, count in zip(pairs, sides, strict=True) if count == 2))


def from_prepared(folder: Path, direction: Direction, name: str | None = None) -> EvaluationSet:
    """`dev` or `test`. By default the test set, if there is one."""
    corpus = Corpus(folder).towards(*direction)
    stored = corpus.source_lang, corpus.target_lang
    if not (places := languages.places(direction, stored)):
        raise UserError(f"{folder} does not hold {direction[0]} and {direction[1]}, the languages of the model")
    name = name or ("test" if corpus.has("test") else "dev")
    if not corpus.has(name):
        raise UserError(f"{folder} has no {name} set" + " for {} to {}".format(*direction) * corpus.is_multilingual)
    sides = corpus.evaluation_set(name)
    parts = {label: range(own.start, own.stop) for label, own in corpus.set_lines(name).items() if own.stop > own.start}
    sources, references = (sides[place] for place in places)
    text = EvaluationSet(name, *direction, sources, [references], parts if len(parts) > 1 else {}, (folder,))
    return dataclasses.replace(text, catalogue=corpus.is_catalogue(name))
