"""A build from a public model: a tiny one, with random weights, on synthetic text."""

import json

import numpy as np
import pytest

from tests.pretrained import parity
from tests.pretrained.test_adapting import LANGUAGES, text  # noqa: F401
from tests.support import command, steps, stored, succeed
from xendec_tf.autobuild import baseline, stages, state
from xendec_tf.storage.run_folder import Run


@pytest.mark.slow
def test_the_mixture_ships_even_if_the_build_is_stopped_as_it_is_written(text, tmp_path, monkeypatch):  # noqa: F811
    model, folder = parity.RECORDED / "marian", tmp_path / "built"
    flags = [*LANGUAGES, *(f"--{x}={text / x}" for x in ("train", "dev", "test")), f"--init_from={model}"]
    bindings = "Training.steps=12", "Training.validate_every=0", "Planner.adapted_share=0.25", "Optimizer.rate_factor=1"
    flags += [
        f"--output_dir={folder}",
        "--minutes=600",
        "--gin_param=Decoding.beam_size=1",
        "--gin_param=Batching.tokens_per_update=64",
    ]
    flags += [f"--gin_param={binding}" for binding in (*bindings, "Optimizer.frozen=['encoder/layer_0/*']")]
    general = {baseline.REPLAYED: ["the old cat sings", "a dog reads"], baseline.MEASURED: ["the river sees"]}
    monkeypatch.setattr(baseline, "general_sentences", general.get)

    def mix_and_stop(*arguments):
        stages.mix(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setitem(stages.KINDS, state.MIX, mix_and_stop)
        assert "interrupted" in command("build", *flags).err
    assert "agrees with the starting model" in succeed("build", *flags).out

    assert steps(folder / "run")[-2:] == [12, 13]
    start, adapted = stored(parity.convert(model, tmp_path / "start"), 0), stored(folder / "run", 12)
    shipped = Run.open(folder / "run").network().named_weights()
    top, bottom = "decoder/layer_1/ffn/inner/kernel", "encoder/layer_0/ffn/inner/kernel"
    assert np.abs(adapted[top] - start[top]).max() > 1e-4
    np.testing.assert_allclose(shipped[top], 0.25 * adapted[top] + 0.75 * start[top], atol=2e-7)
    np.testing.assert_array_equal(adapted[bottom], start[bottom])
    np.testing.assert_array_equal(shipped["tables/shared"], adapted["tables/shared"])
    assert json.loads((folder / "report.json").read_text())["general"]["lines"] == 1
