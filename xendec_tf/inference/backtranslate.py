"""Back-translates text of any size into a table of (machine-made source, real target)."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from xendec_tf import formats
from xendec_tf.core import devices, files, progress, settings_diff
from xendec_tf.core.decoding_config import Decoding, Sampling
from xendec_tf.core.errors import DamagedError, UserError
from xendec_tf.inference.engine import Candidate, decoding_of
from xendec_tf.inference.tensorflow_engines import RunEngine
from xendec_tf.inference.translator import Translator
from xendec_tf.layers.transformer import Transformer, blank_network, parameter_count
from xendec_tf.storage.run_folder import REVERSE_SHARE, Run
from xendec_tf.text.reader import COMPRESSED, chunks, normalise
from xendec_tf.text.vocabulary import Ids

FORMAT = 2
_ELSEWHERE = "name another --output"
_MEMORY_SHARE = 0.5  # of a GPU, for the searches that run at once
_SHORT_LINE_PIECES = 8


@dataclasses.dataclass(frozen=True)
class Job:
    """Work goes in blocks of lines. Shards, devices and restarts keep them whole, and so give the very same bytes."""

    inputs: Sequence[Path]
    output: Path
    sampling: Sampling | None = None
    shard: int = 0
    shards: int = 1
    block_lines: int = 2000
    skip_invalid: bool = False
    batch_tokens: int | None = None  # None for what a GPU holds, and on a CPU for the run's own

    def __post_init__(self) -> None:
        if not 0 <= self.shard < self.shards or self.block_lines < 1:
            raise UserError("--shard counts from 0 and must be below --shards, and --block_lines must be above 0")
        for path in self.inputs:
            if str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
                raise UserError(f"--input needs a regular file, since it is read twice, and {path} is none")
        stream = str(self.output) == "-" or (self.output.exists() and not self.output.is_file())
        if stream or self.output.suffix in COMPRESSED or not self.output.parent.is_dir():
            raise UserError(f"cannot write {self.output}: name an uncompressed .tsv file in a folder that exists")

    @property
    def record(self) -> Path:
        """Says what is being made, and how far that has come."""
        return self.output.with_name(self.output.name + ".json")

    @property
    def partial(self) -> Path:
        return self.output.with_name(self.output.name + ".partial")


@dataclasses.dataclass(frozen=True)
class _Request:
    """All that decides the text of a shard."""

    input: str  # a checksum, as is `weights`
    weights: str
    lines: tuple[int, int, int]  # the shard's first, its end, and those of a block
    decoding: Decoding
    sampling: Sampling | None
    prefix: tuple[int, ...] = ()  # of a multilingual model's direction


@dataclasses.dataclass
class _Record:
    request: _Request
    lines: int  # that are written
    bytes: int

    def write(self, path: Path) -> None:
        files.write_json(path, {"format": FORMAT, **dataclasses.asdict(self)})


def backtranslate(job: Job, run: Run, checkpoint: str, go_on: Callable[[int], bool] = bool) -> int:
    """Writes, or goes on writing, the job's shard. Returns its number of lines.

    `go_on` gets the lines done after each block, and may end the shard there.
    """
    if run.number(REVERSE_SHARE, default=0):  # it knows both directions, so it goes back
        run = dataclasses.replace(run, source_lang=run.target_lang, target_lang=run.source_lang)
    sources = formats.find_lines([str(path) for path in job.inputs], run.source_lang)
    reads = [run.folder, *(path for source in sources for path in source.paths)]
    for path in (job.output, job.record, job.partial):
        if path.exists() and (read := files.is_among(path.stat(), reads)):
            raise UserError(f"--output would overwrite the input {read}; {_ELSEWHERE}")

    def lines() -> Iterator[str]:
        """A line that is not text becomes a blank one."""
        return (normalise(line or "") for source in sources for line in source.read(job.skip_invalid))

    with files.sole_writer(job.output.resolve()):
        earlier = _read_record(job)
        places = devices.local_devices()
        with tf.device(places[0]):
            network = run.network(checkpoint)
        digest = hashlib.sha256()
        total = 0
        for line in progress.bar("reading", lines(), unit=" lines", unit_scale=True, delay=5):
            digest.update(line.encode() + b"\n")
            total += 1
        blocks = -(-total // job.block_lines)
        first, end = (min(total, k * blocks // job.shards * job.block_lines) for k in (job.shard, job.shard + 1))
        weights = hashlib.sha256(network.output_table.numpy().tobytes()).hexdigest()
        decoding = dataclasses.replace(run.decoding, batch_tokens=Decoding.batch_tokens)  # which changes no text
        prefix = tuple(run.vocabulary.prefix) if run.vocabulary.prefixes else ()
        request = _Request(digest.hexdigest(), weights, (first, end, job.block_lines), decoding, job.sampling, prefix)
        record = _resume(job, earlier, request)
        if not job.output.exists():
            decoding = dataclasses.replace(run.decoding, batch_tokens=job.batch_tokens or _batch_tokens(run))
            translators = _translators(dataclasses.replace(run, decoding=decoding), network, places)
            _write(job, translators, itertools.islice(lines(), first + record.lines, end), record, go_on)
    return record.lines


def _batch_tokens(run: Run) -> int:
    """An estimate of the source pieces, times the beam, that a GPU can search in one batch."""
    memory = devices.gpu_memory_bytes()
    if memory is None:
        return run.decoding.batch_tokens
    model = run.model
    # Keys and values for the longest translation, twice while they grow; and a step's several copies of the logits.
    cache = 4 * model.depths[1] * model.attention_width * run.decoding.cap(_SHORT_LINE_PIECES)
    token_bytes = 4 * (cache + 6 * run.vocabulary.size) / _SHORT_LINE_PIECES
    room = _MEMORY_SHARE * memory - 4 * parameter_count(model, run.vocabulary.size)
    return max(run.decoding.batch_tokens, int(room / RunEngine.threads / token_bytes))


class _PlacedEngine(RunEngine):
    """Searches on one device, whichever thread calls it."""

    def __init__(self, network: Transformer, run: Run, device: str) -> None:
        super().__init__([network], decoding_of(run), run.vocabulary.forces_target)
        self._device = device

    def search(self, sources: list[Ids], width: int) -> list[list[Candidate]]:
        with tf.device(self._device):
            return super().search(sources, width)

    def sample(self, sources: list[Ids], lines: list[int], rules: Sampling) -> list[list[Candidate]]:
        with tf.device(self._device):
            return super().sample(sources, lines, rules)


def _translators(run: Run, network: Transformer, places: Sequence[str]) -> list[Translator]:
    """One for each device. `network` is on the first, and the others get copies."""
    networks = [network]
    weights = network.named_weights()
    for place in places[1:]:
        with tf.device(place):
            networks.append(blank_network(run.model, run.vocabulary.size))
            for name, weight in networks[-1].named_weights().items():
                weight.assign(weights[name])
    return [Translator(run, _PlacedEngine(x, run, place)) for x, place in zip(networks, places, strict=True)]


def _table_rows(
    job: Job, translators: Sequence[Translator], blocks: Iterable[list[str]], first_line: int
) -> Generator[list[str], None, None]:
    """Each block's rows, in order. The translators take the blocks in turn, and work at the same time."""

    def pairs(number: int, block: list[str]) -> list[str]:
        translator = translators[number % len(translators)]
        line = first_line + number * job.block_lines
        if job.sampling:
            sources = [drawn.text for drawn in translator.sample(block, first_line=line, **vars(job.sampling))]
        else:
            sources = translator.translate(block, first_line=line)
        return [f"{source}\t{target}\n" for source, target in zip(sources, block, strict=True)]

    if len(translators) == 1:  # in this thread, so that Ctrl-C waits for no whole block
        yield from itertools.starmap(pairs, enumerate(blocks))
        return
    with concurrent.futures.ThreadPoolExecutor(len(translators)) as pool:
        pending = collections.deque[concurrent.futures.Future[list[str]]]()
        for number, block in enumerate(blocks):
            pending.append(pool.submit(pairs, number, block))
            if len(pending) == len(translators):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _write(
    job: Job, translators: Sequence[Translator], lines: Iterator[str], record: _Record, go_on: Callable[[int], bool]
) -> None:
    first, end, _ = record.request.lines
    record.write(job.record)  # first, since it shows whose the partial file is
    blocks = _table_rows(job, translators, chunks(lines, job.block_lines), first + record.lines + 1)
    bar = progress.bar("back-translating", total=end - first, initial=record.lines, unit=" lines", delay=5)
    with files.naming(job.partial), job.partial.open("ab") as file, contextlib.closing(blocks), bar:
        file.truncate(record.bytes)
        for rows in blocks:
            bar.update(len(rows))
            record.bytes += file.write("".join(rows).encode())
            record.lines += len(rows)
            file.flush()
            os.fsync(file.fileno())
            record.write(job.record)
            if not go_on(record.lines):
                break
    job.partial.rename(job.output)


