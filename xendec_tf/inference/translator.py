"""A trained model, ready to translate, score and align. Text is handled here, the same for every engine."""

import dataclasses
import functools
import importlib.util
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xendec_tf.core import runtime
from xendec_tf.core.batch import EOS
from xendec_tf.core.decoding_config import MAX_BEAM, MAX_LENGTH, Sampling
from xendec_tf.core.errors import UserError
from xendec_tf.core.records import Request, Translation
from xendec_tf.inference.batching import in_batches
from xendec_tf.inference.ctranslate_engine import CTranslateEngine
from xendec_tf.inference.engine import Engine, decoding_of
from xendec_tf.inference.leanings import Scored
from xendec_tf.inference.leverage import MIN_MATCH, Leverage
from xendec_tf.inference.pipeline import Hypothesis, Pipeline
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.placeholders.glossary import Glossary, Terms
from xendec_tf.placeholders.processor import SpanCounts
from xendec_tf.storage import export_folder, run_folder
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.languages import Direction
from xendec_tf.text.vocabulary import WORD_START, Codec, Ids, normalise_any

if TYPE_CHECKING:
    from xendec_tf.layers.transformer import Transformer

log = logging.getLogger(__name__)
_warn_once = functools.cache(log.warning)

Folder = str | os.PathLike[str]


