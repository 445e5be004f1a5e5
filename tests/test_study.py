"""The study runner, on two tiny systems."""

import json
import shutil
import tomllib

import pytest
import sacrebleu

from tests.support import ROOT, TINY, lines, python
from tools.study import Devices, Trial, mean_with_interval, over_seeds, read_plan, t_quantile
from xendec_tf.training import config

PLAN = """
gin_files = ["gin/demo.gin"]
gin_params = {params}

[systems.plain]
gin_files = ["gin/objectives/transformer.gin"]

[systems.slower]
gin_files = ["gin/objectives/transformer.gin"]
gin_params = ["Optimizer.rate_factor=0.1"]
baseline = "{baseline}"
average = 2
"""
STAGES = """
gin_files = ["{root}/gin/demo.gin", "{root}/gin/objectives/transformer.gin"]
gin_params = {params}

[systems.both]
gin_params = ["Batching.reverse_share=0.5"]

[systems.more]
start = "both"
backtranslator = "both"
mono = ["mono.xx"]
gin_params = ["Batching.add_backtranslated=True"]
"""


def study(folder, params, baseline, *flags):
    (folder / "plan.toml").write_text(PLAN.format(params=json.dumps(params), baseline=baseline))
    return python(ROOT / "tools/study.py", folder / "plan.toml", f"--work_dir={folder / 'study'}", *flags)


@pytest.mark.slow
def test_a_study_trains_scores_and_is_not_repeated(demo_data, tmp_path):
    params = [flag.removeprefix("--gin_param=") for flag in TINY if flag.startswith("--gin_param")]
    params += [f"Data.data_dir='{demo_data}'", "Training.steps=60", "Training.save_every=30"]
    params += ["Training.validate_every=60", "Batching.tokens_per_update=96"]
    first = study(tmp_path, params, "plain")
    assert first.status == 0, first.err
    rows = json.loads((tmp_path / "study/dev.json").read_text())
    assert [(row["system"], row["updates"], bool(row["p"])) for row in rows] == [
        ("plain", 60, False),
        ("slower", 60, True),
    ]
    output = tmp_path / "study/plain-seed1/dev.out"
    chrf = sacrebleu.corpus_chrf(lines(output), [lines(demo_data / "dev.xx")]).score
    assert rows[0]["chrF"] == f"{chrf:.2f}" and (tmp_path / "study/curves.png").exists()

    written = output.stat().st_mtime_ns
    assert study(tmp_path, params, "plain").out == first.out and output.stat().st_mtime_ns == written
    only = study(tmp_path, params, "plain", "--set=test", "--systems", "plain")
    assert only.status == 0 and [path.parent.name for path in tmp_path.glob("study/*/test.out")] == ["plain-seed1"]
    changed = study(tmp_path, [*params, "Model.dropout=0.3"], "plain")
    assert changed.status == 1 and "not trained with Model.dropout = 0.3" in changed.err


@pytest.mark.slow
def test_a_system_trains_on_another_systems_backtranslations_of_a_recipes_own_folder(demo_data, tmp_path):
    shutil.copytree(demo_data, tmp_path / "prepared/demo")
    (tmp_path / "mono.xx").write_text("\n".join(lines(demo_data.parent / "downloads/synthetic/mono.xx")[:20]))
    params = [flag.removeprefix("--gin_param=") for flag in TINY if flag.startswith("--gin_param")]
    params += ["Training.steps=4", "Synthetic.pairs=3000", "Synthetic.mono_lines=3000", "Synthetic.held_out_pairs=40"]
    (tmp_path / "plan.toml").write_text(STAGES.format(root=ROOT, params=json.dumps(params)))
    result = python(ROOT / "tools/study.py", "plan.toml", "--work_dir=study", cwd=tmp_path)
    assert result.status == 0, result.err
    parts = json.loads((tmp_path / "study/more-seed1.data/manifest.json").read_text())["parts"]
    assert parts["backtranslated_xx"]["read"] == 20
    assert "backtranslated" not in (tmp_path / "prepared/demo/manifest.json").read_text()
    first, second = json.loads((tmp_path / "study/dev.json").read_text())
    assert second["minutes"] > first["minutes"]


