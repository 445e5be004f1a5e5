"""The command, on the demo's synthetic corpus."""

import importlib.util
import json
import re
import signal

import pytest

from tests.support import lines, metrics, refusal, start, steps, succeed, wait_for, write
from tools.launch_local import worker_environments
from xendec_tf import Translator

SMALL = [f"--gin_param=Model.{x}" for x in ("layers=1", "width=32", "ffn_width=64", "heads=2")]


@pytest.fixture
def asked(demo_text, tmp_path):
    return ["--source_lang=en", "--target_lang=xx", f"--train={demo_text / 'train'}", f"--output_dir={tmp_path / 'o'}"]


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def accounts(folder):
    path = folder / "build.json"
    return json.loads(path.read_text())["accounts"] if path.exists() else {}


def test_a_dry_run_gives_the_plan_and_writes_nothing(asked, demo_text, tmp_path):
    plan = succeed("build", *asked, f"--mono={demo_text / 'mono.xx'}", "--minutes=600", "--dry_run").out
    assert "3,000 pairs, and 3,000 monolingual lines" in plan
    assert "Back-translates" in plan
    assert "Data.clean = True" in plan
    assert not (tmp_path / "o").exists()


def test_too_short_a_budget_is_refused_with_the_least_that_would_do(asked, tmp_path):
    least = re.search(r"would do is (--minutes=[\d.]+)", refusal("build", *asked, "--minutes=0.1"))[1]
    assert not (tmp_path / "o").exists()
    succeed("build", *asked, least, "--dry_run")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--minutes=-1", "above 0"),
        ("--mono=absent.xx", "absent.xx"),
        ("--glossary=absent.tsv", "absent.tsv"),
        ("--init_from=absent", "not a run folder"),
        ("--gin_param=Training.run_dir='x'", "from --output_dir"),
        ("--gin_param=Model.widht=64", "widht"),
        ("--gin_param=Model.heads=7", "divisor"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(asked, tmp_path, flag, message):
    assert message in refusal("build", *asked, flag)
    assert not (tmp_path / "o").exists()


def test_a_folder_of_ones_own_is_left_alone(asked, tmp_path):
    (tmp_path / "o").mkdir()
    own = write(tmp_path / "o/report.html", ["mine"])
    assert "report.html" in refusal("build", *asked)
    assert lines(own) == ["mine"]


@pytest.mark.slow
def test_a_build_that_is_killed_in_every_stage_ships_a_model_and_then_adapts_it(asked, demo_text, tmp_path):
    folder, log = tmp_path / "o", tmp_path / "log"
    terms = write(tmp_path / "terms.tsv", ["baker\tQQQ"])
    flags = [*asked, *SMALL, f"--mono={demo_text / 'mono.xx'}", f"--glossary={terms}", "--minutes=600"]
    flags += [f"--gin_param=Training.{x}" for x in ("steps=300", "save_every=50", "validate_every=150")]
    flags += [f"--gin_param=Optimizer.{x}" for x in ("warmup_updates=30", "rate_factor=0.4")]
    for reached in (
        (folder / "prepared").exists,
        lambda: steps(folder / "both_ways"),
        (folder / "backtranslated/pairs.tsv.json").exists,
        lambda: steps(folder / "run"),
        (folder / "export").exists,
    ):
        process = start("build", *flags, log=log)
        wait_for(reached, process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert "report.html" in succeed("build", *flags).out

    report = json.loads((folder / "report.json").read_text())
    model, copy = (system["scores"]["chrf"]["value"] for system in report["overall"]["systems"])
    assert model > copy + 30
    assert report["spans"]["terms"]
    assert "Back-translated pairs" in str(report["text"])
    made, _ = zip(*(line.split("\t") for line in lines(folder / "backtranslated/pairs.tsv")), strict=True)
    assert sum(line.startswith("The ") for line in made) > 0.9 * len(made) > 2000
    assert [row["step"] for row in metrics(folder / "run", "validation_bleu")] == [0, 150, 300]
    sources = ["The baker sees 12 dogs at %s.", *lines(demo_text / "test.en")[:5]]
    shipped = Translator.load(folder / "export").translate(sources)
    assert shipped == Translator.load(folder / "run").translate(sources, glossary=terms)
    assert all(span in shipped[0] for span in ("QQQ", "12", "%s"))
    if importlib.util.find_spec("ctranslate2"):
        (small,) = Translator.load(folder / "export_ctranslate2").translate(sources[:1])
        assert all(span in small for span in ("QQQ", "12", "%s"))

    before = contents(folder)
    succeed("build", *flags)
    assert "--minutes was 600, now 700" in refusal("build", *flags, "--minutes=700")
    assert contents(folder) == before

    # Without --minutes, validation ends it.
    adapted = tmp_path / "adapted"
    flags = [*asked[:3], f"--output_dir={adapted}", f"--init_from={folder}", f"--dev={demo_text / 'dev'}"]
    succeed("build", *flags, "--gin_param=Training.validate_every=10", "--gin_param=Training.patience=1")
    assert metrics(adapted / "run", "validation_bleu")[0]["validation_chrf"] > copy + 30
    done = accounts(adapted)
    assert done["run"]["figures"]["ended_by"] == "patience"
    assert done["cooling"]["figures"]["ended_by"] == "steps"
    assert len(lines(adapted / "prepared/test.en")) == 150


@pytest.mark.slow
def test_two_workers_build_one_model(asked, tmp_path):
    flags = [*asked, *SMALL, "--minutes=600", "--gin_param=Training.steps=4"]
    workers = [start("build", *flags, log=tmp_path / f"{n}.log", **x) for n, x in enumerate(worker_environments(2))]
    try:
        assert [worker.wait(600) for worker in workers] == [0, 0], (tmp_path / "0.log").read_text()
    finally:
        for worker in workers:
            worker.kill()
    assert steps(tmp_path / "o/run")[-1] == 4
    assert "too poor to use" in (tmp_path / "o/report.html").read_text()
