"""`convert`, on tiny models with random weights that `transformers` saved, and its recorded answers."""

import hashlib
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.pretrained import parity
from tests.pretrained.parity import RECORDED, copy_of, refused
from tests.support import assert_same_arrays, refusal, stored
from xendec_tf import Translator
from xendec_tf.core.batch import EOS, UNKNOWN
from xendec_tf.placeholders.stand_ins import SYMBOLS
from xendec_tf.pretrained.model import PublicModel
from xendec_tf.text import reader
from xendec_tf.text.graph import GraphText
from xendec_tf.text.processor import Protection, TextProcessor
from xendec_tf.text.vocabulary import Codec

MODELS = "marian", "t5", "t5_gated", "m2m", "nllb"
PROTECTED = TextProcessor(protection=Protection())


@pytest.fixture(scope="module", params=MODELS)
def converted(request, tmp_path_factory):
    run_dir = parity.convert(RECORDED / request.param, tmp_path_factory.mktemp("converted") / "run", "--noprotect")
    return run_dir, parity.answers(RECORDED / f"{request.param}.npz")


def test_text_is_cut_into_the_pieces_of_transformers(converted):
    run_dir, recorded = converted
    assert parity.their_ids(run_dir, recorded, recorded["sources"], source=True) == recorded["source_ids"]
    assert parity.their_ids(run_dir, recorded, recorded["targets"], source=False) == recorded["target_ids"]


def test_the_logits_are_those_of_transformers(converted):
    assert parity.logit_error(*converted) < 1e-4


@pytest.mark.parametrize("engine", ["run", pytest.param("ctranslate2", marks=pytest.mark.slow)])
def test_greedy_translations_are_those_of_transformers(converted, engine):
    run_dir, recorded = converted
    assert parity.greedy(run_dir, engine).translate(["", *recorded["sources"]]) == ["", *recorded["greedy"]]


@pytest.mark.slow
def test_a_saved_model_of_t5_translates_as_transformers(tmp_path):
    recorded = parity.answers(RECORDED / "t5_gated.npz")
    translator = parity.greedy(parity.convert(RECORDED / "t5_gated", tmp_path / "run", "--noprotect"), "saved_model")
    assert translator.translate(recorded["sources"]) == recorded["greedy"]
    signature = tf.saved_model.load(str(tmp_path / "run_saved_model/1")).signatures["serving_default"]
    found = signature(text=tf.constant(["", *recorded["sources"]]))["translation"]
    assert [text.decode() for text in found.numpy()] == ["", *recorded["greedy"]]


@pytest.fixture(scope="module")
def vocabulary():
    return PublicModel(str(RECORDED / "marian"), "en", "de", PROTECTED).vocabulary


@pytest.fixture(scope="module")
def graph(vocabulary):
    return GraphText(vocabulary)


@given(st.lists(st.text("the cat 猫…ö½Q" + "".join(SYMBOLS[::9]), max_size=12).map(reader.normalise), min_size=1))
def test_python_and_the_graph_encode_alike_and_a_target_loses_nothing(vocabulary, graph, lines):
    for source in (True, False):
        encoded, _ = Codec(vocabulary).encode(lines, 100, source)
        ids, lengths, _ = graph.encode(tf.constant(lines), 100, source)
        assert [row[:length] for row, length in zip(ids.numpy().tolist(), lengths, strict=True)] == encoded
        assert not any(UNKNOWN in each for each in encoded)
    assert list(map(vocabulary.decode, encoded)) == lines


