"""The flags that commands share."""

import argparse
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from absl.flags import argparse_flags

from xendec_tf.core.decoding_config import Decoding, Sampling
from xendec_tf.core.errors import UserError

if TYPE_CHECKING:
    from xendec_tf.inference.translator import Translator
    from xendec_tf.text.languages import Direction

Settings = TypeVar("Settings")

ENSEMBLE_HELP = "the folder that train or build wrote; several are an ensemble"
_CORPUS = {
    "train": "training pairs: the prefix of PREFIX.SOURCE and PREFIX.TARGET, a file (.tsv, .tmx, .po, ...) or a folder",
    "dev": "validation pairs; each path is scored on its own (default: held out from --train)",
    "test": "test pairs, likewise",
    "mono": "text in the target language",
    "source_mono": "text in the source language",
}
_DECODING = {
    "beam_size": ("N", "1 is greedy search"),
    "length_penalty": ("X", "higher favours longer translations"),
    "max_length": ("N", "in word pieces; a longer source is split"),
    "batch_tokens": ("N", "lower it to save memory"),
}
_SAMPLING = {
    "temperature": ("X", "of sampling (default: 1)"),
    "top_k": ("N", "sample among the N likeliest pieces (default: all)"),
    "seed": ("N", "of sampling (default: 0)"),
}


class _Store(argparse.Action):
    """No value is dropped in silence. A list flag adds to its list; of any other, the later wins, with a warning.

    That one is not refused, since scripts override an earlier flag with a later one.
    """

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if self.dest in parser.given:
            earlier = getattr(namespace, self.dest)
            if self.nargs in ("+", "*"):
                values = [*earlier, *values]
            elif earlier != values:
                sys.stderr.write(f"warning: {flag} is given twice and takes one value: {values} replaces {earlier}\n")
        parser.given.add(self.dest)
        setattr(namespace, self.dest, values)


def setting(settings: type, name: str) -> Callable[[str], Any]:
    """The `type` of a flag that sets a number of a dataclass. A bad one is refused at once, in the flag's name."""
    kind = type(getattr(settings, name))

    def parse(word: str) -> Any:
        try:
            return getattr(settings(**{name: kind(word)}), name)
        except UserError as error:
            raise argparse.ArgumentTypeError(str(error).removeprefix(f"{settings.__name__}.{name} ")) from None

    parse.__name__ = kind.__name__  # argparse says "invalid int value"
    return parse


def share(word: str) -> float:
    if not 0 < float(word) <= 1:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most 1, such as 0.75, not {word}")
    return float(word)


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(prog=f"xendec {name}", description=description, inherited_absl_flags=None, allow_abbrev=False)
        self.given: set[str] = set()
        self.register("action", None, _Store)

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        self.given.clear()
        return super().parse_known_args(*arguments, **options)

    def error(self, message: str) -> NoReturn:
        print(f"error: {message} (see {self.prog} --help)", file=sys.stderr)
        sys.exit(2)

    def add_gin(self, required: bool) -> None:
        add = self.add_argument
        add("--gin_file", action="append", default=[], required=required, metavar="F", help="a recipe; later ones win")
        add("--gin_param", action="append", default=[], metavar="BINDING", help="such as Model.dropout=0.3")
        add("--data_dir", metavar="D", help="the prepared folder (default for a recipe: prepared/NAME)")
        add("--download_dir", metavar="DIR", help="where downloads go, or already are (default: downloads)")

    def add_corpus(self, required: bool) -> None:
        """The flags that name a user's own files."""
        add = self.add_argument
        several = "or several, as in en,de,fr, for a multilingual model"
        add("--source_lang", required=required, metavar="CODE", help=several)
        add("--target_lang", required=required, metavar="CODE", help=several)
        for name, text in _CORPUS.items():
            add(f"--{name}", nargs="+", default=[], required=required and name == "train", metavar="PATH", help=text)
        add("--weights", type=float, nargs="+", default=[], metavar="W", help="each --train path's share of updates")
        add("--columns", default="", metavar="S,T", help="which two columns of a table: names, or numbers from 1")
        add("--skip_invalid", action="store_true", help="drop and count training lines that are not UTF-8")

    def add_model(self, required: bool = True, **options: Any) -> None:
        """--run_dir, which takes argparse's `options`, and how to search."""
        options.setdefault("help", "the folder that train wrote")
        self.add_argument("--run_dir", type=Path, required=required, metavar="R", **options)
        self._add_search()

    def add_translator(self, required: bool = True, **options: Any) -> None:
        """With `add_memory`, the flags that `open_translators` reads. --export_dir takes argparse's `options`."""
        options.setdefault("help", "the folder that export or build wrote, or one of its versions")
        add = self.add_mutually_exclusive_group(required=required).add_argument
        add("--run_dir", type=Path, nargs="+", metavar="R", help=ENSEMBLE_HELP)
        add("--export_dir", type=Path, metavar="E", **options)
        self._add_search()
        self.add_glossary()

    def add_direction(self) -> None:
        for side in ("source", "target"):
            help = f"the {side} language, where the model has several"
            self.add_argument(f"--{side}_lang", default="", metavar="CODE", help=help)

    def add_glossary(self) -> None:
        self.add_argument("--glossary", type=Path, metavar="FILE", help="source terms, and the target term of each")

    def add_memory(self, repairs: bool = True) -> None:
        add = self.add_argument
        add("--memory", type=Path, nargs="+", default=[], metavar="PATH", help="human translations, in any format")
        if repairs:
            help = "repair near matches from this match up (default: 0.5); 1 keeps to exact matches"
            add("--min_match", type=share, metavar="X", help=help)

    def _add_search(self) -> None:
        self.add_argument("--checkpoint", default="best", help="best (the default), last, average or a step")
        for name, (metavar, meaning) in _DECODING.items():
            help = f"{meaning} (default: the run's)"
            self.add_argument(f"--{name}", type=setting(Decoding, name), metavar=metavar, help=help)

    def add_sampling(self) -> None:
        add = self.add_argument
        add("--sample", action="store_true", help="draw each translation at random, in place of beam search")
        for name, (metavar, help) in _SAMPLING.items():
            add(f"--{name}", type=setting(Sampling, name), default=getattr(Sampling, name), metavar=metavar, help=help)


