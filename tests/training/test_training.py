"""`train` in one process: what it writes, resuming, and faults."""

import errno
import json
import os
import shutil
import signal

import numpy as np
import pytest
import tensorflow as tf

from tests import support
from tests.support import TINY, assert_same_arrays, metrics, refusal, state, steps, stored, succeed
from xendec_tf.core import files
from xendec_tf.method.learner import Learner
from xendec_tf.storage import arrays
from xendec_tf.storage.checkpoints import Checkpoints, Progress
from xendec_tf.training.monitoring.validation import Validator
from xendec_tf.training.step import Step

PLAIN = "--gin_file=gin/objectives/transformer.gin"


@pytest.fixture(scope="module")
def tiny(demo_data):
    return [*TINY, f"--data_dir={demo_data}", "--save_every=2", "--gin_param=Training.validate_every=0"]


@pytest.fixture(scope="module")
def finished(tiny, tmp_path_factory):
    """Six updates of the plain Transformer, which traces fastest."""
    run = tmp_path_factory.mktemp("finished") / "run [1]*%d é"
    succeed("train", *tiny, PLAIN, f"--run_dir={run}", "--steps=6")
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run [1]*%d é")


def test_f2_learns_the_demo_and_logs_each_loss(trained):
    updates, validations = metrics(trained), metrics(trained, "validation_bleu")
    assert [row["step"] for row in updates] == list(range(20, 401, 20))
    assert [row["step"] for row in validations] == [200, 400] and "loss" not in validations[0]
    assert validations[-1]["validation_sacrebleu"] > 85
    for row in updates:
        assert row["loss"] == pytest.approx(row["loss/parallel"] + row["loss/mono"] + row["loss/mixed"], rel=1e-5)
        assert 0.7 * 512 < row["tokens/parallel"] <= row["tokens/mixed"] <= row["budget"] == 512
        assert row["share/first"] + row["share/second"] == pytest.approx(1) and row["seconds_per_step"] > 0
    assert all(updates[-1][f"loss/{name}"] < 0.6 * updates[0][f"loss/{name}"] for name in ("parallel", "mono", "mixed"))


def test_a_checkpoint_gives_the_same_logits_in_a_fresh_process(tiny, tmp_path, monkeypatch):
    made, original = [], Step.__init__
    monkeypatch.setattr(Step, "__init__", lambda self, *given: (original(self, *given), made.append(self))[0])
    succeed("train", *tiny, PLAIN, f"--run_dir={tmp_path}", "--steps=2", "--gin_param=Model.layers=2")
    script = """
import sys, pathlib, numpy as np, tensorflow as tf
from xendec_tf.core import rows
from xendec_tf.core.mixture import Mixture
from xendec_tf.storage.run_folder import Run
def logits(network):
    text = Mixture.of(rows.one_a_row(tf.constant([[300, 301, 302, 2]]), tf.constant([4])))
    return network.logits(network(source=text, decoder_input=text).states).numpy()
if __name__ == "__main__":
    np.save(sys.argv[1] + "/logits.npy", logits(Run.open(pathlib.Path(sys.argv[1])).network("last")))
"""
    assert support.python("-c", script, tmp_path).status == 0
    exec(script, scope := {"__name__": "here"})
    np.testing.assert_array_equal(np.load(tmp_path / "logits.npy"), scope["logits"](made[0].network))


def test_a_truncated_checkpoint_and_a_torn_log_cost_only_the_last_updates(tiny, finished, run):
    os.truncate(run / "checkpoints/00000006/optimizer.npz", 999)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "lo')
    (run / "checkpoints/.00000008.partial").mkdir()
    warning = succeed("train", *tiny, PLAIN, f"--run_dir={run}", "--steps=6").err
    assert "00000006/optimizer.npz is damaged" in warning and "at update 4" in warning
    for name in ("weights", "optimizer"):
        assert_same_arrays(stored(run, 6, name), stored(finished, 6, name))
    assert [(x["step"], x["loss"]) for x in metrics(run)] == [(x["step"], x["loss"]) for x in metrics(finished)]
    assert not list(run.glob("checkpoints/.*"))


