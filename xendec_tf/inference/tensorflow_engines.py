"""Engines that run TensorFlow graphs: the networks of a run or an ensemble, and a SavedModel."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from xendec_tf.core.decoding_config import MAX_LENGTH, QUICK_BEAM, Decoding, Sampling
from xendec_tf.core.errors import DamagedError, UserError
from xendec_tf.inference.engine import Candidate, Engine
from xendec_tf.inference.search import Hypotheses, beam_search, draw, teacher_force, uniforms
from xendec_tf.layers.transformer import Transformer
from xendec_tf.pretrained import padding
from xendec_tf.storage.export_folder import Export, read_graph
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages
from xendec_tf.text.reader import MAX_LINE_BYTES
from xendec_tf.text.vocabulary import Codec, Ids, cores

PADDED = [tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)]  # ids [B, L] and lengths [B]
_DRAWS = [tf.TensorSpec([None, None], tf.float64), tf.TensorSpec([], tf.float32)]  # uniform draws and the temperature


def traced(function: Callable[..., Any], signature: list[tf.TensorSpec]) -> Callable[..., Any]:
    """One graph, whatever the shapes. It is traced at its first call."""
    return tf.function(function, input_signature=signature, autograph=False)


class GraphEngine(Engine):
    aligns = True
    # A search is many small ops in a row. A second batch fills the cores while the first waits between them.
    threads = min(2, cores())
    force: Callable[..., Any]  # `search.teacher_force`, less its first argument

    def log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[float]:
        return self.force(*padded(sources), *padded(targets))[0].numpy().tolist()

    def piece_log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[Sequence[float]]:
        totals, _, *pieces = self.force(*padded(sources), *padded(targets))
        if not pieces:  # an earlier export has only the totals
            return [
                [0.0] * (len(ids) - 1) + [total] for ids, total in zip(targets, totals.numpy().tolist(), strict=True)
            ]
        return [row[: len(ids)] for row, ids in zip(pieces[0].numpy().tolist(), targets, strict=True)]

    def attention(self, sources: list[Ids], targets: list[Ids]) -> np.ndarray:
        return self.force(*padded(sources), *padded(targets))[1].numpy()


def padded(sentences: list[Ids]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(ids) for ids in sentences], np.int32)
    ids = np.zeros((len(sentences), lengths.max()), np.int32)
    ids[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(sentences)
    return ids, lengths


def candidates(found: Sequence[tf.Tensor]) -> list[list[Candidate]]:
    """The filled places of each sentence in `Hypotheses`."""
    return [
        [Candidate(ids[: length - 1], score) for ids, length, score in zip(*sentence, strict=True) if length]
        for sentence in zip(*(values.numpy().tolist() for values in found), strict=True)
    ]


def open_runs(folders: Sequence[Path], checkpoint: str | int, **decoding: Any) -> tuple[Run, list[Transformer]]:
    """The first run, whose settings an ensemble takes, and the network of each."""
    first, *others = runs = [Run.open(folder, **decoding) for folder in folders]
    for run in others:
        shared = {
            "languages": languages.compatible(run.source_lang, first.source_lang, any_region=True)
            and languages.compatible(run.target_lang, first.target_lang),
            "vocabularies (see prepare --vocabulary_from)": run.vocabulary.fingerprint == first.vocabulary.fingerprint,
            "tokenisation or protected spans": run.processor == first.processor,
        }
        for what, same in shared.items():
            if not same:
                raise UserError(f"{first.folder} and {run.folder} make no ensemble: they differ in their {what}")
    if first.processor.protection and "max_length" not in decoding:  # it reads a sentence at a time, however long
        first = dataclasses.replace(first, decoding=dataclasses.replace(first.decoding, max_length=MAX_LENGTH))
    return first, [run.network(checkpoint) for run in runs]


class RunEngine(GraphEngine):
    """Shares the networks' variables, so it follows them as they train."""

    name = "an ensemble"
    samples = True

    def __init__(self, networks: Sequence[Transformer], decoding: Decoding, forces_target: bool = False) -> None:
        self._networks = list(networks)
        self._decoding = decoding
        self._forces_target = forces_target
        self._searches: dict[tuple[int, int | None], Callable[..., Hypotheses]] = {}
        self.force = traced(functools.partial(teacher_force, self._networks, forces_target=forces_target), PADDED * 2)

    @property
    def model(self) -> Transformer:
        return self._networks[0] if len(self._networks) == 1 else super().model

    def search(self, sources: list[Ids], width: int) -> list[list[Candidate]]:
        return candidates(self.searcher(width)(*padded(sources)))

    def sample(self, sources: list[Ids], lines: list[int], rules: Sampling) -> list[list[Candidate]]:
        draws = uniforms(rules, lines, self._decoding.longest_output + 1)
        return candidates(self.searcher(1, rules.top_k)(*padded(sources), draws, rules.temperature))

    def searcher(self, width: int, top_k: int | None = None) -> Callable[..., Hypotheses]:
        """The graph for one kind of search. A `top_k` means sampling."""
        if (width, top_k) not in self._searches:
            decoding = dataclasses.replace(self._decoding, beam_size=width)

            def search(ids: tf.Tensor, lengths: tf.Tensor, *draws: tf.Tensor) -> Hypotheses:
                restrict = None if top_k is None else draw(draws[0], draws[1], top_k)
                return beam_search(self._networks, ids, lengths, decoding, restrict, self._forces_target)

            signature = PADDED if top_k is None else PADDED + _DRAWS
            # Two threads may get here at once, and must share one graph.
            self._searches.setdefault((width, top_k), traced(search, signature))
        return self._searches[width, top_k]


