"""The compiled parts of an update: accumulate micro-batches, all-reduce once, then apply or discard."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from xendec_tf.core.batch import Batch
from xendec_tf.core.randomness import Key
from xendec_tf.layers.transformer import Transformer, initialise
from xendec_tf.method.learner import Learner
from xendec_tf.training import hardware
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.optimizer import Adam, local_zeros

_MAX_SUMS = 64

graph = functools.partial(tf.function, autograph=False)


class Step:
    """The network, its optimizer, and the graphs that train it. Weights start at zero."""

    def __init__(
        self, experiment: Experiment, starts_word: np.ndarray, strategy: tf.distribute.Strategy, dtype: tf.DType
    ) -> None:
        self.strategy, self.dtype, self._experiment = strategy, dtype, experiment
        self.objective, self._starts_word = experiment.training.objective, starts_word
        with strategy.scope():
            self.network = Transformer(experiment.model, len(starts_word))
            self.helper = self.objective.helper(experiment.model, len(starts_word))
            self.weights = self.network.named_weights() | (self.helper.named_weights("helper/") if self.helper else {})
            self.adam = Adam(experiment.optimizer, self.weights)
            self._sums = local_zeros([_MAX_SUMS])
        self._sum_names: list[str] = []
        learn = graph(self._learn, jit_compile=True) if hardware.uses_xla(experiment.hardware) else self._learn
        self._accumulate, self._reduce, self._apply, self._discard = map(
            self._on_replicas, (learn, self._all_reduce, self.adam.apply, self.adam.clear)
        )

    def initialise(self, seed: int) -> None:
        initialise(self.weights, seed)

    def _on_replicas(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # AutoGraph would spend seconds rewriting code that has no control flow on tensors.
        plain = tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
        return graph(lambda *arguments: self.strategy.run(plain, arguments))

    def learner(
        self,
        batch: Batch,
        updates: tf.Tensor,
        counts: Mapping[str, tf.Tensor],
        scale: tf.Tensor,
        add: Callable[..., Any],
    ) -> Learner:
        """Runs the objective on one micro-batch. `add` receives each weight's gradients."""
        starts_word = tf.constant(self._starts_word)
        learner = Learner(
            self.network, self.helper, starts_word, updates, counts, Key(batch.seed), self.dtype, scale, add
        )
        self.objective.run(batch, learner)
        return learner

    def _learn(self, batch: Batch, updates: tf.Tensor, counts: Mapping[str, tf.Tensor], scale: tf.Tensor) -> None:
        sums = self.learner(batch, updates, counts, scale, self.adam.add).sums
        self._sum_names = list(sums)
        self._sums.assign_add(tf.pad(tf.stack(list(sums.values())), [[0, _MAX_SUMS - len(sums)]]))

    def _all_reduce(self, stop: tf.Tensor) -> tf.Tensor:
        totals = list(self.adam.gradients.values())
        values = [tf.concat([[stop], self._sums], 0), *(tf.identity(total.value()) for total in totals)]
        if self.strategy.num_replicas_in_sync > 1:
            values = tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, values)
            for total, value in zip(totals, values[1:], strict=True):
                total.assign(value)
        self._sums.assign(tf.zeros([_MAX_SUMS]))
        return tf.concat([[tf.linalg.global_norm(values[1:])], values[0]], 0)

    def accumulate(self, batches: Sequence[Batch], updates: int, counts: Mapping[str, int], scale: float = 1.0) -> None:
        """Adds the gradients of one micro-batch for each of this worker's replicas."""
        local = iter([tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), batch) for batch in batches])
        spread = self.strategy.experimental_distribute_values_from_function(lambda _: next(local))
        self._accumulate(spread, _scalar(updates), {name: _scalar(n) for name, n in counts.items()}, _scalar(scale))

    def reduce(self, stop: bool = False) -> tuple[dict[str, float], float, bool]:
        """The update's one all-reduce. Returns the objective's figures, the gradient's norm, and anyone's `stop`."""
        norm, stops, *sums = self.strategy.experimental_local_results(self._reduce(_scalar(stop)))[0].numpy().tolist()
        return dict(zip(self._sum_names, sums, strict=False)), norm, stops > 0

    def apply(self, updates: int, gradient_factor: float = 1.0) -> None:
        rate = self._experiment.optimizer.rate(updates, self._experiment.model.width)
        self._apply(_scalar(updates + 1), _scalar(rate), _scalar(gradient_factor))

    def discard(self) -> None:
        self._discard()


def _scalar(value: float) -> tf.Tensor:
    return tf.constant(float(value), tf.float32)
