"""Gradient accumulation and Adam.

Every replica holds its own sums and moments, and applies the same all-reduced gradient to its own copy of the weights.
So nothing here talks to another replica, and nothing can be summed twice.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from xendec_tf.method.learner import Gradient
from xendec_tf.training.schedule import Optimizer


def local_zeros(shape: tf.TensorShape | list[int]) -> tf.Variable:
    """A variable of which each replica has its own. Read or set from outside, it acts as the first replica's."""
    return tf.Variable(
        lambda: tf.zeros(shape),
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )


def local_arrays(
    strategy: tf.distribute.Strategy, variables: Mapping[str, tf.Variable]
) -> Iterator[tuple[str, np.ndarray]]:
    """Values from this worker's first replica, without a collective that the other workers would have to join."""
    return ((name, strategy.experimental_local_results(variable)[0].numpy()) for name, variable in variables.items())


class Adam:
    """Make it in the strategy's scope, and call its methods in a replica's context."""

    def __init__(self, settings: Optimizer, weights: Mapping[str, tf.Variable]) -> None:
        self._settings, self._weights = settings, weights
        self.gradients = {name: local_zeros(weight.shape) for name, weight in weights.items()}
        self.moments = {f"{kind}/{name}": local_zeros(x.shape) for name, x in weights.items() for kind in "mv"}
        self._names = {id(weight): name for name, weight in weights.items()}

    def add(self, weight: tf.Variable, gradient: Gradient) -> tf.Operation:
        total = self.gradients[self._names[id(weight)]].handle
        if isinstance(gradient, tf.IndexedSlices):
            return tf.raw_ops.ResourceScatterAdd(resource=total, indices=gradient.indices, updates=gradient.values)
        return tf.raw_ops.AssignAddVariableOp(resource=total, value=tf.cast(gradient, tf.float32))

    def apply(self, step: tf.Tensor, rate: tf.Tensor, gradient_factor: tf.Tensor) -> None:
        """Update number `step`, from 1, with the summed gradients times `gradient_factor`. Clears the sums."""
        settings = self._settings
        for name, weight in self._weights.items():
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=self.moments[f"m/{name}"].handle,
                v=self.moments[f"v/{name}"].handle,
                beta1_power=settings.beta1**step,
                beta2_power=settings.beta2**step,
                lr=rate,
                beta1=settings.beta1,
                beta2=settings.beta2,
                epsilon=settings.epsilon,
                grad=self.gradients[name] * gradient_factor,
            )
        self.clear()

    def clear(self) -> None:
        for total in self.gradients.values():
            total.assign(tf.zeros(total.shape))
