"""Engines that call TensorFlow graphs on padded ids."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from xendec_tf.inference.engines.engine import Candidate, Engine
from xendec_tf.text.codec import Ids
from xendec_tf.text.vocabulary import cores

PADDED = [tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)]  # ids [B, L] and lengths [B]


def traced(function: Callable[..., Any], signature: list[tf.TensorSpec]) -> Callable[..., Any]:
    """One graph, whatever the shapes. It is traced at its first call."""
    return tf.function(function, input_signature=signature, autograph=False)


class GraphEngine(Engine):
    aligns = True
    # A search is many small ops in a row. A second batch fills the cores while the first waits between them.
    threads = min(2, cores())
    force: Callable[..., Any]  # `scoring.force`, less its first argument

    def log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[float]:
        return self.force(*padded(sources), *padded(targets))[0].numpy().tolist()

    def attention(self, sources: list[Ids], targets: list[Ids]) -> np.ndarray:
        return self.force(*padded(sources), *padded(targets))[1].numpy()


def padded(sentences: list[Ids]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(ids) for ids in sentences], np.int32)
    ids = np.zeros((len(sentences), lengths.max()), np.int32)
    ids[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(sentences)
    return ids, lengths


def candidates(found: Sequence[tf.Tensor], n: int) -> list[list[Candidate]]:
    """The first `n` filled places of each sentence in a `beam.Found`."""
    return [
        [Candidate(ids[: length - 1], score) for ids, length, score in zip(*sentence, strict=True) if length]
        for sentence in zip(*(values.numpy()[:, :n].tolist() for values in found), strict=True)
    ]
