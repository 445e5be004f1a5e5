"""What a plan is made from: how much text there is, how fast the machine is, and how long each stage would take."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xendec_tf.autobuild.settings import Settings
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.raw_corpus import FileGroup, held_out_size
from xendec_tf.layers.config import Model
from xendec_tf.layers.transformer import parameter_count
from xendec_tf.objectives.plain import Plain
from xendec_tf.text.reader import chunks
from xendec_tf.text.vocabulary import cores
from xendec_tf.training import cost, hardware
from xendec_tf.training.chief import VALIDATED_LINES

_BLOCK_LINES = 20_000
_PROBE_SECONDS = 0.25
_GENERAL_LENGTH = 64  # the pieces that a replayed sentence may have
_GENERAL_PIECES = 32  # and those that it has on average


class Amount(NamedTuple):
    lines: int = 0
    pieces: int = 0  # on one side


class CorpusStatistics(NamedTuple):
    pairs: Amount
    mono: Amount
    source_mono: Amount
    dev: Amount
    test: Amount
    length: int  # in pieces, that `Planner.fitting_share` of the pairs stay within
    characters: int  # different ones, in the pairs
    source_ratio: float = 1.0  # the pairs' source pieces for each target piece


def count_files(settings: Settings) -> CorpusStatistics:
    """Estimates pieces from bytes. It reads every file once, and so finds a faulty one before the slow work starts."""
    inputs, bytes_per_piece = settings.config.inputs, settings.costs.bytes_per_piece
    characters = set[str]()
    lengths = collections.Counter[int]()

    def count(groups: Iterable[FileGroup], skip_invalid: bool) -> Amount:
        lines = pieces = 0
        for block in chunks((row for group in groups for row in group.rows(skip_invalid)), _BLOCK_LINES):
            sample = block[::16] if len(block) == _BLOCK_LINES else block
            sizes = 1 + np.array([[len((x or "").encode()) for x in row] for row in sample]) / bytes_per_piece
            lines += len(block)
            pieces += round(len(block) * sizes.mean())
            if groups is inputs.train:
                characters.update("".join([side for row in block for side in row if side]))
                lengths.update(map(round, sizes.max(1)))
        return Amount(lines, pieces)

    data = settings.base.data
    pairs = count(inputs.train, data.skip_invalid)
    held_out = Amount(held := held_out_size(pairs.lines), held * pairs.pieces // max(1, pairs.lines))
    dev, test = (count(inputs.sets[name], False) if name in inputs.sets else held_out for name in ("dev", "test"))
    texts = [[own for code, own in inputs.mono.items() if (code == data.source_lang) == side] for side in (False, True)]
    mono, source_mono = (count(groups, data.skip_invalid) for groups in texts)
    if data.is_multilingual and dev.lines > VALIDATED_LINES:
        dev = Amount(VALIDATED_LINES, dev.pieces * VALIDATED_LINES // dev.lines)
    length = _covering(np.bincount(list(lengths), list(lengths.values()), 1), settings)
    return CorpusStatistics(pairs, mono, source_mono, dev, test, length, len(characters))


def count_prepared(corpus: Corpus, estimated: CorpusStatistics, settings: Settings) -> CorpusStatistics:
    """With the training text as cleaning left it, and in real pieces."""

    def count(kind: str) -> Amount:
        _, entry = corpus.entry(kind)  # its `kept` counts sentences, and copies with terms
        return Amount(entry["read"] - sum(entry["dropped"].values()), int(corpus.part(kind).target.offsets[-1]))

    length = max(_covering(side.histogram, settings) for side in corpus.part("parallel"))
    mono = count("mono") if estimated.mono.lines else Amount()
    sources, targets = (int(side.offsets[-1]) for side in corpus.part("parallel"))
    return estimated._replace(pairs=count("parallel"), mono=mono, length=length, source_ratio=sources / targets)


def _covering(histogram: np.ndarray, settings: Settings) -> int:
    return int(np.searchsorted(np.cumsum(histogram), settings.rules.fitting_share * histogram.sum()))


class Speed(NamedTuple):
    name: str
    flops: float  # of a matrix product in training, over all replicas
    search_flops: float  # in float32, on one device
    slowness: float = 1.0  # of Python, against the reference machine
    gpu: bool = False


def measure_speed(settings: Settings, replicas: int | None = None, workers: int = 1) -> Speed:
    """`replicas` are this machine's, unless given."""
    gpu = hardware.has_gpu()
    dtype = hardware.compute_dtype(settings.base.hardware)
    gpus = replicas or len(tf.config.list_physical_devices("GPU"))
    devices = gpus if gpu else workers  # several replicas on a CPU share its cores
    flops = {each: _flops(each, gpu) for each in {dtype, tf.float32}}
    words = [str(number) for number in range(20_000)]
    turns = len(words) * _calls_per_second(lambda: {x: len(x.upper()) for x in words})
    slowness = settings.costs.reference[1] / turns
    device = "GPU" if gpu else f"{cores()} CPU cores" if cores() > 1 else "1 CPU core"
    name = f"{devices} x {device}" if devices > 1 else device
    return Speed(f"{name}, in {dtype.name}", flops[dtype] * devices, flops[tf.float32], slowness, gpu)


def _flops(dtype: tf.DType, gpu: bool) -> float:
    """Of a feed-forward layer's product. Reading a result waits for a GPU."""
    rows, inner, columns = (8192, 1024, 4096) if gpu else (2048, 256, 1024)
    left, right = tf.ones([rows, inner], dtype), tf.ones([inner, columns], dtype)
    return 2 * rows * inner * columns * _calls_per_second(lambda: tf.matmul(left, right)[0, 0].numpy())