class Translator:
    """Methods take any number of sentences, and answer in the same order. A blank line translates to a blank line.

    `first_line` is the number of the first sentence within a longer text. It numbers warnings and seeds sampling.
    A `glossary` maps source terms to target terms, or names a file of them. `tally` counts the spans and terms so far.
    An exact match in `memory` gets its human translation alone, with score 0; `memory_matches` counts those.
    `translate` also repairs the translation of a near match, from `min_match` up.
    """

    def __init__(self, run: Run | Export, network: "Transformer | Engine", tries_again: bool = True) -> None:
        network = _as_engine(run, network)
        self.source_lang = run.source_lang
        self.target_lang = run.target_lang
        self.data_dir = run.data_dir
        self.beam_size = run.decoding.beam_size
        self.protects = run.processor.protection is not None
        self.memory = (
            TranslationMemory.load(run.memory_folder) if isinstance(run, Export) and run.memory else TranslationMemory()
        )
        self.memory_matches = 0
        self.min_match = MIN_MATCH
        self._engine = network
        self._decoding = run.decoding
        self._vocabulary = run.vocabulary
        self._codec = Codec(run.vocabulary)
        self._run = run
        self._tries_again = tries_again

    @classmethod
    def load(
        cls,
        run_dir: Folder | Sequence[Folder],
        checkpoint: str | int = "best",
        *,
        source_lang: str = "",
        target_lang: str = "",
        **decoding: Any,
    ) -> "Translator":
        """Opens a run folder, a list of them as an ensemble, an export, one version of an export, or a build's folder.

        The two codes choose a direction of a multilingual model. Other keywords override the stored `Decoding`
        settings, such as `beam_size`.
        """
        run, engine = load_engine(_paths(run_dir), checkpoint, **decoding)
        return cls(run.towards(source_lang, target_lang), engine)

    @classmethod
    def load_all(
        cls, run_dir: Folder | Sequence[Folder], checkpoint: str | int = "best", **decoding: Any
    ) -> dict[Direction, "Translator"]:
        """As `load`, with a translator for each (source, target). They share the weights."""
        return cls.of_each_direction(*load_engine(_paths(run_dir), checkpoint, **decoding))

    @classmethod
    def of_each_direction(
        cls, run: Run | Export, network: "Transformer | Engine", tries_again: bool = True
    ) -> dict[Direction, "Translator"]:
        engine = _as_engine(run, network)
        return {direction: cls(run.towards(*direction), engine, tries_again) for direction in run.directions}

    @functools.cached_property
    def _pipeline(self) -> Pipeline:
        """Made on first use, since a model may have hundreds of directions."""
        return Pipeline(self._run, self._engine, self._tries_again)

    @property
    def model(self) -> "Transformer":
        """The `keras.Model` of a run."""
        return self._engine.model

    @property
    def tally(self) -> SpanCounts:
        return self._pipeline.tally

    def use_glossary(self, glossary: Terms | Folder) -> None:
        """Applies these terms from here on. They win over those that an export has built in."""
        self._pipeline = self._with(glossary)

    def use_memory(self, *paths: Folder) -> None:
        """Answers exact and near matches from these pairs, from here on. They win over an export's own."""
        self.memory = TranslationMemory.read(paths, (self.source_lang, self.target_lang)).over(self.memory)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        glossary: Terms | Folder | None = None,
        first_line: int = 1,
        catalogue: bool = False,
    ) -> list[str]:
        """With `catalogue`, the sentences are a program's strings, in which a mark as in `_Open` is an accelerator."""
        details = self.translate_with_details(
            sentences, glossary=glossary, first_line=first_line, catalogue=catalogue, scored=False
        )
        return [found.text for found in details]

    def translate_with_details(
        self,
        sentences: Iterable[str | Request],
        *,
        glossary: Terms | Folder | None = None,
        first_line: int = 1,
        catalogue: bool = False,
        scored: bool = True,
    ) -> list[Translation]:
        """As `translate`, with each translation's record. Unless `scored`, an engine may save time on the scores."""
        requests = _requests(sentences, catalogue)
        leverage = Leverage(self._with(glossary), self._score_pieces, self.memory, self.min_match)
        found = leverage.translate(requests, first_line, scored)
        self.memory_matches += sum(x.origin == "memory" for x in found)
        return found

    def n_best(
        self, sentences: Iterable[str], n: int, *, glossary: Terms | Folder | None = None, first_line: int = 1
    ) -> list[list[Hypothesis]]:
        """Up to `n` translations of each sentence, best first. The beam is widened to `n` if it is narrower."""
        if not 1 <= n <= MAX_BEAM:
            raise UserError(f"an n-best list needs n of 1 to {MAX_BEAM}, not {n}")
        return self._hypotheses(sentences, lambda requests: self._with(glossary).n_best(requests, n, first_line))

    def sample(
        self, sentences: Iterable[str], *, temperature: float = 1.0, top_k: int = 0, seed: int = 0, first_line: int = 1
    ) -> list[Hypothesis]:
        """One drawn translation of each sentence. `top_k` of 0 draws from all pieces."""
        if not self._engine.samples:
            raise UserError(f"{self._engine.name} cannot sample; use the run folder")
        rules = Sampling(temperature, top_k, seed)
        return [x for (x,) in self._hypotheses(sentences, lambda x: self._pipeline.sample(x, rules, first_line))]

    def score(
        self, sources: Iterable[str], targets: Iterable[str | Sequence[str]], *, first_line: int = 1
    ) -> list[float]:
        """The score that search would give each target, which is text or a `Hypothesis.pieces`."""
        pairs = self._encode_pairs(sources, targets, self._pipeline.segmenter.unsplit)
        totals = self._teacher_force(self._engine.log_probabilities, pairs, first_line)
        return [total / self._decoding.penalty(len(target)) for total, (_, target) in zip(totals, pairs, strict=True)]

    def cross_entropy(self, sources: Iterable[str], targets: Iterable[str]) -> float:
        """Nats a target piece, without label smoothing, over the pairs that are short enough to score."""
        given = self._encode_pairs(sources, targets, self._pipeline.segmenter.unsplit)
        pairs = [pair for pair in given if self._fits(*pair)]
        if len(pairs) < len(given):
            _warn_once("the cross-entropy leaves out %d pair(s) over Decoding.max_length", len(given) - len(pairs))
        total = sum(self._teacher_force(self._engine.log_probabilities, pairs))
        return -total / sum(len(target) for _, target in pairs) if pairs else math.nan

    def align(
        self, sources: Iterable[str], targets: Iterable[str], *, first_line: int = 1
    ) -> list[list[tuple[int, int]]]:
        """For each pair, (source word, target word) links, counted from 0 over words between whitespace."""
        if not self._engine.aligns:
            raise UserError(f"{self._engine.name} cannot align; use the run folder")
        sources, targets = _column(sources), _column(targets)
        pairs = self._encode_pairs(sources, targets, self._pipeline.segmenter.tokenize)
        skipped = len(self._vocabulary.prefix)
        attention = [x[:, skipped:] for x in self._teacher_force(self._engine.attention, pairs, first_line)]
        source_words = self._words(sources, [source[skipped:] for source, _ in pairs], self.source_lang)
        target_words = self._words(targets, [target for _, target in pairs], self.target_lang)
        return list(map(word_links, attention, source_words, target_words))

    def can_align(self, sources: Iterable[str], targets: Iterable[str]) -> list[bool]:
        """For each pair, whether it is short enough for `align`."""
        return [self._fits(*pair) for pair in self._encode_pairs(sources, targets, self._pipeline.segmenter.tokenize)]

    def _with(self, glossary: Terms | Folder | None) -> Pipeline:
        if isinstance(glossary, str | os.PathLike):
            from xendec_tf import formats

            glossary = formats.read_terms(Path(glossary), (self.source_lang, self.target_lang))
        return self._pipeline.with_terms(glossary) if glossary else self._pipeline

    def _hypotheses(
        self, texts: Iterable[str], search: Callable[[list[Request]], list[list[Hypothesis]]]
    ) -> list[list[Hypothesis]]:
        """An exact match in the memory is searched as a blank, which costs nothing."""
        requests = _requests(texts)
        humans = [self.memory.lookup(request.text) for request in requests]
        self.memory_matches += sum(map(bool, humans))
        found = search([Request("") if human else x for x, human in zip(requests, humans, strict=True)])
        return [[Hypothesis(human, 0.0, ())] if human else own for own, human in zip(found, humans, strict=True)]

    def _score_pieces(self, sources: list[str], targets: list[str]) -> list[Scored]:
        """A pair that is too long has no pieces."""
        pairs = self._encode_pairs(sources, targets, self._pipeline.segmenter.unsplit)
        sizes = {index: max(map(len, pair)) for index, pair in enumerate(pairs) if self._fits(*pair)}
        budget = self._decoding.batch_tokens // 8  # the logits are large
        found = in_batches(self._engine.piece_log_probabilities, pairs, sizes, budget, self._engine.threads)
        return [
            [] if scores is None else list(zip(self._vocabulary.pieces(target[:-1]), scores, strict=False))
            for (_, target), scores in zip(pairs, found, strict=True)
        ]

    def _encode_pairs(
        self, sources: Iterable[str], targets: Iterable[str | Sequence[str]], read: Callable[[np.ndarray, str], Any]
    ) -> list[tuple[Ids, Ids]]:
        """`read` gives texts as the model is to read them. A side that is too long stays too long."""
        sources, targets = _column(sources), _column(targets)
        if len(sources) != len(targets):
            raise UserError(f"{len(sources)} sources, but {len(targets)} targets; they must be aligned")
        texts = _column(target if isinstance(target, str) else "" for target in targets)
        source_ids, _ = self._codec.encode(read(sources, self.source_lang), self._decoding.max_length + 1)
        target_ids, _ = self._codec.encode(
            read(texts, self.target_lang), self._decoding.longest_target + 1, source=False
        )
        for index, target in enumerate(targets):
            if not isinstance(target, str):
                target_ids[index] = [*self._vocabulary.ids(target), EOS]
        return list(zip(source_ids, target_ids, strict=True))

    def _fits(self, source: Ids, target: Ids) -> bool:
        return len(source) <= self._decoding.max_length and len(target) <= self._decoding.longest_target

    def _teacher_force(self, ask: Callable[..., Any], pairs: list[tuple[Ids, Ids]], first_line: int = 1) -> list[Any]:
        """A given pair cannot be split, since nothing says which parts of its two sides belong together."""
        for line, pair in enumerate(pairs, first_line):
            if not self._fits(*pair):
                raise UserError(
                    f"line {line} is too long to score or align: the limits are {self._decoding.max_length} word "
                    f"pieces for a source and {self._decoding.longest_target} for a target. Split it into sentences, "
                    f"or raise --max_length ({MAX_LENGTH} at most)"
                )
        sizes = {index: max(map(len, pair)) for index, pair in enumerate(pairs)}
        return in_batches(ask, pairs, sizes, self._decoding.batch_tokens // 2, threads=1)  # the logits are large

    def _words(self, texts: np.ndarray, sentences: list[Ids], language: str) -> Iterable[np.ndarray]:
        pieces = (self._vocabulary.pieces(ids[:-1]) for ids in sentences)
        return map(
            words_of_pieces, pieces, self._pipeline.segmenter.tokenize(texts, language), map(normalise_any, texts)
        )


def _as_engine(run: Run | Export, network: "Transformer | Engine") -> Engine:
    if isinstance(network, Engine):
        return network
    from xendec_tf.inference.tensorflow_engines import RunEngine

    return RunEngine([network], decoding_of(run), run.vocabulary.forces_target)


def _paths(folders: Folder | Sequence[Folder]) -> list[Path]:
    return [Path(x) for x in ([folders] if isinstance(folders, str | os.PathLike) else folders)]


def _requests(sentences: Iterable[str | Request], catalogue: bool = False) -> list[Request]:
    return [x if isinstance(x, Request) else Request(x, catalogue=catalogue) for x in _column(sentences)]


def _column(sentences: Iterable[Any]) -> np.ndarray:
    if isinstance(sentences, str):
        raise TypeError("pass a list of sentences, not one string")
    return np.fromiter(sentences, object)


def read_glossaries(path: Path | None, directions: Sequence[Direction]) -> dict[Direction, dict[str, str]]:
    """The terms of each direction that the glossary holds."""
    if not path:
        return {}
    from xendec_tf.formats import read_terms
    from xendec_tf.formats.directions import by_direction

    return {
        direction: Glossary({a: b for x in reversed(own) for a, b in read_terms(x, direction).items()}).terms
        for direction, own in by_direction([path], directions).items()
    }


def use_files(
    translators: Mapping[Direction, Translator], offered: Sequence[Direction], glossary: Path | None, memory: list[Path]
) -> None:
    """Gives each translator the terms and the human translations of its direction, among the model's `offered`."""
    for direction, terms in read_glossaries(glossary, offered).items():
        if direction in translators:
            translators[direction].use_glossary(terms)
    if memory:
        from xendec_tf.formats.directions import by_direction

        for direction, paths in by_direction(memory, offered).items():
            if direction in translators:
                translators[direction].use_memory(*paths)


def locate(path: Path, needs_run: bool = False) -> Path:
    """The run folder, or the version of an export, that `path` stands for.

    A build's folder stands for its fastest export that can run here, or for its run.
    """
    if (path / export_folder.BUILD).is_file():
        usable = export_folder.IN_BUILD[0 if importlib.util.find_spec("ctranslate2") else 1 :]
        exports = [] if needs_run else [export_folder.find_version(path / name) for name in usable]
        if not (any(exports) or is_run(path / "run")):
            raise UserError(f"{path} holds a build that has no model yet; run its command again to finish it")
        return next(filter(None, exports), path / "run")
    found = path if is_run(path) else export_folder.find_version(path)
    if found is None:
        raise UserError(f"{path} is not a run folder, an export or a build: it has no run.json or xendec.json")
    return found


def is_run(path: Path) -> bool:
    return (path / run_folder.DESCRIPTION).is_file()


def load_engine(paths: Sequence[Path], checkpoint: str | int, **decoding: Any) -> tuple[Run | Export, Engine]:
    if not paths:
        raise UserError("name a run folder or an export")
    paths = [locate(path, needs_run=len(paths) > 1 or checkpoint != "best") for path in paths]
    if exports := [path for path in paths if not is_run(path)]:
        if len(paths) > 1:
            raise UserError(f"{exports[0]} is an export, and an ensemble is made of run folders")
        if checkpoint != "best":
            raise UserError(f"{exports[0]} is an export, which holds one checkpoint; choose another when you export")
        return _load_export(Export.open(exports[0]), decoding)
    runtime.import_tensorflow()
    from xendec_tf.inference import tensorflow_engines

    run, networks = tensorflow_engines.open_runs(paths, checkpoint, **decoding)
    return run, tensorflow_engines.RunEngine(networks, decoding_of(run), run.vocabulary.forces_target)


def _load_export(export: Export, overrides: dict[str, Any]) -> tuple[Export, Engine]:
    wanted = dataclasses.replace(export, decoding=export.decoding.given(**overrides))
    if not (export.folder / export_folder.GRAPH).exists():
        return wanted, CTranslateEngine(export, decoding_of(wanted))
    runtime.import_tensorflow()
    from xendec_tf.inference import tensorflow_engines

    return wanted, tensorflow_engines.load_saved_model(export, wanted.decoding)


def words_of_pieces(pieces: list[str], tokenised: str, text: str) -> np.ndarray:
    """For each piece of `tokenised`, the index of its word in `text`. The two differ at most in their spaces."""
    token_lengths = [len(token) for token in tokenised.replace(WORD_START, " _").split()]
    token_starts = np.cumsum([0, *token_lengths])
    tokens = np.minimum(np.cumsum([piece.startswith(WORD_START) for piece in pieces]) - 1, len(token_lengths))
    word_ends = np.cumsum([len(word) for word in text.split()])
    return np.minimum(np.searchsorted(word_ends, token_starts[tokens.astype(int)], "right"), len(word_ends) - 1)


def word_links(attention: np.ndarray, source_words: np.ndarray, target_words: np.ndarray) -> list[tuple[int, int]]:
    """Links each target word to the source word that its pieces attend to most. EOS takes no part."""
    if not (len(source_words) and len(target_words)):
        return []
    mass = np.zeros((target_words.max() + 1, source_words.max() + 1))
    np.add.at(mass, (target_words[:, None], source_words), attention[: len(target_words), : len(source_words)])
    return sorted((int(source), target) for target, source in enumerate(mass.argmax(1)))
