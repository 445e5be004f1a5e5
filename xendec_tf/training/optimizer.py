"""The gradient accumulator, and the optimizer: Adam, with Muon for the matrices if asked.

Every replica holds its own sums and moments, and applies the same all-reduced gradient to its own copy of the weights.
So nothing here talks to another replica, and nothing can be summed twice.
"""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier  # tf.raw_ops lacks it

from xendec_tf.core.batch import UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.method.learner import Gradient
from xendec_tf.mixture import Example
from xendec_tf.text.vocabulary import FIXED_PIECES
from xendec_tf.training import experiment

_MOMENTUM = 0.95
_ITERATIONS = 5
_QUINTIC = 3.4445, -4.7750, 2.0315  # steep at 0, and within about 0.3 of 1 in the end
_BYTE_RATE = 10  # times the rate. The bytes start all alike, and are seldom seen
_ADAM_RMS = 0.2  # the root mean square of Adam's change, over the rate (Liu et al., 2025), so both share one rate


def orthogonalised(matrices: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """[N, R, C], by Newton-Schulz iteration in `dtype`."""
    tall = matrices.shape[1] > matrices.shape[2]
    a, b, c = _QUINTIC
    x = tf.cast(tf.math.l2_normalize(matrices, [1, 2], epsilon=1e-30), dtype)
    identity = tf.eye(min(matrices.shape[1:]), dtype=dtype)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)
        factor = a * identity + b * gram + c * (gram @ gram)
        x = x @ factor if tall else factor @ x
    return tf.cast(x, tf.float32)


def muon_update(
    gradients: tf.Tensor, momenta: tf.Tensor, rate: tf.Tensor, dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    """What to subtract from a stack of matrices [N, R, C], and their new momenta (Jordan et al., 2024)."""
    momenta = _MOMENTUM * momenta + (1 - _MOMENTUM) * gradients
    direction = orthogonalised(_MOMENTUM * momenta + (1 - _MOMENTUM) * gradients, dtype)
    return direction * (rate * _ADAM_RMS * max(gradients.shape[1:]) ** 0.5), momenta


def trainable(weights: Mapping[str, tf.Variable], frozen: Sequence[str]) -> dict[str, tf.Variable]:
    """The weights whose names match none of the shell patterns."""
    kept = dict(weights)
    for pattern in frozen:
        if not (names := fnmatch.filter(weights, pattern)):
            raise UserError(f"Optimizer.frozen: {pattern!r} matches no weight; names are such as {max(weights)!r}")
        kept = {name: weight for name, weight in kept.items() if name not in names}
    if not kept:
        raise UserError("Optimizer.frozen leaves no weight to train")
    return kept


def _of_bytes(gradient: tf.Tensor) -> tf.Tensor:
    """Zero but for <unk> and the bytes, in which a public model learns to spell the letters that it lacks."""
    others = [UNKNOWN, gradient.shape[0] - FIXED_PIECES]
    return tf.pad(gradient[UNKNOWN:FIXED_PIECES], [others, [0, 0]][: gradient.shape.rank])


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


def read(variable: tf.Variable) -> tf.Tensor:
    """This replica's value, in one op."""
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)


def write(variable: tf.Variable, value: tf.Tensor) -> None:
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


