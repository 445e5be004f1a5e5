"""Where a command writes its answer."""

import contextlib
import gzip
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from xendec_tf.core import files
from xendec_tf.core.errors import UserError


def refuse_overwriting(output: Path | None, *inputs: Path | None) -> None:
    if output and output.is_file() and any(path and path.is_file() and path.samefile(output) for path in inputs):
        raise UserError(f"--output would overwrite the input {output}; name another file")


@contextlib.contextmanager
def output(path: Path | None) -> Iterator[Callable[[str], None]]:
    """Writes UTF-8 at once to stdout, or to a file that appears when it is whole, gzipped if it ends in .gz."""
    with contextlib.ExitStack() as stack:
        file: Any = sys.stdout.buffer
        if path is not None and str(path) not in ("-", "/dev/stdout"):
            file = stack.enter_context(files.replacing(path))
            if path.suffix == ".gz":
                file = stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=file, mtime=0))

        def write(text: str) -> None:
            file.write(text.encode(errors="replace"))
            file.flush()

        yield write
