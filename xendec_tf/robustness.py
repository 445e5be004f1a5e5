"""Compare runs on noisy input: dropped words and code-switching."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.cli.flags import add_evaluation_set, direction_flags, filled


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("robustness", __doc__)
    parser.add_model(action="extend", nargs="+")
    parser.add_direction()
    add_evaluation_set(parser)
    add = parser.add_argument
    add("--fractions", type=float, nargs="+", default=[0, 0.1, 0.2, 0.3], metavar="X", help="of the source's words")
    add("--seed", type=int, default=0, metavar="N")
    add("--output_dir", type=Path, required=True, metavar="O", help="gets robustness.json, its plot and the noisy text")
    return cli.run(parser, _measure, argv)


def _measure(flags: argparse.Namespace) -> None:
    from xendec_tf.evaluation.robustness import RobustnessJob, table
    from xendec_tf.evaluation.sets import SetChoice

    given = {"fractions": sorted(set(flags.fractions)), "decoding": cli.decoding_flags(flags) | direction_flags(flags)}
    job = filled(RobustnessJob, flags, choice=filled(SetChoice, flags), **given)
    print(table(job.run(), job.fractions))


if __name__ == "__main__":
    sys.exit(main())
