"""Train a recipe, or resume it."""

import argparse
import sys
from collections.abc import Sequence

from xendec_tf import cli

_OVERRIDES = {
    "data_dir": "Data",
    "download_dir": "Data",
    "run_dir": "Training",
    "steps": "Training",
    "log_every": "Training",
    "save_every": "Training",
    "init_from": "Training",
    "tokens_per_update": "Batching",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("train", __doc__)
    parser.add_gin(required=True)
    add = parser.add_argument
    add("--run_dir", metavar="R", help="where checkpoints and logs go (default: runs/ and the gin files' names)")
    add("--steps", type=int, metavar="N", help="the total number of updates to reach")
    add("--tokens_per_update", type=int, metavar="N", help="for each loss; the plain Transformer doubles it")
    add("--log_every", type=int, metavar="N", help="updates between rows of metrics.jsonl")
    add("--save_every", type=int, metavar="N", help="updates between checkpoints")
    add("--init_from", metavar="R", help="fine-tune: start from the weights of this run")
    add("--dry_run", action="store_true", help="print what would be trained; needs no data")
    return cli.run(parser, _train, argv)


def _train(flags: argparse.Namespace) -> int:
    cli.import_tensorflow()
    from xendec_tf.training import config, outline, trainer

    overrides = {f"{section}.{name}": getattr(flags, name) for name, section in _OVERRIDES.items()}
    experiment = config.load(flags.gin_file, flags.gin_param, overrides)
    if flags.dry_run:
        print(outline.outline(experiment), end="")
        return 0
    progress, finished = trainer.train(experiment)
    if not finished:
        print(f"Stopped at update {progress.step}, saved in {experiment.run_dir}; the same command resumes")
        return cli.STOPPED
    early = (
        ", early: validation stopped improving (Training.patience)" if progress.step < experiment.training.steps else ""
    )
    print(f"Finished at update {progress.step}{early}. The run is in {experiment.run_dir}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
