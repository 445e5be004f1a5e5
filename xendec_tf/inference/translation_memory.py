"""A translation memory: human translations, by their source and its context."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.core.records import FORM
from xendec_tf.inference.near_matches import Index, Match, best
from xendec_tf.text.reader import compose

FORMAT = 2  # format 1 has no contexts
FILE_NAME = "memory.json"


@dataclasses.dataclass
class TranslationMemory:
    """A text matches a source if the two are equal in NFC, but for white space at their ends."""

    targets: dict[str, str] = dataclasses.field(default_factory=dict)  # by source; at best one that has no context
    ambiguous: set[str] = dataclasses.field(default_factory=set)  # what was given different translations: see `_place`
    contexts: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # by source, for those that have any
    paths: list[str] = dataclasses.field(default_factory=list, compare=False)  # the files that `read` found

    def __post_init__(self) -> None:
        self._corrected: list[Index] = []  # newest first, each larger than the one before

    @classmethod
    def read(
        cls, paths: Sequence[str | os.PathLike[str]], languages: Sequence[str], quiet: bool = False
    ) -> "TranslationMemory":
        """From prefixes, files or folders, in any format that holds pairs. If `quiet`, they need not hold any."""
        from xendec_tf.formats import corrections, readers  # slow to import, and an export's memory needs neither

        names = [str(path) for path in paths]
        memory = cls()
        corrected: list[Sequence[str]] = []
        for file in readers.find_references(names, languages):
            if quiet:
                file = dataclasses.replace(file, in_folder=True, notices=None)
            if corrections.holds_corrections(file.paths[0]):
                corrected += file.read_with_contexts()
            else:
                memory.add(file.read_with_contexts())
            memory.paths += map(str, file.paths)
        memory.correct(corrected)
        if not (memory or quiet):
            raise UserError(f"the memory {' '.join(names)} holds no pair in {' and '.join(languages)}")
        return memory

    @classmethod
    def load(cls, folder: Path) -> "TranslationMemory":
        """What `save` wrote."""
        return files.typed(files.read_json(folder / FILE_NAME, FORMAT), cls, folder / FILE_NAME)

    def save(self, folder: Path) -> None:
        content = {"targets": self.targets, "ambiguous": sorted(self.ambiguous), "contexts": self.contexts}
        (folder / FILE_NAME).write_bytes(msgspec.json.encode({"format": FORMAT, **content}))

    def add(self, rows: Iterable[Sequence[str]]) -> None:
        """A row is a source, its translation, and perhaps a context. Of several for one context, the first counts."""
        vars(self).pop("_index", None)
        for source, target, *rest in rows:
            source = _key(source)
            target = target.strip()
            context = rest[0] if rest else ""
            if not (source and target):
                continue
            if context or source in self.contexts:
                known = self.contexts[source] = self._by_context(source)
                first = known.setdefault(context, target)
                self.targets[source] = known.get("") or self.targets.get(source, target)
            else:
                first = self.targets.setdefault(source, target)
            if first != target:
                self.ambiguous.add(_place(source, context))

    def correct(self, rows: Iterable[Sequence[str]]) -> None:
        """Each row replaces all that is known of its source. Other threads may look up meanwhile.

        Only the new sources are indexed. Indexes of like size are joined, so that there are few.
        """
        sources = []
        for source, target, *_ in rows:
            source = _key(source)
            if source and target.strip():
                self.targets[source] = target.strip()
                self.contexts.pop(source, None)
                self.ambiguous.discard(source)
                sources.append(source)
        sources.reverse()
        earlier = list(self._corrected)
        while earlier and len(earlier[0].sources) <= len(sources):
            sources += earlier.pop(0).sources
        if sources:
            self._corrected = [Index(sources), *earlier]

    def over(self, other: "TranslationMemory") -> "TranslationMemory":
        """Both memories as one, in which this one's translations win."""
        if not other:
            return self
        sources = self.contexts | other.contexts
        contexts = {source: other._by_context(source) | self._by_context(source) for source in sources}
        settled = {_place(source, context) for source in self.targets for context in self._by_context(source)}
        ambiguous = self.ambiguous | (other.ambiguous - settled)
        return TranslationMemory(other.targets | self.targets, ambiguous, contexts, self.paths + other.paths)

    def lookup(self, text: str, context: str = "") -> str | None:
        """The human translation, at best of this context, between the white space that `text` has at its ends."""
        source = _key(text)
        if source not in self.targets:
            return None
        known = self._by_context(source)
        form = context.partition(FORM)[2]
        same_form = (target for other, target in known.items() if form and other.partition(FORM)[2] == form)
        target = known.get(context) or next(same_form, self.targets[source])
        return text.replace(text.strip(), target, 1)

    def is_certain(self, text: str, context: str | None) -> bool:
        """Whether `text` has one translation in this context; for None, one in all its contexts together."""
        source = _key(text)
        known = self._by_context(source)
        contexts = list(known) if context is None else [context]
        disputed = any(x not in known or _place(source, x) in self.ambiguous for x in contexts)
        return not disputed and len({known[x] for x in contexts}) == 1

    def nearest(self, text: str) -> Match:
        """The first call indexes the sources. The newest correction wins a tie."""
        text = _key(text)
        return best(text, (index.nearest(text) for index in (*self._corrected, self._index)))

    @functools.cached_property
    def _index(self) -> Index:
        return Index(self.targets)

    def _by_context(self, source: str) -> dict[str, str]:
        return self.contexts.get(source) or ({"": self.targets[source]} if source in self.targets else {})

    def __len__(self) -> int:
        return len(self.targets)


def _key(text: str) -> str:
    return compose(text).strip()


def _place(source: str, context: str) -> str:
    return f"{context}\0{source}" if context else source
