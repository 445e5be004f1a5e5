"""What a `Translator` asks of an engine."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xendec_tf.core.decoding_config import MAX_BEAM, Decoding, Sampling
from xendec_tf.core.errors import UserError
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.vocabulary import Ids


class Candidate(NamedTuple):
    ids: Ids  # without EOS
    score: float


def decoding_of(run: Run | Export) -> Decoding:
    """What an engine searches with. A public model may write <unk> where protection is there to restore the letter.

    Held from it, T5 writes "Benzin" for "Öl", since it has no piece for Ö.
    """
    restores = run.vocabulary.one_way and run.processor.protection is not None
    return dataclasses.replace(run.decoding, allow_unknown=True) if restores else run.decoding


class Engine(abc.ABC):
    """Each call is one batch, whose sentences end in EOS. Up to `threads` calls run at once."""

    name: str  # in messages
    threads: int
    samples = aligns = False
    scores_roughly = False  # whether search gives other scores than `log_probabilities` does
    widest_beam = MAX_BEAM
    has_quick_beam = True

    @property
    def model(self) -> Any:
        raise UserError(f"{self.name} has no one Keras model; load a single run folder")

    def check_beam(self, width: int) -> None:
        if width > self.widest_beam:
            raise UserError(
                f"{self.name} gives at most {self.widest_beam} translations; export with --beam_size={width}"
            )

    @abc.abstractmethod
    def search(self, sources: list[Ids], width: int) -> list[list[Candidate]]:
        """What a beam of `width` ends with, best first."""

    @abc.abstractmethod
    def piece_log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[Sequence[float]]:
        """Of each piece of each target, EOS included."""

    def log_probabilities(self, sources: list[Ids], targets: list[Ids]) -> Sequence[float]:
        """Of each whole target."""
        return list(map(math.fsum, self.piece_log_probabilities(sources, targets)))

    def sample(self, sources: list[Ids], lines: list[int], rules: Sampling) -> list[list[Candidate]]:
        """One draw for each source, seeded by its line's number. Only if the engine `samples`."""
        raise NotImplementedError

    def attention(self, sources: list[Ids], targets: list[Ids]) -> np.ndarray:
        """[B, J, I]. Only if the engine `aligns`."""
        raise NotImplementedError
