import json
import shutil

import polib
import pytest
import tensorflow as tf

from tests import support
from tests.multilingual.conftest import MEANINGS, said
from tests.multilingual.test_corpus import HEADER
from tests.support import TINY, refusal, succeed, write
from xendec_tf import Translator
from xendec_tf.core.errors import UserError

pytestmark = pytest.mark.slow

TEST = MEANINGS[2020:2050]
TRAINED = ("en", "de"), ("de", "en"), ("en", "fr"), ("fr", "en")


def share_right(translations, language):
    return sum(a == b for a, b in zip(translations, said(language, TEST), strict=True)) / len(TEST)


@pytest.fixture(scope="module")
def run(prepared):
    recipe = "--gin_file=gin/demo.gin", "--gin_file=gin/objectives/transformer.gin", "--gin_param=Model.layers=1"
    settings = "Batching.row_length=16", "Optimizer.warmup_updates=100", "Hardware.precision='float32'"
    own = f"--data_dir={prepared}", f"--run_dir={prepared.parent / 'run'}", "--steps=500", "--tokens_per_update=256"
    succeed("train", *recipe, *own, *(f"--gin_param={x}" for x in settings))
    return prepared.parent / "run"


@pytest.fixture(scope="module")
def translators(run):
    return Translator.load_all(run)


def test_the_tag_chooses_the_language_and_validation_shows_each_direction(run, translators):
    for source, target in TRAINED:
        assert share_right(translators[source, target].translate(said(source, TEST)), target) >= 0.9
    last = support.metrics(run, "validation_bleu")[-1]
    each = [last[f"validation_chrf/{source}-{target}"] for source, target in translators]
    assert len(each) == 6 and last["validation_chrf"] == pytest.approx(sum(each) / 6)


def test_commands_take_a_direction_and_list_those_that_there_are(run, tmp_path):
    flags = f"--run_dir={run}", f"--input={write(tmp_path / 'in', said('fr', TEST))}"
    assert (
        share_right(succeed("translate", *flags, "--source_lang=fra", "--target_lang=en").out.splitlines(), "en") > 0.9
    )
    assert "name the source_lang: the model translates de to en; fr to en" in refusal(
        "translate", *flags, "--target_lang=en"
    )
    assert "not translate into pl; it translates en to de, fr; de to" in refusal(
        "translate", *flags, "--target_lang=pl"
    )
    with pytest.raises(UserError, match="name the source_lang and the target_lang"):
        Translator.load(run)
    scores = json.loads(succeed("evaluate", flags[0], "--source_lang=en", "--target_lang=fr", "--json").out)
    assert scores["lines"] == len(TEST) and scores["chrf"] > 90


def test_back_translating_into_another_language_does_not_pass_for_done(run, tmp_path):
    flags = f"--run_dir={run}", "--input", write(tmp_path / "in", ["one"]), f"--output={tmp_path / 'out.tsv'}"
    succeed("backtranslate", *flags, "--source_lang=en", "--target_lang=de")
    assert "comes from other input" in refusal("backtranslate", *flags, "--source_lang=en", "--target_lang=fr")


def test_one_command_fills_a_project_in_each_catalogues_language(run, tmp_path):
    (source,) = said("en", TEST[:1])
    for language in ("de", "fr", "pl"):
        write(tmp_path / f"{language}.po", [HEADER.format(language), f'msgid "{source}"\nmsgstr ""'])
    template = write(tmp_path / "app.pot", [HEADER.format(""), f'msgid "{source}"\nmsgstr ""'])
    succeed("translate", f"--run_dir={run}", f"--input={tmp_path}", "--in_place")
    filled = [polib.pofile(tmp_path / f"{language}.po")[0].msgstr for language in ("de", "fr", "pl")]
    assert filled == [*said("de", TEST[:1]), *said("fr", TEST[:1]), ""]
    assert "name the target_lang" in refusal("translate", f"--run_dir={run}", f"--input={template}")


def test_both_exports_hold_every_direction_with_its_memory_and_a_bare_batch_mixes_them(run, translators, tmp_path):
    memory = write(tmp_path / "memory.csv", ["en,de", "good dog,braver Hund"])
    for format in ("ctranslate2", "saved_model"):
        succeed(
            "export", f"--run_dir={run}", f"--output_dir={tmp_path / format}", f"--format={format}", "--memory", memory
        )
        exported = Translator.load_all(tmp_path / format)
        for source, target in TRAINED:
            assert share_right(exported[source, target].translate(said(source, TEST)), target) >= 0.9
        assert exported["de", "en"].translate(["braver Hund"]) == ["good dog"]
        assert not exported["en", "fr"].memory

    bare = tf.saved_model.load(str(tmp_path / "saved_model/1")).signatures["serving_default"]
    (english,), (french,) = said("en", TEST[:1]), said("fr", TEST[:1])
    texts, asked = [english, french, english, "good dog", ""], ["fr", "en", "en-de", "de", "de"]
    found = bare(text=tf.constant(texts), target_lang=tf.constant(asked))["translation"].numpy()
    assert [x.decode() for x in found] == [french, english, *said("de", TEST[:1]), "braver Hund", ""]
    with pytest.raises(tf.errors.InvalidArgumentError, match="one of de, de-en, de-fr, en,"):
        bare(text=tf.constant([english]), target_lang=tf.constant(["pl"]))


