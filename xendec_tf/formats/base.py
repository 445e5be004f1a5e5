"""One pass over one file: what its reader is asked for, and what it leaves out."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.text import languages

Texts = tuple[str | None, ...]  # one for each language asked for; None where it is not valid text
Unit = tuple[tuple[str, ...], Sequence[str | None]]  # language codes, and the text in each

UNTRANSLATED = "without a translation"
INVALID = "xendec-invalid-character"  # marks, under `skip_invalid`, what XML cannot hold
_MAX_CODES = 1000  # that are remembered, so that memory stays flat


class OtherLanguagesError(UserError):
    """A sound file that lacks the languages asked for. In a folder, it is passed over."""

    found: Sequence[str] = ()  # the languages that it has


@dataclasses.dataclass
class Reading:
    path: Path
    languages: tuple[str, ...]  # a source and a target, or one alone
    columns: tuple[str, ...] = ()
    skip_invalid: bool = False
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    codes: Sequence[str] = ()  # how the file names the languages of the row that `select` gave last
    as_memory: bool = False  # whether every plural form is wanted, and each row's context
    context: str = ""  # of the row that was given last
    has_columns_flag: bool = True  # whether a message may advise --columns

    def error(self, line: int | None, cause: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {cause}" if line else f"{self.path}: {cause}")

    def advice(self, with_flag: str, otherwise: str) -> str:
        """The first if the user can pick this file's columns with --columns."""
        return with_flag if self.has_columns_flag and len(self.languages) == 2 else otherwise

    def lacking(self, found: Iterable[str], advice: str = "") -> OtherLanguagesError:
        names = sorted({name.strip()[:40] for name in found} - {""})
        listed = ", ".join(names if len(names) <= 40 else [*names[:40], "..."])
        wanted = " and ".join(self.columns or self.languages)
        error = OtherLanguagesError(f"{self.path} has no text in {wanted}; it has {listed or 'no language'}{advice}")
        error.found = names
        return error

    def select(self, units: Iterable[Unit]) -> Iterator[Texts]:
        """The texts of the wanted languages, from each unit that has them all."""
        found: set[str] = set()
        served = False
        for codes, texts in units:
            if len(found) < _MAX_CODES and not found.issuperset(codes):
                found.update(codes)
                languages.match(self.languages, tuple(sorted(found)))  # refuses a code that fits two scripts
            indices = languages.match(self.languages, codes)
            if None in indices:
                self.left_out["in other languages" if len(codes) > 1 else UNTRANSLATED] += 1
                continue
            served = True
            self.codes = [codes[index] for index in indices if index is not None]
            selected = tuple([texts[index] for index in indices if index is not None])
            if "" in selected:
                self.left_out[UNTRANSLATED] += 1
            elif self.skip_invalid and INVALID in str(selected):
                yield (None,) * len(selected)
            else:
                yield selected
        if found and not served:
            raise self.lacking(found)


def direction(source: str, target: str, wanted: Sequence[str]) -> tuple[str, str]:
    """The languages that a file states for a pair. One that it leaves open is taken to be the other wanted one."""
    if not source:
        source = wanted[-1] if languages.same(target, wanted[0]) else wanted[0]
    if not target:
        target = wanted[-1] if languages.match(tuple(wanted), (source,))[-1] is None else wanted[0]
    return source, target
