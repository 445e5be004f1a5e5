"""Finds the engine for a path. Each engine is imported only when it is needed, since imports are most of the wait."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xendec_tf.core import runtime
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engines.engine import Engine
from xendec_tf.storage import export_folder
from xendec_tf.storage.export_folder import Export

if TYPE_CHECKING:
    from xendec_tf.storage.run_folder import Run


def is_run(path: Path) -> bool:
    return (path / "run.json").is_file()  # `run_folder`, which has the name, imports TensorFlow


def load(paths: Sequence[Path], checkpoint: str | int, **decoding: Any) -> tuple["Run | Export", Engine]:
    if not paths:
        raise UserError("name a run folder or an export")
    for path in paths:
        if is_run(path):
            continue
        if not (version := export_folder.find_version(path)):
            raise UserError(f"{path} is not a run folder or an export: it has no run.json or xendec.json")
        if len(paths) > 1:
            raise UserError(f"{path} is an export, and an ensemble is made of run folders")
        if checkpoint != "best":
            raise UserError(f"{path} is an export, which holds one checkpoint; choose another when you export")
        return _load_export(Export.open(version), decoding)
    runtime.import_tensorflow()
    from xendec_tf.inference.engines import run_engine

    run, networks = run_engine.open_runs(paths, checkpoint, **decoding)
    return run, run_engine.RunEngine(networks, run.decoding)


def _load_export(export: Export, overrides: dict[str, Any]) -> tuple[Export, Engine]:
    wanted = dataclasses.replace(export, decoding=dataclasses.replace(export.decoding, **overrides))
    if (export.folder / export_folder.GRAPH).exists():
        runtime.import_tensorflow()
        from xendec_tf.inference.engines import saved_model_engine

        return wanted, saved_model_engine.load(export, wanted.decoding)
    from xendec_tf.inference.engines.ctranslate_engine import CTranslateEngine

    return wanted, CTranslateEngine(export, wanted.decoding)