def model_folders(flags: argparse.Namespace) -> list[Path]:
    """The runs, or the export's version, that the flags of `add_translator` name; empty if neither."""
    from xendec_tf.inference.translator import locate

    paths = [flags.export_dir] if flags.export_dir else flags.run_dir or []
    only_a_run_does = any(vars(flags).get(name) for name in ("sample", "alignments"))
    return [locate(path, only_a_run_does or len(paths) > 1 or flags.checkpoint != "best") for path in paths]


def open_translators(flags: argparse.Namespace, one: bool = False) -> "dict[Direction, Translator]":
    """For the directions that the flags leave, which may have to be `one`. Imports TensorFlow only if it is needed."""
    from xendec_tf.inference.translator import Translator, use_files
    from xendec_tf.text import languages

    offered = Translator.load_all(model_folders(flags), flags.checkpoint, **decoding_flags(flags))
    asked = direction_flags(flags)
    directions = (not one and languages.fitting(offered, **asked)) or [languages.choose(offered, **asked)]
    translators = {direction: offered[direction] for direction in directions}
    use_files(translators, list(offered), flags.glossary, flags.memory)
    for translator in translators.values():
        translator.min_match = flags.min_match or translator.min_match
    return translators


def decoding_flags(flags: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in _DECODING if getattr(flags, name) is not None}


def direction_flags(flags: argparse.Namespace) -> dict[str, Any]:
    return {name: code for name in ("source_lang", "target_lang") if (code := vars(flags).get(name))}


def sampling_flags(flags: argparse.Namespace) -> dict[str, Any]:
    """Empty unless the command is to sample."""
    if not flags.sample and (flags.temperature, flags.top_k) != (1, 0):
        raise UserError("--temperature and --top_k need --sample")
    return {name: getattr(flags, name) for name in _SAMPLING if flags.sample}


def add_evaluation_set(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", type=Path, metavar="FILE", help="default: the prepared test set, else the validation set")
    add("--reference", type=Path, nargs="+", default=[], metavar="FILE", help="one or more translations of the source")
    add("--test", nargs="+", default=[], metavar="PATH", help="pairs in any format: prefixes, files or folders")
    add("--columns", metavar="A,B", help="the source and target columns of tables in --test, by name or from 1")
    add("--set", choices=["dev", "test"], help="which prepared set")
    add("--data_dir", type=Path, metavar="D", help="the prepared folder, if it has moved since training")
    add("--lowercase", action="store_true", help="ignore case")


def filled(kind: type[Settings], flags: argparse.Namespace, **others: Any) -> Settings:
    """A dataclass, with each field that has a flag's name taken from that flag."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in vars(flags).items() if name in names} | others)
