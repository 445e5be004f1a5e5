"""The settings of beam search and of sampling."""

import dataclasses
from typing import Any, Self

from xendec_tf.core import errors
from xendec_tf.core.batch import BOS, MASK, PAD, UNKNOWN

MAX_BEAM = 256
MAX_LENGTH = 1024
QUICK_BEAM = 2


@dataclasses.dataclass(frozen=True)
class Decoding:
    beam_size: int = 4
    length_penalty: float = 0.6
    max_length: int = 256
    output_ratio: float = 2.0
    output_margin: int = 10
    batch_tokens: int = 4096
    allow_unknown: bool = False
    quick: bool = False  # the best translation is sought with a beam of 2, among an int8 export's shortlist

    def __post_init__(self) -> None:
        errors.require(self, "beam_size", 1 <= self.beam_size <= MAX_BEAM, f"1 to {MAX_BEAM}")
        errors.require(self, "length_penalty", 0 <= self.length_penalty <= 5, "0 to 5")
        errors.require(self, "max_length", 2 <= self.max_length <= MAX_LENGTH, f"2 to {MAX_LENGTH}")
        errors.require(self, "output_ratio", 0 <= self.output_ratio <= 10, "0 to 10")
        errors.require(self, "output_margin", 2 <= self.output_margin <= MAX_LENGTH, f"2 to {MAX_LENGTH}")
        errors.require_positive(self, "batch_tokens")

    def given(self, **settings: Any) -> Self:
        """With a user's settings. A beam that is asked for is a plain one."""
        return dataclasses.replace(self, **({"quick": False} if "beam_size" in settings else {}) | settings)

    @property
    def is_quick(self) -> bool:
        return self.quick and self.beam_size >= QUICK_BEAM

    @property
    def longest_target(self) -> int:
        """That can be scored. A low cap on search must not keep references out of the validation loss."""
        return max(self.max_length, self.longest_output)

    @property
    def longest_output(self) -> int:
        return self.cap(self.max_length)

    @property
    def banned(self) -> list[int]:
        """The ids that search never writes."""
        return [PAD, BOS, MASK] if self.allow_unknown else [PAD, BOS, UNKNOWN, MASK]

    def cap(self, source_length: int) -> int:
        """The longest translation of a source. Lengths count pieces and EOS."""
        return int(self.output_ratio * source_length) + self.output_margin

    def penalty(self, length: int) -> float:
        """What a log-probability is divided by to give a score."""
        return ((5 + length) / 6) ** self.length_penalty


PUBLIC = Decoding(quick=True)  # for a public model that is converted or adapted


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int = 0  # 0 draws from all pieces
    seed: int = 0

    def __post_init__(self) -> None:
        errors.require(self, "temperature", 1e-6 <= self.temperature <= 1e6, "above 0")
        errors.require_not_negative(self, "top_k")
        errors.require(self, "seed", 0 <= self.seed < 2**32, "0 to 2^32 - 1")
