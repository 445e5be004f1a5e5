"""Turns the rows that passed the filters into the text that is cut into word pieces."""

import collections
import concurrent.futures
import contextlib
import functools
import itertools
import multiprocessing
from collections.abc import Iterable, Sequence

import numpy as np

from xendec_tf.data.filters import Passed, Row, Seen
from xendec_tf.data.settings import Data
from xendec_tf.text import moses
from xendec_tf.text.protection.examples import Examples
from xendec_tf.text.reader import chunks
from xendec_tf.text.vocabulary import cores


class Rewriter(contextlib.AbstractContextManager):
    """Tokenises with Moses, or protects spans, or leaves the text as it is."""

    def __init__(self, data: Data, sample: Iterable[Row] = ()) -> None:
        """Protection learns from `sample`, of raw pairs, which words to give as glossary terms."""
        self._examples = Examples(data.protection, sample) if data.protect else None
        self._tokenizers = None
        if data.moses:  # processes, because sacremoses is pure Python
            self._tokenizers = concurrent.futures.ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"))

    def __exit__(self, *details: object) -> None:
        if self._tokenizers:
            self._tokenizers.shutdown(cancel_futures=True)

    def rewrite(
        self, passed: Passed, languages: Sequence[str], seen: Seen, dropped: collections.Counter[str]
    ) -> tuple[list[list[str]], np.ndarray]:
        """The examples in each language, and the row that each came from. Protection makes any number of a row."""
        rows, origins = passed.texts, np.arange(len(passed.texts))
        if self._examples and rows:
            made = [[example for example in own if all(example)] for own in self._examples.rows(passed.raw)]
            rows = list(itertools.chain.from_iterable(made))
            fresh = seen.add(np.fromiter(map(hash, rows), np.int64, len(rows)))
            rows, origins = [rows[index] for index in fresh.tolist()], np.repeat(origins, list(map(len, made)))[fresh]
            dropped["only_spans"] += made.count([])
            dropped["duplicate"] += len(made) - made.count([]) - len(np.unique(origins))
        sides = [[row[side] for row in rows] for side in range(len(languages))]
        return [self._tokenized(lines, language) for lines, language in zip(sides, languages, strict=True)], origins

    def _tokenized(self, lines: list[str], language: str) -> list[str]:
        if not self._tokenizers:
            return lines
        done = self._tokenizers.map(functools.partial(moses.tokenize, language=language), chunks(lines, 500))
        return list(itertools.chain.from_iterable(done))
