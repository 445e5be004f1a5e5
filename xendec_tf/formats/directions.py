"""Which directions the files of a multilingual corpus or project hold. Each file must name its languages."""

import collections
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.formats import columns, corrections, readers
from xendec_tf.formats.base import OtherLanguagesError
from xendec_tf.formats.readers import LineFile, PairFile
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction

_OPEN = "qaa", "qab"  # codes that no file has. A reader gives one of them to a side whose language is not stated
_TABLES = ".tsv", ".csv", ".jsonl", ".parquet"

_Unit = tuple[Path, ...]  # one file of pairs, or the files of one prefix


def find_pairs(paths: Sequence[str], directions: Sequence[Direction]) -> list[PairFile]:
    """Each file once for each direction that it holds. A path is a prefix of PREFIX.LANG, a file or a folder."""
    codes = _codes(directions)
    units = _units(paths, codes)
    served = _served({unit: _named(unit, codes) for own in units.values() for unit in own}, codes)
    scripts: dict[str, tuple[str, str]] = {}
    found = []
    for origin, name in enumerate(units):
        in_folder = os.path.isdir(name)
        own = [
            PairFile(group, str(group[0]) if in_folder else name, x, origin, in_folder=in_folder, scripts=scripts)
            for unit in units[name]
            for x, group in _held(unit, [x for x in directions if served[unit].issuperset(x)]).items()
        ]
        if not own:
            raise UserError(
                f"{name} holds no pair of the listed languages ({languages.in_words(directions)}). Name aligned files "
                "as PREFIX.LANG, or give a format that states its languages, such as TMX"
            )
        _list_others(name, units[name], own)
        found += own
    return found


def find_lines(paths: Sequence[str], codes: Sequence[str]) -> list[LineFile]:
    """Monolingual text in these languages: files that are named as NAME.LANG, and the sides of files of pairs."""
    units = _units(paths, codes)
    served = _served({unit: _named(unit, codes) for own in units.values() for unit in own}, codes)
    scripts: dict[str, tuple[str, str]] = {}
    found = []
    for origin, name in enumerate(units):
        own = []
        for unit in units[name]:
            for code in filter(served[unit].__contains__, codes):
                group = readers.aligned_files(unit, (code,)) or unit
                own.append(LineFile(group, str(group[0]), (code,), origin, (), os.path.isdir(name), scripts))
        if not own:
            raise UserError(f"{name} names no target language; call it NAME.LANG, for one of {', '.join(codes)}")
        _list_others(name, units[name], own)
        found += own
    return found


def by_direction(paths: Sequence[str | Path], directions: Sequence[Direction]) -> dict[Direction, list[Path]]:
    """The paths of a memory or a glossary that each direction is to read. For one direction, they are all its own."""
    if len(directions) == 1:
        return {directions[0]: list(map(Path, paths))} if paths else {}
    found = collections.defaultdict(list)
    for file in find_pairs(list(map(str, paths)), directions):
        source, target = file.languages
        found[source, target].append(file.paths[0])  # of two aligned files, one names both
    return found


def of_catalogues(paths: Iterable[Path], directions: Sequence[Direction]) -> dict[Path, list[Direction]]:
    """The directions in which each catalogue might be filled. A template allows any from its source language."""
    codes = _codes(directions)
    stated: dict[_Unit, list[str]] = {(x,): ["en"] if readers.suffix(x) == ".pot" else _stated(x, codes) for x in paths}
    served = _served(stated, codes)
    found = {}
    for (path,), own in stated.items():
        known = served[path,]
        if readers.suffix(path) == ".po" and not languages.fitting(directions, "en"):  # few state another source
            known = known | {source for source, _ in directions}
        is_template = len(set(own) - set(_OPEN)) < 2
        fitting = [x for x in directions if x[0] in known and (is_template or x[1] in known)]
        found[path] = fitting or list(directions) * is_template
    return found


def _codes(directions: Iterable[Direction]) -> list[str]:
    return list(dict.fromkeys(direction[side] for direction in directions for side in (0, 1)))