def test_a_missing_baseline_is_refused_before_any_training(tmp_path):
    result = study(tmp_path, [], "absent")
    assert result.status == 1 and "slower has no baseline absent" in result.err and not (tmp_path / "study").exists()
    assert "has no system other" in study(tmp_path, [], "plain", "--systems", "other").err


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042)])
def test_students_t_is_as_in_the_tables(freedom, tabled):
    assert t_quantile(freedom) == pytest.approx(tabled, abs=1e-3)


def test_a_difference_is_paired_by_seed(tmp_path):
    scores = {"plain": [20, 25, 30], "f2": [21, 27, 33]}
    trials = [Trial("plain", 1, [], 0, None, tmp_path), Trial("f2", 1, [], 0, "plain", tmp_path)]
    rows = [
        {"system": system, "seed": seed, "BLEU": bleu, "lower-cased": bleu, "chrF": 50}
        for system, each in scores.items()
        for seed, bleu in enumerate(each)
    ]
    plain, f2 = over_seeds(trials, rows)
    assert plain["BLEU"] == "25.00 ± 12.42"  # 4.303 x 5 / sqrt(3)
    assert f2["BLEU over its baseline"] == "2.00 ± 2.48 over plain"
    assert mean_with_interval([3.0]) == "3.00"


def test_a_grid_is_a_system_for_each_combination(tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text('[systems.a.grid]\n"Model.dropout" = [0.1, 0.2]\n"Optimizer.muon" = [false, true]')
    trials = {trial.system: trial.flags for trial in read_plan(plan, tmp_path, [], [])}
    assert len(trials) == 4
    chosen = ["--gin_param=Model.dropout = 0.2", "--gin_param=Optimizer.muon = False"]
    assert trials["a_dropout=0.2_muon=False"][:2] == chosen


def test_a_grid_is_chosen_whole_by_its_name_or_one_system_at_a_time(tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text('[systems.a_b]\n[systems.a.grid]\n"Model.dropout" = [0.1, 0.2]')
    assert [x.system for x in read_plan(plan, tmp_path, [], ["a"])] == ["a_dropout=0.1", "a_dropout=0.2"]
    assert [x.system for x in read_plan(plan, tmp_path, [], ["a_dropout=0.2"])] == ["a_dropout=0.2"]


def test_each_command_gets_the_next_free_gpu(tmp_path, monkeypatch):
    (tmp_path / "xendec_tf").mkdir()
    (tmp_path / "xendec_tf/__init__.py").touch()
    (tmp_path / "xendec_tf/train.py").write_text("import os; print(os.environ['CUDA_VISIBLE_DEVICES'], end='')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.sched_setaffinity", lambda *_: None)
    devices, trial = Devices([0], ["3", "5"]), Trial("a", 1, [], 0, None, tmp_path)
    assert [devices.run(trial, "train") for _ in range(3)] == ["3", "5", "3"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("tools/studies/*.toml")), ids=lambda path: path.stem)
def test_the_published_plans_load_and_no_two_systems_are_the_same(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    plan = tomllib.loads(path.read_text())
    settings = [
        config.load(
            *(plan.get(key, []) + own.get(key, []) for key in ("gin_files", "gin_params")),
            overrides={"Training.run_dir": "r"},
        ).config()
        for own in plan["systems"].values()
    ]
    # The same settings make another system from other starting weights or other back-translations.
    origins = [
        repr([(plan | own).get(key) for key in ("start", "backtranslator", "mono", "sample")])
        for own in plan["systems"].values()
    ]
    assert len(set(zip(settings, origins, strict=True))) == len(settings) > 1
