"""Runs an objective's passes over one micro-batch, and back-propagates each before the next starts."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from xendec_tf.core.mixture import Example, Label, Prediction
from xendec_tf.core.randomness import Key
from xendec_tf.layers.architecture import Mode
from xendec_tf.layers.basic import Layer
from xendec_tf.layers.loss import Loss, cross_entropy
from xendec_tf.layers.transformer import Forward, Transformer

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


class Outcome(NamedTuple):
    """What a pass leaves behind. No gradient flows back through any of it."""

    forward: Forward
    prediction: Prediction
    source_gradient: tf.Tensor | None  # of the loss, at the embeddings [B, I, D]; None at weight 0
    target_gradient: tf.Tensor | None


@dataclasses.dataclass
class Learner:
    network: Transformer
    helper: Layer | None
    starts_word: tf.Tensor  # bool [V]
    updates: tf.Tensor  # n, as float32
    token_counts: Mapping[str, tf.Tensor]  # of each loss, over the whole update
    key: Key
    dtype: tf.DType
    loss_scale: tf.Tensor
    add_gradient: Callable[[tf.Variable, Gradient], Any]
    sums: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    exhibits: dict[str, Any] = dataclasses.field(default_factory=dict)  # for TensorBoard and for tests
    _done: list[Any] = dataclasses.field(default_factory=list)

    def learn(self, name: str, example: Example, weight: float = 1.0) -> Outcome:
        """Adds the gradient of weight x cross-entropy / the update's token count for `name`."""
        network, mode = self.network, self.mode(name)
        with self.recording() as tape:
            forward = network(source=example.source, decoder_input=example.decoder_input, mode=mode)
        loss, gradients = self.descend(
            name,
            tape,
            forward.states,
            (network.output_table, network.output_bias),
            example.labels,
            weight,
            watched=[forward.source_embedding, forward.target_embedding],
        )
        if weight:  # a NaN anywhere in the backward pass reaches the embeddings, so this can name the faulty loss
            self.report(f"probe/{name}", tf.add_n([tf.reduce_sum(gradient) for gradient in gradients]), per=name)
        outcome = Outcome(forward, loss.prediction, *gradients)
        self.exhibits[name] = (example, outcome)
        return outcome

    @contextlib.contextmanager
    def recording(self) -> Iterator[tf.GradientTape]:
        """A forward pass. It waits for the one before to free its activations: three losses in the memory of one."""
        with tf.control_dependencies(self._done), tf.GradientTape() as tape:
            yield tape

    def mode(self, name: str) -> Mode:
        return Mode(self.dtype, self.key / name)

    def descend(
        self,
        name: str,
        tape: tf.GradientTape,
        states: tf.Tensor,
        output_layer: tuple[tf.Variable, tf.Variable],
        labels: Sequence[Label],
        weight: float,
        watched: Sequence[tf.Tensor] = (),
    ) -> tuple[Loss, list[tf.Tensor | None]]:
        """The loss of `states`, recorded on `tape`, and its gradients at `watched`."""
        table, bias = output_layer
        scale = tf.math.divide_no_nan(weight * self.loss_scale, self.token_counts[name])
        with tf.control_dependencies([states]):
            loss = cross_entropy(states, table, bias, labels, self.network.model.label_smoothing, scale)
        self.report(f"loss/{name}", loss.total, per=name)
        self.report("loss", weight * loss.total, per=name)
        self.report(f"accuracy/{name}", loss.correct, per=name)
        if not weight:
            return loss, [None] * len(watched)
        self._done = [self.add_gradient(table, gradient) for gradient in loss.table_gradients]
        self._done += [self.add_gradient(bias, gradient) for gradient in loss.bias_gradients]
        weights = self.network.named_weights() | (self.helper.named_weights("helper/") if self.helper else {})
        of_weights, of_watched = tape.gradient(states, (weights, list(watched)), loss.state_gradient)
        self._done += [self.add_gradient(weights[path], g) for path, g in of_weights.items() if g is not None]
        return loss, of_watched

    def report(self, name: str, total: tf.Tensor, per: str) -> None:
        """Logs `total`, summed over the update and divided by the token count of the loss `per`."""
        self.sums[name] = self.sums.get(name, 0.0) + tf.math.divide_no_nan(total, self.token_counts[per])
