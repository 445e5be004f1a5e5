"""Scores the weights in training on each validation set."""

import dataclasses
import functools
import statistics
from typing import TYPE_CHECKING

from xendec_tf.data.corpus import Corpus
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage.run_folder import Run

if TYPE_CHECKING:
    from xendec_tf.inference.api import Translator

_SAMPLES = 8


class Validator:
    """Shares the network's variables. Imports and traces what it needs once, when it is first called."""

    def __init__(self, run: Run, network: Transformer, corpus: Corpus, beam_size: int) -> None:
        self._run = dataclasses.replace(run, decoding=dataclasses.replace(run.decoding, beam_size=beam_size))
        sources, references = corpus.evaluation_set("dev")
        self._sets = {name: (sources[lines], references[lines]) for name, lines in corpus.set_lines("dev").items()}
        self._network = network

    @functools.cached_property
    def _translator(self) -> "Translator":
        from xendec_tf.inference.api import Translator

        return Translator(self._run, self._network)

    def __call__(self) -> tuple[dict[str, float], list[tuple[str, str, str]]]:
        """The scores, and some (source, reference, translation) rows.

        With several sets, a score is the mean of theirs, which follow it as SCORE/SET. So a small set counts as much as
        a large one.
        """
        each, samples = {}, []
        for name, (sources, references) in self._sets.items():
            translations = self._translator.translate(sources)
            each[name] = self._scores(sources, references, translations)
            samples += list(zip(sources, references, translations, strict=True))[: -(-_SAMPLES // len(self._sets))]
        figures = {}
        for score in next(iter(each.values())):
            figures[score] = statistics.fmean(scores[score] for scores in each.values())
            figures |= {f"{score}/{name}": scores[score] for name, scores in each.items() if len(each) > 1}
        return figures, samples

    def _scores(self, sources: list[str], references: list[str], translations: list[str]) -> dict[str, float]:
        from xendec_tf.evaluation.bleu import Scoring

        scores = Scoring(self._run.target_lang).scores(translations, references)
        return {
            "validation_bleu": scores["tokenized_bleu"].value,
            "validation_sacrebleu": scores["sacrebleu"].value,
            "validation_chrf": scores["chrf"].value,
            "validation_loss": self._translator.cross_entropy(sources, references),
        }
