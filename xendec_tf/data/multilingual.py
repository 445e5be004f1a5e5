"""Writes a prepared folder of several directions.

Each direction is prepared as a corpus of one pair would be, and is a pool of the one part. Its sources are stored with
their tags. A pair is sampled, cleaned and held out from once, for both of its directions.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from xendec_tf.core.errors import UserError
from xendec_tf.data.config import Data
from xendec_tf.data.corpus import SIDES, set_stem
from xendec_tf.data.filters import Classifier, Filtered
from xendec_tf.data.raw_corpus import Inputs, Sets, held_out_keys, read_set, sample_corpus, write_sets
from xendec_tf.data.writer import PartWriter, Preprocessor, WeightedRows, borrow_vocabulary, learn_vocabulary
from xendec_tf.text.languages import Direction, label
from xendec_tf.text.vocabulary import Vocabulary


class _Sampled(NamedTuple):
    """What `sample_corpus` gives."""

    sets: Sets
    classify: Classifier | None
    sample: Filtered

    def reversed(self) -> "_Sampled":
        def swapped(rows: Iterable[Any]) -> list[Any]:
            return [row[::-1] for row in rows]

        sets = {name: {x: swapped(pairs) for x, pairs in own.items()} for name, own in self.sets.items()}
        forwards = self.classify
        classify = (lambda rows: forwards(swapped(rows))) if forwards else None
        return _Sampled(sets, classify, Filtered(swapped(self.sample.raw), swapped(self.sample.texts)))


def write(folder: Path, data: Data, inputs: Inputs) -> tuple[Vocabulary, dict[str, Any]]:
    """Writes the parts and the sets. Returns the vocabulary, and their fields of the manifest."""
    sampled = _sample(inputs, data)
    sets: dict[Direction, Sets] = {x: sampled[x].sets if x in sampled else {} for x in data.directions}
    for direction in sets:
        sets[direction] |= {name: read_set(groups) for name, groups in inputs.towards(direction).sets.items()}
    held_out = frozenset[str]().union(*map(held_out_keys, sets.values()))
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(Preprocessor(data.processor))
        # Protection learns a direction's glossary terms from its pairs.
        own = {x: Preprocessor(data.processor, sampled[x].sample.raw) if data.protect else shared for x in sampled}
        one_way = {frozenset(x): x for x in sampled}.values()
        samples = {x: (sampled[x].sample, own[x]) for x in one_way}
        vocabulary = borrow_vocabulary(data) if data.vocabulary_from else learn_vocabulary(samples, data)
        writer = PartWriter(folder, data, vocabulary, held_out, shared)
        writers = {x: writer.towards(x)._replace(preprocessor=own[x], classify=sampled[x].classify) for x in sampled}
        counts = {(x.label, frozenset(x.direction)): x.counts.total() for x in inputs.train if x.counts}
        pairs = []
        for x in inputs.train:
            expected = counts.get((x.label, frozenset(x.direction)), 0)  # only one direction of a pair has been read
            pairs.append(WeightedRows(x.label, x.rows(data.skip_invalid), x.share, expected, writers[x.direction]))
        parts = {"parallel": writer.write("parallel", SIDES, pairs)}
        into = {target: writer.towards((source, target)) for source, target in reversed(data.directions)}
        mono = [WeightedRows("mono", x.rows(data.skip_invalid), writer=into[code]) for code, x in inputs.mono.items()]
        if mono:
            parts["mono"] = writer.write("mono", SIDES, mono)
    directions = {
        label(x): write_sets(folder, sets[x], x, set_stem(x)) | inputs.towards(x).record(sets[x]) for x in sets
    }
    names = [name for name in ("dev", "test") if any(name in own for own in sets.values())]
    totals = {name: sum(own["sets"].get(name, 0) for own in directions.values()) for name in names}
    return vocabulary, {"parts": parts, "sets": totals, "directions": directions, **inputs.record(totals)}


def _sample(inputs: Inputs, data: Data) -> dict[Direction, _Sampled]:
    """For each direction that has pairs."""
    trained = list(dict.fromkeys(group.direction for group in inputs.train))
    each = dataclasses.replace(data, vocab_sample=max(1, data.vocab_sample // len(set(map(frozenset, trained)))))
    found: dict[Direction, _Sampled] = {}
    for source, target in trained:
        if (target, source) in found:
            found[source, target] = found[target, source].reversed()
        else:
            earlier = {
                name: frozenset(itertools.chain(*(held_out_keys({name: x.sets.get(name, {})}) for x in found.values())))
                for name in ("dev", "test")
            }
            direction = source, target
            try:
                found[direction] = _Sampled(*sample_corpus(inputs.towards(direction), each.towards(direction), earlier))
            except UserError as error:
                raise UserError(f"{source} to {target}: {error}") from None
    return found
