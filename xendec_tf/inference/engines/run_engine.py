"""The networks of one run, or of an ensemble of runs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from xendec_tf.core.decoding import MAX_LENGTH, Decoding, Sampling
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engines.engine import Candidate
from xendec_tf.inference.engines.graph_engine import PADDED, GraphEngine, candidates, padded, traced
from xendec_tf.inference.search import beam, sampling, scoring
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import languages
from xendec_tf.text.codec import Ids

_CHANCE = [tf.TensorSpec([None, None], tf.float64), tf.TensorSpec([], tf.float32)]  # the draws and the temperature


def open_runs(folders: Sequence[Path], checkpoint: str | int, **decoding: Any) -> tuple[Run, list[Transformer]]:
    """The first run, whose settings an ensemble takes, and the network of each."""
    first, *others = runs = [Run.open(folder, **decoding) for folder in folders]
    for run in others:
        shared = {
            "languages": languages.same(run.source_lang, first.source_lang)
            and languages.same(run.target_lang, first.target_lang),
            "vocabularies (see prepare --vocabulary_from)": run.vocabulary.fingerprint == first.vocabulary.fingerprint,
            "tokenisation": run.moses == first.moses,
            "protected spans": run.protection == first.protection,
        }
        for what, same in shared.items():
            if not same:
                raise UserError(f"{first.folder} and {run.folder} make no ensemble: they differ in their {what}")
    if first.protection and "max_length" not in decoding:  # it splits long text itself, and must lose none
        first = dataclasses.replace(first, decoding=dataclasses.replace(first.decoding, max_length=MAX_LENGTH))
    return first, [run.network(checkpoint) for run in runs]


class RunEngine(GraphEngine):
    """Shares the networks' variables, so it follows them as they train."""

    name = "an ensemble"
    samples = True

    def __init__(self, networks: Sequence[Transformer], decoding: Decoding) -> None:
        self._networks, self._decoding = list(networks), decoding
        self._searches: dict[tuple[int, int | None], Callable[..., beam.Found]] = {}
        self.force = traced(functools.partial(scoring.force, self._networks), PADDED * 2)

    @property
    def model(self) -> Transformer:
        return self._networks[0] if len(self._networks) == 1 else super().model

    def search(self, sources: list[Ids], width: int, n: int, scored: bool) -> list[list[Candidate]]:
        return candidates(self.searcher(width)(*padded(sources)), n)

    def sample(self, sources: list[Ids], rules: Sampling, lines: list[int]) -> list[list[Candidate]]:
        draws = sampling.uniforms(rules, lines, self._decoding.longest_output + 1)
        return candidates(self.searcher(1, rules.top_k)(*padded(sources), draws, rules.temperature), 1)

    def searcher(self, width: int, top_k: int | None = None) -> Callable[..., beam.Found]:
        """The graph for one kind of search. A `top_k` means sampling."""
        if (width, top_k) not in self._searches:
            members, decoding = self._networks, dataclasses.replace(self._decoding, beam_size=width)

            def search(ids: tf.Tensor, lengths: tf.Tensor, *chance: tf.Tensor) -> beam.Found:
                restrict = None if top_k is None else sampling.draw(chance[0], chance[1], top_k)
                return beam.search(members, ids, lengths, decoding, restrict)

            # Two threads may get here at once, and must share one graph.
            self._searches.setdefault((width, top_k), traced(search, PADDED + _CHANCE * (top_k is not None)))
        return self._searches[width, top_k]
