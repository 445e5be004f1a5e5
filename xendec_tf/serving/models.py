"""What a server holds: a translator for each direction, with the memories, terms and corrections that are its own."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.formats import corrections
from xendec_tf.formats.directions import by_direction
from xendec_tf.inference.translator import Translator, read_glossaries
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction

Model = dict[Direction, Translator]
Loader = Callable[[Path | Sequence[Path]], Model]


@dataclasses.dataclass(frozen=True)
class ServeJob:
    export_dir: Sequence[Path] | None  # one for each model
    run_dir: Sequence[Path] = ()  # else these, as one ensemble
    memory: Sequence[Path] = ()
    glossary: Path | None = None
    min_match: float | None = None
    corrections: Path | None = None
    host: str = "127.0.0.1"
    port: int = 0
    key: str = ""
    allow_origin: Sequence[str] = ()


class Models:
    """The directions stay as they are. A translator may be replaced at any time: a request keeps the one it has."""

    def __init__(self, job: ServeJob, load: Loader) -> None:
        self._job = job
        self._correcting = threading.Lock()
        self.direction = functools.lru_cache(1024)(self._direction)
        models = [load(folder) for folder in job.export_dir or ()] or [load(job.run_dir)]
        counts = collections.Counter(" to ".join(map(languages.standard, x)) for model in models for x in model)
        if twice := [words for words, count in counts.items() if count > 1]:
            raise UserError(f"two of the models translate {twice[0]}; serve one of them")
        self._directions = list(map(list, models))
        self.translators = {direction: x for model in models for direction, x in model.items()}
        for number, model in enumerate(models):
            self.take_up(number, model)

    def _direction(self, source: str, target: str) -> Direction | None:
        """Of several that serve these codes equally well, the first."""
        serving = [x for x in self.translators if languages.fitting([x], source, target)]
        return next(iter(languages.fitting(serving, source, target)), None)

    def take_up(self, number: int, model: Model) -> None:
        """Serves this version of the model that was given in that place."""
        job, before, served = self._job, self._directions[number], list(self.translators)
        if set(model) != set(before):
            raise UserError(f"it translates {languages.in_words(model)}, not {languages.in_words(before)}")
        glossaries, memories = read_glossaries(job.glossary, served), by_direction(job.memory, served)
        for direction, translator in model.items():
            if direction in glossaries:
                translator.use_glossary(glossaries[direction])
            if direction in memories:
                translator.use_memory(*memories[direction])
            if job.min_match:
                translator.min_match = job.min_match
            if direction == before[0] or translator.memory:  # the first call traces, compiles and indexes
                translator.translate(["A short sentence, with 2 more words."])
        with self._correcting:
            _learn(model, list(corrections.read(job.corrections)) if job.corrections else [])
            self.translators = self.translators | model

    def correct(self, path: Path, correction: corrections.Correction) -> None:
        with self._correcting:
            corrections.append(path, correction)
            _learn(self.translators, [correction])


def _learn(model: Model, found: list[corrections.Correction]) -> None:
    for direction, translator in model.items():
        translator.memory.correct((x.source, x.target) for x in found if x.serves(direction))