def _read_record(job: Job) -> _Record | None:
    """The record of earlier work on this output. Refuses any file in the way that no record accounts for."""
    if not job.record.exists():
        if path := _written(job):
            raise UserError(f"{path} exists, and no {job.record.name} shows that backtranslate wrote it; {_ELSEWHERE}")
        return None
    try:
        return files.typed(files.read_json(job.record, FORMAT), _Record, job.record)
    except DamagedError:
        raise UserError(f"backtranslate keeps its progress in {job.record}, but cannot read it; {_ELSEWHERE}") from None


def _written(job: Job) -> Path | None:
    """The output, or else a partial file with anything in it."""
    if job.output.exists():
        return job.output
    return job.partial if job.partial.exists() and job.partial.stat().st_size else None


def _resume(job: Job, earlier: _Record | None, request: _Request) -> _Record:
    fresh = _Record(request, lines=0, bytes=0)
    if earlier is None or not (path := _written(job)):
        return fresh
    changes = settings_diff.between(vars(earlier.request), vars(request))
    settings_diff.refuse(changes, f"{path} comes from other input, weights or settings", f"Remove it, or {_ELSEWHERE}")
    if job.output.exists() and job.output.stat().st_size != earlier.bytes:
        raise UserError(f"{job.output} has changed since backtranslate wrote it; remove it, or {_ELSEWHERE}")
    return earlier if path.stat().st_size >= earlier.bytes else fresh
