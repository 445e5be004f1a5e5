"""What `evaluate` does: reads a set, gets each system's translations of it, scores them, and writes what is asked."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.core.records import count_doubts, summarise_doubts
from xendec_tf.evaluation import sets
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.evaluation.comparison import Assessment, System
from xendec_tf.evaluation.learned_metrics import LearnedMetrics
from xendec_tf.evaluation.sets import EvaluationSet, SetChoice
from xendec_tf.inference import translator
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.inference.translator import Translator
from xendec_tf.text import languages
from xendec_tf.text.reader import chunks

log = logging.getLogger(__name__)

# `cli.output`: takes a path and what the command reads, and gives a function that writes.
Opener = Callable[[Path, Sequence[Path | None]], contextlib.AbstractContextManager[Callable[[str], None]]]


@dataclasses.dataclass(frozen=True)
class EvaluationJob:
    """The other fields are the flags of the same names."""

    choice: SetChoice
    learned: LearnedMetrics
    models: Sequence[Path]  # runs, or an export
    decoding: dict[str, Any]
    direction: dict[str, Any]  # the codes that were given, as keywords of `Translator.load`
    checkpoint: str
    glossary: Path | None
    hypothesis: Path | None
    baseline: Path | None
    source_lang: str
    target_lang: str
    lowercase: bool
    split_compounds: bool
    output: Path | None
    report: Path | None

    def __post_init__(self) -> None:
        choice = self.choice
        if bool(self.models) == bool(self.hypothesis):
            raise UserError("give one of --run_dir, --export_dir and --hypothesis")
        if self.models and choice.reference and not choice.source:
            raise UserError("--source and --reference go together")
        if self.hypothesis and choice.test and not (self.source_lang and self.target_lang):
            raise UserError("--hypothesis with --test needs --source_lang and --target_lang")
        if self.hypothesis and not (choice.test or (choice.reference and (self.target_lang or choice.pretokenized))):
            raise UserError("--hypothesis needs --reference and --target_lang")
        if self.hypothesis and self.output:
            raise UserError("--output keeps a model's translations, and so needs --run_dir or --export_dir")
        if self.hypothesis and self.glossary:
            raise UserError("--glossary steers a model, and so needs --run_dir or --export_dir")
        if self.output and self.report and self.output.resolve() == self.report.resolve():
            raise UserError(f"--output and --report both name {self.output}")

    def run(self, opener: Opener) -> Assessment:
        """Every file is checked before the first line is translated."""
        model = (
            Translator.load(self.models, self.checkpoint, **self.direction, **self.decoding) if self.models else None
        )
        if model and self.glossary:  # not the baseline, so that the same run there shows what the glossary does
            model.use_glossary(self.glossary)
        if model:
            text = self.choice.read((model.source_lang, model.target_lang), model.data_dir)
        else:
            text = self.choice.read((self.source_lang, self.target_lang))
        reads = [*text.reads, *self.models, self.hypothesis, self.baseline, self.glossary]
        reads += dataclasses.astuple(self.learned)

        def writing(path: Path | None) -> contextlib.AbstractContextManager[Callable[[str], None]]:
            return opener(path, reads) if path else contextlib.nullcontext(lambda _: None)

        with writing(self.report) as write_report:
            with writing(self.output) as write_lines:  # whole before scoring starts, which may yet fail
                systems = self._systems(model, text)
                write_lines("".join(f"{line}\n" for line in systems[0].translations))
            if self.hypothesis and not self.choice.test:
                text = dataclasses.replace(text, label=str(self.hypothesis))
            scoring = Scoring(text.target_lang, self.lowercase, self.choice.pretokenized, self.split_compounds)
            assessment = Assessment(text, systems, scoring, self.learned)
            if self.report:
                from xendec_tf.evaluation.report import collect, render

                write_report(render(collect(assessment)))
        return assessment

    def _systems(self, model: Translator | None, text: EvaluationSet) -> list[System]:
        given: list[tuple[str, Translator | list[str]]] = []
        if model:
            given.append((" + ".join(map(str, self.models)), model))
        if self.hypothesis:
            given.append((str(self.hypothesis), self._lines(self.hypothesis, text)))
        if path := self.baseline:
            given.append((str(path), self._baseline(path, text) if path.is_dir() else self._lines(path, text)))
        for _, system in given:
            if isinstance(system, Translator):
                system.memory = TranslationMemory()  # an export's memory may hold the very references
        return [System(name, x if isinstance(x, list) else _translate(name, x, text)) for name, x in given]

    def _lines(self, path: Path, text: EvaluationSet) -> list[str]:
        name = self.choice.reference[0] if self.choice.reference else text.label
        return sets.read_translations(path, text, name)

    def _baseline(self, folder: Path, text: EvaluationSet) -> Translator:
        if text.sources is None:
            raise UserError(f"--baseline={folder} is a folder, and a model needs --source to translate")
        checkpoint = self.checkpoint if translator.is_run(folder) else "best"
        model = Translator.load(folder, checkpoint, **self.direction, **self.decoding)
        for own, wanted in (model.source_lang, text.source_lang), (model.target_lang, text.target_lang):
            if wanted and not languages.compatible(own, wanted, any_region=True):
                raise UserError(f"the baseline {folder} translates {model.source_lang} to {model.target_lang}")
        return model


def _translate(name: str, model: Translator, text: EvaluationSet) -> list[str]:
    sources = text.sources or []
    translate = functools.partial(model.translate_with_details, catalogue=text.catalogue, scored=False)
    blocks = progress.in_blocks(translate, chunks(sources, progress.BLOCK_LINES), len(sources))
    found = [translation for block in blocks for translation in block]
    log.info("%s: %s", name, summarise_doubts(count_doubts(found), len(found)))
    return [translation.text for translation in found]
