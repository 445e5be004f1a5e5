"""Writing files so that a crash leaves either the old one or the whole new one, and reading versioned ones back."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from xendec_tf.core.errors import UserError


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
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder that takes the name `folder`, in place of any other, when it is whole."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        with naming(folder):
            yield partial
            for path in [*partial.rglob("*"), partial]:
                sync(path)
        remove(folder)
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
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or was not written by xendec_tf") from None
    if newer:
        raise NewerFormatError(f"{path} has format {content['format']}, above this release's {version}; upgrade")
    return content
