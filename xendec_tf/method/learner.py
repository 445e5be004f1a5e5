"""Runs an objective's passes over one micro-batch, and back-propagates each before the next starts."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import tensorflow as tf

from xendec_tf.core.batch import Pairs
from xendec_tf.core.errors import UserError
from xendec_tf.core.randomness import Key
from xendec_tf.layers.config import Model
from xendec_tf.layers.kernels import Mode
from xendec_tf.layers.loss import Loss, Shortlist, fused_cross_entropy
from xendec_tf.layers.transformer import Forward, Transformer
from xendec_tf.method.crossover import Crossover, Family, offspring
from xendec_tf.mixture import Example, Label, Prediction

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


class Accumulator(Protocol):
    """Sums the gradients of an update."""

    def add(self, weight: tf.Variable, gradient: Gradient) -> tf.Operation: ...

    def after(self, example: Example) -> Example:
        """The example, made to wait for the gradients so far where the order of ops does not see to that."""


class Outcome(NamedTuple):
    """What a pass leaves behind. No gradient flows back through any of it."""

    example: Example
    forward: Forward
    prediction: Prediction
    source_gradient: tf.Tensor | None  # of the loss, at the embeddings [B, I, D]; None at weight 0
    target_gradient: tf.Tensor | None


@dataclasses.dataclass
class Learner:
    """What an objective works with: the network, the random key, and the means to learn from an example."""

    network: Transformer
    helper: Any
    weights: Sequence[tf.Variable]  # those that are trained, of both
    model: Model
    starts_word: tf.Tensor  # bool [V]
    updates: tf.Tensor  # n, as float32
    token_counts: Mapping[str, tf.Tensor]  # of each loss, over the whole update
    key: Key
    dtype: tf.DType
    loss_scale: tf.Tensor
    accumulator: Accumulator | None  # None for the forward passes alone
    share: tf.Tensor | float = 1.0  # of the update's rows, those in this micro-batch
    shortlist: Shortlist | None = None  # the pieces that the softmax runs over, if not all
    passes: dict[str, Outcome] = dataclasses.field(default_factory=dict)
    family: Family | None = None  # the crossover, if there was one
    sums: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)  # the figures to log
    checks: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)  # what must be finite, in order
    reached: set[int] = dataclasses.field(default_factory=set)  # the `id` of each weight that got a gradient
    # Records all that the objective does, so a gradient also reaches the layers that made an example.
    tape: tf.GradientTape = dataclasses.field(default_factory=lambda: tf.GradientTape(persistent=True))
    _done: list[tf.Operation] = dataclasses.field(default_factory=list)

    def learn(self, name: str, example: Example, weight: float = 1.0) -> Outcome:
        """Adds the gradient of weight x cross-entropy / the update's token count for `name`."""
        if self.accumulator and self._done:
            example = self.accumulator.after(example)
        with self.recording() as tape:
            forward = self.network.forward(example.source, example.decoder_input, mode=self.mode(name))
        output_layer = self.network.output_table, self.network.output_bias
        watched = forward.source_embedding, forward.target_embedding
        loss, gradients = self.backward(name, tape, forward.states, output_layer, example.labels, weight, watched)
        self.passes[name] = Outcome(example, Forward(*map(tf.stop_gradient, forward)), loss.prediction, *gradients)
        return self.passes[name]

    def add_loss(self, name: str, value: tf.Tensor, weight: float = 1.0) -> None:
        """Adds the gradient of weight x `value`, a scalar that the objective worked out from weights that train.

        If `token_counts` lists `name`, the value is a sum over positions, and is divided by that count. Else it is a
        mean over the rows that are not padding, or a penalty on weights, and counts by those rows' share of the update.
        """
        if tf.convert_to_tensor(value).shape.rank != 0:
            raise UserError(f"the {name} loss must be a scalar; sum it over its positions, or take its mean")
        share = tf.math.divide_no_nan(1.0, self.token_counts[name]) if name in self.token_counts else self.share
        value = share * tf.cast(value, tf.float32)
        self.sums[f"loss/{name}"] = self.sums.get(f"loss/{name}", 0.0) + value
        self.sums["loss"] = self.sums.get("loss", 0.0) + weight * value
        self.checks[f"the {name} loss"] = value
        if not weight or self.accumulator is None:
            return
        with self.tape.stop_recording():
            gradients = self.tape.gradient(value, list(self.weights), tf.cast(weight * self.loss_scale, tf.float32))
        if all(gradient is None for gradient in gradients):
            raise UserError(
                f"the {name} loss reaches no weight that trains. No gradient passes through what `learn` returns; "
                "call learner.network.forward for states that have one"
            )
        self._add(self.accumulator, zip(self.weights, gradients, strict=True))

    def _add(self, accumulator: Accumulator, gradients: Iterable[tuple[tf.Variable, Gradient | None]]) -> None:
        given = [(variable, gradient) for variable, gradient in gradients if gradient is not None]
        self.reached.update(id(variable) for variable, _ in given)
        added = [accumulator.add(variable, gradient) for variable, gradient in given]
        self._done = [tf.group(added)] if not tf.executing_eagerly() else []

    def cross(self, crossover: Crossover, first: Pairs, second: Pairs, passes: tuple[Outcome, Outcome]) -> Example:
        """The offspring of two parents, each of which has had its own pass. Logs their shares of the `mixed` loss."""
        attention = passes[0].forward.attention, passes[1].forward.attention
        predictions = passes[0].prediction, passes[1].prediction
        self.family = crossover.draw(first, second, attention, self.updates, self.key / "crossover")
        shares = self.family.shares
        self.report("share/first", tf.reduce_sum(shares.first), per="mixed")
        self.report("share/second", tf.reduce_sum(shares.second), per="mixed")
        return offspring(first, second, self.family.given, shares, predictions, crossover.trust(self.updates))

    @contextlib.contextmanager
    def recording(self) -> Iterator[tf.GradientTape]:
        """A forward pass. It waits for the one before to free its activations: three losses in the memory of one."""
        with tf.control_dependencies(self._done):
            yield self.tape

    def mode(self, name: str) -> Mode:
        return Mode(self.dtype, self.key / name)

    def backward(
        self,
        name: str,
        tape: tf.GradientTape,
        states: tf.Tensor,
        output_layer: tuple[tf.Variable, tf.Variable],
        labels: Sequence[Label],
        weight: float,
        watched: Sequence[tf.Tensor] = (),
    ) -> tuple[Loss, list[tf.Tensor | None]]:
        """Back-propagates the loss of `states`, recorded on `tape`. Returns it, and its gradients at `watched`."""
        scale = tf.math.divide_no_nan(weight * self.loss_scale, self.token_counts[name])
        with self.tape.stop_recording(), tf.control_dependencies([states] if self.accumulator else []):
            cross_entropy = self.shortlist.cross_entropy if self.shortlist else fused_cross_entropy
            loss = cross_entropy(states, *output_layer, labels, self.model.label_smoothing, scale)
        self.report(f"loss/{name}", loss.total, per=name)
        self.report("loss", weight * loss.total, per=name)
        self.report(f"accuracy/{name}", loss.correct, per=name)
        self.checks[f"the {name} loss"] = loss.total
        if not weight:
            return loss, [None] * len(watched)
        if self.accumulator is None:
            return loss, [tf.zeros_like(x) for x in watched]

        with self.tape.stop_recording():
            of_weights, of_watched = tape.gradient(states, (list(self.weights), list(watched)), loss.state_gradient)
        trained = {id(variable) for variable in self.weights}
        gradients = [
            (variable, chunk)
            for variable, chunks in zip(output_layer, (loss.table_gradients, loss.bias_gradients), strict=True)
            if id(variable) in trained
            for chunk in chunks
        ]
        self._add(self.accumulator, [*gradients, *zip(self.weights, of_weights, strict=True)])
        # A NaN anywhere in the backward pass reaches the embeddings. If those are frozen, the pass may end sooner.
        if watched and id(self.network.source_table) in trained and not self.network.frozen_source:
            self.checks[f"the gradient of the {name} loss"] = tf.add_n([tf.reduce_sum(x) for x in of_watched])
        return loss, of_watched

    def report(self, name: str, total: tf.Tensor, per: str) -> None:
        """Logs `total`, summed over the update and divided by the token count of the loss `per`."""
        self.sums[name] = self.sums.get(name, 0.0) + tf.math.divide_no_nan(total, self.token_counts[per])