def test_a_saved_config_gives_the_same_run(finished, tmp_path):
    succeed("train", f"--gin_file={finished / 'config.gin'}", f"--run_dir={tmp_path}")
    assert_same_arrays(stored(tmp_path, 6), stored(finished, 6))


def test_a_finished_run_is_left_as_it_is(tiny, finished, run):
    assert "Finished at update 6" in succeed("train", *tiny, PLAIN, f"--run_dir={run}", "--steps=5").out
    assert steps(run) == [2, 4, 6] and metrics(run) == metrics(finished)
    result = succeed("train", *tiny, PLAIN, f"--run_dir={run}", "--steps=6", "--gin_param=Model.dropout=0.4")
    assert "nothing is trained with" in result.err and "Model.dropout = 0.1" in (run / "config.gin").read_text()
    assert "Crossover.trust_updates has no effect" in result.err and "Noise." not in result.err


def test_a_run_keeps_its_method_and_its_origin(trained_copy, finished):
    again = f"--gin_file={trained_copy / 'config.gin'}", f"--run_dir={trained_copy}"
    assert "max_trust was 1.0, now 0.0" in refusal("train", *again, "--gin_param=Crossover.max_trust=0")
    assert "Training.init_from was ''" in refusal("train", *again, f"--init_from={finished}")


