"""Validation and test sets: read from the user's files, or taken from the training pairs."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import text_digest
from xendec_tf.data.filters import Text, key
from xendec_tf.data.inputs import Pool
from xendec_tf.data.settings import Data
from xendec_tf.text.reader import normalise

Sets = dict[str, dict[str, list[Text]]]  # for `dev` and `test`, the pairs of each label

ONE_IN = 20
MOST_PAIRS = 1000


def read_set(pools: Sequence[Pool]) -> dict[str, list[Text]]:
    """Given sets are not filtered, so that their scores compare with other people's."""
    found = {}
    for pool in pools:
        found[pool.label] = [tuple(normalise(side or "") for side in row) for row in pool.rows()]
        if not any(map(all, found[pool.label])):
            raise UserError(f"{pool.files[0].paths[0]} holds no pair of sentences to evaluate on")
    return found


def keys(pairs: Iterable[Iterable[str]]) -> frozenset[str]:
    """What no side of a training pair may be."""
    return frozenset(key(side) for pair in pairs for side in pair)


def all_pairs(sets: Sets) -> list[Text]:
    return [pair for labelled in sets.values() for pairs in labelled.values() for pair in pairs]


def hold_out(samples: dict[str, Sequence[Text]], names: Sequence[str], data: Data) -> Sets:
    """Sets of one pair in twenty from each sample of distinct pairs. No sentence stands in them twice."""
    sets: Sets = {name: {} for name in names}
    taken: set[str] = set()
    for label, sample in samples.items():
        # By a hash, so that the order and the format of the files do not matter, and more pairs change few.
        ordered = sorted(sample, key=lambda pair: hashlib.blake2b("\n".join(pair).encode(), digest_size=8).digest())
        candidates = _usable(ordered, taken, data)
        chosen = list(itertools.islice(candidates, len(names) * min(len(sample) // ONE_IN, MOST_PAIRS)))
        for number, name in enumerate(names):
            if pairs := chosen[number :: len(names)]:
                sets[name][label] = pairs
    if not all(sets.values()):
        count = sum(map(len, samples.values()))
        raise UserError(f"{count:,} training pairs are too few, or too long, to hold some out; give --{names[0]}")
    return sets


def _usable(pairs: Iterable[Text], taken: set[str], data: Data) -> Iterator[Text]:
    """There is no vocabulary yet, so length is judged by bytes, of which a piece has about four."""
    for pair in pairs:
        short, long = sorted(len(side.encode()) for side in pair)
        if long <= 3 * data.max_length and long <= data.max_ratio * (short + 4) and taken.isdisjoint(map(key, pair)):
            taken.update(map(key, pair))
            yield pair


def write_sets(folder: Path, sets: Sets, languages: tuple[str, str]) -> dict[str, Any]:
    """Returns their fields of the manifest."""
    digests = {}
    for name, labelled in sets.items():
        for side, language in enumerate(languages):
            lines = [pair[side] for pairs in labelled.values() for pair in pairs]
            (folder / f"{name}.{language}").write_bytes("".join(f"{line}\n" for line in lines).encode())
            digests[f"{name}.{language}"] = text_digest(lines)
    counts = {name: {label: len(pairs) for label, pairs in labelled.items()} for name, labelled in sets.items()}
    return {
        "sets": {name: sum(own.values()) for name, own in counts.items()},
        "set_paths": {name: own for name, own in counts.items() if len(own) > 1},
        "set_sha256": digests,
    }
