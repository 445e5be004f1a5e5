"""The catalogues of a project, whose finished entries are the memory for the others."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.formats import filling, readers
from xendec_tf.inference import translate_file
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.inference.translator import Translator
from xendec_tf.text import languages, reader
from xendec_tf.text.languages import Direction

log = logging.getLogger(__name__)


def check_places(source: Path, output: Path | None, in_place: bool) -> None:
    """Quick, so that it can come before the model is loaded."""
    if in_place == bool(output):
        raise UserError("give either --in_place, or --output with a folder for the filled catalogues")
    if not source.is_dir() and (not filling.is_catalogue(source) or reader.suffix(source) == ".pot"):
        raise UserError(
            f"--in_place fills a .po or XLIFF file, or a folder of them, which {source} is not; use --output"
        )
    if output and (output.is_file() or str(output) == "-" or filling.is_catalogue(output)):
        raise UserError(f"{source} is a folder, so --output must be one too")
    if output and output.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--output lies in {source}; name a folder outside it, or use --in_place")


class Project:
    """Opens every catalogue at once, so that a damaged one is refused before any is written."""

    def __init__(self, source: Path, output: Path | None, translators: Mapping[Direction, Translator]) -> None:
        self._translators = translators
        self._filled = filling.Filled()
        self._written = 0
        found = readers.files_below(source) if source.is_dir() else [source]
        catalogues = {path.resolve(): path for path in reversed(found) if filling.is_catalogue(path)}  # links once
        self._states = {path: _state(path) for path in sorted(catalogues.values())}
        drafts = translate_file.open_drafts(list(self._states), translators, strict=not source.is_dir())
        own = {
            path: translate_file.direction_of(path, fitting)
            for path, each in drafts.items()
            if (fitting := [x for x, draft in each.items() if _is_own(path, source, draft, x[1])])
        }
        for direction in set(own.values()):
            paths = [path for path in own if own[path] == direction]
            translator = translators[direction]
            translator.memory = TranslationMemory.read(paths, direction, quiet=True).over(translator.memory)
        if output and not own:  # a language's first translation starts from the templates
            own = {path: translate_file.direction_of(path, each) for path, each in drafts.items()}
        if not own:
            targets = ", ".join(dict.fromkeys(target for _, target in translators))
            raise UserError(f"{source} holds no .po or XLIFF file for {targets}; templates need --output")
        self._drafts = {path: (drafts[path][x], translators[x]) for path, x in own.items()}
        self._in_place = output is None
        self.destinations = {path: _as_po(output / path.relative_to(source)) if output else path for path in own}

    def fill(self, path: Path) -> bytes | None:
        """None if there is nothing to write."""
        before = self._filled.total
        content = translate_file.fill(*self._drafts.pop(path), self._filled)
        if self._in_place and self._filled.total == before:
            return None
        self._written += 1
        return content

    def check_unchanged(self, path: Path) -> None:
        """Translating takes a while, in which someone may have saved the file."""
        if self._in_place and _state(path) != self._states[path]:
            raise UserError(f"{path} was changed meanwhile, and is left as it is; run the command again")

    def report(self) -> None:
        others = len(self._states) - len(self.destinations)
        passed_over = f", and passed over {others:,} templates or catalogues of other languages" if others else ""
        log.info("Wrote %s of %s catalogues%s", f"{self._written:,}", f"{len(self.destinations):,}", passed_over)
        translate_file.report(self._filled, max(self._translators.values(), key=lambda x: len(x.memory)))


def _is_own(path: Path, source: Path, draft: filling.Draft, language: str) -> bool:
    """A catalogue that states no language may have it in its path, as `de/app.po` and `messages.de.xlf` do."""
    if path == source or not draft.is_template:
        return True
    names = re.split(r"[/.]", str(source.resolve().name / path.relative_to(source)))
    return reader.suffix(path) != ".pot" and any(languages.compatible(name, language) for name in names if name)


def _state(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _as_po(path: Path) -> Path:
    return path.with_name(re.sub(r"(?i)\.pot(?=(\.\w+)?$)", ".po", path.name))
