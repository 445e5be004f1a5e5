"""The exports against `Translator`."""

import json
import math
import os
import shutil
import subprocess
import sys
import unicodedata

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.support import ROOT, TINY, lines, python, refusal, succeed, write
from xendec_tf import Translator, UserError
from xendec_tf.inference.translator import locate
from xendec_tf.serving import exporter, saved_model

# TF Serving links TensorFlow's core kernels and TensorFlow Text's. These are the ones from the latter that we rely on.
TEXT_OPS = {"SentencepieceOp", "SentencepieceTokenizeOp", "SentencepieceDetokenizeOp", "NormalizeUTF8"}


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "model"
    assert succeed("export", f"--run_dir={trained}", f"--output_dir={folder}").out == f"{folder / '1'}\n"
    return folder / "1"


@pytest.fixture(scope="module")
def sentences(demo_text):
    return [*lines(demo_text / "source_mono.en")[:199], unicodedata.normalize("NFD", " The\u2028café\t sees  the cat.")]


def isolated(interpreter, script, *arguments):
    """Runs a script where the project cannot be imported."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [interpreter, "-I", script, *arguments], capture_output=True, env=variables, cwd=ROOT / "docs"
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return json.loads(done.stdout)


def check_in_session(interpreter, exported, sentences, translator, folder):
    (folder / "sentences.json").write_text(json.dumps(sentences))
    served = isolated(interpreter, ROOT / "tests/serve_in_session.py", exported, folder / "sentences.json")
    best = [found[0] for found in translator.n_best(sentences, 1)]
    assert served["batched"]["translation"] == served["singly"] == [hypothesis.text for hypothesis in best]
    assert served["batched"]["score"] == pytest.approx([hypothesis.score for hypothesis in best], abs=1e-4)
    assert [bool(text.strip()) for text in served["odd"]["translation"]] == [False, False, True, True, True, True]
    assert served["odd"]["translation"][-1] == best[0].text and served["empty"] == [[], [""]]
    assert served["n_best"]["translations"] == [
        [x.text for x in found] for found in translator.n_best(sentences[:5], translator.beam_size)
    ]
    assert served["score"] == pytest.approx(translator.score(sentences, served["singly"]), abs=1e-4)
    assert len(served["odd_score"]) == 6 and all(map(math.isfinite, served["odd_score"]))
    return served["version"]


def operations(exported):
    model = saved_model_pb2.SavedModel.FromString((exported / "saved_model.pb").read_bytes())
    graph = model.meta_graphs[0].graph_def
    return model.meta_graphs[0], [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]


@pytest.mark.slow
def test_a_session_without_the_project_equals_translate(exported, sentences, translator, tmp_path):
    check_in_session(sys.executable, exported, sentences, translator, tmp_path)


@pytest.fixture(scope="module")
def loaded(exported):
    return Translator.load(exported.parent)


def test_an_export_translates_scores_and_aligns_as_its_run(loaded, translator, sentences):
    given = ["", *sentences[-20:]]
    for ours, theirs in zip(translator.n_best(given, 3), loaded.n_best(given, 3), strict=True):
        assert [(x.text, x.pieces) for x in theirs] == [(x.text, x.pieces) for x in ours]
        assert [x.score for x in theirs] == pytest.approx([x.score for x in ours], abs=1e-4)
    targets = translator.translate(given)
    assert loaded.score(given, targets) == pytest.approx(translator.score(given, targets), abs=1e-4)
    assert loaded.align(given, targets) == translator.align(given, targets)


def test_what_a_saved_model_cannot_do_is_refused(loaded, exported, trained, tmp_path):
    for call, message in [
        (lambda: loaded.n_best([], 5), "at most 4 translations"),
        (lambda: loaded.sample([]), "a SavedModel cannot sample"),
        (lambda: loaded.model, "load a single run folder"),
        (lambda: Translator.load(exported, beam_size=2), "beam_size is fixed at export, here at 4"),
        (lambda: Translator.load(exported, "last"), "holds one checkpoint"),
        (lambda: Translator.load([trained, exported]), "an ensemble is made of run folders"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
    assert "is a version of an export" in refusal("export", f"--run_dir={trained}", f"--output_dir={exported}")
    own_file = f"--output={exported / 'vocabulary.model'}"
    assert "would overwrite" in refusal("translate", f"--export_dir={exported}", own_file)


@pytest.mark.parametrize("name", ["saved_model.pb", "vocabulary.model", "xendec.json"])
def test_a_damaged_export_is_named(exported, tmp_path, name):
    copy = shutil.copytree(exported, tmp_path / "1")
    os.truncate(copy / name, 100)
    with pytest.raises(UserError, match="damaged"):
        Translator.load(copy)


@pytest.mark.parametrize(
    ("format", "name"), [("ctranslate2", "model.bin"), ("saved_model", "variables/variables.data-00000-of-00001")]
)
def test_weights_that_were_zeroed_or_lost_are_refused(exported, trained, tmp_path, format, name):
    if format == "ctranslate2":
        pytest.importorskip("ctranslate2")
        succeed("export", f"--run_dir={trained}", f"--output_dir={tmp_path}", "--format=ctranslate2")
    else:
        shutil.copytree(exported, tmp_path / "1")
    weights = tmp_path / "1" / name
    with weights.open("r+b") as file:
        file.seek(weights.stat().st_size // 2)
        file.write(bytes(64))
    flags = f"--export_dir={tmp_path}", f"--input={os.devnull}"
    assert f"is damaged: '{name}' is not as it was written" in refusal("translate", *flags)
    weights.unlink()
    assert f"is damaged: '{name}' is missing" in refusal("translate", *flags)


def test_no_python_no_xla_and_a_batch_dimension_everywhere(exported):
    meta, nodes = operations(exported)
    assert {node.op for node in nodes} >= TEXT_OPS
    assert not [node.op for node in nodes if "PyFunc" in node.op or "Xla" in node.op or node.op.startswith("_")]
    for holder in [*nodes, *meta.graph_def.library.function]:
        assert not any(holder.attr[name].b for name in holder.attr if "Xla" in name)
    for name in ("serving_default", "n_best", "score"):
        signature = meta.signature_def[name]
        assert all(x.tensor_shape.dim[0].size == -1 for x in [*signature.inputs.values(), *signature.outputs.values()])


@pytest.mark.slow
def test_a_protected_export_with_a_glossary_holds_only_ops_that_are_allowed(tmp_path):
    terms = write(tmp_path / "terms.tsv", ["cat\tMieze"])
    run = f"--run_dir={ROOT / 'tests/released/2/run'}"
    succeed("export", run, f"--output_dir={tmp_path / 'out'}", f"--glossary={terms}")
    (translation,) = Translator.load(tmp_path / "out").translate(["The cat sees %s."])
    assert "Mieze" in translation


@pytest.mark.slow
def test_quick_search_narrows_the_beam_for_the_best_translation_alone(sentences, tmp_path):
    run_dir, texts = ROOT / "tests/released/1/run", sentences[:12]
    version = exporter.export([run_dir], tmp_path, quick=True)
    narrow, wide = (Translator.load(run_dir, beam_size=width).translate(texts) for width in (2, 4))
    assert narrow != wide
    bare = tf.saved_model.load(str(version)).signatures
    assert [x.decode() for x in bare["serving_default"](text=tf.constant(texts))["translation"].numpy()] == narrow
    assert [x[0].decode() for x in bare["n_best"](text=tf.constant(texts))["translations"].numpy()] == wide
    assert Translator.load(version).translate(texts) == Translator.load(run_dir, quick=True).translate(texts)


def test_a_failed_write_names_the_output_folder(trained, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    script = f"{limit}; from xendec_tf import export; raise SystemExit(export.main())"
    result = python("-c", script, f"--run_dir={trained}", f"--output_dir={tmp_path}")
    assert result.status == 1
    assert result.err.startswith(f"error: cannot write the export in {tmp_path}: File too large")
    assert os.listdir(tmp_path) == [".lock"]


def test_versions_count_up_and_appear_only_when_whole(trained_copy, tmp_path, monkeypatch):
    folder = tmp_path / "modèle [1]*%d"
    (folder / "7").mkdir(parents=True)
    succeed("average", f"--run_dir={trained_copy}")
    flags = f"--run_dir={trained_copy}", f"--output_dir={folder}", "--checkpoint=average"
    succeed("export", *flags)

    def fail(run, networks, folder, **references):
        (folder / "half").touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saved_model, "write", fail)
    assert "No space left" in refusal("export", *flags)
    assert sorted(path.name for path in folder.iterdir()) == [".lock", "7", "8"]
    assert (folder / "8/assets.extra/tf_serving_warmup_requests").is_file()
    assert locate(folder) == folder / "8"


@pytest.mark.slow
def test_the_export_of_a_moses_run_has_no_signature_that_raw_text_would_reach(tmp_path):
    folders = [f"--{name}={tmp_path / name}" for name in ("data_dir", "download_dir", "run_dir")]
    succeed("train", *TINY, "--gin_file=gin/variants/moses.gin", *folders, "--steps=2")
    translator = Translator.load(tmp_path / "run_dir")
    assert translator.score(["The cat, too."], ["La."]) == translator.score(["The cat , too ."], ["La ."])
    assert "tokenized_translate" in succeed("export", folders[2], f"--output_dir={tmp_path / 'out'}").err
    raw = ["The cat, too."], ["La."]
    assert Translator.load(tmp_path / "out").score(*raw) == pytest.approx(translator.score(*raw), abs=1e-4)
    signatures = tf.saved_model.load(str(tmp_path / "out/1")).signatures
    assert set(signatures) == {"tokenized_translate", "tokenized_n_best", "tokenized_score"}
    served = signatures["tokenized_score"](source=tf.constant(["The cat , too ."]), target=tf.constant(["La ."]))
    assert served["score"].numpy() == pytest.approx(translator.score(*raw), abs=1e-4)
    assert "Moses" in json.loads((tmp_path / "out/1/xendec.json").read_text())["text"]


@pytest.mark.slow
def test_on_the_tensorflow_of_tf_serving(serving_python, exported, sentences, translator, tmp_path):
    assert check_in_session(serving_python, exported, sentences, translator, tmp_path).startswith("2.20.")


@pytest.mark.slow
def test_the_client_the_warm_up_and_the_ops_suit_tf_serving(serving_python, exported, sentences, translator, tmp_path):
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in sentences[:5]))
    found = isolated(serving_python, ROOT / "tests/mock_serving.py", exported, ROOT / "tools", tmp_path / "in")
    assert found["rest"].splitlines() == found["grpc"].splitlines() == translator.translate(sentences[:5])
    assert found["warmed"] == ["serving_default", "n_best", "score"]
    used = {node.op for node in operations(exported)[1]}
    assert used - set(found["core_ops"]) == TEXT_OPS
