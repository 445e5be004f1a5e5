"""Reads a study's plan."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from xendec_tf.core.errors import UserError


class System(msgspec.Struct, forbid_unknown_fields=True):
    gin_files: list[str] = []
    gin_params: list[str] = []
    grid: dict[str, Annotated[list[Any], msgspec.Meta(min_length=1)]] = {}
    seeds: Annotated[set[int], msgspec.Meta(min_length=1)] = msgspec.field(default_factory=lambda: {1})
    baseline: str = ""
    average: Annotated[int, msgspec.Meta(ge=0)] = 0
    start: str = ""
    backtranslator: str = ""
    mono: list[str] = []
    sample: bool = False


def read(path: Path, chosen: Sequence[str] = ()) -> dict[str, System]:
    """The systems by name: all of them, or those `chosen` by their own name or their grid's."""
    listed = list(_systems(path))
    if absent := set(chosen) - {name for table, own, _ in listed for name in (table, own)}:
        raise UserError(f"{path} has no system {min(absent)}")
    systems: dict[str, System] = {}
    for _, name, system in (x for x in listed if not chosen or x[0] in chosen or x[1] in chosen):
        if name in systems:
            raise UserError(f"{path} has two systems named {name}")
        for parent in filter(None, (system.start, system.backtranslator)):
            if parent not in systems or system.seeds - systems[parent].seeds:
                raise UserError(f"{path}: {name} needs {parent} above it, with the seeds {sorted(system.seeds)}")
        if system.backtranslator and not system.mono:
            raise UserError(f"{path}: {name} has a backtranslator, and so needs mono, a list of files")
        systems[name] = system
    for name, system in systems.items():
        if system.baseline and (system.baseline not in systems or system.seeds - systems[system.baseline].seeds):
            raise UserError(f"{path}: {name} has no baseline {system.baseline} with the seeds {sorted(system.seeds)}")
    return systems


def _systems(path: Path) -> Iterator[tuple[str, str, System]]:
    """Each system, after its table's name and its own. A grid gives one for each combination."""
    place = str(path)
    try:
        shared = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        tables = shared.pop("systems", None)
        top = msgspec.convert(shared, System)
        if not tables or not isinstance(tables, dict):
            raise UserError(f"{path} names no system; add a table [systems.NAME] for each")
        for table, keys in tables.items():
            place = f"{path}, [systems.{table}]"
            own = msgspec.convert(keys, System)
            grid = top.grid | own.grid
            for values in itertools.product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                name = table + "".join(f"_{key.rpartition('.')[2]}={value}" for key, value in point.items())
                params = top.gin_params + own.gin_params + [f"{key} = {value!r}" for key, value in point.items()]
                joined = {"gin_files": top.gin_files + own.gin_files, "gin_params": params}
                yield table, name.replace("/", "-"), msgspec.convert(shared | keys | joined, System)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise UserError(f"{place}: {str(error).replace('$.', '')}") from None
