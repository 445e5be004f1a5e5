"""Real models and real tokenisers, beside `transformers` itself. tools/benchmarks has the comparison at full size."""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from tests.pretrained import parity
from tests.serving.test_export import check_in_session
from tests.support import assert_same_arrays, lines, stored, succeed
from xendec_tf import Translator
from xendec_tf.text.reader import read_lines

pytestmark = pytest.mark.slow

PREFIX = "translate English to German: "


@pytest.fixture(scope="module")
def oracle(python_with):
    """A Python with PyTorch and transformers."""
    return python_with("XENDEC_ORACLE_PYTHON", "-r", Path(__file__).with_name("requirements.txt"))


def newstest(outside_data, name):
    return list(read_lines(outside_data / f"newstest/newstest2014-{name}.gz"))


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_from_the_hub(oracle, outside_data, tmp_path, name):
    sources, targets = (newstest(outside_data, f"ende.{side}")[:4] for side in ("en", "de"))
    run_dir = parity.convert(f"hf://{name}", tmp_path / "run", "--noprotect")
    job = {"folder": name, "output": tmp_path / "answers.npz", "sources": sources, "targets": targets, "prefix": PREFIX}
    parity.ask_oracle(oracle, tmp_path, ("answer", job))
    recorded = parity.answers(tmp_path / "answers.npz")
    assert parity.logit_error(run_dir, recorded) < 1e-4
    assert parity.greedy(run_dir, "run").translate(sources) == recorded["greedy"]


@pytest.mark.parametrize(
    ("name", "languages"), [("opus-mt-en-mg", ("en", "mg")), ("opus-mt-tc-big-fr-en", ("fr", "en"))]
)
def test_marian_with_real_tokenisers_and_random_weights(oracle, outside_data, tmp_path, name, languages):
    sources = newstest(outside_data, f"enfr.{languages[0]}")[:8]
    targets = newstest(outside_data, "enfr.en")[:8]
    folders = {"folder": tmp_path / "model", "pickled": tmp_path / "pickled"}
    job = {"folder": tmp_path / "model", "output": tmp_path / "answers.npz", "sources": sources, "targets": targets}
    made = "random_marian", {"settings": outside_data / "marian" / name, **folders}
    parity.ask_oracle(oracle, tmp_path, made, ("answer", job | {"untrained": True}))
    recorded = parity.answers(tmp_path / "answers.npz")
    run_dir = parity.convert(tmp_path / "model", tmp_path / "run", "--noprotect", languages=languages)
    assert parity.their_ids(run_dir, recorded, sources, source=True) == recorded["source_ids"]
    assert parity.logit_error(run_dir, recorded) < 1e-4
    assert parity.greedy(run_dir, "ctranslate2").translate(sources) == recorded["greedy"]
    parity.convert(tmp_path / "pickled", tmp_path / "unpickled", "--noprotect", languages=languages)
    assert_same_arrays(stored(tmp_path / "unpickled", 0), stored(run_dir, 0))


@pytest.fixture(scope="module")
def marian(oracle, demo_text, tmp_path_factory):
    """A small Marian model that PyTorch has trained on the demo's synthetic pairs, and its answers."""
    folder = tmp_path_factory.mktemp("marian")
    pairs = {"sources": lines(demo_text / "train.en"), "targets": lines(demo_text / "train.xx")}
    job = {"sources": lines(demo_text / "test.en"), "targets": lines(demo_text / "test.xx")}
    trained = "train_marian", {"folder": folder / "model", **pairs, "languages": ["en", "xx"], "updates": 600}
    answered = "answer", {"folder": folder / "model", "output": folder / "answers.npz", "untrained": True, **job}
    searched = "ctranslate2_answer", {"folder": folder / "model", "output": folder / "beams.json", **job}
    parity.ask_oracle(oracle, folder, trained, answered, searched)
    return folder / "model", parity.answers(folder / "answers.npz") | json.loads((folder / "beams.json").read_text())


def test_a_trained_marian_translates_as_in_transformers(marian, tmp_path):
    model, recorded = marian
    assert parity.count_equal(recorded["greedy"], recorded["targets"]) > len(recorded["targets"]) / 2
    run_dir = parity.convert(model, tmp_path / "run", "--noprotect", languages=("en", "xx"))
    assert parity.logit_error(run_dir, recorded) < 1e-4
    assert parity.greedy(run_dir, "run").translate(recorded["sources"]) == recorded["greedy"]


@pytest.mark.parametrize("engine", parity.ENGINES)
def test_its_scores_and_beams_are_those_of_ctranslate2s_own_conversion(marian, tmp_path, engine):
    model, recorded = marian
    run_dir = parity.convert(model, tmp_path / "run", "--noprotect", languages=("en", "xx"))
    translator = parity.translator(run_dir, engine, beam_size=4, length_penalty=0)
    assert translator.score(recorded["sources"], recorded["targets"]) == pytest.approx(recorded["scores"], abs=1e-3)
    found = translator.n_best(recorded["sources"], 4)
    for beam, texts, scores in zip(found, recorded["beams"], recorded["beam_scores"], strict=True):
        assert [x.text for x in beam] == texts
        assert [x.score for x in beam] == pytest.approx(scores, abs=1e-3)


