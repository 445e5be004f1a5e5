"""What the data pipeline hands to an objective. Fields are NumPy arrays outside the graph and tensors inside."""

from typing import Any, NamedTuple

import numpy as np

Array = Any

PAD, BOS, EOS, UNKNOWN, MASK = range(5)
CONTROL_PIECES = 5
NEVER = -1e4  # the output bias of a piece that has no probability. It fits float16


class Packed(NamedTuple):
    """Sentences side by side in rows, each ending in EOS. Every field is int32 [B, L].

    `segments` numbers the sentences of a row from 1, and is 0 at padding. `positions` restarts with each slot, and
    goes on counting through a slot that the other parent fills further.
    """

    ids: Array
    segments: Array
    positions: Array


class Tagged(NamedTuple):
    """The `Packed` sources of a multilingual corpus, which each start with a tag."""

    ids: Array
    segments: Array
    positions: Array
    tags: Array  # at the pieces of a tag, the number of the target language, from 1; elsewhere 0


class Pairs(NamedTuple):
    """Sources and their translations. The target holds the labels: it ends in EOS, and has no BOS."""

    source: Packed
    target: Packed


class Batch(NamedTuple):
    """Consecutive rows of an update. Both parents of a crossover lie in the same slots."""

    first: Pairs
    second: Pairs | None
    seed: Array  # the update's, an int64 scalar. With a row's place, it keys all noise and dropout
    first_row: Array = np.int64(0)  # that place, for the first row here


class Lengths(NamedTuple):
    """The lengths, EOS included, of all parents in an update. Those of a missing second parent are 0."""

    first_source: Array
    first_target: Array
    second_source: Array
    second_target: Array


class Streams(NamedTuple):
    """Where an objective's parents come from: `parallel`, `mono`, `source_mono` or `backtranslated`.

    First parents come once an epoch. Each is given a second parent of about its source's length.
    """

    first: tuple[str, ...] = ("parallel",)
    second: str | None = None
    same_language: bool = True  # whether both have one target language, where a multilingual corpus allows it


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """range(start, start + length) for each pair, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
