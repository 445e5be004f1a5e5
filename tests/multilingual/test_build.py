import json
import types

import pytest

from tests.multilingual.conftest import MEANINGS, WORDS, corpus_flags, said
from tests.pretrained.parity import RECORDED
from tests.support import succeed, write
from xendec_tf import Translator
from xendec_tf.autobuild.pivoting import Route, routes
from xendec_tf.data.corpus import Corpus
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.languages import directions

TEST = MEANINGS[2020:2050]


def bound(*bindings):
    return [f"--gin_param={binding}" for binding in bindings]


def test_a_direction_without_pairs_gets_them_through_a_third_language():
    def found(sources, targets, pairs, mono=()):
        wanted = directions(sources, targets)
        train = [types.SimpleNamespace(direction=x) for x in wanted if set(x) in map(set, pairs)]
        return routes(types.SimpleNamespace(train=train, mono=mono), wanted, with_mono=True)

    pairs = [("en", "de"), ("en", "fr")]
    assert found("en,de,fr", "en,de,fr", pairs) == {
        ("de", "fr"): Route(real=("en", "fr"), side=0, via=("en", "de")),
        ("fr", "de"): Route(real=("en", "de"), side=0, via=("en", "fr")),
    }
    assert found("de,en", "en,fr", pairs) == {("de", "fr"): Route(real=("de", "en"), side=1, via=("en", "fr"))}
    assert found("en", "de,fr", pairs, mono=["de"]) == {}
    assert found("en,de", "en,de", pairs, mono=["de"]) == {("en", "de"): Route(("de", "de"), 0, ("de", "en"))}


@pytest.mark.slow
def test_a_build_translates_a_direction_that_no_pair_shows_and_its_folder_is_a_model(texts, tmp_path):
    quick = bound("Model.layers=1", "Model.width=48", "Model.ffn_width=96", "Model.heads=2", "Data.protect=False")
    quick += bound("Training.steps=300", "Optimizer.warmup_updates=50", "Batching.tokens_per_update=256")
    quick += bound("Training.validate_every=300", "Training.average_last=0", "Batching.row_length=16")
    quick += bound("Model.dropout=0.0", "Optimizer.rate_factor=0.3", "Hardware.precision='float32'")
    glossary = write(tmp_path / "terms.csv", ["en,fr", "Xendec,XenDec"])
    command = "build", *corpus_flags(texts), f"--output_dir={tmp_path / 'o'}", "--minutes=60", f"--glossary={glossary}"
    printed = succeed(*command, *quick).out
    assert "fr to de: BLEU" in printed and "No pair shows de to fr, fr to de." in printed
    report = json.loads((tmp_path / "o/report.json").read_text())
    assert [row["name"] for row in report["directions"] if not row["has_pairs"]] == ["de to fr", "fr to de"]
    assert "<th>Has pairs</th>" in (tmp_path / "o/report.html").read_text()

    flags = f"--input={write(tmp_path / 'in', said('de', TEST))}", "--source_lang=de", "--target_lang=fr"
    lines = succeed("translate", f"--run_dir={tmp_path / 'o'}", *flags).out.splitlines()
    assert sum(a == b for a, b in zip(lines, said("fr", TEST), strict=True)) >= 0.8 * len(TEST)
    assert Translator.load(tmp_path / "o", source_lang="de", target_lang="fr")._engine.name == "a CTranslate2 export"
    assert "is finished" in succeed(*command, *quick).err


@pytest.mark.slow
def test_a_public_model_is_taught_a_direction_that_it_never_had(texts, tmp_path):
    """The model is too small to learn more than which language to write."""
    corpus = "--source_lang=en,de", "--target_lang=en,de", "--train", texts / "ende", "--test", texts / "test"
    quick = bound("Training.steps=200", "Optimizer.warmup_updates=20", "Optimizer.rate_factor=0.2")
    quick += bound("Training.validate_every=0", "Batching.tokens_per_update=256", "Data.protect=False")
    succeed("build", *corpus, f"--output_dir={tmp_path}", f"--init_from={RECORDED / 't5'}", "--minutes=60", *quick)
    report = json.loads((tmp_path / "report.json").read_text())
    assert any("The starting model never had de to en." in decision["reason"] for decision in report["plan"])
    assert [len(row["systems"]) for row in report["directions"]] == [3, 3]
    for (source, target), translator in Translator.load_all(tmp_path).items():
        words = " ".join(translator.translate(said(source, TEST))).split()
        assert sum(word in WORDS[target] for word in words) > len(TEST) and set(words).isdisjoint(WORDS[source])


def test_a_run_keeps_its_prefix_and_spells_one_for_a_new_direction(texts, tmp_path):
    run, data = tmp_path / "run", tmp_path / "data"
    succeed("convert", f"--model={RECORDED / 't5'}", "--source_lang=en", "--target_lang=de", f"--run_dir={run}")
    corpus = "--source_lang=en,de", "--target_lang=en,de", "--train", texts / "test", "--dev", texts / "dev"
    succeed("prepare", *corpus, f"--data_dir={data}", f"--vocabulary_from={run}")
    before, after = Run.open(run).vocabulary, Corpus(data).vocabulary
    assert after.has_pieces_of(before) and after.prefixes["en", "de"] == before.prefix
    assert after.decode(after.prefixes["de", "en"]) == "translate German to English:"
