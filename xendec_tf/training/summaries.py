"""What the chief reports: the progress bar, metrics.jsonl, and TensorBoard with its worked crossover."""

import contextlib
import functools
import html
import io
import logging
import socket
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from xendec_tf.core import progress as bars
from xendec_tf.core.batch import Packed
from xendec_tf.data.sampler import Cursor, Sampler
from xendec_tf.method.crossover import Family
from xendec_tf.storage import metrics, run_folder
from xendec_tf.text.vocabulary import WORD_START, Vocabulary
from xendec_tf.training.experiment import Budget, Experiment
from xendec_tf.training.step import Step, as_tensors, graph
from xendec_tf.training.stopping import StoppingCriteria

log = logging.getLogger(__name__)

_COLOURS = "#1f77b4", "#ff7f0e"
_DPI = 80
_READABLE_PIECES = 14  # the length of the sentences whose crossover is drawn


def literal(text: str) -> str:
    """Text that TensorBoard's Markdown shows as it is: every ASCII mark becomes a character reference."""
    return "".join(f"&#{ord(x)};" if x.isascii() and not (x.isalnum() or x == " ") else x for x in text)


class Board:
    """Writes a run's TensorBoard events."""

    def __init__(self, folder: Path, experiment: Experiment, step: int) -> None:
        from tensorboard.plugins.hparams import api as hparams  # slow, and the first update need not wait for it

        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        # Written directly: TensorFlow's writer has a thread of its own, which hides a full disk.
        self._records = RecordWriter((folder / name).open("wb"))
        self._event(0, file_version="brain.Event:2")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))  # hides what a killed run logged later
        self._summary(step, text_pb("config", f"<pre>{html.escape(experiment.config())}</pre>"))
        compared = {name: _number_or_text(value) for name, value in experiment.bindings().items() if "_dir" not in name}
        # Without an id of ours, HParams has a row for each folder, whatever its name.
        self._summary(step, hparams.hparams_pb(compared, trial_id=""))

    def scalars(self, step: int, row: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=_tag(name), simple_value=value) for name, value in row.items()]
        if "validation_bleu" in row:  # HParams sorts its metrics by tag, capitals first, and shows the first five
            values.append(Summary.Value(tag="BLEU/validation", simple_value=row["validation_bleu"]))
        self._summary(step, Summary(value=values))

    def table(self, step: int, tag: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        lines = [heads, ["---"] * len(heads), *([literal(cell) for cell in row] for row in rows)]
        self._summary(step, text_pb(tag, "\n".join(f"| {' | '.join(line)} |" for line in lines)))

    @contextlib.contextmanager
    def drawing(self, step: int, tag: str, width: int, height: int) -> Iterator[Any]:
        """A Matplotlib figure of so many pixels, which is written when it is drawn."""
        from matplotlib.figure import Figure  # takes half a second, which the first update should not wait for

        figure, png = Figure((width / _DPI, height / _DPI), layout="constrained"), io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # a script that the font lacks is drawn as boxes
            yield figure
            figure.savefig(png, format="png", dpi=_DPI)
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png.getvalue())
        self._summary(step, Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _summary(self, step: int, summary: Summary) -> None:
        self._event(step, summary=Summary.FromString(summary.SerializeToString()))

    def _event(self, step: int, **content: object) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._records.flush()

    def close(self) -> None:
        self._records.close()


def _tag(name: str) -> str:
    """TensorBoard groups its cards by what stands before the slash."""
    if name == "loss":
        return "loss/total"
    return name.replace("validation_", "validation/") if "/" in name or "validation" in name else f"update/{name}"


def _number_or_text(value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value


def plot_alignments(figure: Any, family: Family, sources: list[dict[int, str]], targets: list[dict[int, str]]) -> None:
    for parent, axes in enumerate(figure.subplots(1, 2)):
        source, target = sources[parent], targets[parent]
        axes.imshow(family.alignments[parent][np.ix_(list(target), list(source))], ("Blues", "Oranges")[parent], vmin=0)
        axes.set_xticks(range(len(source)), source.values(), rotation=90, parse_math=False)
        axes.set_yticks(range(len(target)), target.values(), parse_math=False)
        for label, place in zip(axes.get_xticklabels(), source, strict=True):
            label.set_color("black" if family.given[parent][place] else "silver")
        axes.set_title(f"A of the {('first', 'second')[parent]} parent (grey: not passed on)")


def plot_shares(figure: Any, family: Family, targets: list[dict[int, str]], span: list[int]) -> None:
    axes = figure.subplots()
    places = range(len(span))
    axes.bar(places, family.shares.first[span], color=_COLOURS[0])
    axes.bar(places, family.shares.second[span], bottom=family.shares.first[span], color=_COLOURS[1])
    axes.set(ylim=(0, 1), ylabel="share c of the label")
    for own, side, colour in zip(targets, (axes, axes.secondary_xaxis("top")), _COLOURS, strict=True):
        side.set_xticks(places, [own.get(j, "") for j in span], rotation=90, color=colour, parse_math=False)


class Illustrator:
    """Shows the same parents under the same noise each time, so that only the model changes."""

    def __init__(self, step: Step, sampler: Sampler, vocabulary: Vocabulary) -> None:
        self._step = step
        self._sampler = sampler
        self._vocabulary = vocabulary

    @functools.cached_property
    def _family(self) -> Callable[[tf.Tensor], Family | None]:
        step = self._step
        plan = self._sampler.plan(Cursor(), 16)
        slot = plan.slots[np.abs(plan.slots["first_target"] - _READABLE_PIECES).argmin()]
        batch = self._sampler.batch(plan, slot["row"], 1)
        self._segment = slot["segment"]
        counts = {name: tf.constant(1.0) for name in step.objective.token_counts(plan.lengths)}

        @graph
        def family(updates: tf.Tensor) -> Family | None:
            return step.learner(as_tensors(batch), updates, counts).family

        return family

    def show(self, board: Board, step: int) -> None:
        family = self._family(tf.constant(step, tf.float32)) if self._step.has_crossover else None
        if family is None:
            return

        family = tf.nest.map_structure(lambda x: x.numpy()[0], family)
        parents = family.first, family.second
        sources, targets = ([self._pieces(parent[side]) for parent in parents] for side in range(2))
        source_span, target_span = (sorted({*sides[0], *sides[1]}) for sides in (sources, targets))

        child_source = [f"[{sources[1][i]}]" if family.given.second[i] else sources[0][i] for i in source_span]
        shares = list(zip(targets, family.shares, strict=True))
        blends = (" + ".join(f"{share[j]:.2f} {own[j]}" for own, share in shares if j in own) for j in target_span)
        rows = [
            ("first parent", " ".join(sources[0].values()), " ".join(targets[0].values())),
            ("second parent", " ".join(sources[1].values()), " ".join(targets[1].values())),
            ("offspring", " ".join(child_source), " ".join(f"({blend})" for blend in blends)),
        ]
        board.table(step, "crossover", ("who", "source; [a piece] is from the second parent", "target"), rows)
        with board.drawing(step, "crossover/alignment", 800, 400) as figure:
            plot_alignments(figure, family, sources, targets)
        with board.drawing(step, "crossover/shares", 640, 320) as figure:
            plot_shares(figure, family, targets, target_span)

    def _pieces(self, row: Packed) -> dict[int, str]:
        places = np.flatnonzero(row.segments == self._segment)
        pieces = self._vocabulary.pieces(row.ids[places])
        return {int(place): piece.replace(WORD_START, "_") for place, piece in zip(places, pieces, strict=True)}


class Status(NamedTuple):
    """Where a run stands after an update. As a string, it is the text of the progress line."""

    step: int
    fraction_done: float  # of the nearest limit on updates, epochs and minutes
    seconds_left: float | None  # an estimate; None until there is a pace to go by
    loss: float
    tokens_per_second: float
    best_bleu: float | None

    def __str__(self) -> str:
        text = f"update {self.step}, loss {self.loss:.3f}, {self.tokens_per_second:,.0f} tokens/s"
        if self.seconds_left is None:
            return text
        minutes, seconds = divmod(round(self.seconds_left), 60)
        shape = "%H:%M" if minutes < 12 * 60 else "%b %d %H:%M"
        end = time.strftime(shape, time.localtime(time.time() + self.seconds_left))
        return f"{text}, {minutes // 60}:{minutes % 60:02}:{seconds:02} left, ends {end}"


class Monitor:
    """Times the updates, and reports them and the validations."""

    def __init__(
        self, experiment: Experiment, limits: StoppingCriteria, on_progress: Callable[[Status], None] | None
    ) -> None:
        self._training = experiment.training
        self._budget = Budget.of(experiment.batching, self._training.objective)
        self._limits = limits
        self._progress = progress = limits.progress
        self._metrics = experiment.run_dir / metrics.FILE_NAME
        self._events = experiment.run_dir / run_folder.EVENTS
        validated = progress.validated_step if progress.final_bleu is None else progress.step
        metrics.rewind(self._metrics, progress.step, validated, progress.average_bleu is not None)
        self._open_board = functools.partial(Board, self._events, experiment, progress.step)
        self._open = contextlib.ExitStack()
        self._profiler = self._open.enter_context(contextlib.ExitStack())
        self._profiling = False
        self._show = on_progress or self._draw
        shape = "{l_bar}{bar}| {elapsed}{postfix}"
        self._bar = bars.bar(
            "training", total=1, initial=limits.fraction_done(), miniters=0, bar_format=shape, disable=bool(on_progress)
        )
        self._open.callback(self._bar.close)
        self._updates = self._tokens = 0  # since the last logged row
        self._seconds = 0.0

    @functools.cached_property
    def board(self) -> Board:
        """Opened on first use, so that starting a finished run again writes no events."""
        return self._open.enter_context(contextlib.closing(self._open_board()))

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Goes around each update."""
        number = self._progress.step + 1
        first, last = self._training.profile or (0, 0)
        if first <= number <= last and not self._profiling:
            self._profiler.enter_context(tf.profiler.experimental.Profile(str(self._events)))
            self._profiling = True
        started = time.perf_counter()
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):  # the profiler's step marker
            yield
        self._seconds += time.perf_counter() - started
        if self._progress.step >= last:
            self._profiler.close()

    def after_update(self, figures: Mapping[str, float], counts: Mapping[str, int]) -> None:
        progress = self._progress
        limits = self._limits
        self._updates += 1
        self._tokens += sum(counts.values())
        speed = self._tokens / self._seconds
        done = limits.fraction_done()
        self._show(Status(progress.step, done, limits.seconds_left(), figures["loss"], speed, progress.highest_bleu))
        if progress.step % self._training.log_every and done < 1:
            return
        row = dict(figures, seconds_per_step=self._seconds / self._updates, tokens_per_second=speed)
        row |= {f"schedule/{name}": x for name, x in self._training.objective.schedules(progress.step - 1).items()}
        row |= {f"tokens/{name}": count for name, count in counts.items()}
        row |= {"budget": self._budget.tokens, "epoch": progress.cursor[0], "skipped": progress.skipped_updates}
        self._write(row)
        self._updates = self._tokens = 0
        self._seconds = 0.0

    def _draw(self, status: Status) -> None:
        self._bar.set_postfix_str(str(status), refresh=False)
        self._bar.update(min(status.fraction_done, 1 - 1e-9) - self._bar.n)  # rounding must not take it past the end

    def validated(self, figures: Mapping[str, float], averaged: Sequence[int] = ()) -> None:
        """`averaged` are the updates whose mean was scored, if it was not the last weights."""
        prefix = metrics.OF_AVERAGE if averaged else ""
        self._write({prefix + name: x for name, x in figures.items()})
        progress = self._progress
        what = f"The mean of updates {', '.join(map(str, averaged))}" if averaged else f"Update {progress.step}"
        each = [f"{name.partition('/')[2]} {x:.2f}" for name, x in figures.items() if "validation_bleu/" in name]
        bleu = f"{figures['validation_bleu']:.2f}" + (f" ({', '.join(each)})" if each else "")
        if figures["validation_score"] != figures["validation_bleu"]:
            bleu += f", chrF {figures['validation_chrf']:.2f} (which ranks sentences too short for BLEU)"
        best = "the mean" if progress.average_is_best else f"update {progress.best}"
        verdict = f"the best is {best}" if progress.step else "before fine-tuning"
        log.info("%s: validation BLEU %s, loss %.3f; %s", what, bleu, figures["validation_loss"], verdict)

    def _write(self, row: Mapping[str, float]) -> None:
        metrics.append(self._metrics, {"step": self._progress.step, **row})
        self.board.scalars(self._progress.step, row)

    def close(self) -> None:
        self._open.close()
