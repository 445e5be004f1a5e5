"""How much text there is: estimated from the user's files, or counted in the prepared folder."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from xendec_tf.data.corpus import Corpus
from xendec_tf.data.held_out import MOST_PAIRS, ONE_IN
from xendec_tf.data.inputs import Inputs, Pool
from xendec_tf.text.reader import chunks

BYTES_A_PIECE = 3.5
FITTING = 0.99

_BLOCK, _STRIDE = 20_000, 16


@dataclasses.dataclass(frozen=True)
class Amount:
    lines: int = 0
    pieces: int = 0  # on one side

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.lines + other.lines, self.pieces + other.pieces)


@dataclasses.dataclass(frozen=True)
class Census:
    pairs: Amount
    mono: Amount
    source_mono: Amount
    dev: Amount
    test: Amount
    length: int  # in pieces, that the share FITTING of the pairs stays within
    characters: int  # different ones, in the pairs

    @classmethod
    def of_files(cls, inputs: Inputs, source_lang: str, target_lang: str, skip_invalid: bool) -> "Census":
        """Reads every file once, and so also finds a faulty one before the slow work starts."""
        pairs = _Count(inputs.train, skip_invalid)
        held = min(pairs.amount.lines // ONE_IN, MOST_PAIRS)
        held_out = Amount(held, held * pairs.amount.pieces // max(1, pairs.amount.lines))
        dev, test = (_Count(inputs.sets[x], False).amount if x in inputs.sets else held_out for x in ("dev", "test"))
        mono, source_mono = (
            _Count([inputs.mono[x]] if x in inputs.mono else [], skip_invalid).amount
            for x in (target_lang, source_lang)
        )
        length = _covering(np.bincount(list(pairs.lengths), list(pairs.lengths.values()), 1))
        return cls(pairs.amount, mono, source_mono, dev, test, length, len(pairs.characters))

    def counted(self, corpus: Corpus) -> "Census":
        """With the training text as cleaning left it, and in real pieces."""
        stored = {
            name: corpus.part(name)
            for name in ("parallel", "mono")
            if corpus.part_name(name) in corpus.manifest["parts"]
        }
        amounts = {}
        for name, part in stored.items():
            _, entry = corpus.entry(name)  # its `kept` counts sentences, and copies with terms
            amounts[name] = Amount(entry["read"] - sum(entry["dropped"].values()), int(part.target.offsets[-1]))
        length = max(_covering(side.histogram) for side in stored["parallel"])
        return dataclasses.replace(self, pairs=amounts["parallel"], mono=amounts.get("mono", Amount()), length=length)


class _Count:
    def __init__(self, pools: Iterable[Pool], skip_invalid: bool) -> None:
        self.amount, self.characters, self.lengths = Amount(), set[str](), collections.Counter[int]()
        for block in chunks((row for pool in pools for row in pool.rows(skip_invalid)), _BLOCK):
            self.characters.update("".join([side for row in block for side in row if side]))
            sample = block[:: _STRIDE if len(block) == _BLOCK else 1]
            sizes = [[1 + len((side or "").encode()) / BYTES_A_PIECE for side in row] for row in sample]
            self.amount += Amount(len(block), round(len(block) * float(np.mean(sizes))))
            self.lengths.update(round(max(row)) for row in sizes)


def _covering(histogram: np.ndarray) -> int:
    return int(np.searchsorted(np.cumsum(histogram), FITTING * histogram.sum()))
