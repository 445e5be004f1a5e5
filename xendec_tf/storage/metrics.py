"""metrics.jsonl: one object for each logged update and each validation."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xendec_tf.core import files

FORMAT = 2
FILE_NAME = "metrics.jsonl"
OF_AVERAGE = "average/"  # starts the names of the closing average's scores


def rows(path: Path) -> Iterator[dict[str, Any]]:
    """Passes over a torn line."""
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            yield json.loads(line)
        except ValueError:
            continue


def rewind(path: Path, step: int, validated_step: int, averaged: bool) -> None:
    """Drops the rows that a run will write again when it goes on from `step`."""

    def stands(row: dict[str, Any]) -> bool:
        if row["step"] != step or not step:
            return row["step"] < step
        return averaged if f"{OF_AVERAGE}validation_bleu" in row else "loss" in row or validated_step == step

    with files.replacing(path) as file:
        file.writelines(json.dumps(row).encode() + b"\n" for row in rows(path) if stands(row))


def append(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row | {"format": FORMAT}) + "\n")
