"""Scores the weights in training on the validation set."""

import dataclasses

from xendec_tf.data.corpus import Corpus
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.inference.api import Translator
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage.run_folder import Run

_SAMPLES = 8


class Validator:
    """Shares the network's variables, and traces its graphs once."""

    def __init__(self, run: Run, network: Transformer, corpus: Corpus, beam_size: int) -> None:
        decoding = dataclasses.replace(run.decoding, beam_size=beam_size)
        self._translator = Translator(dataclasses.replace(run, decoding=decoding), network)
        self._sources, self._references = corpus.evaluation_set("dev")

    def __call__(self) -> tuple[dict[str, float], list[tuple[str, str, str]]]:
        """The scores, and some (source, reference, translation) rows."""
        translations = self._translator.translate(self._sources)
        scores = Scoring(self._translator.target_lang).scores(translations, self._references)
        figures = {
            "validation_bleu": scores["tokenized_bleu"].value,
            "validation_sacrebleu": scores["sacrebleu"].value,
            "validation_chrf": scores["chrf"].value,
            "validation_loss": self._translator.cross_entropy(self._sources, self._references),
        }
        return figures, list(zip(self._sources, self._references, translations, strict=True))[:_SAMPLES]
