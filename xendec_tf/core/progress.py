"""Progress bars, on stderr."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

_sole: list[tqdm] = []


def bar(label: str, iterable: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """In a log file, a bar is redrawn only every half minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    options |= {"disable": True} if _sole else {}
    return tqdm(iterable, label, mininterval=interval, maxinterval=60, dynamic_ncols=True, **options)


@contextlib.contextmanager
def sole_bar(label: str, **options: Any) -> Iterator[tqdm]:
    """While it lasts, no other bar is drawn."""
    with bar(label, **options) as own:
        _sole.append(own)
        try:
            yield own
        finally:
            _sole.pop()
