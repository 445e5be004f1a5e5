"""One update: prefetch micro-batches, accumulate their gradients, all-reduce once, then apply or discard."""

import concurrent.futures
import functools
import logging
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xendec_tf.core.batch import EOS, Batch, Lengths, Packed, Pairs
from xendec_tf.core.errors import UserError
from xendec_tf.core.randomness import Key
from xendec_tf.data.sampler import Cursor, Sampler
from xendec_tf.layers import weights as naming
from xendec_tf.layers.loss import Shortlist
from xendec_tf.layers.transformer import blank_network
from xendec_tf.method.learner import Accumulator, Learner
from xendec_tf.objectives.base import Objective
from xendec_tf.storage.checkpoints import Progress
from xendec_tf.training import hardware
from xendec_tf.training.experiment import Budget, Experiment, MicroBatches
from xendec_tf.training.optimizer import GradientAccumulator, Optimizer, local_zeros, read, trainable, write

log = logging.getLogger(__name__)

SCALE_GROWTH_UPDATES = 2000
MAX_SCALE = 2.0**24
_MAX_SUMS = 256  # figures and checks, of which a loss has four

graph = functools.partial(tf.function, autograph=False)


class Work(NamedTuple):
    """This worker's part of an update."""

    shares: list[Batch]  # of each local replica
    counts: dict[str, int]  # the tokens that each loss counts, over all workers
    end: Cursor
    padding: Mapping[str, float] = {}  # the share of each loss's positions


def as_tensors(batch: Batch) -> Batch:
    """In the host's memory."""
    with tf.device("CPU:0"):
        return tf.nest.map_structure(lambda x: x if x is None else tf.convert_to_tensor(x), batch)


def prefetch(
    sampler: Sampler, start: Cursor, budget: Budget, objective: Objective, replicas: int, local: Sequence[int]
) -> Generator[Work, None, None]:
    """Endless work for the replicas numbered `local`. A thread makes each during the update before."""

    def make(cursor: Cursor) -> Work:
        plan = sampler.plan(cursor, budget.rows)
        shares = [as_tensors(sampler.batch(plan, replica, budget.share(replicas))) for replica in local]
        counts = {name: int(n) for name, n in objective.token_counts(plan.lengths).items()}
        padding = {name: 1 - int(n) / budget.tokens for name, n in objective.real_tokens(plan.lengths).items()}
        return Work(shares, counts, plan.end, padding)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(make, start)
        while True:
            work = upcoming.result()
            upcoming = pool.submit(make, work.end)
            yield work


def traced_once(
    strategy: tf.distribute.Strategy, function: Callable[..., Any], variables: Sequence[tf.Variable]
) -> Callable[..., Any]:
    """`function` as the first replica traces it, called by each with its own copies of the `variables` that it uses.

    It returns one tensor, or none.
    """
    if strategy.num_replicas_in_sync == 1 or len(strategy.extended.worker_devices) == 1:
        return function
    traces: dict[str, tuple[Any, list[int]]] = {}

    def unplaced(*arguments: Any) -> Any:
        with tf.device(None):  # so that it runs on the device of its caller
            return function(*arguments)

    def call(*arguments: Any) -> Any:
        tensors = [x for x in tf.nest.flatten(arguments) if x is not None]
        handles = [variable.handle for variable in variables]
        shapes = str([x.shape for x in tensors])
        if shapes not in traces:
            traces[shapes] = graph(unplaced).get_concrete_function(*arguments), [*map(id, handles)]
        traced, first_handles = traces[shapes]
        own = dict(zip(first_handles, handles, strict=True))
        captured = [own.get(id(x), x) for x in traced.captured_inputs]
        outputs = traced.outputs
        results = tf.raw_ops.StatefulPartitionedCall(args=tensors + captured, Tout=[x.dtype for x in outputs], f=traced)
        return tf.ensure_shape(results[0], outputs[0].shape) if outputs else None

    return call