def test_build_adapts_it_to_another_style_and_its_export_is_served(marian, demo_text, serving_python, tmp_path):
    for name in ("train", "dev", "test"):
        (tmp_path / f"{name}.en").write_bytes((demo_text / f"{name}.en").read_bytes())
        (tmp_path / f"{name}.xx").write_text((demo_text / f"{name}.xx").read_text().replace(".", "!"))
    built = tmp_path / "built"
    flags = [f"--{name}={tmp_path / name}" for name in ("train", "dev", "test")]
    flags += "--source_lang=en", "--target_lang=xx", f"--output_dir={built}", f"--init_from={marian[0]}"
    bindings = "Training.steps=100", "Optimizer.warmup_updates=5", "Optimizer.rate_factor=0.05"
    said = succeed("build", *flags, "--minutes=30", *(f"--gin_param={binding}" for binding in bindings)).out
    assert "This one improves on it" in said
    examples = json.loads((built / "report.json").read_text())["examples"]
    assert [list(example) for example in examples] == [
        ["source", "reference", "model", "starting model", "doubts"]
    ] * 20
    assert examples[0]["starting model"] in (built / "report.html").read_text()
    served = serving_python, built / "export/1", lines(tmp_path / "test.en"), Translator.load(built / "run"), tmp_path
    assert check_in_session(*served).startswith("2.20.")


DIRECTIONS = ("en", "de"), ("en", "fr"), ("de", "en")
CODES = {"m2m": {"en": "en", "de": "de", "fr": "fr"}, "nllb": {"en": "eng_Latn", "de": "deu_Latn", "fr": "fra_Latn"}}


@pytest.fixture(scope="module")
def multilingual(oracle, demo_text, tmp_path_factory):
    """A small M2M-100 and NLLB, trained in PyTorch. "German" is the demo's target, and "French" that in capitals."""
    folder = tmp_path_factory.mktemp("multilingual")

    def texts(part):
        english, made_up = (lines(demo_text / f"{part}.{side}") for side in ("en", "xx"))
        return {"en": english, "de": made_up, "fr": [line.upper() for line in made_up]}

    jobs, test = [], texts("test")
    for name, codes in CODES.items():
        train = {codes[language]: each for language, each in texts("train").items()}
        directions = [[codes[language] for language in direction] for direction in DIRECTIONS]
        model = {"folder": folder / name}
        jobs += [
            ("train_m2m", model | {"nllb": name == "nllb", "texts": train, "directions": directions, "updates": 500})
        ]
        for (source, target), languages in zip(DIRECTIONS, directions, strict=True):
            pairs = {"sources": test[source][:16], "targets": test[target][:16], "languages": languages}
            jobs += [("answer", model | pairs | {"output": folder / f"{name}-{source}-{target}.npz"})]
    parity.ask_oracle(oracle, folder, *jobs)
    for name in CODES:
        parity.convert(folder / name, folder / f"{name}_run", "--noprotect", languages=("en,de", "en,de,fr"))
    return folder


@pytest.mark.parametrize("engine", parity.ENGINES)
@pytest.mark.parametrize("name", CODES)
def test_trained_m2m_and_nllb_answer_as_in_transformers(multilingual, name, engine):
    run_dir = multilingual / f"{name}_run"
    greedy = {"beam_size": 1, "length_penalty": 0}
    translators = Translator.load_all(folder := parity.in_engine(run_dir, engine, **greedy), **greedy)
    firsts = []
    for direction in DIRECTIONS:
        recorded = parity.answers(multilingual / f"{name}-{'-'.join(direction)}.npz")
        assert len(set(recorded["greedy"])) > 8  # so they depend on the source
        assert translators[direction].translate(recorded["sources"]) == recorded["greedy"]
        scores = translators[direction].score(recorded["sources"], recorded["targets"])
        assert scores == pytest.approx(parity.scores_after_the_forced_piece(recorded), abs=1e-3)
        if engine == "run":
            assert parity.logit_error(run_dir, recorded, *direction) < 1e-4
        firsts.append((recorded["sources"][0], "-".join(direction), recorded["greedy"][0]))
    if engine == "saved_model" and name == "nllb":
        texts, asked, expected = zip(*firsts, strict=True)
        bare = tf.saved_model.load(str(folder / "1")).signatures["serving_default"]
        found = bare(text=tf.constant(texts), target_lang=tf.constant(asked))
        assert tuple(text.decode() for text in found["translation"].numpy()) == expected


def test_t5_converted_once_translates_as_its_single_conversions(outside_data, tmp_path):
    sources = ["Open %s in <b>a new window</b>.", *newstest(outside_data, "ende.en")[:2]]
    run_dir = parity.convert("hf://google-t5/t5-small", tmp_path / "both", languages=("en", "de,fr"))
    both = Translator.load_all(run_dir, beam_size=1)
    found = {}
    for target in ("de", "fr"):
        single = parity.convert("hf://google-t5/t5-small", tmp_path / target, languages=("en", target))
        found[target] = both["en", target].translate(sources)
        assert found[target] == parity.greedy(single, "run").translate(sources)
    assert "Fenster" in found["de"][0] and "fenêtre" in found["fr"][0]
