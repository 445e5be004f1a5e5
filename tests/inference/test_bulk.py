"""`backtranslate`. The demo's English-to-invented model is the reverse model of invented-to-English."""

import shutil

import numpy as np
import pytest

from tests import support
from tests.support import TINY, lines, refusal, succeed, write
from xendec_tf.data.corpus import Corpus
from xendec_tf.inference.api import Translator


@pytest.fixture(scope="module")
def flags(trained, demo_text, tmp_path_factory):
    english, folder = lines(demo_text / "source_mono.en"), tmp_path_factory.mktemp("mono")
    inputs = write(folder / "a.en", [*english[:100], ""]), write(folder / "b.en", english[100:300])
    return [f"--run_dir={trained}", "--input", *inputs, "--block_lines=16", "--sample", "--temperature=0.8", "--seed=3"]


@pytest.fixture(scope="module")
def whole(flags, tmp_path_factory):
    output = tmp_path_factory.mktemp("whole") / "made.tsv"
    succeed("backtranslate", *flags, f"--output={output}")
    return output


def test_beam_output_pairs_each_line_with_its_translation(flags, translator, tmp_path):
    succeed("backtranslate", *flags[:3], f"--output={tmp_path / 'out.tsv'}")
    english = lines(flags[2])
    assert lines(tmp_path / "out.tsv") == [
        f"{x}\t{y}" for x, y in zip(translator.translate(english), english, strict=True)
    ]


def test_shards_join_into_the_same_file(flags, whole, tmp_path):
    for shard in range(3):
        succeed("backtranslate", *flags, f"--output={tmp_path / str(shard)}", f"--shard={shard}", "--shards=3")
    parts = [(tmp_path / str(shard)).read_bytes() for shard in range(3)]
    assert all(parts) and b"".join(parts) == whole.read_bytes() and len(lines(whole)) == 301


def test_killed_and_resumed_it_writes_the_same_file(flags, whole, tmp_path, monkeypatch):
    output, calls, sample = tmp_path / "made.tsv", [], Translator.sample
    process = support.start("backtranslate", *flags, f"--output={output}", log=tmp_path / "log")
    support.wait_for((tmp_path / "made.tsv.json").exists, process)
    process.kill(), process.wait()
    assert not output.exists()
    with (tmp_path / "made.tsv.partial").open("ab") as file:
        file.write(b"half a li")
    assert "other input, weights or settings" in refusal("backtranslate", *flags, f"--output={output}", "--seed=4")
    monkeypatch.setattr(Translator, "sample", lambda *x, **options: (calls.append(1), sample(*x, **options))[1])
    for _ in range(2):
        succeed("backtranslate", *flags, f"--output={output}")
    assert output.read_bytes() == whole.read_bytes() and 0 < len(calls) < 19


def test_both_uses_train(whole, demo_data, tmp_path):
    data = shutil.copytree(demo_data, tmp_path / "data")
    train = (
        *TINY,
        f"--data_dir={data}",
        "--gin_param=Data.reverse=True",
        "--steps=40",
        "--gin_param=Batching.row_length=64",
    )
    as_data, as_noise = (f"--gin_file=gin/backtranslation/{name}.gin" for name in ("as_data", "as_noise"))
    assert "has no back-translations" in refusal("train", *train, as_noise, f"--run_dir={tmp_path / 'no'}")
    assert "--target_lang" in refusal("prepare", f"--data_dir={data}", f"--backtranslated={whole}")
    succeed("prepare", f"--data_dir={data}", f"--backtranslated={whole}", "--target_lang=en")
    corpus = Corpus(data, "xx")
    assert (
        "\t".join(corpus.vocabulary.decode(x.ids(np.array([0]))) for x in corpus.part("backtranslated"))
        == lines(whole)[0]
    )
    count = corpus.entry("backtranslated")[1]["kept"]
    for use, announced in ((as_data, f"{3000 + count:,} examples"), (as_noise, f"3,000 examples and {count} second")):
        run = tmp_path / use[-9:]
        result = succeed("train", *train, use, f"--run_dir={run}")
        assert count > 280 and announced in result.err and "xx to en" in result.err
        assert support.metrics(run)[-1]["loss"] < 0.85 * support.metrics(run)[0]["loss"]
