"""Finds the engine for a path. Each engine is imported only when it is needed, since imports are most of the wait."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xendec_tf.core import runtime
from xendec_tf.core.errors import UserError
from xendec_tf.inference.engines.engine import Engine
from xendec_tf.storage import export_folder, run_folder
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run


def locate(path: Path) -> Path:
    """The run folder, or the version of an export, that `path` stands for."""
    found = path if is_run(path) else export_folder.find_version(path)
    if found is None:
        raise UserError(f"{path} is not a run folder or an export: it has no run.json or xendec.json")
    return found


def is_run(path: Path) -> bool:
    return (path / run_folder.DESCRIPTION).is_file()


def load(paths: Sequence[Path], checkpoint: str | int, **decoding: Any) -> tuple[Run | Export, Engine]:
    if not paths:
        raise UserError("name a run folder or an export")
    if exports := [path for path in map(locate, paths) if not is_run(path)]:
        if len(paths) > 1:
            raise UserError(f"{exports[0]} is an export, and an ensemble is made of run folders")
        if checkpoint != "best":
            raise UserError(f"{exports[0]} is an export, which holds one checkpoint; choose another when you export")
        return _load_export(Export.open(exports[0]), decoding)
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
