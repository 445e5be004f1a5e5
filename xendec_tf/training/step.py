"""The compiled parts of an update: accumulate micro-batches, all-reduce once, then apply or discard."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xendec_tf.core.batch import EOS, Batch, Lengths, Packed, Pairs
from xendec_tf.core.randomness import Key
from xendec_tf.layers import weights as naming
from xendec_tf.layers.transformer import blank_network
from xendec_tf.method.learner import Accumulator, Learner
from xendec_tf.training import hardware
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.optimizer import Adam, local_zeros, read, write
from xendec_tf.training.replicas import traced_once

_MAX_SUMS = 256  # figures and checks, of which a loss has four

graph = functools.partial(tf.function, autograph=False)


class Totals(NamedTuple):
    """An update, summed over its micro-batches and replicas."""

    figures: dict[str, float]
    gradient_norm: float
    stop: bool  # whether any worker wants to
    fault: str | None  # the first thing that is NaN or infinite; it spoils those that build on it


class Step:
    """The network, its optimizer, and the graphs that train it. Weights start at zero."""

    def __init__(
        self, experiment: Experiment, starts_word: np.ndarray, strategy: tf.distribute.Strategy, dtype: tf.DType
    ) -> None:
        self.strategy, self.dtype, self._experiment = strategy, dtype, experiment
        self.objective, self._starts_word = experiment.training.objective, starts_word
        xla = hardware.uses_xla(experiment.hardware)
        with strategy.scope():
            self.network = blank_network(experiment.model, len(starts_word))
            self.helper = self.objective.helper(experiment.model, len(starts_word))
            self.weights = self.network.named_weights()
            self._build_helper()
            self.weights |= naming.named_weights(self.helper, "helper/")
            self.adam = Adam(experiment.optimizer, self.weights, dtype, xla)
            self._sums = local_zeros([_MAX_SUMS])
        self._names: tuple[list[str], list[str]] = [], []  # of the figures and the checks in `_sums`
        self.breeds = True  # whether the objective leaves a family; known once it has been traced
        self.learn: Any = graph(self._learn, jit_compile=True) if xla else self._learn
        state = [*self.weights.values(), *self.adam.gradients.values(), *self.adam.moments.values(), self._sums]
        self._accumulate, self._apply = (
            self._on_replicas(traced_once(strategy, function, state)) for function in (self.learn, self.adam.apply)
        )
        self._reduce, self._discard = self._on_replicas(self._all_reduce), self._on_replicas(self.adam.clear)

    def initialise(self, seed: int) -> None:
        """A helper's weight keeps a constant that its own initialiser gave it."""
        constant = {name for name, x in self.weights.items() if name.startswith("helper/") and not np.ptp(x.numpy())}
        naming.initialise({name: x for name, x in self.weights.items() if name not in constant}, seed)

    def _build_helper(self) -> None:
        """Keras' own layers make their weights at their first call."""
        layers = [self.helper, *(member for _, member in naming.members(self.helper))]
        if any(isinstance(layer, keras.layers.Layer) and not layer.built for layer in layers):
            row = Packed(*(tf.constant([values]) for values in ([EOS, EOS], [1, 1], [0, 1])))
            counts = dict.fromkeys(self.objective.token_counts(Lengths(*np.full((4, 1), 2))), _scalar(1))
            self.learner(Batch(Pairs(row, row), Pairs(row, row), tf.constant(0, tf.int64)), _scalar(0), counts)

    def _on_replicas(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # AutoGraph would spend seconds rewriting code that has no control flow on tensors.
        plain = tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
        return graph(lambda *arguments: self.strategy.run(plain, arguments))

    def learner(
        self,
        batch: Batch,
        updates: tf.Tensor,
        counts: Mapping[str, tf.Tensor],
        scale: tf.Tensor | float = 1.0,
        accumulator: Accumulator | None = None,
    ) -> Learner:
        """Runs the objective on one micro-batch: its forward passes alone, without an `accumulator`."""
        learner = Learner(
            network=self.network,
            helper=self.helper,
            weights=list(self.weights.values()),
            model=self._experiment.model,
            starts_word=tf.constant(self._starts_word),
            updates=updates,
            token_counts=counts,
            key=Key(batch.seed),
            dtype=self.dtype,
            loss_scale=scale,
            accumulator=accumulator,
        )
        self.objective.run(batch, learner)
        return learner

    def _learn(self, batch: Batch, updates: tf.Tensor, counts: Mapping[str, tf.Tensor], scale: tf.Tensor) -> None:
        learner = self.learner(batch, updates, counts, scale, self.adam)
        self._names, self.breeds = (list(learner.sums), list(learner.checks)), learner.family is not None
        sums = [*learner.sums.values(), *learner.checks.values()]
        write(self._sums, read(self._sums) + tf.pad(tf.stack(sums), [[0, _MAX_SUMS - len(sums)]]))

    def _all_reduce(self, stop: tf.Tensor) -> tf.Tensor:
        totals = list(self.adam.gradients.values())
        values = [tf.concat([[stop], read(self._sums)], 0), *map(read, totals)]
        if self.strategy.num_replicas_in_sync > 1:
            values = [tf.identity(value) for value in values]
            values = tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, values)
            for total, value in zip(totals, values[1:], strict=True):
                write(total, value)
        write(self._sums, tf.zeros([_MAX_SUMS]))
        norm = tf.sqrt(2 * tf.reduce_sum(tf.stack([tf.nn.l2_loss(value) for value in values[1:]])))
        return tf.concat([[norm], values[0]], 0)

    def accumulate(self, batches: Sequence[Batch], updates: int, counts: Mapping[str, int], scale: float = 1.0) -> None:
        """Adds the gradients of one micro-batch for each of this worker's replicas."""
        local = iter([tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), batch) for batch in batches])
        spread = self.strategy.experimental_distribute_values_from_function(lambda _: next(local))
        self._accumulate(spread, _scalar(updates), {name: _scalar(n) for name, n in counts.items()}, _scalar(scale))

    def reduce(self, stop: bool = False) -> Totals:
        """The update's one all-reduce."""
        norm, stops, *sums = self.strategy.experimental_local_results(self._reduce(_scalar(stop)))[0].numpy().tolist()
        figures, checks = self._names
        checked = [*zip(checks, sums[len(figures) :], strict=False), ("the gradient of the total loss", norm)]
        fault = next((name for name, value in checked if not math.isfinite(value)), None)
        return Totals(dict(zip(figures, sums, strict=False)), norm, stops > 0, fault)

    def apply(self, updates: int, rate: float, gradient_factor: float = 1.0) -> None:
        self._apply(_scalar(updates + 1), _scalar(rate), _scalar(gradient_factor))

    def discard(self) -> None:
        self._discard()


def _scalar(value: float) -> tf.Tensor:
    return tf.constant(float(value), tf.float32)
