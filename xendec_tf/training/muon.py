"""Muon (Jordan et al., 2024): a matrix moves by its momentum, with every singular value brought near 1."""

import tensorflow as tf

_MOMENTUM = 0.95
_ITERATIONS = 5
_QUINTIC = 3.4445, -4.7750, 2.0315  # steep at 0, and within about 0.3 of 1 in the end
_ADAMS_SIZE = 0.2  # the root mean square of Adam's change, over the rate (Liu et al., 2025), so both share one rate


def orthogonalised(matrices: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """[N, R, C], by Newton-Schulz iteration in `dtype`."""
    tall, (a, b, c) = matrices.shape[1] > matrices.shape[2], _QUINTIC
    x = tf.cast(tf.math.l2_normalize(matrices, [1, 2], epsilon=1e-30), dtype)
    identity = tf.eye(min(matrices.shape[1:]), dtype=dtype)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)
        factor = a * identity + b * gram + c * (gram @ gram)
        x = x @ factor if tall else factor @ x
    return tf.cast(x, tf.float32)


def change(gradients: tf.Tensor, momenta: tf.Tensor, rate: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """What to subtract from a stack of matrices [N, R, C], and their new momenta."""
    momenta = _MOMENTUM * momenta + (1 - _MOMENTUM) * gradients
    direction = orthogonalised(_MOMENTUM * momenta + (1 - _MOMENTUM) * gradients, dtype)
    return direction * (rate * _ADAMS_SIZE * max(gradients.shape[1:]) ** 0.5), momenta
