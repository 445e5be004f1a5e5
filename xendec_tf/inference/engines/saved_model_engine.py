"""A SavedModel that `export` wrote."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_text  # noqa: F401  (registers the export's ops)
from google.protobuf.message import DecodeError

from xendec_tf.core.decoding import Decoding
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engines.engine import Candidate
from xendec_tf.inference.engines.graph_engine import GraphEngine, candidates, padded
from xendec_tf.storage.export_folder import Export
from xendec_tf.text.codec import Codec, Ids
from xendec_tf.text.reader import MAX_LINE_BYTES


def load(export: Export, decoding: Decoding) -> "SavedModelEngine":
    for name, fixed in vars(export.decoding).items():
        if name != "batch_tokens" and getattr(decoding, name) != fixed:
            raise UserError(f"a SavedModel's {name} is fixed at export, here at {fixed}; use the run, or export again")
    try:
        module = tf.saved_model.load(str(export.folder))
    except (OSError, DecodeError, IndexError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(f"{export.folder} is damaged ({str(error).strip().splitlines()[0]:.200})") from None
    return (SavedModelEngine if export.format > 1 else _SignatureEngine)(module, export)


class SavedModelEngine(GraphEngine):
    """Calls the functions on ids that lie beneath the signatures, so that text is handled as for a run."""

    name = "a SavedModel"

    def __init__(self, module: Any, export: Export) -> None:
        self._module, self._export = module, export
        self.force = lambda *tensors: module.force(*tensors)

    def check_beam(self, width: int) -> None:
        if width > (fixed := self._export.decoding.beam_size):
            raise UserError(f"this SavedModel gives at most {fixed} translations; export with --beam_size={width}")

    def search(self, sources: list[Ids], width: int, n: int, scored: bool) -> list[list[Candidate]]:
        return candidates(self._module.search(*padded(sources)), n)


class _SignatureEngine(SavedModelEngine):
    """Format 1 has only its signatures. Ids go in and out as text, and so in the vocabulary's own split."""

    name = "a SavedModel of format 1"
    aligns = False

    def search(self, sources: list[Ids], width: int, n: int, scored: bool) -> list[list[Candidate]]:
        answers, found = self._module.signatures["n_best"](text=self._texts(sources)), []
        for texts, scores in zip(*(answers[name].numpy()[:, :n] for name in ("translations", "scores")), strict=True):
            spelt, _ = Codec(self._export.vocabulary).encode([text.decode() for text in texts], MAX_LINE_BYTES)
            found.append([Candidate(ids[:-1], float(x)) for ids, x in zip(spelt, scores, strict=True) if ids[:-1]])
        return found

    def log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[float]:
        scores = self._module.signatures["score"](source=self._texts(sources), target=self._texts(targets))["score"]
        penalty = self._export.decoding.penalty
        return [score * penalty(len(ids)) for score, ids in zip(scores.numpy().tolist(), targets, strict=True)]

    def _texts(self, sentences: list[Ids]) -> tf.Tensor:
        return tf.constant(list(map(Codec(self._export.vocabulary).decode, sentences)))
