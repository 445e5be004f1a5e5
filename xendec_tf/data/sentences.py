"""Encoded sentences on disk, as four memory-mapped arrays.

NAME.tokens holds all ids end to end, and NAME.offsets where each sentence starts. NAME.order lists the sentences by
length, and NAME.histogram says how many have each length.
"""

import contextlib
import hashlib
from pathlib import Path

import numpy as np

from xendec_tf.core.errors import UserError
from xendec_tf.data.settings import MAX_ROW_LENGTH

_BLOCK = 2**20


def _token_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 2**16 else "<u4"


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """range(start, start + length) for each pair, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


class Sentences:
    def __init__(self, stem: Path, count: int, vocab_size: int) -> None:
        self.count = count
        self.offsets = _mapped(f"{stem}.offsets", "<i8", count + 1)
        self.tokens = _mapped(f"{stem}.tokens", _token_type(vocab_size), int(self.offsets[-1]))
        self.order = _mapped(f"{stem}.order", "<u4", count)
        self.histogram = _mapped(f"{stem}.histogram", "<i8", MAX_ROW_LENGTH + 1)
        self.longest = int(np.flatnonzero(self.histogram)[-1])

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.offsets[indices + 1] - self.offsets[indices]

    def ids(self, indices: np.ndarray) -> np.ndarray:
        """The sentences at `indices`, end to end."""
        return self.tokens[spans(self.offsets[indices], self.lengths(indices))]


def _mapped(name: str, dtype: str, count: int) -> np.ndarray:
    path = Path(name)
    if not path.exists() or path.stat().st_size != count * np.dtype(dtype).itemsize:
        fault = "does not have the size that it was written with" if path.exists() else "is missing"
        raise UserError(f"{name} {fault}; remove {path.parent}, and prepare the corpus again")
    return np.asarray(np.memmap(name, dtype, "r"))


class SentenceWriter(contextlib.AbstractContextManager):
    """Appends sentences in constant memory."""

    def __init__(self, stem: Path, vocab_size: int) -> None:
        self._stem, self._type, self._end = stem, _token_type(vocab_size), 0
        self._tokens, self._offsets = Path(f"{stem}.tokens").open("wb"), Path(f"{stem}.offsets").open("wb")  # noqa: SIM115
        self._offsets.write(bytes(8))
        self._histogram = np.zeros(MAX_ROW_LENGTH + 1, "<i8")
        self.digest = hashlib.sha256()

    @property
    def count(self) -> int:
        return int(self._histogram.sum())

    def add(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        content = ids.astype(self._type).tobytes()
        self._tokens.write(content)
        self.digest.update(content)
        self._offsets.write((self._end + np.cumsum(lengths)).astype("<i8").tobytes())
        self._end += len(ids)
        self._histogram += np.bincount(lengths, minlength=len(self._histogram))

    def __exit__(self, error: object, *details: object) -> None:
        with self._tokens, self._offsets:
            pass
        if error is None:
            Path(f"{self._stem}.histogram").write_bytes(self._histogram.tobytes())
            self._write_order()

    def _write_order(self) -> None:
        """A counting sort, one block of sentences at a time."""
        free = np.cumsum(self._histogram) - self._histogram
        with Path(f"{self._stem}.order").open("wb") as file:
            for start in range(0, self.count, _BLOCK):
                lengths = np.diff(np.fromfile(f"{self._stem}.offsets", "<i8", _BLOCK + 1, offset=8 * start))
                order = (start + np.argsort(lengths.astype(np.uint16), kind="stable")).astype("<u4")
                found, counts = np.unique(lengths, return_counts=True)
                for length, group in zip(found, np.split(order, np.cumsum(counts)[:-1]), strict=True):
                    file.seek(4 * int(free[length]))
                    file.write(group.tobytes())
                    free[length] += len(group)
