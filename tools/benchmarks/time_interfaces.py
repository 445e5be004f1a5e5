"""Time every way to translate, on a small and a large input, and print the table of docs/performance.md.

Needs an idle machine and the ctranslate2 extra.
"""

import argparse
import contextlib
import functools
import itertools
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path

import polib
import requests

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools.benchmarks import load_server, next_version  # noqa: E402
from xendec_tf import Translator, cli  # noqa: E402
from xendec_tf.text.reader import chunks, read_lines  # noqa: E402

SMALL_CALLS = 5
SAVED_MODEL_BATCH = 32
Interface = Generator[Callable[[list], object], None, None]


def run(command: str, *flags: object) -> None:
    """The command may cache its bytecode, as an installed one has."""
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    line = [sys.executable, "-m", f"xendec_tf.{command}", *map(str, flags)]
    done = subprocess.run(line, cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def lines_command(work: Path, model: str) -> Interface:
    def translate(lines: list[str]) -> None:
        (work / "lines.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        run("translate", model, "--input", work / "lines.txt")

    yield translate


def catalogue_command(work: Path, model: str, memory: Path) -> Interface:
    def translate(entries: list[polib.POEntry]) -> None:
        next_version.template(entries).save(str(work / "new.pot"))
        run("translate", model, "--input", work / "new.pot", "--output", work / "new.po", "--memory", memory)

    yield translate


def in_python(export: Path) -> Interface:
    yield Translator.load(export).translate


def server(export: Path) -> Interface:
    with load_server.serving(export) as served, requests.Session() as session:
        session.trust_env = False  # no proxy
        url, (source, target) = f"http://127.0.0.1:{served.port}/translate", served.direction
        yield lambda lines: session.post(url, json={"q": lines, "source": source, "target": target}).raise_for_status()


def saved_model(export: Path) -> Interface:
    cli.import_tensorflow()
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    model = tf.saved_model.load(str(export / "1"))
    call = model.signatures["serving_default"]
    yield lambda lines: [call(text=tf.constant(x)) for x in chunks(sorted(lines, key=len), SAVED_MODEL_BATCH)]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def row(name: str, interface: Interface, inputs: list, stays: bool) -> str:
    """An interface that `stays` is started once, and its start includes a first answer. A command starts each time."""
    with contextlib.closing(interface):
        started = time.perf_counter()
        translate = next(interface)
        translate(inputs[:1])
        start = f"{time.perf_counter() - started:.1f} s" if stays else ""
        small = [seconds(translate, [x]) for x in inputs[1 : 1 + (SMALL_CALLS if stays else 1)]]
        large = seconds(translate, inputs)
    return f"| {name} | {start} | {sum(small) / len(small):.2f} s | {large:.1f} s | {len(inputs) / large:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = functools.partial(parser.add_argument, type=lambda name: Path(name).resolve())
    add("run_dir")
    add("sentences", help="one a line")
    add("old", help="a folder with a project's finished .po files, which is the memory")
    add("new", help="a folder with those of a later version")
    add("--work_dir", required=True, help="keeps the run's exports for the next time")
    parser.add_argument("--large", type=int, default=500, help="sentences or entries")
    flags = parser.parse_args()

    work, fast, graph = flags.work_dir, flags.work_dir / "ctranslate2", flags.work_dir / "saved_model"
    for folder, options in ((fast, ["--format=ctranslate2", "--quantization=int8"]), (graph, [])):
        if not folder.exists():
            run("export", "--run_dir", flags.run_dir, "--output_dir", folder, *options)
    lines = list(itertools.islice(filter(None, read_lines(flags.sentences)), flags.large))
    random.Random(0).shuffle(lines)  # a text starts with its headline
    old, new = next_version.entries(flags.old), next_version.entries(flags.new)
    entries = [entry for source, entry in new.items() if source not in old]
    entries = random.Random(0).sample(entries, min(flags.large, len(entries)))

    print(f"| Interface | Start | One | {flags.large:,} | A second |\n|---|---|---|---|---|")
    export = f"--export_dir={fast}"
    for name, interface, inputs, stays in (
        ("`translate`, lines", lines_command(work, export), lines, False),
        ("`translate`, a catalogue with a memory", catalogue_command(work, export, flags.old), entries, False),
        ("`Translator`", in_python(fast), lines, True),
        ("`serve`", server(fast), lines, True),
        ("`translate`, from a run folder", lines_command(work, f"--run_dir={flags.run_dir}"), lines, False),
        ("The bare SavedModel", saved_model(graph), lines, True),
    ):
        print(row(name, interface, inputs, stays), flush=True)


if __name__ == "__main__":
    main()
