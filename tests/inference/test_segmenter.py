"""Splitting sources that are over the limit, in Python and in a graph."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from xendec_tf.core.decoding_config import Decoding
from xendec_tf.inference.segmenter import Segmenter
from xendec_tf.placeholders.graph_string_ops import GraphStringOps
from xendec_tf.placeholders.processor import PlaceholderProcessor
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.graph import GraphText

RUN = Run.open(ROOT / "tests/released/1/run")
GRAPH = GraphText(RUN.vocabulary)
WORDS = st.sampled_from(["the ", "cat ", "The ", "dog. ", "Dr. ", "so, ", "猫", "。", "🦊", "x" * 30, "? ", " "])


def pieces(texts):
    return RUN.vocabulary.encode(list(texts))[1]


def split(texts, limit):
    run = dataclasses.replace(RUN, decoding=Decoding(max_length=limit))
    ours = Segmenter(run, "en", PlaceholderProcessor(None), lambda x: pieces(x) > limit).split(np.array(texts, object))
    placeholders = PlaceholderProcessor(None, ops=GraphStringOps())
    theirs = Segmenter(run, "en", placeholders, lambda x: GRAPH.encode(x, limit).cut).split(tf.constant(texts))
    assert [x.decode() for x in theirs.sources.numpy()] == ours.sources.tolist()
    assert theirs.rows.numpy().tolist() == ours.rows.tolist()
    return [[x for x in ours.sources[ours.rows == row] if x] for row in range(len(texts))]


@given(st.lists(st.lists(WORDS, max_size=90).map("".join), min_size=1, max_size=3), st.sampled_from([16, 64]))
def test_every_part_fits_and_nothing_is_lost(texts, limit):
    for text, parts in zip(texts, split(texts, limit), strict=True):
        clean = " ".join(text.split())
        assert "".join(parts).replace(" ", "") == clean.replace(" ", "")
        assert all(pieces(parts) <= limit)
        if pieces([clean])[0] <= limit:
            assert "".join(parts) == clean


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mrs. Lee met J. Smith.", '"Why?"', "It was 1999.", "She won the 3. Round."],
        ["The cat , too .", "Dr. Lee left ."],
        ["猫がいる。", "「犬もいる。」", "鳥はいない！"],
    ],
)
def test_a_long_source_is_split_between_its_sentences(sentences):
    assert split([" ".join(sentences * 4)], 64) == [sentences * 4]
