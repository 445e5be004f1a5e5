"""The flags that `evaluate` and `robustness` share."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, TypeVar

Settings = TypeVar("Settings")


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
