"""Which files a path names, and which reader each one gets."""

import collections
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from xendec_tf.core.errors import UserError
from xendec_tf.formats import po, tables, tmx, wmt, xliff
from xendec_tf.formats.base import UNTRANSLATED, OtherLanguagesError, Reading, Texts
from xendec_tf.formats.columns import find_header
from xendec_tf.text import languages as language_codes
from xendec_tf.text import reader
from xendec_tf.text.reader import suffix, unpacked

log = logging.getLogger(__name__)

READERS: dict[str, Callable[[Reading], Iterator[Texts]]] = {
    ".tsv": tables.read_tsv,
    ".csv": tables.read_csv,
    ".jsonl": tables.read_jsonl,
    ".parquet": tables.read_parquet,
    ".tmx": tmx.read_tmx,
    ".xlf": xliff.read_xliff,
    ".xliff": xliff.read_xliff,
    ".sdlxliff": xliff.read_xliff,
    ".po": po.read_po,
    ".mo": po.read_mo,
    ".tbx": tmx.read_tbx,
}
_LISTED = 8
_NAMED = 2  # files that may each have a notice
_SCRIPT_SAMPLE = 500  # rows

File = TypeVar("File", bound="_Input")


@dataclasses.dataclass
class _Notices:
    """Says once what was left out of the files that were found together: of a few by name, and of many in one line."""

    files: int
    seen: set[tuple[Path, ...]] = dataclasses.field(default_factory=set)
    lines: list[tuple[Callable[..., None], str]] = dataclasses.field(default_factory=list)
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add(self, file: "_Input", passed_over: OtherLanguagesError | None) -> None:
        if file.paths in self.seen:
            return
        self.seen.add(file.paths)
        if passed_over:
            self.lines.append((log.warning, f"passed over: {passed_over}"))
            self.left_out["files in other languages"] += 1
        elif file.left_out:
            self.lines.append((log.info, f"{file.name}: left out {in_words(file.left_out)}"))
            self.left_out += file.left_out
        if len(self.seen) == self.files:
            summary = log.info, f"Read {self.files:,} files, and left out {in_words(self.left_out)}"
            for say, line in self.lines if len(self.lines) <= _NAMED else [summary]:
                say("%s", line)


def in_words(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count:,} {why}" for why, count in counts.items())


def _together(files: list[File]) -> list[File]:
    notices = _Notices(len({file.paths for file in files}))
    for file in files:
        file.notices = notices
    return files