class GradientAccumulator:
    """Sums an update's gradients. Make it in the strategy's scope, and call its methods in a replica's context."""

    def __init__(self, weights: Mapping[str, tf.Variable], xla: bool) -> None:
        self.gradients = {name: local_zeros(weight.shape) for name, weight in weights.items()}
        self._xla = xla
        self._names = {id(weight): name for name, weight in weights.items()}

    def add(self, weight: tf.Variable, gradient: Gradient) -> tf.Operation:
        total = self.gradients[self._names[id(weight)]].handle
        if isinstance(gradient, tf.IndexedSlices):
            return tf.raw_ops.ResourceScatterAdd(resource=total, indices=gradient.indices, updates=gradient.values)
        return tf.raw_ops.AssignAddVariableOp(resource=total, value=tf.cast(gradient, tf.float32))

    def after(self, example: Example) -> Example:
        """XLA drops control dependencies, and would be free to hold all passes' activations at once."""
        if not self._xla:
            return example
        # The ids alone hold the pass back. Shares go round the barrier, which has no gradient.
        inputs = example.source.ids, example.decoder_input.ids
        totals = list(self.gradients.values())
        passed = xla_optimization_barrier([*map(read, totals), *tf.nest.flatten(inputs)])
        for total, value in zip(totals, passed, strict=False):
            write(total, value)
        source, target = tf.nest.pack_sequence_as(inputs, passed[len(totals) :])
        return Example(example.source._replace(ids=source), example.decoder_input._replace(ids=target), example.labels)

    def pack(self) -> tf.Tensor:
        """All the sums end to end."""
        return tf.concat([tf.reshape(read(total), [-1]) for total in self.gradients.values()], 0)

    def unpack(self, packed: tf.Tensor) -> None:
        totals = self.gradients.values()
        for total, values in zip(totals, tf.split(packed, [x.shape.num_elements() for x in totals]), strict=True):
            write(total, tf.reshape(values, total.shape))

    def clear(self) -> None:
        zeros = {shape: tf.zeros(shape) for shape in {tuple(x.shape) for x in self.gradients.values()}}
        for total in self.gradients.values():
            write(total, zeros[tuple(total.shape)])


class Optimizer:
    """Make it in the strategy's scope, and call `apply` in a replica's context."""

    def __init__(self, settings: experiment.Optimizer, weights: Mapping[str, tf.Variable], dtype: tf.DType) -> None:
        self.moments = {f"{kind}/{name}": local_zeros(x.shape) for name, x in weights.items() for kind in "mv"}
        self._settings = settings
        self._weights = weights
        self._dtype = dtype

    def apply(self, gradients: dict[str, tf.Tensor], step: tf.Tensor, rate: tf.Tensor) -> None:
        """Makes update number `step`, counted from 1."""
        settings = self._settings
        constants = {name: tf.constant(getattr(settings, name), tf.float32) for name in ("beta1", "beta2", "epsilon")}
        constants |= {f"{name}_power": constants[name] ** step for name in ("beta1", "beta2")}
        tables = [name for name in gradients if settings.frozen_pieces and name.startswith("tables/")]
        gradients |= {name: _of_bytes(gradients[name]) for name in tables}
        if settings.weight_decay:
            kept = 1 - rate * settings.weight_decay
            for name, weight in self._weights.items():
                if weight.shape.rank == 2 and name not in tables:
                    write(weight, read(weight) * kept)
        if settings.muon:
            matrices = [name for name, x in gradients.items() if name.endswith("kernel") and x.shape.rank == 2]
            self._apply_muon({name: gradients.pop(name) for name in matrices}, rate)
        for name, gradient in gradients.items():
            m, v = (self.moments[f"{kind}/{name}"].handle for kind in "mv")
            own = rate * _BYTE_RATE if name in tables else rate
            tf.raw_ops.ResourceApplyAdam(var=self._weights[name].handle, m=m, v=v, lr=own, grad=gradient, **constants)

    def _apply_muon(self, gradients: Mapping[str, tf.Tensor], rate: tf.Tensor) -> None:
        for shape in dict.fromkeys(tuple(x.shape) for x in gradients.values()):
            names = [name for name, x in gradients.items() if tuple(x.shape) == shape]
            momenta = [self.moments[f"m/{name}"] for name in names]
            stacked = tf.stack([gradients[name] for name in names]), tf.stack([read(x) for x in momenta])
            changes, new_momenta = map(tf.unstack, muon_update(*stacked, rate, self._dtype))
            for name, momentum, change, value in zip(names, momenta, changes, new_momenta, strict=True):
                tf.raw_ops.AssignSubVariableOp(resource=self._weights[name].handle, value=change)
                write(momentum, value)
