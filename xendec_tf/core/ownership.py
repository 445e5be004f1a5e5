"""What a command may overwrite: what it can show that it wrote, or the very file that --output names. Never an input.

A folder shows whose it is by its description, or while that is not yet written by a line in its lock file.
"""

import contextlib
import dataclasses
import fnmatch
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from xendec_tf.core import files
from xendec_tf.core.errors import UserError

LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class FolderKind:
    name: str
    flag: str  # that names such a folder
    description: str  # its JSON file
    fields: tuple[str, ...]  # that every format of that file has, beside "format"
    writes: tuple[str, ...]  # patterns of the other names that the command replaces
    exclusive: bool = False  # whether a new one must be empty

    @property
    def mark(self) -> bytes:
        return f"xendec_tf {self.name}\n".encode()

    def covers(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in (LOCK, self.description, *self.writes))


_STAGING = ".partial"
_ARRAYS = "*.tokens", "*.offsets", "*.order", "*.histogram"

PREPARED = FolderKind(
    "prepared folder",
    "--data_dir",
    "manifest.json",
    ("vocabulary_sha256", "parts"),
    ("vocabulary.model", "dev.*", "test.*", "dropped.tsv", _STAGING, *_ARRAYS),
    exclusive=True,
)
RUN = FolderKind(
    "run folder",
    "--run_dir",
    "run.json",
    ("vocabulary_sha256", "model"),
    ("vocabulary.model", "config.gin", "metrics.jsonl", "checkpoints", "tensorboard"),
)


def owns(folder: Path, kind: FolderKind) -> bool:
    """Whether xendec_tf made `folder` as one of this kind, whole or not."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if json.loads((folder / kind.description).read_bytes()).keys() >= {"format", *kind.fields}:
            return True
    return _mark(folder) == kind.mark or (kind is PREPARED and _half_prepared(folder))


def _mark(folder: Path) -> bytes | None:
    lock = folder / LOCK
    return lock.read_bytes() if lock.is_file() else None


def _half_prepared(folder: Path) -> bool:
    """Format 1 left its lock file empty. So its work shows only in the staging folder, or in the arrays' names."""
    if _mark(folder) != b"":
        return False
    found, staged = _names(folder), _names(folder / _STAGING)
    if found == {LOCK, _STAGING}:
        return (folder / _STAGING).is_dir() and all(map(PREPARED.covers, staged))
    return all(fnmatch.filter(found | staged, f"parallel.{pattern}") for pattern in _ARRAYS)


def _names(folder: Path) -> set[str]:
    return set(os.listdir(folder)) - {"lost+found"} if folder.is_dir() else set()


def check(folder: Path, kind: FolderKind) -> None:
    """Refuses a folder in which a command could replace what is not its own. Changes nothing."""
    remedy = f"name a new or empty folder as {kind.flag}"
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file; {remedy}")
    found = _names(folder)
    if not found or owns(folder, kind) or (found == {LOCK} and _mark(folder) == b""):
        return
    for other in (PREPARED, RUN):
        if owns(folder, other):
            raise UserError(f"{folder} is a {other.name}, not a {kind.name}; {remedy}")
    if clashes := [name for name in found if kind.exclusive or kind.covers(name)]:
        name = min(clashes, key=lambda name: (name != kind.description, name == LOCK, not kind.covers(name), name))
        if name == kind.description:
            raise UserError(f"{folder / name} is damaged, or was not written by xendec_tf; {remedy}")
        raise UserError(f"{folder} is not a {kind.name}, and holds other files, such as {name}; {remedy}")


@contextlib.contextmanager
def claim(folder: Path, kind: FolderKind, busy: str | None = None) -> Iterator[None]:
    """Checks, makes, locks and marks a folder. Raises `busy` if another process has it, or waits if that is None.

    If nothing is written, nothing is left behind.
    """
    check(folder, kind)
    made, lock = [path for path in (folder, *folder.parents) if not path.exists()], folder / LOCK
    before = _names(folder)
    with files.naming(folder), files.locked(lock, busy) as held:
        try:
            if not lock.stat().st_size:
                held.write(kind.mark)
            yield
        finally:
            if LOCK not in before and _names(folder) <= before | {LOCK}:
                lock.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    for path in made:
                        path.rmdir()


def is_among(target: os.stat_result, inputs: Iterable[Path]) -> Path | None:
    """The input that is the file `target`, by whatever name or link. A folder stands for the files that make it up."""
    for path in inputs:
        for member in _members(path) if path.is_dir() else [path]:
            with contextlib.suppress(OSError):
                if os.path.samestat(member.stat(), target):
                    return member
    return None


def _members(folder: Path) -> Iterator[Path]:
    """Users keep their own files in a run or prepared folder too, and may write those again."""
    kind = next((kind for kind in (PREPARED, RUN) if owns(folder, kind)), None)
    for path in folder.iterdir():
        if kind is None or kind.covers(path.name):
            yield from path.rglob("*") if path.is_dir() else [path]