def _calls_per_second(work: Callable[[], object]) -> float:
    work()  # builds the kernel
    started = time.perf_counter()
    calls = 0
    while (seconds := time.perf_counter() - started) < _PROBE_SECONDS or not calls:
        work()
        calls += 1
    return calls / seconds


def preparing_seconds(text: CorpusStatistics, settings: Settings) -> float:
    """From the start of the command, on the reference machine."""
    pair, sampled, mono = settings.costs.preparing
    pair += sampled * min(1, settings.base.data.vocab_sample / max(1, text.pairs.lines))
    return settings.costs.starting + pair * text.pairs.pieces + mono * (text.mono.pieces + text.source_mono.pieces)


class Situation(NamedTuple):
    settings: Settings
    text: CorpusStatistics
    speed: Speed
    seconds: float | None  # left once the corpus is prepared
    vocab_size: int | None = None  # where that is settled


class Estimate:
    """The vocabulary, batch, updates and times of one model in a situation."""

    def __init__(self, situation: Situation, model: Model, largest_vocabulary: float) -> None:
        self.settings, self.text, self.speed, self.seconds, vocab_size = situation
        self.model = model
        self.rules, costs, origin = self.settings.rules, self.settings.costs, self.settings.config.origin
        rules, text, speed = self.rules, self.text, self.speed
        self.adapting = origin is not None
        self.public = origin.origin if origin else None  # the public model that the adapted one is, or comes from
        training_share, self._search_share = costs.public_efficiency if self.public else costs.efficiency
        self.text_pieces = max(1, text.pairs.pieces + text.mono.pieces)  # all that can be learnt from

        wanted = min(rules.vocabulary_factor * math.sqrt(2 * text.pairs.pieces), largest_vocabulary)
        # A script of thousands of characters needs a piece for each, before any is joined.
        self.vocab_size = vocab_size or int(round(max(wanted, rules.least_vocabulary + text.characters), -2))
        base = self.settings.base
        config = self.settings.config
        self.replays = bool(config.refines_public and config.reads_english and rules.replay)
        length = max(text.length, _GENERAL_LENGTH * self.replays)
        self.row_length = min((x for x in rules.row_lengths if x >= length), default=base.data.max_length)
        one_pass = {"Training.objective": Plain(), "Batching.row_length": self.row_length}
        experiment = dataclasses.replace(base, model=model).replace(one_pass | {"Data.vocab_size": self.vocab_size})
        update = cost.UpdateCost(experiment, tf.float32)
        self.parameters = update.parameters

        # To export and test. A public model's int8 export searches about as fast as its run does greedily.
        targets = len({target for _, target in config.directions})
        testing = self.scoring_seconds(text.test, 1 if self.public else base.decoding.beam_size)
        self.closing_seconds = costs.closing * targets * speed.slowness + (2 if self.adapting else 1) * testing

        seconds = 3600 * rules.untimed_hours if self.seconds is None else self.seconds - self.closing_seconds
        position_seconds = update.flops(1) / self.row_length / (training_share * speed.flops)
        # Until a public model can overfit, its last checkpoint is its best. To choose takes three validations.
        may_overfit = seconds / position_seconds > rules.public_validation_passes * text.pairs.pieces
        affordable = 3 * self.scoring_seconds(text.dev, 1) <= rules.public_scoring_share * seconds
        self.validates = not self.public or self.seconds is None or (may_overfit and affordable)
        if self.public and self.validates:  # at the start and at the end, and it is so large that this counts
            seconds -= 2 * self.scoring_seconds(text.dev, 1)
        seconds = max(1.0, (seconds - costs.tracing * speed.slowness) * (1 - rules.validation_share))
        positions = min(seconds / position_seconds, rules.untimed_passes * self.text_pieces)
        least, most = rules.batch_range
        least = rules.public_batch if self.public else least
        batch = max(least, min(positions / rules.wanted_updates, most, self.text_pieces // 8))
        self.batch = 2 ** round(math.log2(batch))  # positions an update
        self.update_seconds = costs.update * speed.slowness + self.batch * position_seconds
        if speed.gpu:  # where a small model's time goes to launching kernels. These batches are one micro-batch
            self.update_seconds += update.kernels * cost.KERNEL_SECONDS
        self.updates = max(1.0, seconds / self.update_seconds)  # in all the time for training
        if self.seconds is None:
            self.updates = min(self.updates, max(positions / self.batch, rules.backtranslation_needs[1]))
        self.pieces = self.updates * self.batch * (1 - costs.padding)

    @property
    def replayed_lines(self) -> int:
        """To translate one takes about as long as to train on it, so each is read several times."""
        read = self.rules.replay * self.pieces / _GENERAL_PIECES
        return max(self.rules.least_replayed, round(read / self.rules.replay_passes)) if self.replays else 0

    def search_seconds(self, text: Amount, beam_size: int) -> float:
        """The encoder runs once, and the decoder for each beam."""
        deeper = dataclasses.replace(self.model, encoder_layers=self.model.depths[0] + 1)
        encoder = self.model.depths[0] * (parameter_count(deeper, self.vocab_size) - self.parameters)
        products = 2 * (beam_size * self.parameters - (beam_size - 1) * encoder)
        return text.pieces * products / (self._search_share * self.speed.search_flops)

    def scoring_seconds(self, text: Amount, beam_size: int) -> float:
        """To translate and score."""
        return self.search_seconds(text, beam_size) + text.pieces * self.settings.costs.scoring * self.speed.slowness
