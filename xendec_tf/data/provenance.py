"""What a folder was prepared from, so that the same command finds its work done and another is refused."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xendec_tf.data.inputs import Inputs
from xendec_tf.data.settings import Data, Files
from xendec_tf.text import languages
from xendec_tf.text.vocabulary import Vocabulary

# These say where a folder is and how it is read, not what it holds. A borrowed vocabulary counts by its content.
_NO_MATTER = "name", "data_dir", "download_dir", "reverse", "backtranslation_round", "vocabulary_from"
_FORMAT_1_DATA = "vocab_size", "vocab_sample", "max_length", "max_ratio", "skip_invalid", "moses"
_FORMAT_1_FILES = "train", "dev", "test", "mono", "source_mono"
_FILES = "the files' sizes or times"
_VOCABULARY = "Data.vocabulary_from"


@dataclasses.dataclass(frozen=True)
class Provenance:
    data: Data
    inputs: Inputs | None  # of a user's own files. A recipe's corpus is known by its settings
    borrowed: Vocabulary | None

    def record(self) -> dict[str, Any]:
        """For the manifest."""
        stamps = json.dumps(_stamps(self.inputs.paths() if self.inputs else []))
        found = {name: value for name, value, _ in _settings(self.data)}
        found |= {f"Data.{x}": languages.standard(getattr(self.data, x)) for x in ("source_lang", "target_lang")}
        found |= {_FILES: _digest(stamps), _VOCABULARY: self.borrowed and self.borrowed.fingerprint}
        return json.loads(json.dumps(found, default=str, ensure_ascii=False).encode(errors="replace"))

    def differences(self, stored: dict[str, Any] | str) -> list[str]:
        """A setting that is younger than the folder agrees with it while it has its default."""
        defaults = {name for name, value, default in _settings(self.data) if value == default}
        if isinstance(stored, str):
            known = {f"Data.{x}" for x in (*_FORMAT_1_DATA, "source", "source_lang", "target_lang")}
            known |= {f"Files.{x}" for x in _FORMAT_1_FILES}
            asked = [x for x, *_ in _settings(self.data) if x.startswith(("Data.", "Files."))]
            younger = [name for name in asked if name not in known | defaults]
            return younger or ["its manifest does not say which"] * (stored != self._format_1())
        return [x for x, value in self.record().items() if (stored[x] != value if x in stored else x not in defaults)]

    def _format_1(self) -> str:
        """That format stored a digest of how Python printed the settings."""
        data, source = self.data, repr(self.data.source)
        if isinstance(data.source, Files):
            source = f"Files({', '.join(f'{x}={getattr(data.source, x)!r}' for x in _FORMAT_1_FILES)})"
        described = (
            f"Data(name='', source={source}, source_lang={data.source_lang!r}, target_lang={data.target_lang!r}, "
            f"reverse=False, {', '.join(f'{x}={getattr(data, x)!r}' for x in _FORMAT_1_DATA)}, "
            "data_dir='', download_dir='')"
        )
        described += self.borrowed.fingerprint if self.borrowed else ""
        return _digest(described + (repr(_stamps(self.inputs.paths())) if self.inputs else ""))


def _settings(settings: Any) -> Iterator[tuple[str, Any, Any]]:
    """The gin name, value and default of all that decides a folder's content."""
    for field in dataclasses.fields(settings):
        name, value = f"{type(settings).__name__}.{field.name}", getattr(settings, field.name)
        if isinstance(settings, Data) and field.name in _NO_MATTER:
            continue
        if not dataclasses.is_dataclass(value):
            yield name, value, field.default
        elif name != "Data.protection" or settings.protect:
            yield name, type(value).__name__, type(field.default).__name__
            yield from _settings(value)


def _stamps(paths: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
