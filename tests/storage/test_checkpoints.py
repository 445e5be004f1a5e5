"""Choosing among checkpoints, some of them damaged."""

import os
import shutil

import numpy as np
import pytest

from tests import support
from xendec_tf.core.errors import UserError
from xendec_tf.storage import metrics
from xendec_tf.storage.checkpoints import Checkpoints, Progress


class Weight:
    shape = ()

    def assign(self, value):
        self.value = float(value)


def best(checkpoints):
    checkpoints.restore("best", {"w": (weight := Weight())})
    return weight.value


@pytest.fixture
def checkpoints(tmp_path):
    """Each holds its step as its one weight. The last ended on a mean, 4.5, that validated best of all."""
    checkpoints = Checkpoints(tmp_path)
    for step, bleu in {1: 20.0, 2: 30.0, 3: None, 4: 10.0, 5: None}.items():
        progress = Progress(step, best_step=min(step, 2), best_bleu=30.0, average_bleu=31.0 if step == 5 else None)
        checkpoints.save(progress, [("w", np.float32(step))], [])
        if bleu:
            metrics.append(tmp_path / "metrics.jsonl", {"step": step, "validation_bleu": bleu})
    checkpoints.average(2, checkpoints.path(5) / "average")
    return checkpoints


def test_a_damaged_best_gives_way_to_the_next_best(checkpoints, caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, record: caplog.handler.emit(record))
    order = {4.5: checkpoints.path(5) / "average"} | {step: checkpoints.path(step) for step in (2, 1, 4, 5, 3)}
    for damaged, (weight, folder) in enumerate(order.items()):
        caplog.clear()
        assert best(checkpoints) == weight and caplog.text.count("using the next best") == damaged
        os.truncate(folder / "weights.npz", 40)
    with pytest.raises(UserError, match="no other checkpoint"):
        best(checkpoints)


def test_the_best_is_found_without_the_newest_state_or_the_log(checkpoints, tmp_path):
    (checkpoints.path(5) / "state.json").write_text("{")
    assert best(checkpoints) == 2
    shutil.rmtree(checkpoints.path(2))
    (tmp_path / "metrics.jsonl").unlink()
    assert best(checkpoints) == 5


def test_translate_warns_and_goes_on_when_the_best_is_damaged(trained_copy):
    checkpoints = Checkpoints(trained_copy)
    checkpoints.write_progress(Progress(400, best_step=200, best_bleu=99.0))
    os.truncate(checkpoints.path(200) / "weights.npz", 999)
    said = support.succeed("translate", f"--run_dir={trained_copy}", f"--input={os.devnull}").err
    assert said.count("warning") == 1 and "00000200/weights.npz is damaged" in said


def test_a_run_opens_and_averages_without_tensorflow(trained_copy):
    script = "import sys; from xendec_tf import average; sys.exit(average.main() or 'tensorflow' in sys.modules)"
    assert support.python("-c", script, f"--run_dir={trained_copy}").status == 0
