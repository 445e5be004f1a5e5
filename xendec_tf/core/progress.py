"""Progress bars, on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(label: str, iterable: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """In a log file, a bar is redrawn only every half minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(iterable, label, mininterval=interval, maxinterval=60, dynamic_ncols=True, **options)
