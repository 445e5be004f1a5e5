"""TensorBoard's event file."""

import html
import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from xendec_tf.training.experiment import Experiment


def literal(text: str) -> str:
    """Text that TensorBoard's Markdown shows as it is: every ASCII mark becomes a character reference."""
    return "".join(f"&#{ord(x)};" if x.isascii() and not (x.isalnum() or x == " ") else x for x in text)


class Board:
    def __init__(self, folder: Path, experiment: Experiment, step: int) -> None:
        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        # Written directly: TensorFlow's writer has a thread of its own, which hides a full disk.
        self._records = RecordWriter((folder / name).open("wb"))
        self._event(0, file_version="brain.Event:2")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))  # hides what a killed run logged later
        self._text(step, "config", f"<pre>{html.escape(experiment.config())}</pre>")
        compared = {name: _number_or_text(value) for name, value in experiment.bindings().items() if "_dir" not in name}
        self._summary(step, hparams.hparams_pb(compared, trial_id=experiment.run_dir.name))

    def scalars(self, step: int, row: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=_tag(name), simple_value=value) for name, value in row.items()]
        self._summary(step, Summary(value=values))

    def table(self, step: int, tag: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        lines = [heads, ["---"] * len(heads), *([literal(cell) for cell in row] for row in rows)]
        self._text(step, tag, "\n".join(f"| {' | '.join(line)} |" for line in lines))

    def image(self, step: int, tag: str, png: bytes) -> None:
        width, height = np.frombuffer(png[16:24], ">u4").tolist()
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._summary(step, Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _text(self, step: int, tag: str, markdown: str) -> None:
        self._summary(step, text_pb(tag, markdown))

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
