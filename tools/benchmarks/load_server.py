"""Measure `serve` on 127.0.0.1, and check every answer against `Translator`. Needs an idle machine.

`speed` compares it with `translate` on a file. `soak` overloads it, with broken requests and a change of version.
`curve` gives the speed of `Translator` alone by the sentences in a call. `fair` times one pair beside a busy one.
`stress` times a short request beside huge ones and stalled clients, and watches the server's memory.
`memory` times loading translation memories of synthetic pairs, and what they add to a call of `Translator`.
Each prints one JSON object, and fails if an answer differs. In int8, rounding makes a few differ from batch to batch.
"""

import argparse
import asyncio
import collections
import concurrent.futures
import contextlib
import itertools
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from xendec_tf.inference.translate_file import TranslateJob, translate_lines  # noqa: E402
from xendec_tf.inference.translator import Translator, locate  # noqa: E402
from xendec_tf.storage.export_folder import Export  # noqa: E402
from xendec_tf.text.reader import chunks  # noqa: E402
from xendec_tf.text.vocabulary import cores  # noqa: E402

LONE_REQUESTS = 100
HEAD = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
MAX_OPEN = 900  # connections of the soak
SHORT = "The cat sees the dog."
MAX_SHORT_SECONDS = 2
CAP_BYTES = 2 * 10**9  # that a stressed server may add to its memory before it is ended


class Server(NamedTuple):
    process: psutil.Process
    port: int
    direction: tuple[str, str]

    def request(self, text: str | list[str], fault: str = "") -> bytes:
        source, target = self.direction
        body = json.dumps({"q": text, "source": source, "target": target}, separators=(",", ":")).encode()
        if fault == "broken JSON":
            body = body[:-5]
        return HEAD % len(body) + (body[:-5] if fault == "dropped while sending" else body)


