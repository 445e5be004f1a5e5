"""The flags that commands share."""

import argparse
import sys
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags

from xendec_tf.core.errors import UserError


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(prog=f"xendec {name}", description=description, inherited_absl_flags=None, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        print(f"error: {message} (see {self.prog} --help)", file=sys.stderr)
        sys.exit(2)

    def add_gin(self, required: bool) -> None:
        add = self.add_argument
        add("--gin_file", action="append", default=[], required=required, metavar="F", help="a recipe; later ones win")
        add("--gin_param", action="append", default=[], metavar="BINDING", help="such as Model.dropout=0.3")
        add("--data_dir", metavar="D", help="the prepared folder (default for a recipe: prepared/NAME)")
        add("--download_dir", metavar="DIR", help="where downloads go, or already are (default: downloads)")

    def add_model(self, required: bool = True, **options: Any) -> None:
        add = self.add_argument
        add("--run_dir", type=Path, required=required, metavar="R", help="the folder that train wrote", **options)
        add("--checkpoint", default="best", help="best (the default), last, average or a step")
        add("--beam_size", type=int, metavar="N", help="default: the run's")
        add("--length_penalty", type=float, metavar="X", help="default: the run's")
        add("--max_length", type=int, metavar="N", help="longer sources are cut, in word pieces (default: the run's)")
        add("--batch_tokens", type=int, metavar="N", help="lower it to save memory (default: the run's)")

    def add_evaluation_set(self) -> None:
        add = self.add_argument
        add("--source", type=Path, metavar="FILE", help="default: the prepared test set, else the validation set")
        add("--reference", type=Path, metavar="FILE")
        add("--set", choices=["dev", "test"], help="which prepared set")
        add("--data_dir", type=Path, metavar="D", help="the prepared folder, if it has moved since training")
        add("--lowercase", action="store_true", help="ignore case")

    def add_sampling(self) -> None:
        add = self.add_argument
        add("--sample", action="store_true", help="draw each translation at random, in place of beam search")
        add("--temperature", type=float, default=1.0, metavar="X", help="of sampling (default: 1)")
        add("--top_k", type=int, default=0, metavar="N", help="sample among the N likeliest pieces (default: all)")
        add("--seed", type=int, default=0, metavar="N", help="of sampling (default: 0)")


def decoding_flags(flags: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(flags, name) for name in ("beam_size", "length_penalty", "max_length", "batch_tokens")}
    return {name: value for name, value in given.items() if value is not None}


def sampling_flags(flags: argparse.Namespace) -> dict[str, Any]:
    """Empty unless the command is to sample."""
    if not flags.sample and (flags.temperature, flags.top_k) != (1, 0):
        raise UserError("--temperature and --top_k need --sample")
    return {name: getattr(flags, name) for name in ("temperature", "top_k", "seed") if flags.sample}
