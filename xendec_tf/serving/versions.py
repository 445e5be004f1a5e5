"""Numbered versions in an export folder, as TF Serving expects them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from xendec_tf.core import files
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage.run_folder import Run

FORMAT = 1
DESCRIPTION = "xendec.json"


def publish(run: Run, network: Transformer, output_dir: Path, write: Callable[[Run, Transformer, Path], None]) -> Path:
    """Writes the next version. It gets its number only when whole, so a watching server never loads half of it."""
    output_dir.mkdir(parents=True, exist_ok=True)
    with files.locked(output_dir / ".lock", busy=None):
        numbers = [int(path.name) for path in output_dir.iterdir() if path.name.isdecimal()]
        version = output_dir / str(max(numbers, default=0) + 1)
        with files.staging(version) as folder:
            write(run, network, folder)
            description = {
                "format": FORMAT,
                "source_lang": run.source_lang,
                "target_lang": run.target_lang,
                "text": "tokenised by Moses" if run.moses else "raw",
                "decoding": dataclasses.asdict(run.decoding),
            }
            files.write_json(folder / DESCRIPTION, description)
    return version
