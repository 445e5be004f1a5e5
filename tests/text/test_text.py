"""The reader and the vocabulary."""

import gzip
import unicodedata

import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from xendec_tf.core.batch import CONTROL_PIECES, EOS
from xendec_tf.core.errors import UserError
from xendec_tf.text import graph as graph_text
from xendec_tf.text import reader
from xendec_tf.text.vocabulary import Vocabulary

CLEAN = ['Café "au" lait', "", "Größe ½ …"]
TEXT = "\n".join(CLEAN) + "\n"
SAVED = {
    "bom.txt": TEXT.encode("utf-8-sig"),
    "crlf.txt": TEXT.replace("\n", "\r\n").encode(),
    "no final newline.txt": TEXT.rstrip("\n").encode(),
    "packed [1]*%s é.gz": gzip.compress(TEXT.encode("utf-8-sig")),
    "trailing.txt": TEXT.replace("\n", " \t \n").encode(),
    "nfd.txt": unicodedata.normalize("NFD", TEXT).encode(),
    **{f"inner {ord(x)}.txt": TEXT.replace(" ", x).encode() for x in "\r\u2028\u2029\x85\f\t\xa0"},
}
# Characters that Python's Unicode tables and TensorFlow's both know, with every kind of space made likely.
LINES = st.text(
    st.characters(exclude_categories=["Cs", "Cn"], exclude_characters="\0\n\ufeff\u2581")
    | st.sampled_from(" \t\r\x0b\x1c\x85\xa0\u2003\u2028\u3000e\u0301"),
    max_size=30,
)


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.learn(["the cat <mask> </s> <pad> <s> <unk> sat on ½ of the mat²…"] * 20, 400)


@pytest.mark.parametrize("name", SAVED)
def test_files_as_users_save_them(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert list(reader.read_lines(tmp_path / name)) == CLEAN


@given(st.lists(LINES, max_size=6), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig"]))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_lines_end_at_line_feeds_only(tmp_path, lines, end, encoding):
    (tmp_path / "text").write_bytes("".join(line + end for line in ["first", *lines]).encode(encoding))
    expected = [" ".join(unicodedata.normalize("NFC", line).split()) for line in lines]
    assert list(reader.read_lines(tmp_path / "text")) == ["first", *expected]


@pytest.mark.parametrize(
    ("content", "line"), [(b"tea\ncaf\xe9\n", 2), ("tea\n".encode("utf-16"), 1), ("tea\n".encode("utf-16-le"), 1)]
)
def test_other_encodings_are_refused_by_line(tmp_path, content, line):
    (tmp_path / "menu").write_bytes(content)
    with pytest.raises(UserError, match=rf"menu, line {line}: not UTF-8.*--skip_invalid"):
        list(reader.read_lines(tmp_path / "menu"))


def test_a_huge_line_is_refused_without_being_read(tmp_path):
    # The file breaks off after 3 MB: to read the line whole would be to find that instead.
    (tmp_path / "huge.gz").write_bytes(gzip.compress(b"short\n" + b"x" * 100_000_000, 1)[:15_000])
    with pytest.raises(UserError, match="line 2: longer than the limit of 1,000,000 bytes"):
        list(reader.read_lines(tmp_path / "huge.gz"))


@pytest.mark.parametrize("content", [b"plain text\n", gzip.compress(b"line\n" * 100)[:-6]])
def test_a_broken_gzip_file_is_named(tmp_path, content):
    (tmp_path / "x.gz").write_bytes(content)
    with pytest.raises(UserError, match=r"x\.gz is not a whole gzip file"):
        list(reader.read_lines(tmp_path / "x.gz"))


def test_tables_have_two_columns_and_no_quoting(tmp_path):
    (tmp_path / "x.tsv").write_text('"Go\t"Geh\nnow"\tjetzt"\n\none\ttwo\tthree\n')
    pairs = reader.read_pairs((tmp_path / "x.tsv",))
    assert [next(pairs) for _ in range(3)] == [('"Go', '"Geh'), ('now"', 'jetzt"'), ("", "")]
    with pytest.raises(UserError, match=r"x\.tsv, line 4: 3 tab-separated columns"):
        next(pairs)


@pytest.mark.parametrize("row", ['"a"\t"b"', 'a\t"say ""b"""'])
def test_a_spreadsheets_quotes_are_pointed_out_once(tmp_path, monkeypatch, row):
    warnings = []
    monkeypatch.setattr(reader.log, "warning", lambda text, *values: warnings.append(text % values))
    (tmp_path / "x.tsv").write_text(f'"Go," he said\t"Geh"\n{row}\n{row}\n')
    assert list(reader.read_pairs((tmp_path / "x.tsv",)))[1] == tuple(row.split("\t"))
    assert len(warnings) == 1 and "x.tsv, line 2: quotes are text" in warnings[0]


@pytest.mark.parametrize("names", [["mac"], ["mac", "unix"]])
def test_bare_carriage_returns_are_named_as_the_cause(tmp_path, names):
    (tmp_path / "mac").write_bytes(b"a\tb\rc\td\r"), (tmp_path / "unix").write_bytes(b"a\nc\n")
    with pytest.raises(UserError, match="a carriage return alone"):
        list(reader.read_pairs(tuple(tmp_path / name for name in names)))


@given(
    st.lists(
        LINES | st.sampled_from(["<mask>", "a </s> b", "<pad><s>", "<unk>", "<0x41>", "½²… 🦊 猫"]),
        min_size=1,
        max_size=4,
    )
)
def test_pieces_round_trip_and_the_graph_agrees(vocabulary, graph, lines):
    clean = [reader.normalise(line) for line in lines]
    ids, lengths = vocabulary.encode(clean)
    assert (ids < CONTROL_PIECES).sum() == (ids == EOS).sum() == len(lines)
    encoded = graph.encode(tf.constant(lines), 1000)
    assert tf.RaggedTensor.from_tensor(encoded.ids, encoded.lengths).flat_values.numpy().tolist() == ids.tolist()
    assert encoded.lengths.numpy().tolist() == lengths.tolist()
    assert [text.decode() for text in graph.decode(encoded.ids, encoded.lengths).numpy()] == clean


@pytest.fixture(scope="module")
def graph(vocabulary):
    return graph_text.GraphText(vocabulary)


def test_the_graph_cuts_at_the_limit_and_keeps_eos(vocabulary, graph):
    ids, lengths, cut = graph.encode(tf.constant(["the the the", "the the the the", "the " * 9000]), 4)
    assert ids.numpy().tolist() == [[*vocabulary.ids(["▁the"]) * 3, EOS]] * 3
    assert lengths.numpy().tolist() == [4, 4, 4] and cut.numpy().tolist() == [False, True, True]


def test_a_line_break_spelt_in_bytes_stays_on_one_line(vocabulary, graph):
    assert graph.decode([vocabulary.ids(["▁the", "<0x0A>", "<0x00>", "▁cat"])], [4]).numpy().tolist() == [b"the cat"]
