"""Runs a command, and turns its errors into one-line messages."""

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm

from xendec_tf.cli import streams
from xendec_tf.cli.flags import Parser
from xendec_tf.core import runtime
from xendec_tf.core.errors import UserError

STOPPED = 128 + signal.SIGTERM  # schedulers take this status for a pre-emption, and start the job again


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)
        sys.stderr.flush()


def _with_home(word: str) -> str:
    """Shells leave the tilde in --flag=~/path alone."""
    flag, equals, value = word.partition("=")
    return flag + equals + os.path.expanduser(value) if flag.startswith("--") else word


def run(parser: Parser, command: Callable[[argparse.Namespace], int | None], argv: Sequence[str] | None) -> int:
    """Parses, runs, and returns the exit status."""
    streams.mend_standard_streams()
    runtime.own_process()
    flags = parser.parse_args([_with_home(word) for word in (sys.argv[1:] if argv is None else argv)])
    log = logging.getLogger("xendec_tf")
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        sys.exit(STOPPED)  # so that half-written files are removed

    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        status = command(flags) or 0
        streams.flush_stdout()
        return status
    except UserError as error:
        log.error("%s", error)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except Exception as error:
        if stops:  # an exit that passes through TensorFlow's C++ comes out as a RuntimeError
            return STOPPED
        if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":  # TensorFlow's
            raise
        log.error("out of memory; lower Batching.micro_batch_tokens to train, or --batch_tokens to translate")
    except KeyboardInterrupt:
        log.error("interrupted")
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, earlier)
        with contextlib.suppress(OSError):
            streams.flush_stdout()
    return 1
