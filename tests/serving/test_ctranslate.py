"""A CTranslate2 export against its run. Needs the ctranslate2 extra."""

import dataclasses
import functools
import json
import os
import shutil

import pytest

from tests import support
from tests.support import lines, refusal, succeed, write
from xendec_tf import Translator, UserError
from xendec_tf.core.batch import CONTROL_PIECES, EOS
from xendec_tf.core.decoding_config import Decoding
from xendec_tf.inference.ctranslate_engine import CTranslateEngine
from xendec_tf.layers.transformer import blank_network
from xendec_tf.layers.weights import initialise
from xendec_tf.serving import ctranslate, exporter
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.vocabulary import Codec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exports(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast")
    for name in ("float32", "int8"):
        flags = f"--output_dir={folder / name}", "--format=ctranslate2", f"--quantization={name}"
        succeed("export", f"--run_dir={trained}", *flags)
    return folder


@pytest.fixture(scope="module")
def sentences(demo_text):
    return ["", "\ufeff The\u2028cafe\u0301\t sees  the cat.", *lines(demo_text / "source_mono.en")[:198]]


@pytest.mark.parametrize("beam_size", [1, 4])
def test_it_gives_the_runs_translations(exports, trained, sentences, beam_size):
    ours = Translator.load(trained, beam_size=beam_size).translate(sentences)
    for name, least in (("float32", 199), ("int8", 190)):
        theirs = Translator.load(exports / name, beam_size=beam_size).translate(sentences)
        assert sum(x == y for x, y in zip(theirs, ours, strict=True)) >= least


def test_its_scores_are_the_runs(exports, translator, sentences):
    fast, given = Translator.load(exports / "float32"), sentences[1:9]
    for source, found in zip(given, fast.n_best(given, 6), strict=True):
        scores = [x.score for x in found]
        assert len({x.pieces for x in found}) == 6 and scores == sorted(scores, reverse=True)
        assert scores == pytest.approx(translator.score([source] * 6, [x.pieces for x in found]), abs=1e-4)
    pairs = ["", "The cat.", "The cat."], ["La.", "", "La."]
    assert fast.score(*pairs) == pytest.approx(translator.score(*pairs), abs=1e-4)


def test_any_weights_give_no_control_piece_no_blank_and_nothing_past_the_cap(trained, sentences, tmp_path):
    run = Run.open(trained)
    shape = {"tie_embeddings": False, "layers": 1, "decoder_layers": 3}
    run = dataclasses.replace(run, model_settings=run.model_settings | shape, decoding=Decoding(1, output_margin=2))
    network = blank_network(run.model, run.vocabulary.size)
    initialise(network.named_weights(), 0)
    bias, given = network.named_weights()["tables/bias"], ["a", *sentences[1:9]]
    for eos in (-20.0, 20.0):  # never ends; ends at once
        bias[:CONTROL_PIECES].assign([eos if index == EOS else 9.0 for index in range(CONTROL_PIECES)])
        version = exporter.publish(
            run, [network], tmp_path, functools.partial(ctranslate.write, quantization="float32")
        )
        greedy = [found[0].pieces for found in Translator.load(version).n_best(given, 1)]
        assert greedy == [found[0].pieces for found in Translator(run, network).n_best(given, 1)]
        for pieces, found in zip(greedy, Translator.load(version).n_best(given, 3), strict=True):
            assert all(len(x.pieces) == len(pieces) > 0 for x in found)
            assert all(min(run.vocabulary.ids(x.pieces)) >= CONTROL_PIECES for x in found)


def test_the_commands_import_no_tensorflow(exports, translator, sentences):
    export, given = exports / "float32", f"{sentences[2]}\n\n".encode()
    done = support.python("-X", "importtime", "-m", "xendec_tf.translate", f"--export_dir={export}", stdin=given)
    assert done.out == translator.translate(sentences[2:3])[0] + "\n\n"
    assert " ctranslate2\n" in done.err and " tensorflow" not in done.err
    done = support.python("-X", "importtime", "-m", "xendec_tf.evaluate", f"--export_dir={exports / 'int8'}", "--json")
    assert json.loads(done.out)["chrf"] > 50 and " tensorflow" not in done.err


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--sample", "cannot sample"), ("--alignments", "cannot align"), ("--max_length=300", "a higher --max_length")],
)
def test_what_it_cannot_do_is_refused(exports, tmp_path, flag, message):
    assert message in refusal(
        "translate", f"--export_dir={exports / 'int8'}", f"--input={write(tmp_path / 'in', [])}", flag
    )


def test_an_ensemble_and_a_damaged_model_are_refused(exports, trained, tmp_path):
    flags = "--run_dir", trained, trained, "--format=ctranslate2", f"--output_dir={tmp_path / 'both'}"
    assert "no ensembles" in refusal("export", *flags) and not (tmp_path / "both").exists()
    os.truncate(shutil.copytree(exports / "int8/1", tmp_path / "cut") / "model.bin", 1000)
    with pytest.raises(UserError, match=r"damaged: 'model\.bin'"):
        Translator.load(tmp_path / "cut")


def test_relative_positions_in_the_papers_network_score_as_in_the_run(trained, sentences, tmp_path):
    run = Run.open(trained)
    run = dataclasses.replace(run, model_settings=run.model_settings | {"positions": "relative"})
    network = blank_network(run.model, run.vocabulary.size)
    initialise(network.named_weights(), 0)
    version = exporter.publish(run, [network], tmp_path, functools.partial(ctranslate.write, quantization="float32"))
    pairs = sentences[2:10], sentences[10:18]
    assert Translator.load(version).score(*pairs) == pytest.approx(Translator(run, network).score(*pairs), abs=1e-3)


@pytest.mark.parametrize("width", [1, 3])
def test_a_forced_piece_starts_the_decoder_and_is_in_no_hypothesis_or_score(exports, sentences, width):
    export = Export.open(exports / "float32/1")
    plain = CTranslateEngine(export, export.decoding)
    sources, _ = Codec(export.vocabulary).encode(sentences[2:8], 256)
    starts = [found[0].ids[1] for found in plain.search(sources, 1)]  # not what the model would start with
    vocabulary = export.vocabulary.with_prefixes({("en", "xx"): starts[:1]}, forces_target=True)
    forcing = CTranslateEngine(dataclasses.replace(export, vocabulary=vocabulary), export.decoding)
    given = [[start, *source] for start, source in zip(starts, sources, strict=True)]
    best = [found[0] for found in forcing.search(given, width)]
    whole = plain.piece_log_probabilities(sources, [[a, *b.ids, EOS] for a, b in zip(starts, best, strict=True)])
    scored = forcing.piece_log_probabilities(given, [[*x.ids, EOS] for x in best])
    for candidate, with_start, without in zip(best, whole, scored, strict=True):
        assert without == pytest.approx(with_start[1:], abs=1e-4) and with_start[0] < -2
        if width > 1:
            assert candidate.score == pytest.approx(sum(without) / export.decoding.penalty(len(without)), abs=0.05)