class Connection:
    """A minimal HTTP client, since it shares the cores with the server."""

    def __init__(self, server: Server, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.server = server
        self.reader = reader
        self.writer = writer

    @classmethod
    async def open(cls, server: Server) -> "Connection":
        return cls(server, *await asyncio.open_connection("127.0.0.1", server.port))

    def send(self, text: str, fault: str = "") -> None:
        self.writer.write(self.server.request(text, fault))

    async def receive(self) -> tuple[int, str | None]:
        """The status, and the translation if there is one."""
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        status = int(head.split()[1])
        return status, json.loads(body)["translatedText"] if status == 200 else None


def direction_of(export: Path) -> tuple[str, str]:
    return Export.open(locate(export)).directions[0]


@contextlib.contextmanager
def serving(*exports: Path) -> Iterator[Server]:
    line = [sys.executable, "-m", "xendec_tf.serve", "--export_dir", *map(str, exports), "--port=0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, cwd=ROOT, text=True) as process:
        assert process.stderr
        try:
            first = process.stderr.readline()
            if not first.startswith("Serving"):
                sys.exit(first)
            yield Server(psutil.Process(process.pid), int(first.rpartition(":")[2]), direction_of(exports[0]))
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


async def closed_loop(server: Server, lines: list[str], clients: int) -> list[tuple[str, str | None, float]]:
    """Each client sends its next line when it has its answer. Gives each line, its translation and its seconds."""
    waiting = iter(lines)
    results = []

    async def client() -> None:
        connection = await Connection.open(server)
        for line in waiting:
            start = time.perf_counter()
            connection.send(line)
            status, translation = await connection.receive()
            results.append((line, translation, time.perf_counter() - start))
            if status == 429:
                await asyncio.sleep(1)
        connection.writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return results


def milliseconds(seconds: Any) -> dict[str, float]:
    median, high = np.percentile(seconds, [50, 99]) * 1000
    return {"median": round(median, 2), "99th_percentile": round(high, 2)}


def speed(flags: argparse.Namespace, lines: list[str]) -> dict[str, Any]:
    """Neither side's start-up counts. The two take turns, and the median turn is reported."""
    translator = Translator.load(flags.export_dir)
    expected = dict(zip(lines, translator.translate(lines), strict=True))
    turns = []
    results = []
    with serving(flags.export_dir) as server:
        for _ in range(flags.turns):
            start = time.perf_counter()
            count = sum(x.count("\n") for x in translate_lines(TranslateJob(flags.input), lambda: translator))
            middle = time.perf_counter()
            own_time = time.process_time()
            results += asyncio.run(closed_loop(server, lines, flags.clients))
            clients_share = (time.process_time() - own_time) / (time.perf_counter() - middle)
            turns.append((count / (middle - start), len(lines) / (time.perf_counter() - middle)))
        lone = asyncio.run(closed_loop(server, lines[:LONE_REQUESTS], 1))
    direct = []
    for line, _, _ in lone:
        start = time.perf_counter()
        translator.translate([line])
        direct.append(time.perf_counter() - start)
    lone_seconds = [seconds for _, _, seconds in lone]
    return {
        "file_sentences_a_second": round(np.median([file for file, _ in turns])),
        "served_sentences_a_second": round(np.median([served for _, served in turns])),
        "served_over_file": round(np.median([served / file for file, served in turns]), 2),
        "cores_that_the_clients_took": round(clients_share, 3),
        "ms_with_all_clients": milliseconds([seconds for _, _, seconds in results]),
        "ms_alone": milliseconds(lone_seconds),
        "ms_added_to_a_lone_request": milliseconds(np.subtract(lone_seconds, direct)),
        "wrong": sum(translation != expected[line] for line, translation, _ in results + lone),
    }


def curve(flags: argparse.Namespace, lines: list[str]) -> dict[str, Any]:
    """With no server, each core calls `Translator` on so many lines at a time: the most that a server could reach."""
    translator = Translator.load(flags.export_dir)
    translator.translate(lines[:LONE_REQUESTS])
    report = {}
    for size in (flags.clients // cores(), 32, 128):
        start = time.perf_counter()
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            list(pool.map(translator.translate, chunks(lines, size)))
        report[f"{size} in a call"] = round(len(lines) / (time.perf_counter() - start))
    start = time.perf_counter()
    translator.translate(lines)
    return {"sentences_a_second": report | {"all": round(len(lines) / (time.perf_counter() - start))}, "wrong": 0}


def fair(flags: argparse.Namespace, lines: list[str]) -> dict[str, Any]:
    """One client of --other_export, alone and then while --clients keep the first export busy."""

    async def beside_load(busy: Server, quiet: Server) -> list[tuple[str, str | None, float]]:
        load = asyncio.ensure_future(closed_loop(busy, lines * 10_000, flags.clients))
        await asyncio.sleep(1)
        found = await closed_loop(quiet, lines[:20], 1)
        load.cancel()
        return found

    with serving(flags.export_dir, flags.other_export) as server:
        quiet = server._replace(direction=direction_of(flags.other_export))
        alone = asyncio.run(closed_loop(quiet, lines[:20], 1))
        loaded = asyncio.run(beside_load(server, quiet))
    return {
        "ms_alone": milliseconds([seconds for _, _, seconds in alone]),
        "ms_beside_the_busy_pair": milliseconds([seconds for _, _, seconds in loaded]),
        "wrong": sum(a[1] != b[1] for a, b in zip(alone, loaded, strict=True)),
    }


class Soak:
    """Requests arrive at a fixed rate, whether or not the earlier ones were answered."""

    def __init__(self, server: Server, expected: list[dict[str, str]]) -> None:
        self.server = server
        self.old, self.new = expected
        self.counts: collections.Counter[str] = collections.Counter()
        self.idle: collections.deque[Connection] = collections.deque()
        self.refusal_seconds: list[float] = []

    async def request(self, line: str, fault: str) -> None:
        start = time.perf_counter()
        while self.idle and self.idle[-1].reader.at_eof():  # the server closes idle connections
            self.idle.pop().writer.close()
        connection = self.idle.pop() if self.idle else await Connection.open(self.server)
        connection.send(line, fault)
        if fault.startswith("dropped"):
            connection.writer.close()
            self.counts[fault] += 1
            return
        try:
            status, translation = await connection.receive()
        except (asyncio.IncompleteReadError, ConnectionError):
            self.counts["unanswered"] += 1
            return
        self.idle.append(connection)
        self.counts[str(status)] += 1
        if status == 429:
            self.refusal_seconds.append(time.perf_counter() - start)
        if status not in ((400,) if fault else (200, 429)):
            self.counts["wrong"] += 1
        elif status == 200 and translation != self.old[line]:
            self.counts["from the new version" if translation == self.new[line] else "wrong"] += 1

    async def run(self, rate: float, seconds: float) -> None:
        draws = random.Random(0)
        faults = ["", "broken JSON", "dropped while sending", "dropped while waiting"]
        start = time.perf_counter()
        pending: set[asyncio.Task[None]] = set()
        for sent, line in enumerate(itertools.islice(itertools.cycle(self.old), int(rate * seconds))):
            if (early := start + sent / rate - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.005))
            if len(pending) >= MAX_OPEN:
                await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            task = asyncio.create_task(self.request(line, *draws.choices(faults, [94, 2, 2, 2])))
            pending.add(task)
            task.add_done_callback(pending.discard)
        await asyncio.gather(*pending)
        while self.idle:
            self.idle.pop().writer.close()


def soak(flags: argparse.Namespace, lines: list[str]) -> dict[str, Any]:
    """Ten periods, with the server's memory after each. The next version arrives in the fourth."""
    flags.seconds = flags.seconds or 300
    translators = [Translator.load(folder) for folder in (flags.export_dir, flags.next_version or flags.export_dir)]
    expected = [dict(zip(lines, translator.translate(lines), strict=True)) for translator in translators]
    with tempfile.TemporaryDirectory() as name:
        export = Path(name)
        shutil.copytree(locate(flags.export_dir), export / "1")
        shutil.copytree(locate(flags.next_version or flags.export_dir), export / "next")
        with serving(export) as server:
            start = time.perf_counter()
            asyncio.run(closed_loop(server, lines, 128))
            capacity = len(lines) / (time.perf_counter() - start)
            load = Soak(server, expected)
            megabytes = []
            start = time.perf_counter()
            for period in range(10):
                if period == 3:
                    (export / "next").rename(export / "2")
                asyncio.run(load.run(2 * capacity, flags.seconds / 10))
                megabytes.append(round(server.process.memory_info().rss / 1e6))
            seconds = time.perf_counter() - start
    return {
        "capacity_a_second": round(capacity),
        "offered_a_second": round(2 * capacity * flags.seconds / seconds),
        "seconds": round(seconds),
        "answers": dict(sorted(load.counts.items())),
        "ms_to_refuse": milliseconds(load.refusal_seconds or [0]),
        "resident_megabytes": megabytes,
        "wrong": load.counts["wrong"] + load.counts["unanswered"],
    }


async def beside(server: Server, clients: int, request: bytes, seconds: float) -> dict[str, Any]:
    """Each client sends `request`, and leaves after `seconds`. Meanwhile one more sends short requests."""
    level = peak = server.process.memory_info().rss
    answers = []

    async def client() -> None:
        connection = await Connection.open(server)
        connection.writer.write(request)
        await asyncio.sleep(seconds)
        connection.writer.transport.abort()

    load = asyncio.gather(*(client() for _ in range(clients)))
    while not load.done():
        answers += await asyncio.wait_for(closed_loop(server, [SHORT], 1), 60)
        peak = max(peak, server.process.memory_info().rss)
        if peak > level + CAP_BYTES:
            server.process.kill()
        await asyncio.sleep(0.25)
    left = time.perf_counter()
    while server.process.cpu_percent(0.5) > 10 and time.perf_counter() < left + 60:
        await asyncio.sleep(0)  # so that the connections close
    resting = time.perf_counter() - left
    await asyncio.sleep(3)
    return {
        "slowest_short_request_seconds": round(max(taken for _, _, taken in answers), 2),
        "short_requests_refused": sum(translation is None for _, translation, _ in answers),
        "seconds_to_rest_after_the_clients_left": round(resting, 1),
        "megabytes_before_peak_after": [round(x / 1e6) for x in (level, peak, server.process.memory_info().rss)],
    }


def stress(flags: argparse.Namespace, lines: list[str]) -> dict[str, Any]:
    """One server meets each load in turn. A short request that is refused or slow counts as wrong."""
    text = " ".join(itertools.islice(itertools.cycle(lines), 100_000)).encode("ascii", "ignore").decode()
    with serving(flags.export_dir) as server:
        loads = {
            "one string of 500 kB": (1, server.request(text[:500_000])),
            "two strings of 500 kB": (2, server.request(text[:500_000])),
            "340,000 empty strings": (1, server.request([""] * 340_000)),
            "1,000 silent connections": (1000, b""),
            "900 unfinished bodies of 1 MB": (900, server.request(text[:1_000_000], "dropped while sending")),
        }
        report = {name: asyncio.run(beside(server, *load, flags.seconds or 10)) for name, load in loads.items()}
    slow = [x["slowest_short_request_seconds"] > MAX_SHORT_SECONDS for x in report.values()]
    return report | {"wrong": sum(slow) + sum(x["short_requests_refused"] for x in report.values())}


def memory(flags: argparse.Namespace, lines: list[str]) -> dict[str, Any]:
    """No line is in the memory, so each takes a look-up and a search."""
    expected = Translator.load(flags.export_dir).translate(lines[:LONE_REQUESTS])
    report: dict[str, Any] = {"wrong": 0}
    for pairs in (0, 100_000, 1_000_000):
        translator = Translator.load(flags.export_dir)
        rows = (f"The sentence with the number {n}.\tDer Satz mit der Nummer {n}.\n" for n in range(pairs))
        with tempfile.NamedTemporaryFile("w", suffix=".tsv") as file:
            file.writelines(rows)
            file.flush()
            start = time.perf_counter()
            if pairs:
                translator.use_memory(file.name)
            loading = time.perf_counter() - start
        calls = []
        for line, translation in zip(lines, expected, strict=False):
            start = time.perf_counter()
            report["wrong"] += translator.translate([line]) != [translation]
            calls.append(time.perf_counter() - start)
        report[f"{pairs} pairs"] = {"seconds_to_load": round(loading, 2), "ms_a_call": milliseconds(calls)}
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    tests = {test.__name__: test for test in (speed, curve, fair, soak, stress, memory)}
    add("test", choices=tests)
    add("--export_dir", type=lambda name: Path(name).resolve(), required=True)
    add("--input", type=Path, required=True, help="a few thousand sentences, one a line")
    add("--clients", type=int, default=16, help="of speed, curve and fair")
    add("--other_export", type=lambda name: Path(name).resolve(), help="of fair: an export of another pair")
    add("--turns", type=int, default=5, help="of speed")
    add("--seconds", type=float, help="of soak (default: 300), or of each load of stress (10)")
    add("--next_version", type=Path, help="of soak: another export of the same languages (default: the same one)")
    flags = parser.parse_args()
    lines = [line for line in flags.input.read_text(encoding="utf-8").split("\n") if line]
    report = tests[flags.test](flags, lines)
    print(json.dumps(report, indent=1))
    return 1 if report["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
