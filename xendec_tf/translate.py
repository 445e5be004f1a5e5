"""Translate a file or standard input, line by line; fill in .po or .xlf catalogues; or score and align given pairs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.cli.flags import filled, model_folders, open_translators, setting
from xendec_tf.core.decoding_config import Decoding
from xendec_tf.formats import filling
from xendec_tf.inference import translate_file
from xendec_tf.inference.project import Project, check_places
from xendec_tf.inference.translator import Translator
from xendec_tf.text import reader
from xendec_tf.text.languages import Direction


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("translate", __doc__)
    parser.add_translator()
    parser.add_direction()
    parser.add_memory()
    add, beam = parser.add_argument, setting(Decoding, "beam_size")
    add(
        "--input",
        type=Path,
        default=reader.STDIN,
        metavar="PATH",
        help="lines (default: stdin), a catalogue or a folder",
    )
    add("--output", type=Path, metavar="PATH", help="a file (default: standard output), or a folder for a folder")
    add(
        "--in_place", action="store_true", help="fill the catalogues of --input themselves, from their finished entries"
    )
    add("--json", action="store_true", help="an object a line, with text, score, origin, match and doubts")
    add("--n_best", type=beam, metavar="N", help="N rows a line: line number, translation and score, between tabs")
    add("--scores", action="store_true", help="add a column with the score")
    add("--alignments", action="store_true", help="add a column with word alignments, in the Pharaoh format")
    add("--target", type=Path, metavar="FILE", help="score these translations of the input, in place of searching")
    parser.add_sampling()
    return cli.run(parser, _translate, argv)


def _translate(flags: argparse.Namespace) -> None:
    table = translate_file.SEPARATORS.get(reader.suffix(flags.output), "") if flags.output else ""
    job = filled(translate_file.TranslateJob, flags, sampling=cli.sampling_flags(flags), table=table)
    reads = [flags.input, flags.target, flags.glossary, *model_folders(flags)]
    if flags.in_place or flags.input.is_dir():
        _update(flags, reads[1:])
        return
    filling.check_formats(flags.input, flags.output, flags.json)

    def load(one: bool) -> dict[Direction, Translator]:
        translators = open_translators(flags, one)
        cli.check_output(flags.output, reads=_memory_paths(translators))  # a prefix's files depend on the languages
        return translators

    with cli.output(flags.output, reads) as write:
        if filling.is_catalogue(flags.input):
            write(translate_file.fill_catalogue(flags.input, load(one=False)))
        else:
            for text in translate_file.translate_lines(job, lambda: next(iter(load(one=True).values()))):
                write(text)


def _memory_paths(translators: dict[Direction, Translator]) -> list[str]:
    return [path for translator in translators.values() for path in translator.memory.paths]


def _update(flags: argparse.Namespace, reads: list[Path | str | None]) -> None:
    check_places(flags.input, flags.output, flags.in_place)
    translators = open_translators(flags)
    project = Project(flags.input, flags.output, translators)
    if flags.output:
        reads = [*reads, *_memory_paths(translators)]
    for destination in filter(Path.exists, project.destinations.values()):
        cli.check_output(destination, reads)
    for path, destination in project.destinations.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        if (content := project.fill(path)) is not None:
            with cli.output(destination) as write:
                project.check_unchanged(path)
                write(content)
    project.report()


if __name__ == "__main__":
    sys.exit(main())
