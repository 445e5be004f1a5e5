"""Running commands, in this process or in their own."""

import contextlib
import importlib
import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]

# A run that starts in seconds, with dropout and noise on, and three micro-batches an update.
TINY = [
    "--gin_file=gin/demo.gin",
    "--tokens_per_update=256",
    "--log_every=1",
    *(
        f"--gin_param={binding}"
        for binding in (
            "Model.layers=1",
            "Model.width=16",
            "Model.ffn_width=32",
            "Model.heads=2",
            "Model.dropout=0.1",
            "Batching.row_length=32",
            "Batching.micro_batch_tokens=96",
            "Crossover.sharpness_updates=4",
            "Crossover.trust_updates=4",
            "Optimizer.warmup_updates=50",
            "Hardware.precision='float32'",
        )
    ),
]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def command(name, *arguments):
    """Calls a command's main in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = importlib.import_module(f"xendec_tf.{name}").main([str(x) for x in arguments])
        except SystemExit as stop:
            status = stop.code
    out.flush()
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


def succeed(name, *arguments):
    result = command(name, *arguments)
    assert result.status == 0, result.err
    return result


def refusal(name, *arguments):
    """The one-line message of a command that must fail."""
    result = command(name, *arguments)
    messages = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert result.status != 0 and len(messages) == 1 and "Traceback" not in result.err, result
    return messages[0]


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


def start(name, *arguments, log, **variables):
    """A command in a process of its own, with all its output in the file `log`."""
    with open(log, "wb") as file:
        line = [sys.executable, "-m", f"xendec_tf.{name}", *map(str, arguments)]
        return subprocess.Popen(line, stdout=file, stderr=subprocess.STDOUT, env=environment(**variables))


def wait_for(condition, *processes, seconds=300):
    """The limit only keeps a hang from blocking the suite."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert all(process.poll() is None for process in processes) and time.monotonic() < deadline
        time.sleep(0.002)


def python(*arguments, stdin=b"", cwd=None):
    line = [sys.executable, *map(str, arguments)]
    done = subprocess.run(line, input=stdin, capture_output=True, env=environment(), cwd=cwd, timeout=900)
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


def metrics(run, key="loss"):
    path = Path(run) / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [row for row in map(json.loads, lines) if key in row]


def steps(run):
    return sorted(int(path.name) for path in Path(run).glob("checkpoints/*") if path.name.isdecimal())


def stored(run, step, name="weights"):
    with np.load(Path(run) / "checkpoints" / f"{step:08d}" / f"{name}.npz") as arrays:
        return dict(arrays)


def state(run, step):
    """A checkpoint's progress, less the time spent."""
    progress = json.loads((Path(run) / "checkpoints" / f"{step:08d}" / "state.json").read_text())["progress"]
    return {name: value for name, value in progress.items() if name != "seconds"}


def assert_same_arrays(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def lines(path):
    return Path(path).read_text(encoding="utf-8").split("\n")[:-1]


def write(path, content):
    Path(path).write_text("".join(f"{line}\n" for line in content), encoding="utf-8")
    return path
