"""How long things take. The plan needs these only roughly: each stage goes by the clock."""

import dataclasses
import math

from xendec_tf.pipeline.census import Amount, Census

# Seconds on the reference machine. They are mostly Python's, and so follow `Speed.slowness`.
STARTING = 6.0  # importing TensorFlow, and measuring
SAMPLE_PAIRS = 100_000  # that the cleaner and the vocabulary learn from
SAMPLING_A_PIECE, PREPARING_A_PIECE, PREPARING_A_MONO_PIECE = 2e-5, 1.5e-5, 7e-6
TRACING_A_STAGE = 10.0  # its step and its search
CLOSING = 8.0  # tracing and writing the export, and tracing the report's search
SCORING_A_PIECE = 1e-4

# The share of the measured speed of matrix products that a whole update, and a search, reach.
TRAINING_EFFICIENCY, SEARCH_EFFICIENCY = 0.5, 0.25
UPDATE_SECONDS = 0.01  # whatever its size
PADDING = 0.1


@dataclasses.dataclass(frozen=True)
class Speed:
    name: str
    flops: float  # of a matrix product in training, over all replicas
    search_flops: float  # in float32, on one device
    python_rate: float  # turns a second of a small loop
    replicas: int = 1
    gpu: bool = False

    @property
    def slowness(self) -> float:
        return REFERENCE.python_rate / self.python_rate


REFERENCE = Speed("2 CPU cores, in float32", 150e9, 150e9, 10e6)


@dataclasses.dataclass(frozen=True)
class Dimensions:
    encoder_layers: int
    decoder_layers: int
    width: int
    ffn_width: int
    heads: int

    def parameters(self, vocab_size: int) -> int:
        """Those in matrices."""
        return self.encoder_layers * self._layer(1) + self.decoder_parameters(vocab_size)

    def decoder_parameters(self, vocab_size: int) -> int:
        return self.decoder_layers * self._layer(2) + vocab_size * self.width

    def _layer(self, attentions: int) -> int:
        return self.width * (4 * attentions * self.width + 2 * self.ffn_width)


def position_seconds(model: Dimensions, vocab_size: int, speed: Speed) -> float:
    """To train on one target position and one source position."""
    return 6 * model.parameters(vocab_size) / (TRAINING_EFFICIENCY * speed.flops)


def search_seconds(text: Amount, model: Dimensions, vocab_size: int, beam_size: int, speed: Speed) -> float:
    products = 2 * (model.parameters(vocab_size) + (beam_size - 1) * model.decoder_parameters(vocab_size))
    return text.pieces * products / (SEARCH_EFFICIENCY * speed.search_flops)


def scoring_seconds(text: Amount, model: Dimensions, vocab_size: int, beam_size: int, speed: Speed) -> float:
    """To translate and score."""
    return search_seconds(text, model, vocab_size, beam_size, speed) + text.pieces * SCORING_A_PIECE * speed.slowness


def preparing_seconds(census: Census) -> float:
    """From the start of the command, on the reference machine."""
    pairs, mono = census.pairs, census.mono.pieces + census.source_mono.pieces
    a_piece = PREPARING_A_PIECE + SAMPLING_A_PIECE * min(1, SAMPLE_PAIRS / max(1, pairs.lines))
    return STARTING + a_piece * pairs.pieces + PREPARING_A_MONO_PIECE * mono


def closing_seconds(census: Census, model: Dimensions, vocab_size: int, beam_size: int, speed: Speed) -> float:
    return CLOSING * speed.slowness + scoring_seconds(census.test, model, vocab_size, beam_size, speed)


def power_of_two(number: float, least: int, most: int) -> int:
    """The nearest, within bounds that are such powers."""
    return 2 ** round(math.log2(min(max(number, least), max(least, most))))