def test_running_out_of_memory_names_the_remedy(tiny, tmp_path, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(Step, "accumulate", exhausted)
    assert "Batching.micro_batch_tokens" in refusal("train", *tiny, f"--run_dir={tmp_path}")


def test_another_model_objective_or_corpus_is_refused(tiny, run, tmp_path):
    before, again = (run / "config.gin").read_text(), [*tiny, f"--run_dir={run}"]
    assert "Model.width was 16, now 32" in refusal("train", *again, PLAIN, "--gin_param=Model.width=32")
    assert "Training.objective was Transformer, now F2" in refusal("train", *again)
    other = f"--data_dir={tmp_path / 'data'}", f"--download_dir={tmp_path}", "--gin_param=Synthetic.pairs=500"
    message = refusal("train", *again, PLAIN, *other, "--gin_param=Synthetic.mono_lines=9")
    assert "vocabulary was" in message and "3000 lines" in message and "500 lines" in message
    assert (run / "config.gin").read_text() == before


def test_a_newer_checkpoint_is_not_taken_for_a_damaged_one(tiny, run):
    (run / "checkpoints/00000006/state.json").write_text('{"format": 99}')
    assert "has format 99" in refusal("train", *tiny, PLAIN, f"--run_dir={run}")
    assert steps(run) == [2, 4, 6]


def test_a_second_trainer_is_refused(tiny, run):
    with files.locked(run / ".lock", "busy"):
        assert "another trainer is using" in refusal("train", *tiny, PLAIN, f"--run_dir={run}")


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(tiny, finished, run, monkeypatch):
    def fill(path, content):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(arrays, "write", fill)
    message = refusal("train", *tiny, PLAIN, f"--run_dir={run}", "--steps=9")
    assert "cannot save update 8" in message and "No space left on device" in message
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["00000002", "00000004", "00000006"]
    assert_same_arrays(stored(run, 6), stored(finished, 6))


@pytest.mark.parametrize(("field", "named"), [("labels", "the mono loss"), ("weight", "the gradient of the mono loss")])
def test_nan_touches_no_weight_and_ends_the_run(tiny, tmp_path, monkeypatch, field, named):
    learn, made, original = Learner.learn, [], Step.__init__

    def spoilt(self, name, example, weight=1.0):
        poison = tf.where((self.updates >= 2) & (name == "mono"), np.nan, 1.0)
        if field == "labels":
            return learn(
                self, name, example._replace(labels=[x._replace(share=x.share * poison) for x in example.labels])
            )
        self.loss_scale *= poison
        return learn(self, name, example)

    monkeypatch.setattr(Learner, "learn", spoilt)
    monkeypatch.setattr(Step, "__init__", lambda self, *given: (original(self, *given), made.append(self))[0])
    result = support.command("train", *tiny, "--gin_file=gin/objectives/denoising.gin", f"--run_dir={tmp_path}")
    assert result.status == 1 and result.err.count(f"warning: update 3: {named} is NaN") == 4
    assert f"error: update 3: {named} is NaN or infinite, 5 times in a row" in result.err
    assert steps(tmp_path) == [2] and len(metrics(tmp_path)) == 2
    assert_same_arrays({name: x.numpy() for name, x in made[0].weights.items()}, stored(tmp_path, 2))


def test_float16_overflow_lowers_the_scale_and_is_no_fault(tiny, finished, tmp_path, monkeypatch):
    monkeypatch.setattr("xendec_tf.training.start.Progress", lambda: Progress(loss_scale=2.0**30))
    monkeypatch.setattr("xendec_tf.training.update.SCALE_GROWTH_UPDATES", 2)
    result = succeed(
        "train", *tiny, PLAIN, f"--run_dir={tmp_path}", "--steps=6", "--gin_param=Hardware.precision='float16'"
    )
    rows, exact = metrics(tmp_path), metrics(finished)
    assert (
        "NaN" not in result.err and rows[0]["skipped"] > 5 and rows[0]["loss_scale"] == 2.0 ** (30 - rows[0]["skipped"])
    )
    assert rows[-1]["skipped"] > rows[0]["skipped"] or rows[-1]["loss_scale"] > rows[0]["loss_scale"]
    assert rows[0]["gradient_norm"] == pytest.approx(exact[0]["gradient_norm"], rel=0.3)


def test_patience_and_the_best_survive_a_stop(tiny, tmp_path, monkeypatch):
    scores = iter([1.0, 3.0, 2.0, 3.0, 2.5])

    def scripted(self):
        bleu = next(scores)
        if bleu == 2.0:
            os.kill(os.getpid(), signal.SIGTERM)
        return {"validation_bleu": bleu, "validation_loss": 1.0}, []

    monkeypatch.setattr(Validator, "__call__", scripted)
    rules = (f"--gin_param=Training.{x}" for x in ("validate_every=2", "patience=3", "keep=2"))
    flags = *tiny, PLAIN, f"--run_dir={tmp_path}", *rules
    assert support.command("train", *flags).status == 143 and state(tmp_path, 6)["stale_validations"] == 1
    assert "Finished at update 10, early" in succeed("train", *flags).out
    assert steps(tmp_path) == [4, 8, 10] and Checkpoints(tmp_path).progress(10).best == 4
    again = succeed("train", *flags, "--gin_param=Model.dropout=0.4")
    assert "Finished at update 10" in again.out and "Model.dropout = 0.1" in (tmp_path / "config.gin").read_text()


def test_a_bleu_of_zero_uses_no_patience(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(Validator, "__call__", lambda _: ({"validation_bleu": 0.0, "validation_loss": 1.0}, []))
    rules = (f"--gin_param=Training.{x}" for x in ("validate_every=1", "patience=1"))
    succeed("train", *tiny, PLAIN, f"--run_dir={tmp_path}", "--steps=4", *rules)
    assert Checkpoints(tmp_path).progress(4).best == 4


def test_fine_tuning_starts_from_the_other_runs_weights_at_update_0(tiny, finished, tmp_path):
    flags = *tiny, PLAIN, f"--init_from={finished}", "--steps=1"
    assert "Model.layers was 1, now 2" in refusal(
        "train", *flags, f"--run_dir={tmp_path}", "--gin_param=Model.layers=2"
    )
    succeed("train", *flags, f"--run_dir={tmp_path}")
    (row,), rate = metrics(tmp_path), metrics(finished)[0]["learning_rate"]
    assert (row["step"], row["learning_rate"]) == (1, rate)
    # With fresh moments, Adam's first step moves a weight by the rate exactly.
    name = "decoder/layer_0/ffn/outer/bias"
    np.testing.assert_allclose(np.abs(stored(tmp_path, 1)[name] - stored(finished, 6)[name]), rate, rtol=1e-3)


def test_a_run_is_fine_tuned_on_a_new_corpus_with_its_own_vocabulary(tiny, finished, tmp_path):
    pairs = [f"The cat {n} sleeps.\tLa kato {n} dormas ž." for n in range(30)]
    train, dev = support.write(tmp_path / "train.tsv", pairs[2:]), support.write(tmp_path / "dev.tsv", pairs[:2])
    own = f"--train={train}", f"--dev={dev}", "--source_lang=en", "--target_lang=xx"
    fresh, borrowed = f"--data_dir={tmp_path / 'fresh'}", f"--data_dir={tmp_path / 'borrowed'}"
    tune = *tiny, PLAIN, f"--init_from={finished}", "--steps=1", f"--run_dir={tmp_path / 'run'}"
    succeed("prepare", fresh, *own)
    assert "with --vocabulary_from=" in refusal("train", *tune, fresh)
    assert "neither a run folder" in refusal("prepare", borrowed, *own, f"--vocabulary_from={tmp_path}")
    assert "without --moses" in refusal("prepare", borrowed, *own, f"--vocabulary_from={finished}", "--moses")
    assert "kept 28 of 28" in succeed("prepare", borrowed, *own, f"--vocabulary_from={finished}").out
    assert "other files or settings" in refusal("prepare", borrowed, *own)
    assert "as it was prepared, with Data.max_length = 256, not 64" in succeed("train", *tune, borrowed).err
    assert (tmp_path / "run/vocabulary.model").read_bytes() == (finished / "vocabulary.model").read_bytes()


def test_missing_monolingual_text_names_both_remedies(demo_text, tmp_path):
    own = f"--train={demo_text / 'train'}", f"--dev={demo_text / 'dev'}", "--source_lang=en", "--target_lang=xx"
    succeed("prepare", f"--data_dir={tmp_path / 'data'}", *own)
    flags = *TINY, f"--data_dir={tmp_path / 'data'}", f"--run_dir={tmp_path / 'run'}", "--steps=2"
    message = refusal("train", *flags)
    assert "--mono=FILE" in message and "Batching.mono_ratio=0" in message and not (tmp_path / "run").exists()
    assert "in en. Prepare a folder with --source_mono" in refusal("train", *flags, "--gin_param=Data.reverse=True")
    short = "--gin_param=Batching.row_length=12", "--gin_param=Training.profile=(2, 2)"
    assert (
        "pairs longer than Batching.row_length (12)"
        in succeed("train", *flags, *short, "--gin_file=gin/mono/0x.gin", "--gin_param=Batching.mono_ratio=0").err
    )
    assert list((tmp_path / "run/tensorboard/plugins/profile").glob("*/*.xplane.pb"))


def test_the_average_is_the_mean(run):
    assert "no average yet" in refusal("translate", f"--run_dir={run}", "--checkpoint=average")
    assert "has 3" in refusal("average", f"--run_dir={run}", "--last=4")
    succeed("average", f"--run_dir={run}", "--last=2")
    with np.load(run / "checkpoints/average/weights.npz") as average:
        assert set(average) == set(stored(run, 6))
        for name in average:
            np.testing.assert_allclose(average[name], (stored(run, 4)[name] + stored(run, 6)[name]) / 2, atol=1e-7)
    assert json.loads((run / "checkpoints/average/state.json").read_text())["steps"] == [4, 6]

    shutil.copytree(run / "checkpoints/00000006", run / "checkpoints/00000008")
    result = succeed("translate", f"--run_dir={run}", "--checkpoint=average", f"--input={os.devnull}")
    assert "the average ends at update 6" in result.err


def test_no_folder_is_written_over_by_another_kind(tiny, run, demo_data, tmp_path):
    assert "is not a run folder" in refusal("train", *tiny, f"--run_dir={demo_data}")
    assert "is a run folder" in refusal("prepare", "--gin_file=gin/demo.gin", f"--data_dir={run}")
    mine = support.write(tmp_path / "config.gin", ["# mine"])
    message = refusal("train", *tiny, f"--run_dir={tmp_path}")
    assert "holds a config.gin" in message and support.lines(mine) == ["# mine"]


def test_too_little_monolingual_text_is_pointed_out(tiny, tmp_path):
    (tmp_path / "config.gin").touch()  # so that it stops before training
    result = support.command("train", *tiny, f"--run_dir={tmp_path}", "--gin_param=Batching.mono_ratio=10")
    assert "mono_ratio is 10, but the folder has text for only 1.0" in result.err