def on_replicas(strategy: tf.distribute.Strategy, function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `function` on all local replicas in one call, and returns the first one's result.

    An argument that is a list has an entry for each replica. Traces are kept and called here, by the private
    `_call_flat`, because each public call goes through every captured variable: thousands, on eight replicas.
    """
    # AutoGraph would spend seconds rewriting code that has no control flow on tensors.
    plain = tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
    traces: dict[str, Callable[..., Any]] = {}

    def spread(values: list[Any]) -> Any:
        remaining = iter(values)
        return strategy.experimental_distribute_values_from_function(lambda _: next(remaining))

    def call(*arguments: Any) -> Any:
        leaves = tf.nest.flatten(arguments)
        tensors = [x for x in leaves if isinstance(x, tf.Tensor)]

        def run(*placeholders: tf.Tensor) -> Any:
            remaining = iter(placeholders)
            given = tf.nest.map_structure(lambda x: next(remaining) if isinstance(x, tf.Tensor) else x, arguments)
            results = strategy.run(plain, [spread(x) if isinstance(x, list) else x for x in given])
            return strategy.experimental_local_results(results)[0]

        kind = str([x.shape if isinstance(x, tf.Tensor) else x for x in leaves])
        if kind not in traces:
            traced = graph(run).get_concrete_function(*tensors)
            traces[kind] = functools.partial(traced._call_flat, captured_inputs=traced.captured_inputs)
        return traces[kind](tensors)

    return call


class Totals(NamedTuple):
    """An update, summed over its micro-batches and replicas."""

    figures: dict[str, float]
    gradient_norm: float
    stop: bool  # whether any worker wants to
    fault: str | None  # the first thing that is NaN or infinite; it spoils those that build on it


class Step:
    """The network, its optimizer, and the graphs that train it. Weights start at zero."""

    def __init__(
        self,
        experiment: Experiment,
        starts_word: np.ndarray,
        strategy: tf.distribute.Strategy,
        dtype: tf.DType,
        piece_counts: np.ndarray | None = None,
    ) -> None:
        """`piece_counts` [V] rank the pieces for `Training.shortlist`."""
        self.strategy = strategy
        self.dtype = dtype
        self.objective = experiment.training.objective
        self._model = experiment.model
        self._starts_word = starts_word
        self._piece_counts = piece_counts
        self._frequent = experiment.training.shortlist
        self._rows = Budget.of(experiment.batching, self.objective).rows
        xla = hardware.uses_xla(experiment.hardware)
        with strategy.scope():
            self.network = blank_network(experiment.model, len(starts_word))
            self.weights = self._trained = self.network.named_weights()
            with naming.seeded(experiment.training.seed):
                self.helper = self.objective.helper(experiment.model, len(starts_word))
                self._build_helper()
            self._helper_weights, self.helper_state = naming.named_weights(self.helper, "helper/")
            self._trained = trainable(self.weights | self._helper_weights, experiment.optimizer.frozen)
            self.network.frozen_source = experiment.optimizer.frozen_pieces
            self.weights |= self._helper_weights | self.helper_state
            self.accumulator = GradientAccumulator(self._trained, xla)
            self.optimizer = Optimizer(experiment.optimizer, self._trained, dtype)
            self._sums = local_zeros([_MAX_SUMS])
        self._names: tuple[list[str], list[str]] = [], []  # of the figures and the checks in `_sums`
        self.has_crossover = True  # known once the objective has been traced
        self.learn: Any = graph(self._learn, jit_compile=True) if xla else self._learn  # one micro-batch
        state = [*self.weights.values(), *self.accumulator.gradients.values(), *self.optimizer.moments.values()]
        self._learn_on_replica = traced_once(strategy, self.learn, [*state, self._sums])
        self._pack = traced_once(strategy, self.accumulator.pack, state)
        self._unpack = traced_once(strategy, self.accumulator.unpack, state)
        self._accumulate = on_replicas(strategy, self._learn_share)
        self._reduce = on_replicas(strategy, self._all_reduce)
        self._apply = on_replicas(strategy, traced_once(strategy, self._apply_gradients, state))
        self.discard = on_replicas(strategy, self._clear)

    def initialise(self, seed: int) -> None:
        """A helper keeps the weights that it was made with, which may be trained ones."""
        naming.initialise(self.network.named_weights(), seed)
        if self.objective.redraws_helper:
            naming.initialise(self._helper_weights, seed)

    def _build_helper(self) -> None:
        """Keras' own layers make their weights at their first call."""
        layers = [self.helper, *(member for _, member in naming.members(self.helper))]
        if any(isinstance(layer, keras.layers.Layer) and not layer.built for layer in layers):
            row = Packed(*(tf.constant([values]) for values in ([EOS, EOS], [1, 1], [0, 1])))
            counts = dict.fromkeys(self.objective.token_counts(Lengths(*np.full((4, 1), 2))), _scalar(1))
            self.learner(Batch(Pairs(row, row), Pairs(row, row), tf.constant(0, tf.int64)), _scalar(0), counts)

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
            weights=list(self._trained.values()),
            model=self._model,
            starts_word=tf.constant(self._starts_word),
            updates=updates,
            token_counts=counts,
            key=Key(batch.seed, first_row=batch.first_row, rows=batch.first.source.ids.shape[0]),
            dtype=self.dtype,
            loss_scale=scale,
            accumulator=accumulator,
            share=tf.reduce_sum(tf.cast(batch.first.target.segments[:, 0] > 0, tf.float32)) / self._rows,
            shortlist=self._shortlist(batch),
        )
        with learner.tape:
            self.objective.run(batch, learner)
        return learner

    def _shortlist(self, batch: Batch) -> Shortlist | None:
        if self._piece_counts is None or self.helper:  # an objective with a helper reads predictions by id
            return None
        own = [side.ids for pairs in (batch.first, batch.second) if pairs for side in pairs]
        return Shortlist(tf.constant(self._piece_counts, tf.float32), self._frequent, own)

    def _learn(self, batch: Batch, updates: tf.Tensor, counts: Mapping[str, tf.Tensor], scale: tf.Tensor) -> None:
        learner = self.learner(batch, updates, counts, scale, self.accumulator)
        idle = (name for name, weight in self._trained.items() if id(weight) not in learner.reached)
        if name := min(self._helper_weights.keys() & idle, default=None):
            raise UserError(
                f"no loss reaches {name}, so it would never train. Use it in the inputs of a pass whose weight is "
                "above 0, or set its layer's trainable = False, or name it in Optimizer.frozen"
            )
        self._names = list(learner.sums), list(learner.checks)
        self.has_crossover = learner.family is not None
        sums = [*learner.sums.values(), *learner.checks.values()]
        write(self._sums, read(self._sums) + tf.pad(tf.stack(sums), [[0, _MAX_SUMS - len(sums)]]))

    def _learn_share(self, share: Batch, split: MicroBatches, *arguments: Any) -> None:
        """A loop in the graph, so that Python takes no part between micro-batches."""
        padding = [[0, split.steps * split.rows - share.first.source.ids.shape[0]], [0, 0]]

        def learn(index: tf.Tensor) -> list[tf.Tensor]:
            first, second = tf.nest.map_structure(lambda x: x if x is None else x[index], parents)
            first_row = share.first_row + tf.cast(index, tf.int64) * split.rows
            self._learn_on_replica(Batch(first, second, share.seed, first_row), *arguments)
            return [index + 1]

        if split.steps == 1:
            self._learn_on_replica(share, *arguments)
            return
        parents = tf.nest.map_structure(
            lambda x: x if x is None else tf.reshape(tf.pad(x, padding), [*split, -1]), (share.first, share.second)
        )
        tf.while_loop(lambda index: index < split.steps, learn, [0], parallel_iterations=1)

    def _all_reduce(self, stop: tf.Tensor) -> tf.Tensor:
        sums = tf.concat([[stop], read(self._sums)], 0)
        write(self._sums, tf.zeros([_MAX_SUMS]))
        if self.strategy.num_replicas_in_sync > 1:
            context = tf.distribute.get_replica_context()
            sums, *gradients = context.all_reduce(tf.distribute.ReduceOp.SUM, [sums, self._pack()])
            self._unpack(*gradients)
        else:
            gradients = list(map(read, self.accumulator.gradients.values()))
        norm = tf.sqrt(2 * tf.reduce_sum(tf.stack([tf.nn.l2_loss(x) for x in gradients])))
        return tf.concat([[norm], sums], 0)

    def _clear(self) -> None:
        self.accumulator.clear()
        write(self._sums, tf.zeros([_MAX_SUMS]))

    def _apply_gradients(self, step: tf.Tensor, rate: tf.Tensor, factor: tf.Tensor) -> None:
        self.optimizer.apply({name: read(x) * factor for name, x in self.accumulator.gradients.items()}, step, rate)
        self.accumulator.clear()

    def accumulate(
        self,
        shares: Sequence[Batch],
        updates: int,
        counts: Mapping[str, int],
        scale: float = 1.0,
        most_rows: int | None = None,
    ) -> None:
        """Adds the gradients of each local replica's share, in micro-batches of `most_rows` or fewer, or else whole."""
        rows = len(shares[0].first.source.ids)
        split = MicroBatches.of(rows, most_rows or rows)
        scalars = _scalar(updates), {name: _scalar(n) for name, n in counts.items()}, _scalar(scale)
        self._accumulate([as_tensors(share) for share in shares], split, *scalars)

    def reduce(self, stop: bool = False) -> Totals:
        """The update's one all-reduce."""
        norm, stops, *sums = self._reduce(_scalar(stop)).numpy().tolist()
        figures, checks = self._names
        checked = [*zip(checks, sums[len(figures) :], strict=False), ("the gradient of the total loss", norm)]
        fault = next((name for name, value in checked if not math.isfinite(value)), None)
        return Totals(dict(zip(figures, sums, strict=False)), norm, stops > 0, fault)

    def apply(self, updates: int, rate: float, gradient_factor: float = 1.0) -> None:
        self._apply(_scalar(updates + 1), _scalar(rate), _scalar(gradient_factor))


