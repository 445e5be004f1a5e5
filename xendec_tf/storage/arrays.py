"""Named arrays in .npz files, one array in memory at a time."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xendec_tf.core.errors import UserError

if TYPE_CHECKING:
    import tensorflow as tf

_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, ValueError, FileNotFoundError, NotImplementedError


class DamagedError(UserError):
    """A stored file is truncated or corrupt."""


def write(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            if not np.isfinite(array).all():
                raise UserError(f"{name} is not finite, so no checkpoint was saved; the earlier ones are whole")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def read(path: Path, names: Iterable[str] | None = None) -> Iterator[tuple[str, np.ndarray]]:
    """Zip's own checksums cover every array."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in [x.removesuffix(".npy") for x in archive.namelist()] if names is None else names:
                with archive.open(f"{name}.npy") as file:
                    yield name, np.lib.format.read_array(file, allow_pickle=False)
    except (*_DAMAGE, KeyError) as error:
        raise DamagedError(f"{path} is damaged ({error})") from None


def restore(path: Path, variables: Mapping[str, "tf.Variable"]) -> None:
    """Sets every one of `variables`, or raises."""
    for name, array in read(path, variables):
        if array.shape != variables[name].shape:
            raise DamagedError(f"{path} holds {name} in shape {array.shape}, not {variables[name].shape}")
        variables[name].assign(array)
