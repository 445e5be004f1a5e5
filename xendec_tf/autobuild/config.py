"""The flags of a build, and the checks of them that need no TensorFlow."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xendec_tf.autobuild import state
from xendec_tf.core.errors import UserError
from xendec_tf.core.files import check_folder, owns
from xendec_tf.data.config import PATH_LISTS, Data, Files
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.raw_corpus import Inputs
from xendec_tf.inference.translator import read_glossaries
from xendec_tf.storage.run_folder import PublicRun, Run, open_start
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction
from xendec_tf.text.processor import Protection, TextProcessor

# These do not change what is learnt, so they may change at any time.
_FREE = re.compile(r"\s*(Hardware\.\w+|Batching\.micro_batch_tokens)\s*=[^\n]*\s*")
# The gin parameters that flags set.
FLAG_OF = {
    **dict.fromkeys(("Training.run_dir", "Data.data_dir"), "--output_dir"),
    **dict.fromkeys(("Data.source", "Data.reverse"), "--train and the languages' flags"),
    **dict.fromkeys(("Data.vocabulary_from", "Training.init_from"), "--init_from"),
    **{name: f"--{name.split('.')[1]}" for name in ("Training.minutes", "Data.source_lang", "Data.target_lang")},
    **{f"Files.{field.name}": f"--{field.name}" for field in dataclasses.fields(Files)},
}


@dataclasses.dataclass(frozen=True)
class BuildConfig:
    """The fields are `build`'s flags."""

    source_lang: str
    target_lang: str
    train: Sequence[str]
    output_dir: Path
    minutes: float | None = None
    weights: Sequence[float] = ()
    dev: Sequence[str] = ()
    test: Sequence[str] = ()
    mono: Sequence[str] = ()
    source_mono: Sequence[str] = ()
    columns: str = ""
    skip_invalid: bool = False
    glossary: Path | None = None
    init_from: str | None = None
    gin_param: Sequence[str] = ()

    def check(self) -> None:
        """Finds every file, and refuses what a later stage would."""
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise UserError(f"--minutes must be above 0, not {self.minutes:g}")
        if taken := self.stated & FLAG_OF.keys():
            raise UserError(f"build sets {min(taken)} itself, from {FLAG_OF[min(taken)]}")
        check_folder(self.output_dir, state.BUILD)
        for path in (path for name in PATH_LISTS for path in getattr(self, name)):
            if os.path.isdir(path) and self.output_dir.resolve().is_relative_to(Path(path).resolve()):
                raise UserError(f"--output_dir lies in {path}, all of which is read as text; name a folder outside it")
        self.inputs.paths()
        self.terms()
        if (origin := self.origin) and not isinstance(origin, PublicRun):
            origin.checkpoints.newest_whole(origin.checkpoints.progress)
            if self.new_directions and len(self.directions) == len(origin.directions) == 1:
                raise UserError(
                    f"{origin.folder} translates {origin.source_lang} to {origin.target_lang}, not {self.source_lang} "
                    f"to {self.target_lang}; give --init_from a model of these languages, or leave it out"
                )

    @functools.cached_property
    def inputs(self) -> Inputs:
        data = Data(source_lang=self.source_lang, target_lang=self.target_lang, vocabulary_from=self.init_from or "")
        return Inputs.find(self.files, data)

    @property
    def directions(self) -> list[Direction]:
        return languages.directions(self.source_lang, self.target_lang)

    @property
    def is_multilingual(self) -> bool:
        return "," in self.source_lang + self.target_lang

    @property
    def new_directions(self) -> list[Direction]:
        """Those that `origin` never had."""
        origin = self.origin
        if isinstance(origin, PublicRun):
            return [x for x in self.directions if languages.fitting(origin.public.new_directions, *x)]
        return languages.lacking(origin.directions, self.directions) if origin else []

    @property
    def stated(self) -> set[str]:
        """The parameters that --gin_param sets."""
        return {name for binding in self.gin_param for name in re.findall(r"\b(\w+\.\w+)\s*=", binding)}

    @functools.cached_property
    def origin(self) -> Run | None:
        """The run or the public model to adapt. An earlier build stands for its run."""
        if not self.init_from:
            return None
        if owns(Path(self.init_from), state.BUILD):
            return Run.open(Path(self.init_from, state.RUN))
        return open_start(
            str(self.init_from), self.source_lang, self.target_lang, TextProcessor(protection=Protection())
        )

    @property
    def reads_english(self) -> bool:
        """The general sentences are in English alone."""
        return any(languages.same(source, "en") for source, _ in self.directions)

    @property
    def refines_public(self) -> bool:
        """Whether `origin` is or comes from a public model, and has no direction to learn anew."""
        return bool(self.origin and self.origin.origin) and not self.new_directions

    def starting_model(self) -> Run:
        """`origin` in this build's directions. A public model is converted for the corpus as that was prepared."""
        assert self.origin
        corpus = Corpus(self.output_dir / state.PREPARED)
        start = open_start(self.origin.name, self.source_lang, self.target_lang, corpus.processor)
        return dataclasses.replace(
            start, vocabulary=corpus.vocabulary, source_lang=self.source_lang, target_lang=self.target_lang
        )

    @property
    def files(self) -> Files:
        paths = {name: tuple(map(os.path.abspath, getattr(self, name))) for name in PATH_LISTS}
        return Files(**paths, weights=tuple(self.weights), columns=self.columns)

    def terms(self) -> dict[Direction, dict[str, str]]:
        found = read_glossaries(self.glossary, self.directions)
        return {direction: found.get(direction, {}) for direction in self.directions}

    def corpus_values(self) -> state.Values:
        """The gin parameters that name the corpus. Text is processed as it was for the model that is adapted."""
        values = {f"Data.{name}": getattr(self, name) for name in ("source_lang", "target_lang", "skip_invalid")}
        values |= {"Data.source": self.files, "Data.data_dir": str(self.output_dir / state.PREPARED)}
        if self.origin:
            values["Data.vocabulary_from"] = self.origin.name
            if self.origin.processor.moses:
                values |= {"Data.moses": True, "Data.protect": False}
            elif protection := self.origin.processor.protection:
                values |= {f"Protection.{name}": value for name, value in vars(protection).items()}
            elif self.origin.vocabulary.one_way:  # it has no rows for stand-ins
                values["Data.protect"] = False
        return values

    def record(self) -> dict[str, str]:
        """Each flag as text, in one spelling."""
        flags = dataclasses.asdict(self) | vars(self.files)
        del flags["output_dir"]
        flags["glossary"] = self.glossary and os.path.abspath(self.glossary)
        flags["init_from"] = self.origin and self.origin.name
        bindings = [binding.strip() for binding in self.gin_param if not _FREE.fullmatch(binding)]
        flags["gin_param"] = [re.sub(r"\s*=\s*", "=", binding, count=1) for binding in bindings]
        return {name: _as_text(value) for name, value in flags.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_as_text, value))
    if isinstance(value, bool) or value is None:
        return "given" if value else ""
    return f"{value:g}" if isinstance(value, int | float) else value.encode(errors="replace").decode()