@dataclasses.dataclass
class _Input:
    paths: tuple[Path, ...]
    name: str
    languages: tuple[str, ...]
    origin: int = 0  # which of the given paths it came from; two aligned files count as one
    columns: tuple[str, ...] = ()
    in_folder: bool = False
    # Shared by the files that were found together: each language's script, and the first file that had it.
    scripts: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict, compare=False)
    # Entries that the last whole reading passed over, by reason.
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter, compare=False)
    notices: _Notices | None = dataclasses.field(default=None, compare=False, repr=False)  # shared likewise
    has_columns_flag: bool = True

    def _read(self, skip_invalid: bool, as_memory: bool = False) -> Iterator[Any]:
        reading = Reading(self.paths[0], self.languages, self.columns, skip_invalid)
        reading.as_memory = as_memory
        reading.has_columns_flag = self.has_columns_flag
        passed_over = None
        try:
            rows = self._rows(reading)
            yield from self._in_one_script(reading, ((*row, reading.context) for row in rows) if as_memory else rows)
            self.left_out = +reading.left_out
        except OtherLanguagesError as error:
            if not self.in_folder:
                raise
            passed_over = error
        if self.notices:
            self.notices.add(self, passed_over)

    def _rows(self, reading: Reading) -> Iterator[Texts]:
        path = self.paths[0]
        if len(self.paths) == 1 and suffix(path) in READERS:
            return READERS[suffix(path)](reading)
        if any(map(wmt.root, self.paths)):
            return (tuple(map(_if_text, row)) for row in self._segments(reading))
        if len(self.paths) < len(self.languages):
            return tables.read_tsv(reading)
        sides = [map(_if_text, wmt.plain_lines(each, reading.skip_invalid)) for each in self.paths]
        return zip(*sides, strict=True) if len(sides) == 1 else reader.side_by_side(sides[0], sides[1], self.paths)

    def _segments(self, reading: Reading) -> list[list[str]]:
        """A set of WMT or IWSLT, with the first reference of each source."""
        if len(self.languages) == 1:
            sides = wmt.read(reading.path, "ref", *self.languages, reading.skip_invalid)
            return [[text] for text in wmt.first_texts(sides).values()]
        rows = wmt.read_set(self.paths[0], self.paths[-1:], self.languages, reading.skip_invalid).values()
        reading.left_out[UNTRANSLATED] = sum(len(row) == 1 for row in rows)
        return [row[:2] for row in rows if len(row) > 1]

    def _in_one_script(self, reading: Reading, rows: Iterator[Texts]) -> Iterator[Texts]:
        """A code may not tell the script, as the catalogues in sr@latin/ say `sr`. So the text under each code must."""
        unsure = list(map(language_codes.has_several_scripts, self.languages))
        if not any(unsure):
            yield from rows
            return
        faults: dict[tuple[str, ...], str] = {}
        coded = ((tuple(itertools.compress(reading.codes, unsure)), row) for row in rows)
        for block in reader.chunks(coded, _SCRIPT_SAMPLE):
            for codes, row in block:
                if codes not in faults:
                    faults[codes] = self._script_fault([other for own, other in block if own == codes])
                if faults[codes]:
                    reading.left_out["in another script"] += 1
                else:
                    yield row
        if faults and all(faults.values()):
            raise OtherLanguagesError(min(faults.values()))

    def _script_fault(self, sample: list[Texts]) -> str:
        """Why the rows are not in the script asked for, or "". Refuses a second script where none was asked for."""
        for side, code in enumerate(self.languages):
            script = language_codes.script_of_text(" ".join((row[side] or "")[:200] for row in sample))
            if not script or not language_codes.has_several_scripts(code):
                continue
            if language_codes.names_script(code) and script != language_codes.script(code):
                return f"{self.name} is written in the script {script}, which is not that of {code}"
            first_script, first_name = self.scripts.setdefault(code, (script, self.name))
            if script != first_script:
                raise language_codes.two_scripts(code, f"{first_script} in {first_name}", f"{script} in {self.name}")
        return ""


def _if_text(line: str) -> str | None:
    """Under `skip_invalid`, a NUL marks what is not text."""
    return None if "\0" in line else line


class PairFile(_Input):
    """One file of pairs, or two aligned files."""

    def read(self, skip_invalid: bool = False) -> Iterator[tuple[str | None, str | None]]:
        """Text as it stands, with the line breaks inside it. With `skip_invalid`, None for what is not text."""
        return self._read(skip_invalid)

    def read_with_contexts(self) -> Iterator[tuple[str, str, str]]:
        """For a memory: each pair with its context, and a pair for every plural form."""
        return self._read(False, as_memory=True)


class LineFile(_Input):
    """Text in one language: a line each, or one side of a file of pairs."""

    def read(self, skip_invalid: bool = False) -> Iterator[str | None]:
        return (text for (text,) in self._read(skip_invalid))


def holds_pairs(path: Path) -> bool:
    """Whether one file has both languages, by its name or as WMT's XML."""
    return suffix(path) in READERS or (suffix(path) == ".xml" and wmt.root(path) == "dataset")


def split_name(path: Path) -> tuple[str, str]:
    """The prefix and what may be a language: `a` and `en` for `a.en`, `a.en.gz`, `a.en.txt` and `a-src.en.sgm`."""
    name = unpacked(path).name.removesuffix(".txt")
    if suffix(path) in (".sgm", ".sgml", ".xml") and wmt.root(path):
        name = re.sub(r"(?:[-.](?:src|ref))?(\.[^.]+)\.\w+$", r"\1", name)
    prefix, _, code = name.rpartition(".")
    return prefix, code


def aligned_files(files: Sequence[Path], languages: tuple[str, ...]) -> tuple[Path, ...] | None:
    """Of files with one prefix, that of each language."""

    def rank(path: Path) -> tuple[Any, ...]:
        """The very spelling goes first, then WMT's `src` for a source and `ref` for a target, then the unpacked."""
        code = split_name(path)[1]
        other_role = "-ref." if code == languages[0] else "-src."
        return code not in languages, other_role in path.name, path != unpacked(path), path.name

    files = sorted(files, key=rank)
    codes = [split_name(path)[1] for path in files]
    if {*languages} <= {*codes}:
        return tuple(files[codes.index(language)] for language in languages)
    indices = language_codes.places(languages, codes)
    return tuple(files[index] for index in indices) if indices else None


