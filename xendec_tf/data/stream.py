"""An endless stream of packed rows that is a pure function of a seed and a cursor.

Each epoch is a seeded order of the first parents, cut into windows. A window is paired and packed on its own, so
every worker can find any row without reading those before it.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xendec_tf.core.batch import Batch, Lengths, Packed, Pairs
from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Part
from xendec_tf.data.mixing import Pooled, Share, Weighted
from xendec_tf.data.packing import pack
from xendec_tf.data.pairing import Partners, too_long
from xendec_tf.data.sentences import Sentences, spans

WINDOW_PAIRS = 16_384

_SLOT = np.dtype(
    [(name, np.int64) for name in ("row", "segment", "source_start", "target_start", "part", "first", "second")]
    + [(name, np.int64) for name in Lengths._fields]
)


class Cursor(NamedTuple):
    epoch: int = 0
    window: int = 0
    row: int = 0


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which sentences go where in the rows of one update. Holds no tokens, so every worker can afford all of it."""

    slots: np.ndarray  # of _SLOT, by row
    start: Cursor
    end: Cursor

    @property
    def lengths(self) -> Lengths:
        return Lengths(*(self.slots[name] for name in Lengths._fields))


class Stream:
    def __init__(
        self,
        first: Sequence[Part],
        second: Partners | None,
        row_length: int,
        seed: int,
        shares: Sequence[Share] = (),
    ) -> None:
        """Without `shares`, every first parent comes once an epoch."""
        self.first, self.second, self.row_length, self._seed = first, second, row_length, seed
        self.count = sum(part.target.count for part in first)
        self.too_long = sum(len(too_long(part, row_length)) for part in first)
        if self.too_long == self.count:
            raise UserError(f"none of the {self.count:,} pairs fits rows of {row_length}; raise Batching.row_length")
        self._order = (
            Weighted(first, shares, row_length, WINDOW_PAIRS, seed) if shares else Pooled(first, WINDOW_PAIRS, seed)
        )
        self._windows = self._order.windows
        self._cached: tuple[tuple[int, int], np.ndarray] | None = None

    def epochs(self, cursor: Cursor) -> float:
        """How far the cursor has come. Within a window this is an estimate."""
        return cursor.epoch + (cursor.window + min(1.0, cursor.row / self._first_window_rows)) / self._windows

    @functools.cached_property
    def _first_window_rows(self) -> int:
        return max(1, len(np.unique(self._made(0, 0)["row"])))

    def plan(self, start: Cursor, row_count: int) -> Plan:
        """The `row_count` rows from `start` on."""
        (epoch, window, row), pieces, have = start, [], 0
        while have < row_count:
            slots = self._window(epoch, window)
            available = int(slots["row"][-1]) + 1 if len(slots) else 0
            taken = min(row_count - have, available - row)
            piece = _rows(slots, row, taken)
            piece["row"] += have
            pieces.append(piece)
            have, row = have + taken, row + taken
            if row == available:
                epoch, window, row = epoch + (window + 1) // self._windows, (window + 1) % self._windows, 0
        return Plan(np.concatenate(pieces), start, Cursor(epoch, window, row))

    def batch(self, plan: Plan, index: int, row_count: int) -> Batch:
        """The plan's `index`-th micro-batch of `row_count` rows. Rows past the plan's end are padding."""
        slots, shape = _rows(plan.slots, index * row_count, row_count), (row_count, self.row_length)
        first, second = [], []
        for side, name in enumerate(("source", "target")):
            starts = slots["row"] * self.row_length + slots[f"{name}_start"]
            sizes = np.maximum(slots[f"first_{name}"], slots[f"second_{name}"])
            positions = np.zeros(shape, np.int32)
            positions.reshape(-1)[spans(starts, sizes)] = spans(np.zeros_like(starts), sizes)
            first.append(Packed(np.zeros(shape, np.int32), np.zeros(shape, np.int32), positions))
            for number, part in enumerate(self.first):
                own = slots["part"] == number
                _lay(first[side], part[side], slots["first"][own], starts[own], slots["segment"][own])
            if self.second:
                second.append(Packed(np.zeros(shape, np.int32), np.zeros(shape, np.int32), positions))
                _lay(second[side], self.second.part[side], slots["second"], starts, slots["segment"])
        digest = hashlib.sha256(np.array([self._seed, *plan.start, index], "<i8").tobytes()).digest()
        return Batch(
            Pairs(*first), Pairs(*second) if second else None, np.int64(int.from_bytes(digest[:8], "big") >> 1)
        )

    def _window(self, epoch: int, window: int) -> np.ndarray:
        if self._cached is None or self._cached[0] != (epoch, window):
            self._cached = (epoch, window), self._made(epoch, window)
        return self._cached[1]

    def _made(self, epoch: int, window: int) -> np.ndarray:
        random = np.random.RandomState([self._seed, epoch, window])
        return self._packed(self._paired(epoch, window, random), random)

    def _paired(self, epoch: int, window: int, random: np.random.RandomState) -> np.ndarray:
        parts, lines = self._order.choose(epoch, window, random)
        slots = np.zeros(len(lines), _SLOT)
        slots["part"], slots["first"] = parts, lines
        for number, part in enumerate(self.first):
            own = slots["part"] == number
            slots["first_source"][own], slots["first_target"][own] = (x.lengths(slots["first"][own]) for x in part)
        slots = slots[np.maximum(slots["first_source"], slots["first_target"]) <= self.row_length]
        if self.second:
            slots["second"] = self.second.draw(slots["first_source"], random)
            slots["second_source"], slots["second_target"] = (x.lengths(slots["second"]) for x in self.second.part)
        return slots

    def _packed(self, slots: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        sizes = {side: np.maximum(slots[f"first_{side}"], slots[f"second_{side}"]) for side in ("source", "target")}
        order, counts = pack(sizes["source"], sizes["target"], self.row_length)
        shuffle = random.permutation(len(counts))  # packing leaves the rows sorted by sentence length
        order, counts = order[spans((np.cumsum(counts) - counts)[shuffle], counts[shuffle])], counts[shuffle]
        slots, row_start = slots[order], np.repeat(np.cumsum(counts) - counts, counts)
        slots["row"] = np.repeat(np.arange(len(counts)), counts)
        slots["segment"] = np.arange(len(slots)) - row_start + 1
        for side, size in sizes.items():
            before = np.cumsum(size[order]) - size[order]
            slots[f"{side}_start"] = before - before[row_start]
        return slots


def _rows(slots: np.ndarray, first: int, count: int) -> np.ndarray:
    """A copy of the slots in `count` rows, numbered from 0."""
    low, high = np.searchsorted(slots["row"], [first, first + count])
    piece = slots[low:high].copy()
    piece["row"] -= first
    return piece


def _lay(packed: Packed, sentences: Sentences, indices: np.ndarray, starts: np.ndarray, segments: np.ndarray) -> None:
    lengths = sentences.lengths(indices)
    places = spans(starts, lengths)
    packed.ids.reshape(-1)[places] = sentences.ids(indices)
    packed.segments.reshape(-1)[places] = np.repeat(segments, lengths)
