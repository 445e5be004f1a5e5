"""Writing files so that a crash leaves either the old one or the whole new one, and reading versioned ones back."""

import contextlib
import fcntl
import json
import os
import shutil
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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` when it is whole. A device or pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: the folder {path.parent} does not exist")
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder that takes the name `folder`, in place of any other, when it is whole."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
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


@contextlib.contextmanager
def locked(path: Path, busy: str | None) -> Iterator[None]:
    """Holds a lock that dies with the process. If another has it, raises `busy`, or waits if that is None."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise UserError(busy) from None
        yield


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Waits for other processes that use `folder`. Writes nothing in it, so it may be read-only."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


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
