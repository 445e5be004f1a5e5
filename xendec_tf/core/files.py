"""Safe writing: a crash leaves the old file or the whole new one, and a command overwrites only its own work.

All that is written has one writer at a time, who holds it `locked`. A folder shows whose it is by its description, or
while that is not yet written by a line in its lock file.
"""

import contextlib
import dataclasses
import errno
import fcntl
import fnmatch
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from xendec_tf.core.errors import DamagedError, UserError

Schema = TypeVar("Schema")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """A write that finds no room does not say where. This adds `path` to its error."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(path)
        raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` when it is whole, and keeps its mode. A device or pipe is written directly."""
    if path.exists() and not path.is_file():
        with naming(path), path.open("wb") as file:
            yield file
        return
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: the folder {path.parent} does not exist")
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial")
    with sole_writer(path):
        try:
            partial.unlink(missing_ok=True)  # a killed command's, or a link that would lead the writes elsewhere
            with naming(path), partial.open("xb") as file:
                _inherit(file.fileno(), path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _inherit(descriptor: int, earlier: Path) -> None:
    """Takes over the owner and the mode, as far as the user's rights and the file system allow."""
    if earlier.exists():
        old = earlier.stat()
        for owner in (-1, old.st_uid):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, owner, old.st_gid)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


@contextlib.contextmanager
def staging(folder: Path, replace: bool = False) -> Iterator[Path]:
    """A hidden folder that takes the name `folder` when it is whole. Only with `replace` may it displace any files."""
    partial = folder.with_name(f".{folder.name}.partial")
    with sole_writer(folder):
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            with naming(folder):
                yield partial
                for path in [*partial.rglob("*"), partial]:
                    sync(path)
            if replace:
                remove(folder)
            elif _names(folder):
                raise UserError(f"another process has written {folder} meanwhile; name a new or empty folder")
            partial.rename(folder)
            sync(folder.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def remove(folder: Path) -> None:
    """Hides a folder before deleting it, so that nobody finds half of it."""
    if folder.exists():
        hidden = folder.with_name(f".{folder.name}.removed")
        shutil.rmtree(hidden, ignore_errors=True)
        shutil.rmtree(folder.rename(hidden))


def _still_names(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def locked(path: Path, busy: str | None, keep: bool = True) -> Iterator[BinaryIO]:
    """Holds a lock that dies with the process. If another has it, raises `busy`, or waits if that is None."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", 0) as file:  # NFS shares a lock among its clients only on a file that is open for writing
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
            except BlockingIOError:
                raise UserError(busy) from None
            except OSError as error:
                raise UserError(f"cannot lock {path}: {error.strerror}; its file system must support flock") from None
            if _still_names(path, file.fileno()):  # else its holder removed it
                try:
                    yield file
                finally:
                    if not keep:
                        path.unlink(missing_ok=True)
                return


def sole_writer(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    """Refuses a second writer of a file or folder. The lock lies beside it, since it is replaced as a whole."""
    busy = f"another process is writing {path}; wait for it to end, or write elsewhere"
    return locked(path.with_name(f".{path.name}.lock"), busy, keep=False)


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Waits for other processes that write in `folder`. Whoever may only read it need not wait."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / ".xendec.lock"  # not kept, since another user could not open it
    with locked(lock, busy=None, keep=False) if os.access(folder, os.W_OK) else contextlib.nullcontext():
        yield


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n")


class NewerFormatError(UserError):
    """Not damage: the file must be left as it is."""


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Reads a file whose `format` is at most `version`."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > version
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedError(f"{path} is damaged, or was not written by xendec_tf") from None
    if newer:
        raise NewerFormatError(f"{path} has format {content['format']}, above this release's {version}; upgrade")
    return content


def typed(content: Any, schema: type[Schema], path: Path) -> Schema:
    """`content`, which was read from `path`, as a `schema`: a dataclass, a TypedDict or any other annotation.

    A value of another type is refused, and so is one that a dataclass's `__post_init__` refuses.
    """
    try:
        return _with_defaults(msgspec.convert(content, schema))
    except (msgspec.ValidationError, UserError) as error:
        raise DamagedError(f"{path} is damaged ({error!s:.200})") from None


def _with_defaults(value: Any) -> Any:
    """msgspec leaves a missing field to the class's default, so that `vars` would not list it."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            vars(value)[field.name] = _with_defaults(getattr(value, field.name))
    return value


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


_ARRAYS = "*.tokens", "*.offsets", "*.order", "*.histogram"
PREPARED = FolderKind(
    "prepared folder",
    "--data_dir",
    "manifest.json",
    ("vocabulary_sha256", "parts"),
    ("vocabulary.model", "dev.*", "test.*", "dropped.tsv", ".partial", *_ARRAYS),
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
    return _mark(folder) == kind.mark


def _mark(folder: Path) -> bytes | None:
    lock = folder / LOCK
    return lock.read_bytes() if lock.is_file() else None


def _names(folder: Path) -> set[str]:
    return set(os.listdir(folder)) - {"lost+found"} if folder.is_dir() else set()


def check_folder(folder: Path, kind: FolderKind) -> None:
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
def claim_folder(folder: Path, kind: FolderKind, busy: str | None = None) -> Iterator[None]:
    """Checks, makes, locks and marks a folder. Raises `busy` if another process has it, or waits if that is None.

    If nothing is written, nothing is left behind.
    """
    check_folder(folder, kind)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = folder / LOCK
    before = _names(folder)
    with naming(folder), locked(lock, busy) as held:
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
