"""`prepare`, `train` and `build` from a public model: a tiny one, with random weights."""

import json
import random
import shutil

import numpy as np
import pytest

from tests.pretrained import parity
from tests.pretrained.parity import RECORDED
from tests.support import metrics, refusal, stored, succeed, write
from xendec_tf import Translator
from xendec_tf.data.corpus import Corpus
from xendec_tf.storage.run_folder import Run

WORDS = {"cat": "Katze", "dog": "Hund", "book": "Buch", "river": "Fluss", "garden": "Garten", "open": "Öffnen"}
WORDS |= {"sees": "sieht", "reads": "liest", "old": "alte", "small": "kleinen", "sing": "singen", "%s": "%s"}
LANGUAGES = "--source_lang=en", "--target_lang=de"
T5 = RECORDED / "t5_gated"
SHORT = "--gin_file=gin/adapt.gin", "--tokens_per_update=64", "--gin_param=Hardware.precision='float32'"
UNVALIDATED = *SHORT, "--gin_param=Training.validate_every=0"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Synthetic pairs, word for word."""
    folder = tmp_path_factory.mktemp("text")
    chance = random.Random(0)
    for name, count in (("train", 400), ("dev", 10), ("test", 30), ("mono", 100)):
        sentences = [chance.sample(list(WORDS), chance.randint(3, 5)) for _ in range(count)]
        write(folder / f"{name}.en", map(" ".join, sentences))
        write(folder / f"{name}.de", (" ".join(map(WORDS.get, words)) for words in sentences))
    return folder


def files_of(text):
    return *(f"--{name}={text / name}" for name in ("train", "dev", "test")), f"--mono={text / 'mono.de'}"


@pytest.fixture(scope="module")
def prepared(text):
    succeed("prepare", *LANGUAGES, *files_of(text), f"--data_dir={text / 'data'}", f"--vocabulary_from={T5}")
    return text / "data"


def test_only_sources_get_the_prefix_and_targets_keep_letters_that_the_model_lacks(prepared):
    corpus = Corpus(prepared)
    sources, targets, mono = (
        [corpus.vocabulary.decode(side.ids(np.array([line]))) for line in range(side.count)]
        for side in (*corpus.part("parallel"), corpus.part("mono").source)
    )
    assert all(line.startswith("translate English to German: ") for line in sources)
    assert not any("translate" in line for line in targets + mono)
    assert any("Öffnen" in line for line in targets)


def test_training_starts_from_the_converted_weights_and_keeps_their_origin(prepared, tmp_path):
    converted = parity.convert(T5, tmp_path / "converted")
    flags = *UNVALIDATED, f"--data_dir={prepared}", f"--run_dir={tmp_path / 'run'}", f"--init_from={T5}"
    succeed("train", *flags, "--steps=1", "--gin_param=Optimizer.rate_factor=1e-3")
    for name, weight in stored(converted, 0).items():
        np.testing.assert_allclose(stored(tmp_path / "run", 1)[name], weight, atol=1e-4, err_msg=name)
    assert Run.open(tmp_path / "run").origin == Run.open(converted).origin


def test_a_corpus_that_does_not_suit_the_model_is_refused(prepared, text, tmp_path):
    train = "train", *UNVALIDATED, f"--data_dir={prepared}", f"--run_dir={tmp_path / 'run'}"
    marian = RECORDED / "marian"
    assert f"--vocabulary_from={marian}" in refusal(*train, f"--init_from={marian}")
    assert "serves one direction" in refusal(*train, "--gin_param=Data.reverse=True")
    assert "serves one direction" in refusal(*train, "--gin_param=Batching.reverse_share=0.5")
    prepare = "prepare", f"--train={text / 'train'}", f"--data_dir={tmp_path / 'data'}"
    backwards = "--source_lang=de", "--target_lang=en"
    assert "serves only en to de" in refusal(*prepare, *backwards, f"--vocabulary_from={prepared}")
    assert "reads raw text" in refusal(*prepare, *LANGUAGES, f"--vocabulary_from={T5}", "--moses")
    assert not list(tmp_path.iterdir())


def test_build_plans_for_a_public_model(text, tmp_path):
    flags = *LANGUAGES, *files_of(text), f"--output_dir={tmp_path / 'built'}", "--minutes=30", "--dry_run"
    plan = succeed("build", *flags, f"--init_from={RECORDED / 'marian'}").out
    assert "licence apache-2.0" in " ".join(plan.split())
    assert "Optimizer.muon = False" in plan
    assert "Training.objective = @F2()" in plan
    assert "reverse_share" not in plan


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["F2", "Mass", "Adversarial"])
def test_the_objectives_train_a_public_model(prepared, tmp_path, objective):
    flags = f"--data_dir={prepared}", f"--run_dir={tmp_path}", f"--init_from={T5}", "--steps=30", "--log_every=15"
    bindings = f"Training.objective=@{objective}()", "Optimizer.warmup_updates=2"
    succeed("train", *UNVALIDATED, *flags, *(f"--gin_param={binding}" for binding in bindings))
    losses = [row["loss"] for row in metrics(tmp_path)]
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_a_run_resumes_without_its_origin_and_makes_an_ensemble_with_it(prepared, tmp_path):
    model = shutil.copytree(T5, tmp_path / "model")
    converted = parity.convert(model, tmp_path / "converted")
    flags = *UNVALIDATED, f"--data_dir={prepared}", f"--run_dir={tmp_path / 'run'}", f"--init_from={model}"
    succeed("train", *flags, "--steps=2")
    shutil.rmtree(model)
    succeed("train", *flags, "--steps=4")
    assert Run.open(tmp_path / "run").origin.name == "model"
    pair = ["the cat sees %s"], ["Katze sieht %s"]
    ensemble = Translator.load([converted, tmp_path / "run"])
    assert ensemble.score(*pair) == pytest.approx(Translator.load(converted).score(*pair), rel=0.05)


@pytest.mark.slow
def test_build_ships_the_model_as_it_is_when_there_is_no_time_to_train(text, tmp_path):
    flags = *LANGUAGES, *files_of(text), f"--output_dir={tmp_path / 'built'}", f"--init_from={T5}", "--minutes=2"
    said = succeed("build", *flags, "--gin_param=Planner.public_updates=1000000").out
    assert "no time to train" in said
    expected = stored(parity.convert(T5, tmp_path / "converted"), 0)
    np.testing.assert_array_equal(stored(tmp_path / "built/run", 0)["tables/logits"], expected["tables/logits"])
    assert json.loads((tmp_path / "built/export/1/xendec.json").read_text())["origin"]["name"] == "t5_gated"


def test_build_says_that_nllb_is_not_for_commercial_use(text, tmp_path):
    flags = *LANGUAGES, f"--train={text / 'train'}", f"--output_dir={tmp_path / 'built'}", "--minutes=30", "--dry_run"
    plan = succeed("build", *flags, f"--init_from={RECORDED / 'nllb'}").out
    assert "for non-commercial use only" in " ".join(plan.split())