def test_a_stand_in_takes_over_the_row_of_a_piece_that_the_model_copies(tmp_path):
    folder = copy_of("t5_gated", tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for row, piece in enumerate(["PC", "▁PC", "120", "▁120"], 10):
        tokenizer["model"]["vocab"] = [[f"{x}#" if x == piece else x, y] for x, y in tokenizer["model"]["vocab"]]
        tokenizer["model"]["vocab"][row] = [piece, -1.0]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    plain, protected = (PublicModel(str(folder), "en", "de", x).vocabulary for x in (TextProcessor(), PROTECTED))
    donors = plain.ids(["▁120", "120"])
    assert protected.encode([SYMBOLS[0] * 2])[0].tolist() == [*donors, EOS]
    assert not set(protected.encode(["120"], source=True)[0].tolist()) & set(donors)
    assert protected.decode(protected.encode(["120"])[0]) == "120"


def test_spans_and_terms_are_kept_whatever_the_weights(tmp_path):
    translator = Translator.load(parity.convert(RECORDED / "marian", tmp_path / "run"), beam_size=1)
    (found,) = translator.translate(["We open <b>%s</b> in the garden"], glossary={"garden": "Gärtchen"})
    assert [found.count(span) for span in ("<b>", "%s", "</b>", "Gärtchen")] == [1] * 4


def test_alignment_passes_over_the_prefix(tmp_path, monkeypatch):
    translator = Translator.load(parity.convert(RECORDED / "t5", tmp_path / "run", "--noprotect"))

    def to_the_last_piece(sources, targets):
        attention = np.zeros((1, len(targets[0]), len(sources[0])))
        attention[0, :, [0, -2]] = [[0.9], [0.1]]
        return attention

    monkeypatch.setattr(translator._engine, "attention", to_the_last_piece)
    assert translator.align(["the old dog"], ["Hund"]) == [[(2, 0)]]


def test_each_side_knows_the_letters_of_its_own_tokeniser(vocabulary):
    assert {"z", "ö", "Ö", "Q"} & vocabulary.known_pieces(source=True) == {"z"}  # Q has no row
    assert {"ö", "Ö"} <= vocabulary.known_pieces(source=False)


def test_the_run_records_where_the_model_came_from(tmp_path):
    run_dir = parity.convert(RECORDED / "marian", tmp_path / "run")
    digest = hashlib.sha256((RECORDED / "marian/model.safetensors").read_bytes()).hexdigest()
    origin = {"name": "marian", "revision": f"sha256:{digest}", "licence": "apache-2.0", "tag": ">>deu<<"}
    assert json.loads((run_dir / "run.json").read_text())["origin"] == origin


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("\ufeff---\r\nlicense: [mit, 'cc-by-4.0'] # both\r\n---\r\n", "mit, cc-by-4.0"),
        ("---\nlicense: [\n---\n", "not stated"),
        ("license: mit", "not stated"),
    ],
)
def test_the_licence_is_read_from_the_head_of_the_card(tmp_path, capfd, card, licence):
    folder = copy_of("t5", tmp_path)
    (folder / "README.md").write_bytes(card.encode())
    assert PublicModel(str(folder), "en", "de", PROTECTED).origin().licence == licence
    assert not capfd.readouterr().err


def test_weights_may_lie_in_several_files_and_in_bfloat16(tmp_path):
    folder = copy_of("t5", tmp_path)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    narrow = {name: x.astype(ml_dtypes.bfloat16) for name, x in weights.items()}
    safetensors.numpy.save_file(
        {name: x.astype(np.float32) for name, x in narrow.items()}, folder / "model.safetensors"
    )
    whole = parity.convert(folder, tmp_path / "whole")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(narrow)}
    for file in set(places.values()):
        safetensors.numpy.save_file({name: x for name, x in narrow.items() if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same_arrays(stored(parity.convert(folder, tmp_path / "parts"), 0), stored(whole, 0))


@pytest.mark.parametrize(
    ("model", "config", "message"),
    [
        ("t5", {"model_type": "bart"}, "of type 'bart'; only Marian, T5"),
        ("t5", {"d_model": "wide"}, "config.json of"),
        ("t5", {"num_heads": 0}, "cannot be converted: Model.heads"),
        ("t5", {"feed_forward_proj": "gated-mish"}, "activation 'mish'"),
        ("t5", {"d_ff": 10**12}, "do not fit its config.json"),
        ("t5", {"num_layers": 3}, "encoder.block.2.layer.0.SelfAttention.q.weight, which is missing"),
        ("t5", {"num_layers": 1}, "do not fit its config.json"),
        ("t5", {"vocab_size": 50}, "does not fit its table of 50 rows"),
        ("t5_gated", {"scale_decoder_outputs": True}, "lm_head.weight, which should be tied"),
        ("nllb", {"pad_token_id": 0}, "does not count its positions as M2M-100 does"),
        ("marian", {"share_encoder_decoder_embeddings": False}, "a vocabulary for each language"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(tmp_path, model, config, message):
    assert message in refused(copy_of(model, tmp_path, **config), tmp_path)


@pytest.mark.parametrize(
    "file",
    [
        "marian/model.safetensors",
        "marian/config.json",
        "marian/vocab.json",
        "marian/target.spm",
        "t5_gated/tokenizer.json",
        "m2m/sentencepiece.bpe.model",
        "nllb/tokenizer.json",
    ],
)
def test_a_file_that_is_cut_or_missing_is_named(tmp_path, file):
    model, name = file.split("/")
    path = copy_of(model, tmp_path) / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert f"{name} of {path.parent} is cut short or damaged" in refused(path.parent, tmp_path)
    path.unlink()
    assert name in refused(path.parent, tmp_path)


def test_a_folder_with_files_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    flags = "--source_lang=en", "--target_lang=de", f"--run_dir={tmp_path}"
    assert "already exists" in refusal("convert", f"--model={RECORDED / 't5'}", *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
