"""An endless stream of packed rows, as a pure function of a seed and a cursor: shuffling, mixing, pairing, packing."""

import bisect
import collections
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xendec_tf.core.batch import Batch, Lengths, Packed, Pairs, Streams, Tagged, spans
from xendec_tf.core.errors import UserError
from xendec_tf.data.config import Batching
from xendec_tf.data.corpus import Corpus, Part, Sentences, TaggedSentences

log = logging.getLogger(__name__)

WINDOW_PAIRS = 16_384


def permuted(places: np.ndarray, count: int, seed: list[int]) -> np.ndarray:
    """Some places of a seeded permutation of range(count), which is never built: a corpus may have 10^8 lines.

    A Feistel network permutes the next power of four, and is applied again to what falls outside the range.
    """
    half = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.RandomState(seed).randint(0, 2**63, 6, np.uint64)
    result = places.astype(np.uint64)
    pending = np.arange(len(places))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & low
        for key in keys:
            mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        result[pending] = (left << half) | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Where each of these stretches begins, when they are laid end to end."""
    return np.cumsum(sizes) - sizes


def too_long(part: Part, row_length: int) -> np.ndarray:
    """The lines of the pairs with a side that does not fit a row."""
    tails = [side.order[side.histogram[: row_length + 1].sum() :] for side in part]
    return np.union1d(*tails).astype(np.int64)


class Partners:
    """Draws second parents, with replacement, whose target is as near to a wanted length as the part allows."""

    def __init__(self, part: Part, row_length: int, limit: int | None = None, lines: np.ndarray | None = None) -> None:
        """With a `limit`, only about that many sentences are ever drawn, evenly spread over lengths and files.

        `lines` flags the only ones to draw.
        """
        self.part = part
        self._stored = part.target.histogram[: row_length + 1]  # how many sentences have each length
        self._order = part.target.order[: self._stored.sum()]
        if lines is not None or (part.source.longest > row_length and part.source is not part.target):
            self._order = self._order if lines is None else self._order[lines[self._order]]
            self._order = self._order[part.source.lengths(self._order.astype(np.int64)) <= row_length]
            self._stored = np.bincount(part.target.lengths(self._order.astype(np.int64)), minlength=row_length + 1)
        if not len(self._order):
            raise UserError(f"no second parent fits rows of {row_length} pieces; raise Batching.row_length")
        fraction = 1.0 if limit is None else min(1.0, max(limit, 1) / len(self._order))
        self._used = np.diff(np.round(np.cumsum(self._stored) * fraction).astype(np.int64), prepend=0)
        self._starts = _starts(self._stored)
        self.count = int(self._used.sum())
        available = np.flatnonzero(self._used)
        self._nearest = available[np.abs(np.arange(row_length + 1)[:, None] - available).argmin(1)]
        self.by_language: dict[int, Partners] = {}  # those for the first parents of each target language

    def draw(self, wanted: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        length = self._nearest[wanted]
        place = random.randint(self._used[length]) * self._stored[length] // self._used[length]
        return self._order[self._starts[length] + place].astype(np.int64)


class Share(NamedTuple):
    """A pool of first parents. Its weight, over the sum of all, is its share of the target pieces trained on."""

    part: int  # an index into the stream's first parts
    weight: float
    lines: range | None = None  # None for the whole part


def target_pieces(part: Part, row_length: int, lines: range | None = None) -> int:
    """Counts the target pieces of the pairs that fit a row."""
    lines = lines or range(part.target.count)
    skipped = too_long(part, row_length)
    skipped = skipped[(lines.start <= skipped) & (skipped < lines.stop)]
    return int(part.target.offsets[lines.stop] - part.target.offsets[lines.start] - part.target.lengths(skipped).sum())


class UniformOrder:
    """An epoch is one permutation of all the parts' pairs."""

    def __init__(self, parts: Sequence[Part], seed: int) -> None:
        self._starts = np.cumsum([0, *(part.target.count for part in parts)])
        self._seed = seed
        self.windows = -(-int(self._starts[-1]) // WINDOW_PAIRS)

    def choose(self, epoch: int, window: int, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Each first parent's part, and its line there."""
        count = int(self._starts[-1])
        places = np.arange(window * count // self.windows, (window + 1) * count // self.windows)
        chosen = permuted(places, count, [self._seed, epoch])
        parts = np.searchsorted(self._starts, chosen, "right") - 1
        return parts, chosen - self._starts[parts]


class WeightedOrder:
    """An epoch has as many target pieces as the pools together.

    Each pool goes through permutations of its own, across epochs, so none of its pairs comes again before all came.
    """

    def __init__(self, parts: Sequence[Part], shares: Sequence[Share], row_length: int, seed: int) -> None:
        self._pools = [(x.part, x.lines or range(parts[x.part].target.count)) for x in shares]
        pieces = np.array([target_pieces(parts[part], row_length, lines) for part, lines in self._pools])
        if not pieces.all():
            raise UserError(f"no pair of a weighted corpus fits rows of {row_length}; raise Batching.row_length")
        weights = np.array([share.weight for share in shares], float)
        weights /= weights.max()
        pairs = weights / weights.sum() * (pieces.sum() / pieces) * [len(lines) for _, lines in self._pools]
        self.windows = int(np.ceil(pairs.sum() / WINDOW_PAIRS))
        self._rates = pairs / self.windows  # each pool's pairs in a window
        self._seed = seed

    def choose(self, epoch: int, window: int, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Each first parent's part, and its line there."""
        before = epoch * self.windows + window
        found = []
        for number, ((part, lines), rate) in enumerate(zip(self._pools, self._rates, strict=True)):
            rounds, places = np.divmod(np.arange(round(before * rate), round((before + 1) * rate)), len(lines))
            # The window is shuffled below, so a small pool needs no new order each time round.
            orders = rounds // max(1, int(rate) // len(lines))
            for order in np.unique(orders).tolist():
                chosen = permuted(places[orders == order], len(lines), [self._seed, order, number])
                found.append(np.stack([np.full_like(chosen, part), lines.start + chosen], 1))
        both = random.permutation(np.concatenate([np.zeros((0, 2), np.int64), *found]))
        return both[:, 0], both[:, 1]


def pack(source_slots: np.ndarray, target_slots: np.ndarray, row_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slots in the order that they are laid down, and how many go in each row.

    A row takes the largest slot that still fits until none does.
    """
    waiting: dict[int, list[int]] = {}
    for index, size in enumerate(np.maximum(source_slots, target_slots).tolist()):
        waiting.setdefault(size, []).append(index)
    sizes = sorted(waiting)
    sources = source_slots.tolist()
    targets = target_slots.tolist()
    order: list[int] = []
    ends = [0]
    while sizes:
        source_room = target_room = row_length
        while fitting := bisect.bisect_right(sizes, min(source_room, target_room)):
            group = waiting[sizes[fitting - 1]]
            index = group.pop()
            if not group:
                del sizes[fitting - 1]
            order.append(index)
            source_room -= sources[index]
            target_room -= targets[index]
        ends.append(len(order))
    return np.array(order, np.int64), np.diff(ends)


def pack_tightly(sizes: np.ndarray, room: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """`pack` for slots [N, 2], in rows whose sides differ in length. A row takes the slot most like its room."""
    kinds, kind_of, left = np.unique(sizes, axis=0, return_inverse=True, return_counts=True)
    waiting, starts = np.argsort(kind_of, kind="stable"), _starts(left)
    sources, targets = kinds.T
    order: list[int] = []
    ends = [0]
    while left.any():
        source_room, target_room = room
        while (fits := (sources <= source_room) & (targets <= target_room) & (left > 0)).any():
            kind = (fits * (sources * source_room + targets * target_room)).argmax()
            left[kind] -= 1
            order.append(waiting[starts[kind] + left[kind]])
            source_room -= sources[kind]
            target_room -= targets[kind]
        ends.append(len(order))
    return np.array(order, np.int64), np.diff(ends)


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


class Sampler:
    """Each epoch is a seeded order of the first parents, cut into windows. A window is paired and packed on its own, so
    every worker can find any row without reading those before it.
    """

    def __init__(
        self,
        first: Sequence[Part],
        second: Partners | None,
        row_length: int,
        seed: int,
        shares: Sequence[Share] = (),
        source_room: int = 0,
    ) -> None:
        """Without `shares`, every first parent comes once an epoch."""
        self.first = first
        self.second = second
        self.row_length = row_length
        self._source_room = 0 if second else source_room
        self._seed = seed
        # A reversed part holds the same sentences as another, so it is not counted again.
        distinct = {frozenset(map(id, part)): part for part in first}.values()
        self.count = sum(part.target.count for part in distinct)
        self.too_long = sum(len(too_long(part, row_length)) for part in distinct)
        if self.too_long == self.count:
            raise UserError(f"none of the {self.count:,} pairs fits rows of {row_length}; raise Batching.row_length")
        self._order = WeightedOrder(first, shares, row_length, seed) if shares else UniformOrder(first, seed)
        self._window = functools.lru_cache(1)(self._make_window)

    def epochs(self, cursor: Cursor) -> float:
        """How far the cursor has come. Within a window this is an estimate."""
        return cursor.epoch + (cursor.window + min(1.0, cursor.row / self._first_window_rows)) / self._order.windows

    @functools.cached_property
    def _first_window_rows(self) -> int:
        return max(1, len(np.unique(self._make_window(0, 0)["row"])))

    def plan(self, start: Cursor, row_count: int) -> Plan:
        """The `row_count` rows from `start` on."""
        epoch, window, row = start
        pieces = []
        have = 0
        while have < row_count:
            slots = self._window(epoch, window)
            available = int(slots["row"][-1]) + 1 if len(slots) else 0
            taken = min(row_count - have, available - row)
            piece = _rows(slots, row, taken)
            piece["row"] += have
            pieces.append(piece)
            have += taken
            row += taken
            if row == available:
                epoch, window = divmod(epoch * self._order.windows + window + 1, self._order.windows)
                row = 0
        return Plan(np.concatenate(pieces), start, Cursor(epoch, window, row))

    def batch(self, plan: Plan, index: int, row_count: int) -> Batch:
        """The plan's `index`-th stretch of `row_count` rows. Rows past the plan's end are padding."""
        slots = _rows(plan.slots, index * row_count, row_count)
        first, second = [], []
        for side, name in enumerate(("source", "target")):
            shape = row_count, self.row_length + (0 if side else self._source_room)
            starts = slots["row"] * shape[1] + slots[f"{name}_start"]
            sizes = np.maximum(slots[f"first_{name}"], slots[f"second_{name}"])
            positions = np.zeros(shape, np.int32)
            positions.reshape(-1)[spans(starts, sizes)] = spans(np.zeros_like(starts), sizes)
            first.append(_blank(self.first[0][side], positions))
            for number, part in enumerate(self.first):
                own = slots["part"] == number
                _fill(first[side], part[side], slots["first"][own], starts[own], slots["segment"][own])
            if self.second:
                second.append(_blank(self.second.part[side], positions))
                _fill(second[side], self.second.part[side], slots["second"], starts, slots["segment"])
        # Without the 0, stored runs would go on under other noise.
        digest = hashlib.sha256(np.array([self._seed, *plan.start, 0], "<i8").tobytes()).digest()
        seed = np.int64(int.from_bytes(digest[:8], "big") >> 1)
        return Batch(Pairs(*first), Pairs(*second) if second else None, seed, np.int64(index * row_count))

    def _make_window(self, epoch: int, window: int) -> np.ndarray:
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
            for language, partners in self.second.by_language.items():
                own = self._target_languages(slots) == language
                slots["second"][own] = partners.draw(slots["first_source"][own], random)
            slots["second_source"], slots["second_target"] = (x.lengths(slots["second"]) for x in self.second.part)
        return slots

    def _target_languages(self, slots: np.ndarray) -> np.ndarray:
        found = np.zeros(len(slots), np.int64)
        for number, (sources, _) in enumerate(self.first):
            assert isinstance(sources, TaggedSentences)
            own = slots["part"] == number
            found[own] = sources.targets[sources.pool_of(slots["first"][own])]
        return found

    def _packed(self, slots: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        sizes = {side: np.maximum(slots[f"first_{side}"], slots[f"second_{side}"]) for side in ("source", "target")}
        if self._source_room:
            room = self.row_length + self._source_room, self.row_length
            order, counts = pack_tightly(np.stack([*sizes.values()], 1), room)
        else:
            order, counts = pack(sizes["source"], sizes["target"], self.row_length)
        shuffle = random.permutation(len(counts))  # packing leaves the rows sorted by sentence length
        order = order[spans(_starts(counts)[shuffle], counts[shuffle])]
        counts = counts[shuffle]
        slots = slots[order]
        row_start = np.repeat(_starts(counts), counts)
        slots["row"] = np.repeat(np.arange(len(counts)), counts)
        slots["segment"] = np.arange(len(slots)) - row_start + 1
        for side, size in sizes.items():
            before = _starts(size[order])
            slots[f"{side}_start"] = before - before[row_start]
        return slots


def _rows(slots: np.ndarray, first: int, count: int) -> np.ndarray:
    """A copy of the slots in `count` rows, numbered from 0."""
    low, high = np.searchsorted(slots["row"], [first, first + count])
    piece = slots[low:high].copy()
    piece["row"] -= first
    return piece


def _blank(sentences: Sentences, positions: np.ndarray) -> Any:
    """Rows of padding, for `_fill`."""
    ids, segments, tags = np.zeros((3, *positions.shape), np.int32)
    tagged = isinstance(sentences, TaggedSentences)
    return Tagged(ids, segments, positions, tags) if tagged else Packed(ids, segments, positions)


def _fill(packed: Any, sentences: Sentences, indices: np.ndarray, starts: np.ndarray, segments: np.ndarray) -> None:
    lengths = sentences.lengths(indices)
    places = spans(starts, lengths)
    packed.ids.reshape(-1)[places] = sentences.ids(indices)
    packed.segments.reshape(-1)[places] = np.repeat(segments, lengths)
    if isinstance(sentences, TaggedSentences):
        pools = sentences.pool_of(indices)
        tag_lengths = sentences.tag_lengths[pools]
        packed.tags.reshape(-1)[spans(starts, tag_lengths)] = np.repeat(sentences.targets[pools], tag_lengths)


def stored_streams(streams: Streams, batching: Batching) -> list[tuple[str, int | None]]:
    """The stored part that each stream reads, the second parents' last. With it comes a side, if only one is read."""
    added = ["backtranslated"] if batching.add_backtranslated and "parallel" in streams.first else []
    stand_ins = {"source_mono": ("parallel", 0), "mono": ("parallel", 1)} if batching.mono_ratio == 0 else {}
    return [stand_ins.get(name, (name, None)) for name in [*streams.first, *added, *filter(None, [streams.second])]]


def open_sampler(corpus: Corpus, streams: Streams, batching: Batching, seed: int) -> Sampler:
    """The sampler of an objective's streams, with back-translations and reversed pairs mixed in as `batching` says."""
    reverses = batching.reverse_share or corpus.source_lang != corpus.manifest["source_lang"]
    if reverses and (corpus.vocabulary.one_way or corpus.vocabulary.prefixes):
        raise UserError(
            f"{corpus.folder} has a public or multilingual model's vocabulary, which serves one direction here; "
            "leave out Data.reverse and Batching.reverse_share"
        )
    if corpus.is_multilingual and batching.mono_ratio == 0:
        raise UserError("with several languages Batching.mono_ratio cannot be 0; prepare the pairs' files as --mono")
    stored = stored_streams(streams, batching)
    parts = []
    for name, side in stored:
        part = corpus.part(name)
        parts.append(part if side is None else Part(part[side], part[side]))
    second = _partners(corpus, parts.pop(), streams, batching) if streams.second else None
    pools = [_pools(corpus, name, batching) for name, _ in stored[: len(parts)]]
    weights: list[float] = [target_pieces(part, batching.row_length) for part in parts]
    weighted = any(len(own) > 1 for own in pools)
    if "parallel" in streams.first:
        real = streams.first.index("parallel")
        if batching.add_backtranslated and batching.backtranslated_ratio:
            weights[-1] = batching.backtranslated_ratio * weights[real]
            weighted = True
        if batching.reverse_share:
            parts.append(Part(parts[real].target, parts[real].source))
            pools.append(pools[real])
            weights.append(sum(weights) * batching.reverse_share / (1 - batching.reverse_share))
            weighted = True
    shares = [Share(part, weights[part] * share, lines) for part, own in enumerate(pools) for lines, share in own]
    return Sampler(parts, second, batching.row_length, seed, shares if weighted else (), batching.source_room)


def _pools(corpus: Corpus, kind: str, batching: Batching) -> list[tuple[range, float]]:
    """The directions of a path divide its share by their sizes, to the power of 1 / `Batching.temperature`."""
    pools = corpus.pools(kind)
    if not corpus.is_multilingual:
        return pools
    part, paths = corpus.part(kind), [pool["name"] for pool in corpus.entry(kind)[1]["pools"]]
    sizes = [target_pieces(part, batching.row_length, lines) ** (1 / batching.temperature) for lines, _ in pools]
    totals = collections.Counter[str]()
    for path, size in zip(paths, sizes, strict=True):
        totals[path] += size
    return [
        (lines, share * size / totals[path]) for (lines, share), size, path in zip(pools, sizes, paths, strict=True)
    ]


def _partners(corpus: Corpus, part: Part, streams: Streams, batching: Batching) -> Partners:
    ratio = batching.mono_ratio if streams.second != "parallel" else None
    limit = round(ratio * corpus.entry("parallel")[1]["kept"]) if ratio else None
    partners = Partners(part, batching.row_length, limit)
    if ratio and limit and partners.count < 0.9 * limit:
        reached = ratio * partners.count / limit
        log.warning("Batching.mono_ratio is %g, but the folder has text for only %.1f", ratio, reached)
    if isinstance(sources := part.source, TaggedSentences) and streams.same_language:
        targets = np.repeat(sources.targets.astype(np.int16), np.diff(sources.ends, prepend=0))
        for language in np.unique(sources.targets).tolist():
            own = targets == language
            partners.by_language[language] = Partners(
                part, batching.row_length, limit and round(limit * own.mean()), own
            )
    return partners
