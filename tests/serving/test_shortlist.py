"""What quick search may write in an int8 export. Needs the ctranslate2 extra; the tests of t5-small download it."""

import dataclasses

import numpy as np
import pytest

from tests.pretrained import parity
from tests.support import succeed, write
from xendec_tf import Translator
from xendec_tf.core.batch import EOS
from xendec_tf.data.corpus import Corpus
from xendec_tf.inference.ctranslate_engine import SHORTLIST, CTranslateEngine
from xendec_tf.serving import exporter, shortlist
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run

pytestmark = pytest.mark.slow

T5 = "hf://google-t5/t5-small"


def export(run_dir, folder, quantization="int8", **decoding):
    return exporter.export([run_dir], folder, format="ctranslate2", quantization=quantization, **decoding)


def always(version):
    return set((version / SHORTLIST).read_text("utf-8").partition("\n")[0].split())


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    """A run for German and French, and its export."""
    folder = tmp_path_factory.mktemp("shortlist")
    run_dir = parity.convert(T5, folder / "run", languages=("en", "de,fr"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortlist, "_PROBES", 800)  # to save time
        return run_dir, export(run_dir, folder / "export")


def test_each_target_keeps_its_words_and_other_languages_go(t5):
    kept = always(t5[1])
    assert {"▁Regierung", "▁vielleicht", "keit", "▁gouvernement", "▁toujours", "<0xE7>", "7", "?"} <= kept
    assert not {"▁thoughtful", "▁neighborhood"} & kept and len(kept) < 22_000


@pytest.mark.parametrize("target", ["de", "fr"])
def test_names_scripts_placeholders_and_terms_come_through(t5, target):
    translator = Translator.load(t5[1], target_lang=target)
    cases = {
        "Yesterday we met Wojciech Szczęsny in Throckmorton.": ["Wojciech Szczęsny", "Throckmorton"],
        "The sign said Москва and 東京.": ["Москва", "東京"],
        "She works for Thoughtful Plumbing in Leeds.": ["Thoughtful Plumbing"],
        "Copy %d files to {folder}.": ["%d", "{folder}"],
        "Open the drawer.": ["neighborhood"],
    }
    assert not {"▁Plumbing", "▁neighborhood"} & always(t5[1])
    found = translator.translate(cases, glossary={"drawer": "neighborhood"})
    for text, wanted in zip(found, cases.values(), strict=True):
        assert all(x in text for x in wanted), text


def test_no_piece_comes_from_a_neighbour_in_the_batch_and_any_pair_is_scored(trained, tmp_path):
    version = export(trained, tmp_path, "float32")
    stored = Export.open(version)
    vocabulary, decoding = stored.vocabulary, dataclasses.replace(stored.decoding, quick=True)
    sources = [vocabulary.encode([x], source=True)[0].tolist() for x in ("The cat sees the dog.", "A bird sings.")]
    whole = CTranslateEngine(stored, decoding)
    wanted = whole.search(sources, 1)[0][0].ids
    # The first source's translation needs a piece that only the second source allows.
    dropped, key = vocabulary.pieces([wanted[1], min(set(sources[1]) - set(sources[0]))])
    others = [x for x in vocabulary.pieces(range(vocabulary.size)) if x != dropped]
    write(version / SHORTLIST, ["\t" + " ".join(others), f"{key}\t{dropped}"])
    pruned = CTranslateEngine(stored, decoding)
    for width in (1, 2):
        alone, together = pruned.search(sources[:1], width)[0], pruned.search(sources, width)[0]
        assert together == alone and wanted[1] not in alone[0].ids
    pair = sources[:1], [[*wanted, EOS]]
    assert pruned.log_probabilities(*pair) == pytest.approx(whole.log_probabilities(*pair), abs=1e-5)
    assert CTranslateEngine(stored, decoding.given(beam_size=1)).search(sources, 1)[0][0].ids == wanted


def test_marian_keeps_the_pieces_of_its_target_tokeniser(tmp_path):
    run_dir = parity.convert(parity.RECORDED / "marian", tmp_path / "run")
    run = Run.open(run_dir)
    ids, _ = run.vocabulary.encode(parity.answers(parity.RECORDED / "marian.npz")["targets"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortlist, "_MOST_KEPT", 0.99)  # most of so small a table is bytes
        version = export(run_dir, tmp_path / "export")
        assert not (export(run_dir, tmp_path / "plain", beam_size=4) / SHORTLIST).exists()
    assert set(run.vocabulary.pieces(ids)) <= always(version)
    assert run.vocabulary.known_pieces(source=True) - always(version)
    assert Translator.load(version).translate(["The cat."])[0]


def test_an_adapted_run_keeps_its_corpus_or_else_all_pieces(t5, tmp_path, monkeypatch, capsys):
    write(tmp_path / "own.en", [f"He is kind {n}" for n in range(9)])
    write(tmp_path / "own.de", [f"Er ist thoughtful {n}" for n in range(9)])
    write(tmp_path / "dev.en", ["Hello"])
    write(tmp_path / "dev.de", ["Hallo"])
    text = f"--train={tmp_path / 'own'}", f"--dev={tmp_path / 'dev'}", "--source_lang=en", "--target_lang=de"
    succeed("prepare", *text, f"--vocabulary_from={T5}", "--protect", f"--data_dir={tmp_path / 'data'}")
    vocabulary = Corpus(tmp_path / "data").vocabulary
    trained = {"data_dir": str(tmp_path / "data"), "settings": {"Training.steps": "1"}}
    run = dataclasses.replace(Run.open(t5[0]).towards("en", "de"), vocabulary=vocabulary, **trained)
    monkeypatch.setattr(shortlist, "_written", lambda *_: [])
    monkeypatch.setattr(shortlist, "_like", lambda *_: np.zeros(vocabulary.size, bool))
    shortlist.write(dataclasses.replace(run, data_dir=""), np.zeros(0), tmp_path)
    assert not (tmp_path / SHORTLIST).exists() and "all word pieces" in capsys.readouterr().err
    shortlist.write(run, np.zeros(0), tmp_path)
    assert "▁thoughtful" in always(tmp_path) and "▁because" not in always(tmp_path)


def test_a_learnt_vocabulary_is_left_whole(trained, tmp_path):
    assert not (export(trained, tmp_path, quick=True) / SHORTLIST).exists()
