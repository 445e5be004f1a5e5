"""Text to ids and back, in Python. `text.graph` is its twin in a graph."""

from collections.abc import Iterable, Sequence

import numpy as np

from xendec_tf.core.batch import EOS
from xendec_tf.text import reader
from xendec_tf.text.vocabulary import LONGEST_PIECE, Vocabulary

Ids = list[int]


def normalise(text: str) -> str:
    """Any string as a line of a file would be read. A lone surrogate becomes `?`, and NUL a space."""
    valid = text[: reader.MAX_LINE_BYTES].encode(errors="replace")[: reader.MAX_LINE_BYTES].decode(errors="replace")
    return reader.normalise(valid.replace("\0", " "))


class Codec:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def encode(self, lines: Sequence[str], limit: int) -> tuple[list[Ids], list[int]]:
        """Normalised lines to at most `limit` ids each, of which the last is EOS; and which of the lines were cut."""
        flat, lengths = self._vocabulary.encode([line[: limit * LONGEST_PIECE] for line in lines])
        starts, kept = np.cumsum(lengths) - lengths, np.minimum(lengths, limit)
        flat[starts + kept - 1] = EOS
        ids = [flat[start:end].tolist() for start, end in zip(starts.tolist(), (starts + kept).tolist(), strict=True)]
        return ids, np.flatnonzero(lengths > limit).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        """Normalising keeps a line break spelt in bytes from making two lines."""
        return normalise(self._vocabulary.decode(ids))