def with_prefix(prefix: str, languages: tuple[str, ...]) -> tuple[Path, ...] | None:
    named = [Path(f"{prefix}.{code}{end}") for code in languages for end in ("", *reader.COMPRESSED)]
    exact = [path for path in named if os.path.exists(path)]
    folder, name = os.path.split(prefix)
    found = aligned_files(exact, languages)
    if not found and name and os.path.isdir(folder or "."):
        found = aligned_files(
            [x for x in Path(folder).iterdir() if split_name(x)[0] == name and x.is_file()], languages
        )
    return found and tuple(map(_regular, found))


def _regular(path: Path) -> Path:
    if not os.path.exists(path):
        raise UserError(f"no such file: {path}")
    if not path.is_file():
        raise UserError(f"{path} may be read more than once, which needs a regular file; compressed ones are read too")
    return path


def files_below(folder: Path) -> list[Path]:
    """Its files in a fixed order, but for hidden ones."""

    def refuse(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def list_others(folder: Path, files: list[Path], used: set[Path], wanted: str) -> None:
    others = [str(path.relative_to(folder)) for path in files if path not in used]
    listed = ", ".join(others[:_LISTED])
    if len(others) > _LISTED:
        listed += f" and {len(others) - _LISTED:,} more"
    if not used:
        raise UserError(f"{folder} holds no {wanted}, and no {', '.join(READERS)} file: {listed or 'it is empty'}")
    if others:
        log.warning("%s: not read, being neither %s nor of a known format: %s", folder, wanted, listed)


def _pairs_below(folder: Path, languages: tuple[str, ...]) -> list[tuple[Path, ...]]:
    files = files_below(folder)
    by_prefix = collections.defaultdict(list)
    for path in files:
        by_prefix[path.parent, split_name(path)[0]].append(path)
    found = [pair for group in by_prefix.values() if (pair := aligned_files(group, languages))]
    aligned = {path for pair in found for path in pair}
    found += [(path,) for path in files if holds_pairs(path) and path not in aligned]
    list_others(folder, files, {x for group in found for x in group}, "NAME.{} with NAME.{}".format(*languages))
    return sorted(found)


def _is_table(path: Path) -> bool:
    """Whether a text file has a tab in its first lines, as Tatoeba's and Excel's `.txt` have."""
    lines = next(reader.chunks(filter(str.strip, filter(None, reader.raw_lines(path, skip_invalid=True))), 20), [])
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _text_files(path: Path, following: Sequence[str], languages: tuple[str, ...]) -> tuple[tuple[Path, ...], int]:
    """What a file of no known format stands for, and how many of the paths after it that takes."""
    prefix, code = split_name(path)
    ours = any(language_codes.same(code, language) for language in languages)
    other = next((Path(x) for x in following[:1] if os.path.isfile(x) and not holds_pairs(Path(x))), None)
    if other and (pair := aligned_files([path, other], languages)):
        return pair, 1
    if ours and prefix and (pair := with_prefix(str(path.with_name(prefix)), languages)) and path in pair:
        return pair, 0
    if _is_table(path) and not wmt.root(path):
        return (path,), 0
    if other and not any(language_codes.same(split_name(x)[1], y) for x in (path, other) for y in languages):
        return (path, other), 1
    for _ in reader.raw_lines(path):  # a wrong encoding is the likelier fault
        break
    raise UserError(
        f"{path} holds no pairs by itself. Give the prefix of PREFIX.{languages[0]} and PREFIX.{languages[1]}, two "
        f"aligned files side by side, or one of {', '.join(READERS)}"
    )


def _columns(given: str | Sequence[str | int] | None) -> tuple[str, ...]:
    parts = given.split(",") if given and isinstance(given, str) else given or ()
    names = tuple(str(part).strip() for part in parts)
    if names and (len(names) != 2 or names[0] == names[1] or not all(name.strip("0") for name in names)):
        raise UserError(f"--columns takes two names, or two numbers from 1, as in --columns=2,4; not {','.join(names)}")
    return names


def find_pairs(
    paths: Sequence[str], languages: Sequence[str], columns: str | Sequence[str | int] | None = None
) -> list[PairFile]:
    """Each path is a prefix, a file or a folder. Two aligned files, given side by side, count as one."""
    codes = tuple(languages)
    picked = _columns(columns)
    waiting = [str(path) for path in paths]
    scripts: dict[str, tuple[str, str]] = {}
    found: list[PairFile] = []
    while waiting:
        name = waiting.pop(0)
        origin = found[-1].origin + 1 if found else 0
        in_folder = False
        path = Path(name)
        if holds_pairs(path) and os.path.isfile(name):
            groups: list[tuple[Path, ...]] = [(path,)]
        elif pair := with_prefix(name, codes):
            groups = [pair]
        elif os.path.isdir(name):
            groups = _pairs_below(path, codes)
            in_folder = True
        elif os.path.exists(name) or suffix(path) in READERS:
            group, taken = _text_files(_regular(path), waiting, codes)
            groups = [group]
            del waiting[:taken]
        else:
            lacking = next((code for code in codes if not with_prefix(name, (code,))), codes[1])
            raise UserError(f"no such file: {name}.{lacking} or {name}.{lacking}.gz")
        for group in groups:
            label = str(group[0]) if in_folder else name
            found.append(PairFile(group, label, codes, origin, picked, in_folder, scripts))
    return _together(found)


def find_references(paths: Sequence[str], languages: Sequence[str]) -> list[PairFile]:
    """As `find_pairs`, for a memory or a glossary, whose columns no flag picks."""
    return [dataclasses.replace(file, has_columns_flag=False) for file in find_pairs(paths, languages)]


def find_lines(paths: Sequence[str], language: str) -> list[LineFile]:
    """Each path is a file or a folder."""
    found = []
    scripts: dict[str, tuple[str, str]] = {}
    for origin, name in enumerate(map(str, paths)):
        if os.path.isdir(name):
            files = files_below(Path(name))
            used = [path for path in files if _has_lines(path, language)]
            list_others(Path(name), files, set(used), f"NAME.{language} or NAME.txt")
            found += [LineFile((path,), str(path), (language,), origin, (), True, scripts) for path in used]
        else:
            prefixed = None if os.path.exists(name) else with_prefix(name, (language,))
            found.append(LineFile(prefixed or (_regular(Path(name)),), name, (language,), origin, scripts=scripts))
    return _together(found)


def _has_lines(path: Path, language: str) -> bool:
    prefix, code = split_name(path)
    if holds_pairs(path) or language_codes.places([language], [code]):
        return True
    return suffix(path) == ".txt" and not (prefix and len(code) == 2 and code.isalpha())  # not news.fr.txt


def _omegat_terms(path: Path, languages: tuple[str, ...]) -> list[Any]:
    """OmegaT's glossary has comments after `#`, and no header above its terms, which may have a comment each."""
    if suffix(path) not in (".txt", ".tab", ".utf8", ".tsv") or not path.is_file():
        return []
    rows = [line.split("\t") for line in reader.raw_lines(path) if line and line.strip()]
    terms = [row for row in rows if not row[0].startswith("#")]
    has_remark = any(len(row) == 1 and row[0].startswith("#") for row in rows)
    has_comment = suffix(path) != ".tsv" and any(len(row) == 3 for row in terms)
    if not (has_remark or has_comment) or find_header(Reading(path, languages), rows[:10]) is not None:
        return []
    return [row[:2] for row in terms if len(row) > 1]


def read_terms(path: str | Path, languages: Sequence[str]) -> dict[str, str]:
    """A glossary, in any format that holds pairs. Of several entries for one source term, the first counts."""
    terms: dict[str, str] = {}
    pairs = _omegat_terms(Path(path), tuple(languages))
    for pair in pairs or (pair for file in find_references([str(path)], languages) for pair in file.read()):
        source, target = (reader.normalise(side or "") for side in pair)
        if source and target:
            terms.setdefault(source, target)
    if not terms:
        raise UserError(f"{path} holds no term in both {' and '.join(languages)}")
    return terms