def _scalar(value: float) -> tf.Tensor:
    return tf.constant(float(value), tf.float32)


class Updater:
    """Makes an update, with loss scaling and clipping. Workers see the same all-reduced figures, so decide alike."""

    def __init__(self, step: Step, experiment: Experiment, progress: Progress, micro_batch_rows: int) -> None:
        self._step = step
        self._rows = micro_batch_rows
        self._experiment = experiment
        self._progress = progress
        self._scaled = step.dtype == tf.float16
        self._faults = 0

    def __call__(
        self, work: Work, wants_stop: Callable[[], bool] = bool, fraction_done: float = 0.0
    ) -> tuple[dict[str, float] | None, bool]:
        """Returns the update's figures, or None if it was skipped, and whether any worker wants to stop."""
        step = self._step
        progress = self._progress
        scale = progress.loss_scale if self._scaled else 1.0
        self._accumulate(work, scale)
        figures, norm, stop, fault = step.reduce(wants_stop())
        progress.cursor = work.end
        if fault:
            step.discard()
            self._skip(fault, overflowed=self._scaled and math.isfinite(figures["loss"]))
            return None, stop

        optimizer = self._experiment.optimizer
        norm /= scale
        clipping = optimizer.clip_norm / norm if optimizer.clip_norm and norm > optimizer.clip_norm else 1.0
        rate = optimizer.rate(progress.step, self._experiment.model.width, fraction_done)
        step.apply(progress.step, rate, clipping / scale)
        figures |= {"gradient_norm": norm, "learning_rate": rate}
        figures |= {f"padding/{name}": share for name, share in work.padding.items()}
        progress.step += 1
        progress.final_bleu = progress.final_score = progress.average_bleu = progress.average_score = None
        self._faults = 0
        if self._scaled:
            figures["loss_scale"] = scale
            progress.updates_at_scale += 1
            if progress.updates_at_scale == SCALE_GROWTH_UPDATES:
                progress.loss_scale = min(MAX_SCALE, 2 * scale)
                progress.updates_at_scale = 0
        return figures, stop

    def _accumulate(self, work: Work, scale: float) -> None:
        """Starts again with smaller micro-batches when memory runs out. The other workers need not know."""
        share, length = work.shares[0].first.target.ids.shape
        while True:
            try:
                return self._step.accumulate(work.shares, self._progress.step, work.counts, scale, self._rows)
            except tf.errors.ResourceExhaustedError:
                if self._rows == 1:
                    raise UserError(
                        f"out of memory, even with micro-batches of one row of {length} pieces; free the device, or "
                        "start a run with a lower Batching.row_length or a smaller model"
                    ) from None
            self._step.discard()
            self._rows = MicroBatches.of(share, (self._rows + 1) // 2).rows
            log.warning(
                f"update {self._progress.step + 1} ran out of memory, and starts again with smaller micro-batches. "
                f"The update stays the same; Batching.micro_batch_tokens={self._rows * length} starts with them"
            )

    def _skip(self, broken: str, overflowed: bool) -> None:
        progress = self._progress
        progress.skipped_updates += 1
        if overflowed and progress.loss_scale > 1:
            progress.loss_scale = progress.loss_scale / 2
            progress.updates_at_scale = 0
            return
        fault = f"update {progress.step + 1}: {broken} is NaN or infinite"
        self._faults += 1
        if self._faults >= self._experiment.training.max_faults:
            raise UserError(
                f"{fault}, {self._faults} times in a row (Training.max_faults). The checkpoints are whole; try a lower "
                "Optimizer.rate_factor or a longer Optimizer.warmup_updates"
            )
        log.warning("%s; the batch is skipped, and no weight is touched", fault)
