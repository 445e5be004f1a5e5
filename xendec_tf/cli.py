"""What all commands share: flags, quiet start-up, and errors as one-line messages."""

import argparse
import contextlib
import gzip
import logging
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags
from tqdm import tqdm

from xendec_tf import files
from xendec_tf.errors import UserError

STOPPED = 128 + signal.SIGTERM  # schedulers take this status for a pre-emption, and start the job again


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(prog=f"xendec {name}", description=description, inherited_absl_flags=None, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        print(f"error: {message} (see {self.prog} --help)", file=sys.stderr)
        sys.exit(2)

    def add_gin(self, required: bool) -> None:
        add = self.add_argument
        add("--gin_file", action="append", default=[], required=required, metavar="F", help="a recipe; later ones win")
        add("--gin_param", action="append", default=[], metavar="BINDING", help="such as Model.dropout=0.3")
        add("--data_dir", metavar="D", help="the prepared folder (default for a recipe: prepared/NAME)")
        add("--download_dir", metavar="DIR", help="where downloads go, or already are (default: downloads)")

    def add_model(self, required: bool = True, **options: Any) -> None:
        add = self.add_argument
        add("--run_dir", type=Path, required=required, metavar="R", help="the folder that train wrote", **options)
        add("--checkpoint", default="best", help="best (the default), last, average or a step")
        add("--beam_size", type=int, metavar="N", help="default: the run's")
        add("--length_penalty", type=float, metavar="X", help="default: the run's")
        add("--max_length", type=int, metavar="N", help="longer sources are cut, in word pieces (default: the run's)")
        add("--batch_tokens", type=int, metavar="N", help="lower it to save memory (default: the run's)")

    def add_evaluation_set(self) -> None:
        add = self.add_argument
        add("--source", type=Path, metavar="FILE", help="default: the prepared test set, else the validation set")
        add("--reference", type=Path, metavar="FILE")
        add("--set", choices=["dev", "test"], help="which prepared set")
        add("--data_dir", type=Path, metavar="D", help="the prepared folder, if it has moved since training")
        add("--lowercase", action="store_true", help="ignore case")

    def add_sampling(self) -> None:
        add = self.add_argument
        add("--sample", action="store_true", help="draw each translation at random, in place of beam search")
        add("--temperature", type=float, default=1.0, metavar="X", help="of sampling (default: 1)")
        add("--top_k", type=int, default=0, metavar="N", help="sample among the N likeliest pieces (default: all)")
        add("--seed", type=int, default=0, metavar="N", help="of sampling (default: 0)")


def decoding_flags(flags: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(flags, name) for name in ("beam_size", "length_penalty", "max_length", "batch_tokens")}
    return {name: value for name, value in given.items() if value is not None}


def sampling_flags(flags: argparse.Namespace) -> dict[str, Any]:
    """Empty unless the command is to sample."""
    if not flags.sample and (flags.temperature, flags.top_k) != (1, 0):
        raise UserError("--temperature and --top_k need --sample")
    return {name: getattr(flags, name) for name in ("temperature", "top_k", "seed") if flags.sample}


def import_tensorflow() -> None:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # so that `translate` can run beside `train`
    if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on older CPUs, but it is faster there too
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "tensorflow" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") not in ("0", "1"):
        _import_quietly()
    import tensorflow

    tensorflow.config.experimental.enable_tensor_float_32_execution(False)  # so that float32 is that on a GPU too


def _import_quietly() -> None:
    """Without TensorFlow's start-up notes, some of which no setting turns off."""
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow"}
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tensorflow.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)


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
    flags = parser.parse_args([_with_home(word) for word in (sys.argv[1:] if argv is None else argv)])
    log = logging.getLogger("xendec_tf")
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
    earlier = signal.signal(signal.SIGTERM, lambda *_: sys.exit(STOPPED))  # so that half-written files are removed
    try:
        return command(flags) or 0
    except UserError as error:
        log.error("%s", error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except Exception as error:
        if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":  # TensorFlow's
            raise
        log.error("out of memory; lower Batching.micro_batch_tokens to train, or --batch_tokens to translate")
    except KeyboardInterrupt:
        log.error("interrupted")
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 1
