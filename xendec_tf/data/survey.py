"""The first reading of the training pairs: a sample that teaches the cleaner and the vocabulary, and gives the sets."""

import dataclasses
import itertools
import logging
import random

from xendec_tf.core.errors import UserError
from xendec_tf.data import held_out
from xendec_tf.data.cleaning.cleaner import Cleaner
from xendec_tf.data.filters import Judge, Passed, Row, Sieve, describe
from xendec_tf.data.inputs import Inputs, reservoir
from xendec_tf.data.settings import Data

log = logging.getLogger(__name__)

_LEAST_SAMPLE = 100_000  # for cleaning and for holding out, however small the vocabulary's is


@dataclasses.dataclass(frozen=True)
class Survey:
    sets: held_out.Sets
    judge: Judge | None
    sample: Passed  # for the vocabulary: distinct pairs that will be trained on


def survey(inputs: Inputs, data: Data) -> Survey:
    sets = {name: held_out.read_set(pools) for name, pools in inputs.sets.items()}
    lacking = [name for name in ("dev", "test") if name not in sets and ("dev" not in sets or data.hold_out_test)]
    least = _LEAST_SAMPLE if data.clean or lacking else 1
    sizes = [max(1, round(data.vocab_sample * pool.share)) for pool in inputs.train]
    samples: list[list[Row]] = [
        reservoir(pool.rows(data.skip_invalid), max(size, least))
        for pool, size in zip(inputs.train, sizes, strict=True)
    ]
    judge = _judge(_sifted(samples, sets, data, None), data) if data.clean else None
    if lacking:
        sound = _sifted(samples, sets, data, judge)
        labelled = {pool.label: passed.texts for pool, passed in zip(inputs.train, sound, strict=True)}
        sets = held_out.hold_out(labelled, lacking, data) | sets
    samples = [
        rows if len(rows) <= size else random.Random(0).sample(rows, size)
        for rows, size in zip(samples, sizes, strict=True)
    ]
    (sample,) = _sifted([list(itertools.chain(*samples))], sets, data, judge)
    return Survey(sets, judge, sample)


def _sifted(samples: list[list[Row]], sets: held_out.Sets, data: Data, judge: Judge | None) -> list[Passed]:
    found, leaks = [], held_out.keys(held_out.all_pairs(sets))
    for rows in samples:
        sieve = Sieve(data, leaks)
        found.append(sieve.sift(rows, judge))
        if not found[-1].texts:
            raise UserError(f"nothing is left of {len(rows):,} training pairs; dropped: {describe(sieve.dropped)}")
    return found


def _judge(samples: list[Passed], data: Data) -> Judge:
    pairs = list(dict.fromkeys(pair for sample in samples for pair in sample.texts))
    log.info("Learning from %s pairs which to drop", f"{len(pairs):,}")
    return Cleaner(pairs, (data.source_lang, data.target_lang)).reasons