def _units(paths: Sequence[str], codes: Sequence[str]) -> dict[str, list[_Unit]]:
    """What each path stands for. Aligned files that are given one by one count as their prefix."""
    files: dict[str, list[Path]] = collections.defaultdict(list)
    for name in map(str, paths):
        path = Path(name)
        prefixed = [x for code in codes for x in readers.with_prefix(name, (code,)) or ()]
        if path.is_file():
            prefix, code = readers.split_name(path)
            is_aligned = prefix and any(languages.same(code, x) for x in codes)
            files[str(path.with_name(prefix)) if is_aligned else name].append(path)
        elif prefixed or path.is_dir():
            files[name] += prefixed or readers.files_below(path)
        else:
            raise UserError(f"no such file: {name}, or {name}.LANG for one of {', '.join(codes)}")
    units = {}
    for name, own in files.items():
        groups = collections.defaultdict(list)
        for path in dict.fromkeys(own):
            groups[path if readers.holds_pairs(path) else (path.parent, readers.split_name(path)[0])].append(path)
        units[name] = list(map(tuple, groups.values()))
    return units


def _list_others(name: str, units: Iterable[_Unit], read: Iterable[PairFile | LineFile]) -> None:
    if os.path.isdir(name):
        used = {path for file in read for path in file.paths}
        files = [path for unit in units for path in unit]
        readers.list_others(Path(name), files, used.union(filter(readers.holds_pairs, files)), "NAME.LANG")


def _served(stated: Mapping[_Unit, Sequence[str]], codes: Sequence[str]) -> dict[_Unit, set[str]]:
    """The listed codes that each unit has text in. No text serves two: beside pt_BR.po, pt.po is not for pt-BR."""

    def matched(offered: Collection[str]) -> dict[str, str]:
        names = tuple(sorted(offered))
        indices = languages.match(tuple(codes), names)
        return {names[index]: code for code, index in zip(codes, indices, strict=True) if index is not None}

    best = matched({code for own in stated.values() for code in own})
    return {
        unit: {best[code] for code in own if code in best}.union(matched(set(own) - set(best)).values())
        for unit, own in stated.items()
    }


def _named(unit: _Unit, codes: Sequence[str]) -> list[str]:
    """The languages of a unit that is to be read. Refuses one with pairs whose language is open."""
    path = unit[0]
    if not readers.holds_pairs(path):
        return [readers.split_name(x)[1] for x in unit]
    if corrections.holds_corrections(path):
        return [code for x in corrections.read(path) for code in (x.source_lang, x.target_lang)]
    stated = _stated(path, codes)
    known = [code for code in stated if code not in _OPEN]
    if known != stated and (readers.suffix(path) in _TABLES or _has_pairs(path, (*known[:1], *_OPEN)[:2])):
        raise UserError(
            f"{path} does not name both its languages, which a multilingual model needs. Head a table's columns "
            "with codes, such as en and de, or state the language in a catalogue's header"
        )
    return known


def _stated(path: Path, codes: Sequence[str]) -> list[str]:
    """The languages that a file of pairs has, as its reader lists them when it is asked for one that no file has."""
    is_table = readers.suffix(path) in _TABLES
    found: Sequence[str] = _OPEN
    # A table's header is known only by a language that is asked for. Without one, its first row comes as a pair.
    for asked in [(code, _OPEN[0]) for code in codes] if is_table else [_OPEN]:
        try:
            first = _first_pair(path, asked)
        except OtherLanguagesError as error:
            found = error.found
            break
        except UserError as error:
            if _OPEN[0] not in str(error):  # any other fault is the file's own
                raise
            continue
        if is_table and first:
            found = [cell or "" for cell in first]
    if not is_table:
        return list(found)
    named, has_roles = columns.named_languages(found, tuple(codes))
    is_header = sum(code in codes or len(languages.primary(code)) == 2 for code in named) > 1
    source_is_open = has_roles and not languages.places(codes[:1], named)
    return named if is_header and not source_is_open else list(_OPEN)


def _held(unit: _Unit, directions: list[Direction]) -> dict[Direction, _Unit]:
    """Of the directions whose languages it has, those of which it holds pairs; each with its one or two files."""
    path = unit[0]
    if not readers.holds_pairs(path):
        return {x: pair for x in directions if (pair := readers.aligned_files(unit, x))}
    if corrections.holds_corrections(path):  # each serves its own direction alone
        return {x: unit for x in directions if any(found.serves(x) for found in corrections.read(path))}
    held = {pair for pair, x in {frozenset(x): x for x in directions}.items() if _has_pairs(path, x)}
    return {x: unit for x in directions if frozenset(x) in held}


def _has_pairs(path: Path, direction: Sequence[str]) -> bool:
    try:
        return _first_pair(path, direction) is not None
    except OtherLanguagesError:
        return False


def _first_pair(path: Path, direction: Sequence[str]) -> tuple[str | None, str | None] | None:
    return next(PairFile((path,), str(path), tuple(direction), has_columns_flag=False).read(skip_invalid=True), None)
