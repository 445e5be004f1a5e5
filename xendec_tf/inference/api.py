"""A trained model, ready to translate, score and align."""

import concurrent.futures
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xendec_tf.core.batch import EOS
from xendec_tf.core.decoding import Sampling
from xendec_tf.core.errors import UserError
from xendec_tf.inference import alignment
from xendec_tf.inference.search import beam, sampling, scoring
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import moses
from xendec_tf.text.graph import GraphText
from xendec_tf.text.reader import chunks, normalise
from xendec_tf.text.vocabulary import cores

log = logging.getLogger(__name__)

_IDS, _LENGTHS = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)
_ENCODE_LINES = 1024


class Hypothesis(NamedTuple):
    text: str
    score: float  # log-probability / ((5 + length) / 6) ** length_penalty
    pieces: tuple[str, ...]


class Translator:
    """Methods take any number of sentences, and answer in the same order. A blank line translates to a blank line.

    `first_line` is the number of the first sentence within a longer text. It numbers warnings and seeds sampling.
    """

    def __init__(self, run: Run, network: Transformer) -> None:
        self._run, self._network, self._decoding = run, network, run.decoding
        self.source_lang, self.target_lang = run.source_lang, run.target_lang
        self._text = GraphText(run.vocabulary)
        self._searches: dict[tuple[int, int | None], Callable[..., beam.Found]] = {}
        force = functools.partial(scoring.force, network)
        self._force = tf.function(force, input_signature=[_IDS, _LENGTHS] * 2, autograph=False)

    @classmethod
    def load(cls, run_dir: str | os.PathLike[str], checkpoint: str | int = "best", **decoding: Any) -> "Translator":
        """Opens a run folder. Keywords override the run's `Decoding` settings, such as `beam_size`."""
        run = Run.open(Path(run_dir), **decoding)
        return cls(run, run.network(checkpoint))

    def translate(self, sentences: Iterable[str], *, first_line: int = 1) -> list[str]:
        return [best.text for (best,) in self.n_best(sentences, 1, first_line=first_line)]

    def n_best(self, sentences: Iterable[str], n: int, *, first_line: int = 1) -> list[list[Hypothesis]]:
        """Up to `n` translations of each sentence, best first. The beam is widened to `n` if it is narrower."""
        if n < 1:
            raise UserError(f"an n-best list needs n of 1 or more, not {n}")
        width = max(n, self._decoding.beam_size)
        search = self._search(width, None)
        return self._decode(sentences, first_line, width, n, lambda ids, lengths, _: search(ids, lengths))

    def sample(
        self, sentences: Iterable[str], *, temperature: float = 1.0, top_k: int = 0, seed: int = 0, first_line: int = 1
    ) -> list[Hypothesis]:
        """One drawn translation of each sentence. `top_k` of 0 draws from all pieces."""
        rules, search = Sampling(temperature, top_k, seed), self._search(1, top_k)

        def draw(ids: np.ndarray, lengths: np.ndarray, lines: list[int]) -> beam.Found:
            return search(ids, lengths, sampling.uniforms(rules, lines, self._decoding.longest_output + 1), temperature)

        return [drawn for (drawn,) in self._decode(sentences, first_line, 1, 1, draw)]

    def score(
        self, sources: Iterable[str], targets: Iterable[str | Sequence[str]], *, first_line: int = 1
    ) -> list[float]:
        """The score that search would give each target, which is text or a `Hypothesis.pieces`."""
        source_ids, target_ids = self._encode_pairs(sources, targets, first_line)
        totals = np.zeros(len(source_ids), np.float32)
        for members, forced in self._forced(source_ids, target_ids):
            totals[members] = forced.log_probability
        lengths = [len(ids) for ids in target_ids]
        return beam.penalised(totals, lengths, self._decoding.length_penalty).numpy().tolist()

    def cross_entropy(self, sources: Iterable[str], targets: Iterable[str]) -> float:
        """Nats a target piece, without label smoothing."""
        source_ids, target_ids = self._encode_pairs(sources, targets, None)
        total = sum(float(np.sum(forced.log_probability)) for _, forced in self._forced(source_ids, target_ids))
        return -total / sum(map(len, target_ids))

    def align(self, sources: Iterable[str], targets: Iterable[str]) -> list[list[tuple[int, int]]]:
        """For each pair, (source word, target word) links, counted from 0 over words between whitespace."""
        texts = [[normalise(line) for line in _listed(side)] for side in (sources, targets)]
        ids = self._encode_pairs(texts[0], texts[1], None)

        def words(side: int, index: int) -> np.ndarray:
            text, pieces = texts[side][index], self._run.vocabulary.pieces(ids[side][index][:-1])
            tokenised = self._tokenised([text], (self.source_lang, self.target_lang)[side])[0]
            return alignment.words_of_pieces(pieces, tokenised, text)

        found: list[list[tuple[int, int]]] = [[] for _ in ids[0]]
        for members, forced in self._forced(*ids):
            for index, attention in zip(members, forced.attention.numpy(), strict=True):
                found[index] = alignment.links(attention, words(0, index), words(1, index))
        return found

    def _search(self, width: int, top_k: int | None) -> Callable[..., beam.Found]:
        """One graph for each kind of search, whatever the shapes. A `top_k` means sampling."""
        if (width, top_k) not in self._searches:
            decoding = dataclasses.replace(self._decoding, beam_size=width)

            def search(ids: tf.Tensor, lengths: tf.Tensor, *chance: tf.Tensor) -> beam.Found:
                restrict = None if top_k is None else sampling.draw(chance[0], chance[1], top_k)
                return beam.search(self._network, ids, lengths, decoding, restrict)

            chance = [] if top_k is None else [tf.TensorSpec([None, None], tf.float64), tf.TensorSpec([], tf.float32)]
            self._searches[width, top_k] = tf.function(
                search, input_signature=[_IDS, _LENGTHS, *chance], autograph=False
            )
        return self._searches[width, top_k]

    def _decode(
        self, sentences: Iterable[str], first_line: int, width: int, n: int, search: Callable[..., beam.Found]
    ) -> list[list[Hypothesis]]:
        sources = self._encode(_listed(sentences), self.source_lang, self._decoding.max_length, first_line)
        results = [[Hypothesis("", 0.0, ())] for _ in sources]
        sizes = {index: len(ids) * width for index, ids in enumerate(sources) if len(ids) > 1}

        def run(members: list[int]) -> None:
            found = search(*_padded([sources[index] for index in members]), [first_line + index for index in members])
            ids, lengths, scores = (values.numpy()[:, :n] for values in found)
            texts = self._text.decode(ids.reshape(-1, ids.shape[2]), lengths.ravel()).numpy().reshape(lengths.shape)
            for row, index in enumerate(members):
                results[index] = [
                    self._hypothesis(texts[row, k].decode(), scores[row, k], ids[row, k, : lengths[row, k] - 1])
                    for k in np.flatnonzero(lengths[row])
                ] or results[index]

        # A search is many small ops in a row. A second batch fills the cores while the first waits between them.
        with concurrent.futures.ThreadPoolExecutor(min(2, cores())) as pool:
            list(pool.map(run, _batches(sizes, self._decoding.batch_tokens)))
        return results

    def _hypothesis(self, text: str, score: float, ids: np.ndarray) -> Hypothesis:
        text = moses.detokenize([text], self.target_lang)[0] if self._run.moses else text
        return Hypothesis(text, float(score), tuple(self._run.vocabulary.pieces(ids)))

    def _tokenised(self, lines: list[str], language: str) -> list[str]:
        return moses.tokenize(map(normalise, lines), language) if self._run.moses else lines

    def _encode(self, lines: list[str], language: str, limit: int, first_line: int | None) -> list[np.ndarray]:
        """Warns of each line that is cut, unless `first_line` is None."""
        sentences: list[np.ndarray] = []
        for block in chunks(self._tokenised(lines, language), _ENCODE_LINES):
            encoded = self._text.encode(tf.constant([line.encode(errors="replace") for line in block]), limit)
            for ids, length, cut in zip(*(values.numpy() for values in encoded), strict=True):
                if cut and first_line is not None:
                    log.warning("line %d is cut at the limit of %d word pieces", first_line + len(sentences), limit)
                sentences.append(ids[:length].copy())
        return sentences

    def _encode_pairs(
        self, sources: Iterable[str], targets: Iterable[str | Sequence[str]], first_line: int | None
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        sources, targets = _listed(sources), _listed(targets)
        if len(sources) != len(targets):
            raise UserError(f"{len(sources)} sources, but {len(targets)} targets; they must be aligned")
        texts = [target if isinstance(target, str) else "" for target in targets]
        target_ids = self._encode(texts, self.target_lang, self._decoding.longest_output, first_line)
        for index, target in enumerate(targets):
            if not isinstance(target, str):
                target_ids[index] = np.array([*self._run.vocabulary.ids(target), EOS], np.int32)
        return self._encode(sources, self.source_lang, self._decoding.max_length, first_line), target_ids

    def _forced(
        self, sources: list[np.ndarray], targets: list[np.ndarray]
    ) -> Iterator[tuple[list[int], scoring.Forced]]:
        sizes = dict(enumerate(map(max, map(len, sources), map(len, targets))))
        for members in _batches(sizes, self._decoding.batch_tokens // 2):
            yield members, self._force(*_padded([sources[i] for i in members]), *_padded([targets[i] for i in members]))


def _listed(sentences: Iterable[Any]) -> list[Any]:
    if isinstance(sentences, str):
        raise TypeError("pass a list of sentences, not one string")
    return list(sentences)


def _batches(sizes: dict[int, int], budget: int) -> Iterator[list[int]]:
    """Groups of similar size, each within the budget once padded."""
    members: list[int] = []
    for index in sorted(sizes, key=sizes.__getitem__):
        if members and (len(members) + 1) * sizes[index] > budget:
            yield members
            members = []
        members.append(index)
    if members:
        yield members


def _padded(sentences: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(ids) for ids in sentences], np.int32)
    ids = np.zeros((len(sentences), lengths.max()), np.int32)
    ids[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(sentences)
    return ids, lengths
