"""Train and score each system of a plan with each seed, and compare them."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.studies import plan


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("study", __doc__)
    add = parser.add_argument
    add("plan", type=Path, metavar="PLAN", help="a TOML file, as docs/experiments.md describes it")
    add("--work_dir", type=Path, required=True, metavar="W", help="gets the runs, SET.md and SET.json")
    add("--set", choices=["dev", "test"], default="dev", help="tune on dev (the default); score test once, at the end")
    add("--systems", nargs="+", default=[], metavar="NAME", help="only these systems or grids; name what they need too")
    add("--share", action="store_true", help="divide the runs with the other commands that have this flag and plan")
    add("--download_dir", metavar="DIR", help="where downloads go, or already are (default: downloads)")
    return cli.run(parser, _study, argv)


def _study(flags: argparse.Namespace) -> None:
    systems = plan.read(flags.plan, flags.systems)
    sys.path += [str(flags.plan.resolve().parent), ""]  # where the plan's own modules may be
    cli.import_tensorflow()
    from xendec_tf.studies import table, trials

    finished = trials.run_all(systems, flags.work_dir, flags.set, flags.share, download_dir=flags.download_dir)
    print(table.write(flags.work_dir / flags.set, finished), end="")


if __name__ == "__main__":
    sys.exit(main())
