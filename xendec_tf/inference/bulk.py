"""Back-translates text of any size into a table of (machine-made source, real target)."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import files, progress
from xendec_tf.core.decoding import Decoding, Sampling
from xendec_tf.core.errors import UserError
from xendec_tf.inference.api import Translator
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.reader import chunks, normalise, raw_lines

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Job:
    """Work goes in blocks of lines. Shards and restarts keep the blocks whole, and so give the very same bytes."""

    inputs: Sequence[Path]
    output: Path
    sampling: Sampling | None = None
    shard: int = 0
    shards: int = 1
    block_lines: int = 2000
    skip_invalid: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.shard < self.shards or self.block_lines < 1:
            raise UserError("--shard counts from 0 and must be below --shards, and --block_lines must be above 0")
        for path in self.inputs:
            if not path.is_file():
                raise UserError(f"no such file: {path}")
        if self.output.suffix == ".gz" or not self.output.parent.is_dir():
            raise UserError(f"cannot write {self.output}: name an uncompressed .tsv file in a folder that exists")

    def lines(self) -> Iterator[str]:
        """A line that is not text becomes a blank one."""
        return (normalise(line or "") for path in self.inputs for line in raw_lines(path, self.skip_invalid))


def backtranslate(job: Job, run: Run, checkpoint: str) -> int:
    """Writes, or goes on writing, the job's shard. Returns its number of lines."""
    network, digest, total = run.network(checkpoint), hashlib.sha256(), 0
    for line in job.lines():
        digest.update(line.encode() + b"\n")
        total += 1
    blocks = -(-total // job.block_lines)
    first, end = (min(total, k * blocks // job.shards * job.block_lines) for k in (job.shard, job.shard + 1))
    request = {
        "input": digest.hexdigest(),
        "weights": hashlib.sha256(network.output_table.numpy().tobytes()).hexdigest(),
        "search": repr((dataclasses.replace(run.decoding, batch_tokens=Decoding.batch_tokens), job.sampling)),
        "lines": [first, end, job.block_lines],
    }
    record, partial = (job.output.with_name(job.output.name + suffix) for suffix in (".json", ".partial"))
    with files.locked(job.output.with_name(f".{job.output.name}.lock"), f"another process is writing {job.output}"):
        state = _state(job.output, record, partial, request)
        if job.output.exists():
            return end - first
        translator = Translator(run, network)
        with (
            partial.open("ab") as file,
            progress.bar("back-translating", total=end - first, initial=state["lines"], unit=" lines") as bar,
        ):
            file.truncate(state["bytes"])
            for block in chunks(itertools.islice(job.lines(), first + state["lines"], end), job.block_lines):
                number = first + state["lines"] + 1
                if job.sampling:
                    drawn = translator.sample(block, first_line=number, **dataclasses.asdict(job.sampling))
                    made = [hypothesis.text for hypothesis in drawn]
                else:
                    made = translator.translate(block, first_line=number)
                state["bytes"] += file.write("".join(f"{x}\t{y}\n" for x, y in zip(made, block, strict=True)).encode())
                state["lines"] += len(block)
                file.flush()
                os.fsync(file.fileno())
                files.write_json(record, state)
                bar.update(len(block))
        files.write_json(record, state)
        partial.rename(job.output)
    return end - first


def _state(output: Path, record: Path, partial: Path, request: dict[str, Any]) -> dict[str, Any]:
    fresh = {"format": FORMAT, "request": request, "lines": 0, "bytes": 0}
    if not output.exists() and not (partial.exists() and record.exists()):
        return fresh
    state = files.read_json(record, FORMAT) if record.exists() else {}
    if state.get("request") != request:
        existing = output if output.exists() else partial
        raise UserError(f"{existing} comes from other input, weights or settings; remove it, or name another --output")
    return state if output.exists() or partial.stat().st_size >= state["bytes"] else fresh
