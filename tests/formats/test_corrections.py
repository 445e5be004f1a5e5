"""The file of corrections, as the server writes it and as memories and training read it."""

import os

import pytest

from tests.support import write
from xendec_tf import UserError, formats
from xendec_tf.formats import corrections
from xendec_tf.formats.corrections import Correction
from xendec_tf.inference import near_matches
from xendec_tf.inference.translation_memory import TranslationMemory

ROWS = [
    ("en", "de", "Open", "Offen"),
    ("en", "fr", "Open", "Ouvrir"),
    ("en", "de", "Two\nlines {x}", "Zwei\u2028Zeilen {x}"),
    ("de", "en", "Auf", "Open"),
    ("en-US", "de", " Open ", "Öffnen"),
]
GERMAN = [("Two\nlines {x}", "Zwei\u2028Zeilen {x}"), (" Open ", "Öffnen")]


@pytest.fixture
def path(tmp_path):
    for row in ROWS:
        corrections.append(tmp_path / "c.jsonl", Correction(*row))
    return tmp_path / "c.jsonl"


def pairs(path, *languages):
    return [pair for file in formats.find_pairs([path], languages) for pair in file.read()]


def test_a_direction_gets_the_newest_of_its_own(path):
    assert pairs(path, "en", "de") == GERMAN
    assert pairs(path, "de", "en") == [("Auf", "Open")]
    with pytest.raises(UserError, match="it has de to en, en to de, en to fr"):
        pairs(path, "fr", "en")


def test_a_line_that_is_cut_anywhere_is_passed_over_and_spoils_no_later_one(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    whole = path.read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    for end in range(start, len(whole)):
        for zeros in (b"", b"\0" * 9) if end < len(whole) - 1 else [b""]:  # a power cut may leave them
            path.write_bytes(whole[:end] + zeros)
            kept = [Correction(*row) for row in (ROWS if end == len(whole) - 1 else ROWS[:-1])]
            assert list(corrections.read(path)) == kept
            corrections.append(path, Correction(*ROWS[0]))
            assert list(corrections.read(path)) == [*kept, kept[0]]


def test_the_whole_line_is_written_before_it_is_synced(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.read_bytes())))
    corrections.append(path, Correction(*ROWS[0]))
    assert (path.stat().st_ino, path.read_bytes()) in synced


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"xendec_corrections": 2}\n', "format 2, above this release's 1"),
        (b'{"xendec_corrections": 1, "source_lang": "e\n', "line 6: not a correction"),
        (b'{"en": "a", "de": "b"}', "line 6: not a correction"),
        (b'{"xendec_corrections": 1, "source": "\\u0000"}\n', r"line 6: .*\$\.source"),
        (b"a note of mine", "line 6: not a correction"),
        (b'{"xendec_corrections": 1, "source": "\xfc"}\n', "line 6: not UTF-8"),
    ],
)
def test_any_other_line_is_refused(path, line, cause):
    path.write_bytes(path.read_bytes() + line)
    with pytest.raises(UserError, match=cause):
        pairs(path, "en", "de")


def test_a_correction_wins_over_other_memories_in_any_order(path, tmp_path):
    other = write(
        tmp_path / "a.po", ['msgctxt "menu"', 'msgid "Open"', 'msgstr "Auf"', "", 'msgid "Open"', 'msgstr "A"']
    )
    for paths in ([other, path], [path, other]):
        memory = TranslationMemory.read(paths, ("en", "de"))
        assert memory.lookup("Open") == memory.lookup("Open", "menu") == "Öffnen"
        assert memory.is_certain("Open", None) and not memory.is_certain("Open", "menu")


def test_a_correction_is_a_near_match_at_once_and_the_memory_is_not_indexed_again(monkeypatch):
    memory = TranslationMemory()
    memory.add((f"Open the file {number} now", "Old") for number in range(1000, 3000))
    memory.nearest("Open")
    indexed = []
    make = near_matches.Index.__init__
    monkeypatch.setattr(near_matches.Index, "__init__", lambda self, x: indexed.extend(x) or make(self, x))
    for number in range(3000, 3064):
        memory.correct([(f"Open the file {number} now", "New")])
        assert memory.nearest("Open the file X now") == (f"Open the file {number} now", 0.8)
    assert memory.nearest("Open the file 3000 now!").source == "Open the file 3000 now"
    assert memory.nearest("Open the file 1000 now!").source == "Open the file 1000 now"
    assert len(indexed) <= 64 * 7
