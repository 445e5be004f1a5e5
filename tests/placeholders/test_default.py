"""Protection is the default for users' files, and is inherited from a run."""

import json
import shutil

import pytest

from tests.support import ROOT, refusal, succeed, write
from xendec_tf.data.corpus import Corpus
from xendec_tf.text.processor import Protection
from xendec_tf.training import config

PAIRS = [f"open the {x} %s\töffne {x[::-1]} %s" for x in ("file", "door", "window", "folder", "box", "lid")]


@pytest.fixture
def prepare(tmp_path):
    files = f"--train={write(tmp_path / 'train.tsv', PAIRS[1:])}", f"--dev={write(tmp_path / 'dev.tsv', PAIRS[:1])}"

    def prepared(name, *flags):
        succeed("prepare", "--source_lang=en", "--target_lang=xx", *files, f"--data_dir={tmp_path / name}", *flags)
        return Corpus(tmp_path / name)

    return prepared


@pytest.fixture
def protected_run(trained_copy):
    stored = json.loads((trained_copy / "run.json").read_text())
    (trained_copy / "run.json").write_text(json.dumps(stored | {"protection": {"patterns": ["Big Sky"]}}))
    return trained_copy


def test_own_files_are_protected_unless_that_is_declined(prepare):
    assert prepare("default").processor.protection == Protection()
    assert prepare("default", "--protect").processor.protection == Protection()
    assert prepare("plain", "--noprotect").processor.protection is None


def test_a_folder_without_protection_is_found_done_as_the_release_left_it(prepare):
    manifest = prepare("plain", "--noprotect").manifest
    assert prepare("plain").manifest == manifest


def test_protection_comes_with_a_run_s_vocabulary(prepare, protected_run, trained):
    assert prepare("a", f"--vocabulary_from={protected_run}").processor.protection == Protection(("Big Sky",))
    assert prepare("b", f"--vocabulary_from={trained}").processor.protection is None


def test_fine_tuning_does_not_drop_protection(prepare, protected_run, tmp_path):
    folder = prepare("plain", f"--vocabulary_from={protected_run}", "--noprotect").folder
    flags = f"--data_dir={folder}", f"--run_dir={tmp_path / 'tuned'}", f"--init_from={protected_run}"
    recipes = "--gin_file=gin/small.gin", "--gin_file=gin/objectives/transformer.gin"
    assert "was prepared without" in refusal("train", *recipes, *flags)


def test_the_bundled_recipes_turn_it_off_and_keep_their_folders():
    named = [config.load([str(path)]).data for path in sorted((ROOT / "gin").glob("[dem]*_*.gin"))]
    named.append(config.load([str(ROOT / "gin/demo.gin")]).data)
    assert {data.protect for data in named} == {False}
    assert {data.folder.name for data in named} == {
        "demo",
        "multi30k_ende",
        "multi30k_enfr",
        "multi30k_multilingual",
        "wmt14_ende",
        "wmt14_enfr",
    }


def test_back_translations_that_the_release_masked_are_found_done(prepare, tmp_path):
    folder = prepare("data").folder
    flags = f"--data_dir={folder}", "--target_lang=xx", f"--backtranslated={write(tmp_path / 'made.tsv', PAIRS[1:])}"
    succeed("prepare", *flags)
    manifest = Corpus(folder).manifest
    del manifest["parts"]["backtranslated_xx"]["masking"]
    manifest["parts"]["backtranslated_xx"]["fingerprint"] = "as masked before"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    succeed("prepare", *flags)
    assert Corpus(folder).manifest == manifest


def test_a_prepared_set_knows_that_it_came_from_a_catalogue(prepare, tmp_path):
    assert not prepare("table").is_catalogue("dev")
    released = shutil.copytree(tmp_path / "table", tmp_path / "catalogue")
    (released / "manifest.json").write_text((released / "manifest.json").read_text().replace("dev.tsv", "de.mo"))
    assert Corpus(released).is_catalogue("dev")
