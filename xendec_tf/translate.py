"""Translate a file or standard input, line by line; or score and align given pairs."""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xendec_tf import cli
from xendec_tf.core import progress
from xendec_tf.core.errors import UserError
from xendec_tf.text import reader

if TYPE_CHECKING:
    from xendec_tf.inference.api import Translator

_BLOCK_LINES = 2000  # sorted by length within a block; memory does not grow past it


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("translate", __doc__)
    parser.add_model()
    add = parser.add_argument
    add("--input", type=Path, default=reader.STDIN, metavar="FILE", help="default: standard input")
    add("--output", type=Path, metavar="FILE", help="default: standard output")
    add("--n_best", type=int, metavar="N", help="N rows a line: line number, translation and score, between tabs")
    add("--scores", action="store_true", help="add a column with the score")
    add("--alignments", action="store_true", help="add a column with word alignments, in the Pharaoh format")
    add("--target", type=Path, metavar="FILE", help="score these translations of the input, in place of searching")
    parser.add_sampling()
    return cli.run(parser, _translate, argv)


def _translate(flags: argparse.Namespace) -> None:
    if flags.sample + (flags.n_best is not None) + (flags.target is not None) > 1:
        raise UserError("--sample, --n_best and --target exclude each other")
    paths = (flags.input, flags.target) if flags.target else (flags.input,)
    cli.refuse_overwriting(flags.output, *paths)
    total = sum(1 for _ in _rows(paths)) if all(path.is_file() for path in paths) else None  # finds faults early
    at_terminal = flags.input == reader.STDIN and sys.stdin.isatty()
    cli.import_tensorflow()
    from xendec_tf.inference.api import Translator

    translator = Translator.load(flags.run_dir, flags.checkpoint, **cli.decoding_flags(flags))
    first_line = 1
    with (
        cli.output(flags.output) as write,
        progress.bar("translating", total=total, unit=" lines", delay=5, disable=at_terminal) as bar,
    ):
        for block in reader.chunks(_rows(paths), 1 if at_terminal else _BLOCK_LINES):
            write("".join("\t".join(row) + "\n" for row in _answer(translator, block, first_line, flags)))
            first_line += len(block)
            bar.update(len(block))


def _rows(paths: tuple[Path, ...]) -> Iterator[tuple[str, ...]]:
    return reader.read_pairs(paths) if len(paths) == 2 else zip(reader.read_lines(paths[0]))


def _answer(
    translator: "Translator", block: list[tuple[str, ...]], first_line: int, flags: argparse.Namespace
) -> list[list[str]]:
    """The output rows for a block of input."""
    sources = [row[0] for row in block]
    if flags.target:
        targets = [row[1] for row in block]
        found = [
            [pair] for pair in zip(targets, translator.score(sources, targets, first_line=first_line), strict=True)
        ]
    elif chance := cli.sampling_flags(flags):
        found = [[drawn[:2]] for drawn in translator.sample(sources, first_line=first_line, **chance)]
    else:
        lists = translator.n_best(sources, 1 if flags.n_best is None else flags.n_best, first_line=first_line)
        found = [[hypothesis[:2] for hypothesis in each] for each in lists]
    flat = [(index, text, score) for index, each in enumerate(found) for text, score in each]

    columns = []
    if flags.n_best:
        columns.append([str(first_line + index) for index, _, _ in flat])
    if not flags.target:
        columns.append([text for _, text, _ in flat])
    if flags.scores or flags.n_best or flags.target:
        columns.append([f"{score:.6f}" for _, _, score in flat])
    if flags.alignments:
        links = translator.align([sources[index] for index, _, _ in flat], [text for _, text, _ in flat])
        columns.append([" ".join(itertools.starmap("{}-{}".format, each)) for each in links])
    return [list(row) for row in zip(*columns, strict=True)]


if __name__ == "__main__":
    sys.exit(main())
