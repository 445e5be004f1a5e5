"""The element-wise work of a training pass, fused by XLA, with gradients written by hand.

On a CPU, oneDNN multiplies matrices faster than XLA does, but unfused element-wise ops are slow, most of all in
bfloat16. So XLA gets these pieces alone. Each computes in float32 and stores only what its gradient needs.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from xendec_tf.core.randomness import keep_mask

NORM_EPSILON = 1e-6


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


def wide(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.float32)


def _drop(x: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    return tf.where(keep_mask(seed, x.shape, rate), wide(x) * (1 / (1 - rate)), 0.0) if rate else wide(x)


@fused
def _dropout(x: tf.Tensor, seed: tf.Tensor, rate: float, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(_drop(x, seed, rate), dtype)


def dropout(x: tf.Tensor, seed: tf.Tensor, rate: float, dtype: tf.DType) -> tf.Tensor:
    """Dropout, with the result in `dtype`."""

    @tf.custom_gradient
    def apply(x: tf.Tensor) -> Any:
        return _dropout(x, seed, rate, dtype), lambda upstream: _dropout(upstream, seed, rate, x.dtype)

    return apply(x)


def column_sums(x: tf.Tensor) -> tf.Tensor:
    """As a product, which in bfloat16 is several times as fast as the op that sums a bias's gradient."""
    return tf.reshape(tf.ones([1, x.shape[0]], x.dtype) @ x, [-1])


@fused
def _relu_gradient(upstream: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    return tf.where(result > 0, upstream, tf.zeros_like(upstream))


def affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, relu: bool) -> tf.Tensor:
    result = tf.nn.bias_add(x @ kernel, bias)
    return tf.nn.relu(result) if relu else result


def project(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, relu: bool) -> tf.Tensor:
    """`affine`, with a faster gradient."""

    @tf.custom_gradient
    def apply(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> Any:
        result = affine(x, kernel, bias, relu)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            upstream = _relu_gradient(upstream, result) if relu else upstream
            of_x, of_kernel = tf.matmul(upstream, kernel, transpose_b=True), tf.matmul(x, upstream, transpose_a=True)
            return of_x, of_kernel, column_sums(upstream)

        return result, gradient

    return apply(x, kernel, bias)


def standardise(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Rows with mean 0 and variance 1, and the factor that gave them that variance."""
    # Both moments come from x itself, which saves storing a centred copy. Post-LN keeps the mean small enough.
    mean, square = tf.reduce_mean(x, -1, keepdims=True), tf.reduce_mean(x * x, -1, keepdims=True)
    factor = tf.math.rsqrt(tf.nn.relu(square - mean * mean) + NORM_EPSILON)
    return (x - mean) * factor, factor


@fused
def _add_and_norm(
    x: tf.Tensor, update: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, seed: tf.Tensor, rate: float
) -> tuple[tf.Tensor, ...]:
    standard, factor = standardise(wide(x) + _drop(update, seed, rate))
    return tf.cast(standard * gamma + beta, x.dtype), tf.cast(standard, x.dtype), factor


@fused
def _add_and_norm_gradient(
    upstream: tf.Tensor, standard: tf.Tensor, factor: tf.Tensor, gamma: tf.Tensor, seed: tf.Tensor, rate: float
) -> tuple[tf.Tensor, ...]:
    dtype, upstream, standard = upstream.dtype, wide(upstream), wide(standard)
    product, mean_with_gamma = upstream * standard, gamma[:, None] / gamma.shape[0]
    of_sum = factor * (upstream * gamma - upstream @ mean_with_gamma - standard * (product @ mean_with_gamma))
    of_gamma, of_beta = tf.reduce_sum(product, 0), tf.reduce_sum(upstream, 0)
    return tf.cast(of_sum, dtype), tf.cast(_drop(of_sum, seed, rate), dtype), of_gamma, of_beta


def add_and_norm(
    x: tf.Tensor, update: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, seed: tf.Tensor, rate: float
) -> tf.Tensor:
    """LN(x + dropout(update)) on [tokens, D]."""

    @tf.custom_gradient
    def apply(x: tf.Tensor, update: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> Any:
        result, standard, factor = _add_and_norm(x, update, gamma, beta, seed, rate)
        return result, lambda upstream: _add_and_norm_gradient(upstream, standard, factor, gamma, seed, rate)

    return apply(x, update, gamma, beta)


@fused
def _softmax(scores: tf.Tensor, bias: tf.Tensor, scale: float) -> tf.Tensor:
    return tf.cast(tf.nn.softmax(wide(scores) * scale + bias), scores.dtype)


@fused
def _softmax_gradient(upstream: tf.Tensor, weights: tf.Tensor, scale: float) -> tf.Tensor:
    product = wide(upstream) * wide(weights)
    return tf.cast(scale * (product - wide(weights) * tf.reduce_sum(product, -1, keepdims=True)), weights.dtype)


def attention_weights(scores: tf.Tensor, bias: tf.Tensor, scale: float) -> tf.Tensor:
    """softmax(scale scores + bias) on [B, H, J, I]."""

    @tf.custom_gradient
    def apply(scores: tf.Tensor) -> Any:
        weights = _softmax(scores, bias, scale)
        return weights, lambda upstream: _softmax_gradient(upstream, weights, scale)

    return apply(scores)