def load_saved_model(export: Export, decoding: Decoding) -> "SavedModelEngine":
    import tensorflow_text  # noqa: F401  (registers the export's ops)

    for name, fixed in vars(export.decoding).items():
        if name != "batch_tokens" and getattr(decoding, name) != fixed:
            raise UserError(f"a SavedModel's {name} is fixed at export, here at {fixed}; use the run, or export again")
    read_graph(export.folder)  # first, since loading runs the model's initialisers
    try:
        module = tf.saved_model.load(str(export.folder))
    except (OSError, IndexError, KeyError, ValueError, RuntimeError, tf.errors.OpError) as error:
        raise DamagedError(f"{export.folder} is damaged ({str(error).strip().splitlines()[0]:.200})") from None
    if export.vocabulary.one_way and not export.vocabulary.forces_target:
        padding.mute_in_saved_model(module.weights)
    return (SavedModelEngine if export.format > 1 else _SignatureEngine)(module, export)


class SavedModelEngine(GraphEngine):
    """Calls the functions on ids that lie beneath the signatures, so that text is handled as for a run."""

    name = "a SavedModel"

    def __init__(self, module: Any, export: Export) -> None:
        self._module = module
        self._export = export
        self.widest_beam = export.decoding.beam_size
        self.has_quick_beam = hasattr(module, "quick_search")
        self.force = lambda *tensors: module.force(*tensors)

    def search(self, sources: list[Ids], width: int) -> list[list[Candidate]]:
        search = self._module.quick_search if self.has_quick_beam and width <= QUICK_BEAM else self._module.search
        return candidates(search(*padded(sources)))


class _SignatureEngine(SavedModelEngine):
    """Format 1 has only its signatures. Ids go in and out as text, and so in the vocabulary's own split."""

    name = "a SavedModel of format 1"
    aligns = False

    def search(self, sources: list[Ids], width: int) -> list[list[Candidate]]:
        answers = self._module.signatures["n_best"](text=self._texts(sources))
        found = []
        for texts, scores in zip(*(answers[name].numpy() for name in ("translations", "scores")), strict=True):
            spelt, _ = Codec(self._export.vocabulary).encode([text.decode() for text in texts], MAX_LINE_BYTES)
            found.append([Candidate(ids[:-1], float(x)) for ids, x in zip(spelt, scores, strict=True) if ids[:-1]])
        return found

    def log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[float]:
        scores = self._module.signatures["score"](source=self._texts(sources), target=self._texts(targets))["score"]
        penalty = self._export.decoding.penalty
        return [score * penalty(len(ids)) for score, ids in zip(scores.numpy().tolist(), targets, strict=True)]

    def piece_log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[Sequence[float]]:
        return [[0.0] * len(ids) for ids in targets]  # so tags are placed by the other evidence

    def _texts(self, sentences: list[Ids]) -> tf.Tensor:
        return tf.constant(list(map(Codec(self._export.vocabulary).decode, sentences)))
