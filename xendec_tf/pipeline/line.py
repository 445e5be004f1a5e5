"""A build's one progress line."""

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

from xendec_tf.core import progress


class ProgressLine:
    def __init__(self, seconds_used: Callable[[], float], seconds_allowed: float | None) -> None:
        self._used, self._allowed = seconds_used, seconds_allowed
        self._bar: tqdm | None = None
        self._stage = self.detail = ""

    def begin(self, stage: str) -> None:
        self._stage, self.detail = stage, ""
        self._draw()

    def _draw(self) -> None:
        if self._bar is None:
            return
        used, allowed = self._used(), self._allowed
        clock = tqdm.format_interval(used) + (f" of {tqdm.format_interval(allowed)}" if allowed else "")
        self._bar.n = min(1.0, used / allowed) if allowed else 0
        self._bar.set_description_str(f"{clock}, {self._stage}" + f": {self.detail}" * bool(self.detail))

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """A thread keeps its clock going through the calls that report nothing."""
        ended = threading.Event()

        def tick() -> None:
            while not ended.wait(1 if sys.stderr.isatty() else 30):
                self._draw()

        shape = "{percentage:3.0f}%|{bar:10}| {desc}" if self._allowed else "{desc}"
        with progress.sole_bar("starting", total=1, bar_format=shape) as self._bar:
            ticker = threading.Thread(target=tick, daemon=True)
            ticker.start()
            try:
                yield
            finally:
                ended.set()
                ticker.join()
                self._draw()


class _Once(logging.Filter):
    """Several stages read the same files and bindings, and would give the same warnings."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        new = record.levelno > logging.INFO and message not in self._seen
        self._seen.add(message)
        return new or record.name.startswith(__package__)


@contextlib.contextmanager
def only_warnings() -> Iterator[None]:
    """The report holds what the stages would tell as they go."""
    handlers, once = list(logging.getLogger("xendec_tf").handlers), _Once()
    for handler in handlers:
        handler.addFilter(once)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(once)