def test_a_bare_saved_model_reads_numbers_terms_and_matches_in_each_texts_own_language(run, tmp_path):
    protected = shutil.copytree(run, tmp_path / "run")
    stored = json.loads((protected / "run.json").read_text())
    (protected / "run.json").write_text(json.dumps(stored | {"protection": {}}))
    terms = write(tmp_path / "terms.csv", ["de,fr", "Gift,poison"])
    memory = write(tmp_path / "memory.csv", ["de,fr", "Die,La"])
    succeed("export", f"--run_dir={protected}", f"--output_dir={tmp_path}/out", "--glossary", terms, "--memory", memory)
    cases = [
        ("en-de", "red 1,250 dog", "1.250"),
        ("de-en", "rot 1,250 hund", "1.250"),
        ("fr-de", "rouge 1,250 chien", "1,250"),
        ("en-de", "red dog 12/25/2020", "25.12.2020"),
        ("de-fr", "rot Gift hund", "poison"),
        ("de-fr", "Die", "La"),
        ("fr", "rot Gift 12 hund", "poison"),
    ]
    asked, texts, expected = zip(*cases, ("en-fr", "red Gift dog", ""), ("en-fr", "Die", ""), strict=True)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:  # as TF Serving loads it
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "out/1")).signature_def

        def ask(name, output, **inputs):
            feed = {signatures[name].inputs[key].name: values for key, values in inputs.items()}
            return session.run(signatures[name].outputs[output].name, feed)

        found = [x.decode() for x in ask("serving_default", "translation", text=texts, target_lang=asked)]
        assert [x for x, part in zip(found, expected, strict=True) if part not in x] == []
        assert "poison" not in found[-2] and found[-1] != "La"
        assert ask("n_best", "translations", text=[], target_lang=[]).shape == (0, 4)
        scores = ask("score", "score", source=texts[:3], target=found[:3], target_lang=asked[:3])
        with pytest.raises(tf.errors.InvalidArgumentError, match="give target_lang a direction"):
            ask("serving_default", "translation", text=texts[:1], target_lang=["de"])
    exported = Translator.load_all(tmp_path / "out")
    own = [exported[tuple(x.split("-"))].score([a], [b])[0] for x, a, b in zip(asked[:3], texts, found, strict=False)]
    assert scores == pytest.approx(own, abs=1e-4)


def test_an_ensemble_takes_a_direction(run, tmp_path):
    other = shutil.copytree(run, tmp_path / "other")
    for source, target in TRAINED[:2]:
        ensemble = Translator.load([run, other], source_lang=source, target_lang=target)
        assert share_right(ensemble.translate(said(source, TEST)), target) >= 0.9


def test_one_pair_goes_on_from_a_multilingual_run_under_its_tag(run, texts, tmp_path):
    corpus = "--source_lang=en", "--target_lang=fr", "--train", texts / "enfr", f"--data_dir={tmp_path / 'data'}"
    succeed("prepare", *corpus, f"--vocabulary_from={run}")
    recipe = "--gin_file=gin/objectives/transformer.gin", "--gin_param=Batching.row_length=16", "--tokens_per_update=64"
    succeed("train", *recipe, corpus[-1], f"--init_from={run}", f"--run_dir={tmp_path / 'run'}", "--steps=1")
    assert share_right(Translator.load(tmp_path / "run").translate(said("en", TEST)), "fr") >= 0.9


@pytest.mark.parametrize("objective", ["multilingual_crossover", "f2"])
def test_a_killed_run_resumes_bit_for_bit(prepared, tmp_path, shared_steps, objective):
    flags = *TINY, f"--gin_file=gin/objectives/{objective}.gin", f"--data_dir={prepared}", "--save_every=3"
    flags += "--gin_param=Training.validate_every=0", "--steps=9"
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    succeed("train", *flags, f"--run_dir={whole}")
    if objective == "f2":  # what a kill after update 3 leaves, without the time of another process
        shutil.copytree(whole, killed, ignore=shutil.ignore_patterns("00000006", "00000009"))
    else:
        process = support.start("train", *flags, f"--run_dir={killed}", "--steps=100000", log=tmp_path / "log")
        support.wait_for(lambda: 3 in support.steps(killed), process)
        process.kill()
        process.wait()
    assert max(support.steps(killed)) < 9
    succeed("train", *flags, f"--run_dir={killed}")
    for name in ("weights", "optimizer"):
        support.assert_same_arrays(support.stored(killed, 9, name), support.stored(whole, 9, name))
    assert support.metrics(whole, "loss/mixed")
