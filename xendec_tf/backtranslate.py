"""Translate monolingual text with a reverse model, for `prepare --backtranslated`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("backtranslate", __doc__)
    parser.add_model()
    parser.add_direction()
    add = parser.add_argument
    add("--input", type=Path, action="extend", nargs="+", required=True, metavar="PATH", help="files or folders")
    add("--output", type=Path, required=True, metavar="FILE", help="a .tsv: the translation, then the input line")
    add("--shards", type=int, default=1, metavar="N", help="split the work N ways; `cat` joins the outputs")
    add("--shard", type=int, default=0, metavar="K", help="which part to do here, from 0")
    add("--block_lines", type=int, default=2000, metavar="N", help="the unit of sharding and resuming (default: 2000)")
    add("--skip_invalid", action="store_true", help="treat a line that is not UTF-8 as blank")
    parser.add_sampling()
    return cli.run(parser, _backtranslate, argv)


def _backtranslate(flags: argparse.Namespace) -> None:
    sampled = cli.sampling_flags(flags)
    cli.check_output(flags.output, [*flags.input, flags.run_dir])
    cli.import_tensorflow()
    from xendec_tf.core.decoding_config import Sampling
    from xendec_tf.inference.backtranslate import Job, backtranslate
    from xendec_tf.storage.run_folder import Run

    sampling = Sampling(**sampled) if sampled else None
    parts = flags.shard, flags.shards, flags.block_lines
    job = Job(flags.input, flags.output, sampling, *parts, flags.skip_invalid, flags.batch_tokens)
    run = Run.open(flags.run_dir, **cli.decoding_flags(flags)).towards(flags.source_lang, flags.target_lang)
    lines = backtranslate(job, run, flags.checkpoint)
    print(f"{flags.output}: {lines:,} lines")


if __name__ == "__main__":
    sys.exit(main())
