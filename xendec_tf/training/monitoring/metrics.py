"""metrics.jsonl: one object for each logged update and each validation."""

import json
from pathlib import Path
from typing import Any

from xendec_tf.core import files
from xendec_tf.storage.checkpoints import Progress

FORMAT = 1


def rewind(path: Path, progress: Progress) -> None:
    """Drops a torn line, and the rows that a resumed run will write again."""
    validated = progress.validated_step if progress.final_bleu is None else progress.step
    with files.replacing(path) as file:
        for line in path.read_bytes().splitlines() if path.exists() else []:
            try:
                row = json.loads(line)
            except ValueError:
                continue
            if row["step"] < progress.step or row["step"] <= (progress.step if "loss" in row else validated):
                file.write(line + b"\n")


def append(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row | {"format": FORMAT}) + "\n")
