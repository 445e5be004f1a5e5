"""What M2M-100 and NLLB have that the other families lack: BPE, and a licence that forbids commercial use."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tests.pretrained import parity
from tests.pretrained.parity import RECORDED, copy_of, refused
from tests.support import succeed
from xendec_tf import Translator
from xendec_tf.core.batch import EOS, UNKNOWN
from xendec_tf.placeholders.stand_ins import SERIES, SYMBOLS
from xendec_tf.pretrained.model import PublicModel
from xendec_tf.text.graph import GraphText
from xendec_tf.text.processor import Protection, TextProcessor
from xendec_tf.text.vocabulary import Codec

PROTECTED = TextProcessor(protection=Protection())


@pytest.mark.parametrize("name", ["m2m", "nllb"])
def test_each_stand_in_is_one_piece_and_a_target_loses_nothing(name):
    vocabulary = PublicModel(str(RECORDED / name), "en", "de", PROTECTED).vocabulary
    lines = [f"{symbol} the{symbol} 猫 Quick" for symbol in SYMBOLS]
    targets, _ = Codec(vocabulary).encode(lines, 100, source=False)
    assert list(map(vocabulary.decode, targets)) == lines
    sources, _ = Codec(vocabulary).encode(lines, 100)
    for symbol, ids in zip(SYMBOLS, sources, strict=True):
        assert [x for x in vocabulary.pieces(ids) if symbol in x] == [f"▁{symbol}", symbol]
        assert UNKNOWN not in ids
    ids, lengths, _ = GraphText(vocabulary).encode(tf.constant(lines), 100, False)
    assert [row[:length] for row, length in zip(ids.numpy().tolist(), lengths, strict=True)] == targets


def test_a_stand_in_takes_over_a_merged_piece(tmp_path):
    plain, protected = (
        PublicModel(str(RECORDED / "nllb"), "en", "de", x).vocabulary for x in (TextProcessor(), PROTECTED)
    )
    donors = plain.ids(["▁120", "120"])
    assert UNKNOWN not in donors
    assert protected.encode([SYMBOLS[0] * 2])[0].tolist() == [*donors, EOS]
    assert protected.decode(protected.encode(["120"])[0]) == "120"


def test_a_stand_in_spares_a_piece_that_longer_ones_are_merged_from(tmp_path):
    folder = copy_of("nllb", tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    rows = {row: piece for piece, row in tokenizer["model"]["vocab"].items()}
    rows |= dict(enumerate(["345", "▁345", "234", "▁234", "▁2346"], 30))  # the later, the rarer
    tokenizer["model"]["vocab"] = {piece: row for row, piece in rows.items()}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    plain, protected = (PublicModel(str(folder), "en", "de", x).vocabulary for x in (TextProcessor(), PROTECTED))
    firsts = protected.ids(SYMBOLS[::SERIES])  # of each kind, in the order in which donors are given out
    assert firsts.index(*plain.ids(["345"])) < firsts.index(*plain.ids(["234"]))


def test_a_row_that_sentencepiece_lacks_changes_no_merge(tmp_path):
    folder = copy_of("m2m", tmp_path)
    rows = json.loads((folder / "vocab.json").read_text())
    rows["ee"] = rows.pop("Z")
    (folder / "vocab.json").write_text(json.dumps(rows))
    before, after = (PublicModel(str(x), "en", "de", TextProcessor()).vocabulary for x in (RECORDED / "m2m", folder))
    line = ["seen heer sees deen"]
    assert after.pieces(after.encode(line)[0]) == before.pieces(before.encode(line)[0])


@pytest.mark.slow
def test_spans_and_terms_are_kept_whatever_the_weights(tmp_path):
    translator = Translator.load(parity.convert(RECORDED / "nllb", tmp_path / "run"), beam_size=1)
    (found,) = translator.translate(["We open <b>%s</b> in the garden"], glossary={"garden": "Gärtchen"})
    assert [found.count(span) for span in ("<b>", "%s", "</b>", "Gärtchen")] == [1] * 4


@pytest.mark.parametrize(
    ("name", "card", "limited"), [("nllb", "cc-by-nc-4.0", True), ("nllb", "mit", True), ("m2m", "mit", False)]
)
def test_nllb_is_said_to_be_non_commercial_whatever_its_card_says(tmp_path, name, card, limited):
    folder = copy_of(name, tmp_path)
    (folder / "README.md").write_text(f"---\nlicense: {card}\n---\n")
    said = succeed("convert", f"--model={folder}", "--source_lang=en", "--target_lang=de", f"--run_dir={tmp_path}/run")
    assert f"licence {card}" in said.out
    assert ("for non-commercial use only" in said.out) == limited


@pytest.mark.parametrize(("name", "setting"), [("nllb", {"legacy_behaviour": True}), ("m2m", {"language_codes": "x"})])
def test_other_ways_to_mark_languages_are_refused(tmp_path, name, setting):
    folder = copy_of(name, tmp_path)
    (folder / "tokenizer_config.json").write_text(json.dumps(setting))
    assert f"see {min(setting)} in tokenizer_config.json" in refused(folder, tmp_path)


def test_a_model_with_a_tokeniser_of_its_own_is_refused(tmp_path):
    folder = copy_of("m2m", tmp_path)
    (folder / "tokenization_small100.py").touch()
    assert "see its tokenization_small100.py" in refused(folder, tmp_path)


def test_stored_sinusoids_are_passed_over_as_transformers_does(tmp_path):
    folder = copy_of("m2m", tmp_path)
    with parity.editing_weights(folder) as weights:
        weights["model.encoder.embed_positions.weights"] = np.zeros((1026, 16), np.float32)
    run_dir = parity.convert(folder, tmp_path / "run", "--noprotect")
    assert parity.logit_error(run_dir, parity.answers(RECORDED / "m2m.npz")) < 1e-4
