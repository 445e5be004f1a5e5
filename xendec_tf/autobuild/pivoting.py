"""Machine-made pairs for a multilingual build: for the directions that no pair shows, and from monolingual text."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from xendec_tf.data.filters import Row
from xendec_tf.data.raw_corpus import Inputs, reservoir
from xendec_tf.inference.translator import Translator
from xendec_tf.text.languages import Direction
from xendec_tf.text.reader import chunks, normalise

_BLOCK_LINES = 500


class Route(NamedTuple):
    """One side of real pairs is translated, and the other stays."""

    real: Direction  # of those pairs. Monolingual text has its language twice
    side: int
    via: Direction


def routes(inputs: Inputs, directions: list[Direction], with_mono: bool) -> dict[Direction, Route]:
    """For each direction that can have such pairs. A real target is worth more than a real source."""
    trained = {group.direction for group in inputs.train}
    codes = dict.fromkeys(itertools.chain(*directions))
    found = {}
    for source, target in directions:
        options = []
        if with_mono and target in inputs.mono:
            options.append(Route((target, target), 0, (target, source)))
        if (source, target) not in trained:
            options += [Route((pivot, target), 0, (pivot, source)) for pivot in codes if (pivot, target) in trained]
            options += [Route((source, pivot), 1, (pivot, target)) for pivot in codes if (source, pivot) in trained]
        if usable := [route for route in options if route.via in trained]:
            found[source, target] = usable[0]
    return found


def translate(
    inputs: Inputs,
    routes: Mapping[Direction, Route],
    translators: Mapping[Direction, Translator],
    lines: int,
    go_on: Callable[[int], bool],
) -> dict[Direction, list[Row]]:
    """Up to `lines` pairs in all. The directions take turns, for as long as `go_on` allows after a round."""

    def blocks(route: Route) -> Iterator[list[list[str]]]:
        is_mono = route.real[0] == route.real[1]
        groups = [inputs.mono[route.real[0]]] if is_mono else inputs.towards(route.real).train
        rows = reservoir((row for group in groups for row in group.rows(skip_invalid=True)), lines // len(routes))
        random.Random(0).shuffle(rows)
        pairs = ([normalise(row[0] or ""), normalise(row[-1] or "")] for row in rows)
        return chunks(pairs, min(_BLOCK_LINES, max(50, 4 * _BLOCK_LINES // len(routes))))

    made: dict[Direction, list[Row]] = {direction: [] for direction in routes}
    for turn in itertools.zip_longest(*map(blocks, routes.values()), fillvalue=[]):
        for (direction, (_, side, via)), block in zip(routes.items(), turn, strict=True):
            for pair, text in zip(block, translators[via].translate([pair[side] for pair in block]), strict=True):
                pair[side] = text
            made[direction] += map(tuple, block)
        if not go_on(sum(map(len, made.values()))):
            break
    return made
