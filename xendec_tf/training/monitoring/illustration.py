"""A worked crossover for TensorBoard: both parents, their offspring, the alignments and the shares."""

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from xendec_tf.core.batch import Packed
from xendec_tf.data.stream import Cursor, Stream
from xendec_tf.method.crossover import Family
from xendec_tf.text.vocabulary import WORD_START, Vocabulary
from xendec_tf.training.step import Step, graph

if TYPE_CHECKING:
    from xendec_tf.training.monitoring.board import Board

_READABLE_PIECES = 14


class Illustrator:
    """Shows the same parents under the same noise each time, so that only the model changes."""

    def __init__(self, step: Step, stream: Stream, vocabulary: Vocabulary) -> None:
        self._step, self._stream, self._vocabulary = step, stream, vocabulary

    @functools.cached_property
    def _family(self) -> Callable[[tf.Tensor], Family | None]:
        step, stream = self._step, self._stream
        plan = stream.plan(Cursor(), 16)
        slot = plan.slots[np.abs(plan.slots["first_target"] - _READABLE_PIECES).argmin()]
        batch, self._segment = stream.batch(plan, slot["row"], 1), slot["segment"]
        counts = {name: tf.constant(1.0) for name in step.objective.token_counts(plan.lengths)}

        @graph
        def family(updates: tf.Tensor) -> Family | None:
            tensors = tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), batch)
            return step.learner(tensors, updates, counts).family

        return family

    def show(self, board: "Board", step: int) -> None:
        family = self._family(tf.constant(step, tf.float32)) if self._step.breeds else None
        if family is None:
            return
        from xendec_tf.training.monitoring import pictures  # Matplotlib takes a second to import

        family = tf.nest.map_structure(lambda x: x.numpy()[0], family)
        parents = family.first, family.second
        sources, targets = ([self._pieces(parent[side]) for parent in parents] for side in range(2))
        source_span, target_span = (sorted({*sides[0], *sides[1]}) for sides in (sources, targets))

        child_source = [f"[{sources[1][i]}]" if family.given.second[i] else sources[0][i] for i in source_span]
        child_target = [
            "("
            + " + ".join(
                f"{share[j]:.2f} {own[j]}" for own, share in zip(targets, family.shares, strict=True) if j in own
            )
            + ")"
            for j in target_span
        ]
        rows = [
            ("first parent", " ".join(sources[0].values()), " ".join(targets[0].values())),
            ("second parent", " ".join(sources[1].values()), " ".join(targets[1].values())),
            ("offspring", " ".join(child_source), " ".join(child_target)),
        ]
        board.table(step, "crossover", ("who", "source; [a piece] is from the second parent", "target"), rows)
        with warnings.catch_warnings(action="ignore"):  # a script that the font lacks is drawn as boxes
            board.image(step, "crossover/alignment", pictures.alignments(family, sources, targets))
            board.image(step, "crossover/shares", pictures.shares(family, targets, target_span))

    def _pieces(self, row: Packed) -> dict[int, str]:
        places = np.flatnonzero(row.segments == self._segment)
        pieces = self._vocabulary.pieces(row.ids[places])
        return {int(place): piece.replace(WORD_START, "_") for place, piece in zip(places, pieces, strict=True)}
