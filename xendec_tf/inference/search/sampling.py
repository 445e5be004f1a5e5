"""Sampling, as a beam of one in which a draw rules out all other pieces."""

import numpy as np
import tensorflow as tf

from xendec_tf.core.decoding import Sampling
from xendec_tf.inference.search.beam import IMPOSSIBLE, Restriction


def uniforms(sampling: Sampling, lines: list[int], length: int) -> np.ndarray:
    """[B, length] draws that depend on the seed and the line's number alone, so batching and sharding do not matter."""
    return np.stack([np.random.RandomState([sampling.seed, line]).random_sample(length) for line in lines])


def draw(draws: tf.Tensor, temperature: tf.Tensor, top_k: int) -> Restriction:
    def restrict(scores: tf.Tensor, sentences: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        allowed = scores > IMPOSSIBLE / 2
        if 0 < top_k < scores.shape[1]:
            allowed &= scores >= tf.math.top_k(scores, top_k).values[:, -1:]
        weights = tf.where(allowed, tf.exp((scores - tf.reduce_max(scores, -1, keepdims=True)) / temperature), 0.0)
        cumulative = tf.cumsum(tf.cast(weights, tf.float64), -1)
        point = tf.gather(draws[:, position], sentences)[:, None] * cumulative[:, -1:]
        return tf.where(tf.range(scores.shape[1]) == tf.searchsorted(cumulative, point, "right"), scores, IMPOSSIBLE)

    return restrict
