"""Which directions the files of a multilingual corpus hold. Each file must name its languages."""

import collections
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.formats import corrections, readers
from xendec_tf.formats.base import OtherLanguagesError, Reading
from xendec_tf.formats.readers import LineFile, PairFile
from xendec_tf.text import languages
from xendec_tf.text.languages import Direction

_PRIVATE = "qaa", "qab"  # codes that no file has. A reader gives them to a side whose language is not stated
_TABLES = ".tsv", ".csv", ".jsonl", ".parquet"  # their headings may be names, which are not codes


def find_pairs(paths: Sequence[str], directions: Sequence[Direction]) -> list[PairFile]:
    """Each file once for each direction that it holds. A path is a prefix of PREFIX.LANG, a file or a folder."""
    codes = list(dict.fromkeys(code for direction in directions for code in direction))
    found: list[PairFile] = []
    for origin, (name, files) in enumerate(_by_path(paths, codes)):
        in_folder = os.path.isdir(name)
        own = [
            PairFile(group, str(group[0]) if in_folder else name, direction, origin, in_folder=in_folder)
            for group, direction in _groups(files, directions)
        ]
        if not own:
            raise UserError(
                f"{name} holds no pair of the listed languages ({languages.in_words(directions)}). Name aligned files "
                "as PREFIX.LANG, or give a format that states its languages, such as TMX"
            )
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


def find_lines(paths: Sequence[str], codes: Sequence[str]) -> list[LineFile]:
    """Monolingual text: each file that is named as NAME.LANG, for one of these languages."""
    found = []
    for origin, (name, files) in enumerate(_by_path(paths, codes)):
        own = [(path, code) for path in files for code in codes if readers.aligned_files([path], (code,))]
        if not own:
            raise UserError(f"{name} does not name its language; call it NAME.LANG, for one of {', '.join(codes)}")
        found += [LineFile((path,), str(path), (code,), origin, in_folder=os.path.isdir(name)) for path, code in own]
    return found


def _by_path(paths: Sequence[str], codes: Sequence[str]) -> list[tuple[str, list[Path]]]:
    """The files that each path stands for. Aligned files that are given one by one count as their prefix."""
    found: dict[str, list[Path]] = collections.defaultdict(list)
    for name in map(str, paths):
        path = Path(name)
        prefixed = [x for code in codes for x in readers.with_prefix(name, (code,)) or ()]
        if path.is_file():
            prefix, code = readers.split_name(path)
            is_aligned = prefix and any(languages.same(code, x) for x in codes)
            found[str(path.with_name(prefix)) if is_aligned else name].append(path)
        elif prefixed or path.is_dir():
            found[name] += prefixed or readers.files_below(path)
        else:
            raise UserError(f"no such file: {name}, or {name}.LANG for one of {', '.join(codes)}")
    return list(found.items())


def _groups(files: list[Path], directions: Sequence[Direction]) -> Iterator[tuple[tuple[Path, ...], Direction]]:
    by_prefix = collections.defaultdict(list)
    for path in files:
        by_prefix[path.parent, readers.split_name(path)[0]].append(path)
    aligned = [
        (pair, x) for group in by_prefix.values() for x in directions if (pair := readers.aligned_files(group, x))
    ]
    yield from aligned
    used = {path for pair, _ in aligned for path in pair}
    for path in files:
        if path not in used and readers.holds_pairs(path):
            yield from (((path,), direction) for direction in _held(path, directions))


def _held(path: Path, directions: Sequence[Direction]) -> list[Direction]:
    """The directions of a file that holds both sides."""
    if corrections.holds_corrections(path):  # each serves its own direction alone
        return [x for x in directions if any(found.serves(x) for found in corrections.read(path))]
    codes = {code for direction in directions for code in direction}
    if readers.suffix(path) in _TABLES:
        # A table that knows a language refuses to give it beside a strange one. Another gives its first two columns.
        stated = [code for code in codes if _refusal(path, (code, _PRIVATE[0]))]
    else:
        refusal = _refusal(path, _PRIVATE)
        stated = list(refusal.found) if isinstance(refusal, OtherLanguagesError) else []
        if refusal and not stated:
            raise refusal
    if not stated or set(stated) & set(_PRIVATE):
        raise UserError(
            f"{path} does not name both its languages, which a multilingual model needs. Head a table's columns "
            "with codes, such as en and de, or state the language in a catalogue's header"
        )
    pairs = {frozenset(x): x for x in directions if languages.places(x, stated)}
    refusals = {pair: _refusal(path, direction) for pair, direction in pairs.items()}
    faults = [x for x in refusals.values() if x and not isinstance(x, OtherLanguagesError)]
    if faults and all(refusals.values()):
        raise faults[0]
    return [x for x in directions if frozenset(x) in refusals and not refusals[frozenset(x)]]


def _refusal(path: Path, direction: Direction) -> UserError | None:
    """What keeps the file from giving a first pair in these languages."""
    try:
        first = next(PairFile((path,), str(path), direction, has_columns_flag=False).read(skip_invalid=True), None)
    except UserError as error:
        return error
    if first is None:  # an empty template says nothing, and is passed over
        return Reading(path, direction).lacking(["none"])
    return None
