"""Text to ids and back: the graph and Python, held equal."""

import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from xendec_tf.core.batch import CONTROL_PIECES, EOS
from xendec_tf.text import graph as graph_text
from xendec_tf.text.vocabulary import Codec, Vocabulary, normalise_any

# Characters that Python's Unicode tables and TensorFlow's both know, with spaces, BOMs and runs of marks made likely.
LINES = st.lists(
    st.characters(exclude_categories=["Cs", "Cn"])
    | st.sampled_from(" \0\n\t\r\x0b\x1c\x85\xa0\u2003\u2028\u3000\ufeff\u2581e\u0301")
    | st.sampled_from(["<mask>", "a </s> b", "<pad><s>", "<unk>", "<0x41>", "½²… 🦊 猫", "\u0301\u0316" * 9]),
    max_size=30,
).map("".join)


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.learn(["the cat <mask> </s> <pad> <s> <unk> sat on ½ of the mat²…"] * 20, 400)


@pytest.fixture(scope="module")
def graph(vocabulary):
    return graph_text.GraphText(vocabulary)


@pytest.fixture(scope="module")
def codec(vocabulary):
    return Codec(vocabulary)


@given(st.lists(LINES, min_size=1, max_size=4), st.sampled_from([2, 9, 5000]))
@example(["e" + "\u0301" * 20 + "\ufeff" + "\u0316" * 20, " \ufeff ", "e\ufeff\u0301"], 5000)
def test_the_twins_agree_and_pieces_round_trip(graph, codec, lines, limit):
    clean = [normalise_any(line) for line in lines]
    assert [text.decode() for text in graph_text.normalise(tf.constant(lines)).numpy()] == clean
    (ids, cut), encoded = codec.encode(clean, limit), graph.encode(tf.constant(lines), limit)
    assert tf.RaggedTensor.from_tensor(encoded.ids, encoded.lengths).to_list() == ids
    assert encoded.cut.numpy().nonzero()[0].tolist() == cut
    assert all([piece for piece in each if piece < CONTROL_PIECES] == each[-1:] == [EOS] for each in ids)
    decoded = [codec.decode(each) for each in ids]
    assert [text.decode() for text in graph.decode(encoded.ids, encoded.lengths).numpy()] == decoded
    if not cut:
        assert decoded == [normalise_any(line.replace("\u2581", " ")) for line in clean]


@given(st.lists(st.integers(CONTROL_PIECES, CONTROL_PIECES + 270), max_size=12))
def test_the_twins_agree_on_any_pieces_that_a_model_may_choose(graph, codec, ids):
    assert graph.decode([[*ids, EOS]], [len(ids) + 1]).numpy()[0].decode() == codec.decode(ids)


def test_the_graph_cuts_at_the_limit_and_keeps_eos(vocabulary, graph):
    ids, lengths, cut = graph.encode(tf.constant(["the the the", "the the the the", "the " * 9000]), 4)
    assert ids.numpy().tolist() == [[*vocabulary.ids(["▁the"]) * 3, EOS]] * 3
    assert lengths.numpy().tolist() == [4, 4, 4] and cut.numpy().tolist() == [False, True, True]


def test_a_bom_goes_and_a_run_of_marks_is_cut_before_it_is_sorted():
    given = ["\ufeffthe cat", "x" + "\u0301" * 80_000 + "\u0316" * 80_000]
    assert [x.decode() for x in graph_text.normalise(tf.constant(given)).numpy()] == ["the cat", "x" + "\u0301" * 30]


def test_a_line_break_spelt_in_bytes_stays_on_one_line(vocabulary, graph):
    assert graph.decode([vocabulary.ids(["▁the", "<0x0A>", "<0x00>", "▁cat"])], [4]).numpy().tolist() == [b"the cat"]


def test_each_source_gets_the_prefix_of_its_direction(vocabulary):
    prefixes = {("en", "de"): [7, 8, 9], ("de", "en"): [5], ("en", "fr"): []}
    text = graph_text.GraphText(vocabulary.with_prefixes(prefixes), list(prefixes))
    plain = vocabulary.encode(["a b"])[0].tolist()
    for direction, prefix in enumerate(prefixes.values()):
        ids, lengths, _ = text.encode(tf.constant(["a b", ""]), 50, direction=tf.constant(direction))
        found = [row[:length] for row, length in zip(ids.numpy().tolist(), lengths.numpy(), strict=True)]
        assert found == [[*prefix, *plain], plain[-1:]]
