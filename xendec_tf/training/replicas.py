"""One trace for all of a worker's replicas. A strategy would spend time and memory on one for each GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def traced_once(
    strategy: tf.distribute.Strategy, function: Callable[..., None], variables: Sequence[tf.Variable]
) -> Callable[..., None]:
    """`function` as the first replica traces it, called by each with its own copies of the `variables` that it uses."""
    if strategy.num_replicas_in_sync == 1 or len(strategy.extended.worker_devices) == 1:
        return function
    traces: dict[str, tuple[Any, list[int]]] = {}

    def unplaced(*arguments: Any) -> None:
        with tf.device(None):  # so that it runs on the device of its caller
            function(*arguments)

    def call(*arguments: Any) -> None:
        tensors = [x for x in tf.nest.flatten(arguments) if x is not None]
        handles, shapes = [variable.handle for variable in variables], str([x.shape for x in tensors])
        if shapes not in traces:
            traces[shapes] = (
                tf.function(unplaced, autograph=False).get_concrete_function(*arguments),
                [*map(id, handles)],
            )
        traced, first_handles = traces[shapes]
        own = dict(zip(first_handles, handles, strict=True))
        traced._call_flat(tensors, [own.get(id(x), x) for x in traced.captured_inputs])

    return call
