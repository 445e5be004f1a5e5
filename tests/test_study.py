"""The `study` command, on tiny systems."""

import json
import shutil
import signal
import types

import numpy as np
import pytest
import sacrebleu

from tests.support import ROOT, TINY, assert_same_arrays, command, lines, refusal, stored, succeed, write
from xendec_tf.core import files
from xendec_tf.studies import plan, table
from xendec_tf.training import config
from xendec_tf.training.chief import Chief

SMALL = [flag.removeprefix("--gin_param=") for flag in TINY if flag.startswith("--gin_param")]
SMALL += ["Batching.tokens_per_update=96", "Training.steps=4", "Training.save_every=2", "Training.validate_every=0"]
SMALL += ["Decoding.beam_size=1"]
TWO = """
[systems.plain]

[systems.slower]
gin_params = ["Optimizer.rate_factor=0.1"]
baseline = "plain"
average = 2
"""


@pytest.fixture
def study(demo_data, tmp_path, monkeypatch):
    """`study(systems, *params)` writes a plan, and gives the command's arguments."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)  # so that what the command adds to the path is undone

    def arguments(systems, *params):
        params = json.dumps([*SMALL, f"Data.data_dir='{demo_data}'", *params])
        recipe = 'gin_files = ["gin/demo.gin", "gin/objectives/transformer.gin"]'
        return "study", write("plan.toml", [recipe, f"gin_params = {params}", systems]), "--work_dir=work"

    return arguments


def rows(tmp_path, name="dev"):
    return json.loads((tmp_path / f"work/{name}.json").read_text())


@pytest.mark.slow
@pytest.mark.usefixtures("shared_steps")
def test_a_study_resumes_scores_and_mixes_no_results(study, demo_data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Chief, "after_update", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert command(*study(TWO)).status == 143 and not (tmp_path / "work/dev.md").exists()
    first = succeed(*study(TWO))
    assert "Resuming" in first.err and first.out == (tmp_path / "work/dev.md").read_text()
    succeed("train", "--gin_file=work/plain-seed1/config.gin", "--run_dir=unbroken")
    assert_same_arrays(stored("work/plain-seed1", 4), stored("unbroken", 4))
    assert [(x["system"], x["updates"], bool(x["p"])) for x in rows(tmp_path)] == [("plain", 4, 0), ("slower", 4, 1)]
    for row in rows(tmp_path):
        found = lines(f"work/{row['system']}-seed1/dev.out")
        assert row["chrF"] == f"{sacrebleu.corpus_chrf(found, [lines(demo_data / 'dev.xx')]).score:.2f}"

    again = succeed(*study(TWO))
    assert again.out == first.out and "Run " not in again.err
    succeed(*study(TWO), "--set=test", "--systems=plain")
    assert [path.parent.name for path in tmp_path.glob("work/*/test.out")] == ["plain-seed1"]
    assert "Model.dropout was 0.1, now 0.3" in refusal(*study(TWO, "Model.dropout=0.3"))
    assert "start was not given, now plain" in refusal(*study(TWO + 'start = "plain"'))
    (tmp_path / "work/study.json").unlink()  # as the script of earlier releases left it
    assert "Training.steps was 4, now 8" in refusal(*study(TWO, "Training.steps=8"))
    assert succeed(*study(TWO)).out == first.out


@pytest.mark.slow
@pytest.mark.usefixtures("shared_steps")
def test_a_system_goes_on_from_another_with_its_backtranslations(study, demo_data, demo_text, tmp_path):
    write("mono.xx", lines(demo_text / "mono.xx")[:20])
    systems = """
        [systems.both]
        gin_params = ["Batching.reverse_share=0.5"]
        [systems.more]
        start = "both"
        backtranslator = "both"
        mono = ["mono.xx"]
        gin_params = ["Batching.add_backtranslated=True"]
    """
    assert "both-seed1/checkpoints/00000004" in succeed(*study(systems)).err.partition("Starting from")[2]
    assert json.loads((tmp_path / "work/more-seed1.data/manifest.json").read_text())["parts"]["backtranslated_xx"]
    assert "backtranslated" not in (demo_data / "manifest.json").read_text()
    write("work/both-seed1.searched.tsv.seconds", [600])
    assert "Run " not in succeed(*study(systems)).err
    assert rows(tmp_path)[1]["minutes"] >= 10 + rows(tmp_path)[0]["minutes"]
    shutil.rmtree("work/both-seed1")
    assert "both-seed1 is gone" in refusal(*study(systems))


@pytest.mark.slow
def test_a_multilingual_system_has_a_column_for_each_direction(study, demo_text, tmp_path):
    for name, part in ("train", slice(20, 600)), ("dev", slice(20)):
        write(f"{name}.en", lines(demo_text / "train.en")[part])
        write(f"{name}.de", lines(demo_text / "train.xx")[part])
        write(f"{name}.fr", [line[::-1] for line in lines(demo_text / "train.xx")[part]])
    codes = "--source_lang=en", "--target_lang=de,fr"
    succeed("prepare", "--data_dir=many", *codes, "--train=train", "--dev=dev", "--vocab_size=500", "--noprotect")
    succeed(*study("[systems.many]", "Data.data_dir='many'"))
    (row,) = rows(tmp_path)
    assert [name for name in row if name.startswith("BLEU ")] == ["BLEU en-de", "BLEU en-fr"]
    each = [sacrebleu.corpus_chrf(lines(f"work/many-seed1/dev.en-{x}.out"), [lines(f"dev.{x}")]) for x in ("de", "fr")]
    assert row["chrF"] == f"{(each[0].score + each[1].score) / 2:.2f}" and each[0].score != each[1].score
    assert "has no test set" in refusal(*study("[systems.many]", "Data.data_dir='many'"), "--set=test")


def test_a_second_study_is_refused_unless_both_share_and_then_it_takes_a_free_run(study, tmp_path, monkeypatch):
    with files.locked(tmp_path / "work/.lock", "busy", keep=False):
        assert "another study is using work" in refusal(*study(TWO))

    def train(trainer):
        with files.locked(tmp_path / "work/.lock", "the folder is still locked"):
            raise OSError(f"took {trainer.experiment.run_dir}")

    monkeypatch.setattr("xendec_tf.training.trainer.Trainer.train", train)
    with files.sole_writer(tmp_path / "work/plain-seed1"):
        assert refusal(*study(TWO), "--share") == "error: took work/slower-seed1"


def test_a_gin_file_that_is_edited_during_a_study_changes_no_run(study, monkeypatch):
    def edit(*_):
        write("own.gin", ["Training.patience = 2"])

    def train(trainer):
        raise OSError(f"patience {trainer.experiment.training.patience}")

    write("own.gin", ["Training.patience = 1"])
    monkeypatch.setattr(files, "write_json", edit)  # the last step before training
    monkeypatch.setattr("xendec_tf.training.trainer.Trainer.train", train)
    assert refusal(*study("[systems.a]\ngin_files = ['own.gin']")) == "error: patience 1"


def test_a_folder_of_a_newer_format_is_left_alone(study, tmp_path):
    (tmp_path / "work").mkdir()
    write("work/study.json", ['{"format": 2, "trials": {}}'])
    assert "has format 2" in refusal(*study(TWO)) and [x.name for x in tmp_path.glob("work/*")] == ["study.json"]


@pytest.mark.parametrize(
    ("systems", "message"),
    [
        ("", "names no system"),
        ("[systems.a", "plan.toml: Expected ']'"),
        ("seed = 1\n[systems.a]", "unknown field `seed`"),
        ("[systems.a]\nseeds = 3", "[systems.a]: Expected `array`, got `int` - at `seeds`"),
        ("[systems.a]\nseeds = [1, 2]\nbaseline = 'b'\n[systems.b]", "a has no baseline b with the seeds [1, 2]"),
        ("[systems.a]\nstart = 'b'\n[systems.b]", "a needs b above it"),
        ("[systems.a]\n[systems.b]\nbacktranslator = 'a'", "needs mono"),
        ("[systems.a.grid]\n'Model.dropout' = [0.1, 0.1]", "two systems named a_dropout=0.1"),
        ("[systems.a]\n[systems.b]\ngin_params = ['Model.dropuot=0.1']", "the nearest valid name is Model.dropout"),
        ("[systems.a]\ngin_params = ['import absent']", "No module named 'absent'"),
        ("[systems.a]\n[systems.b]\nbaseline = 'a'\ngin_params = ['Data.reverse=True']", "have different dev sets"),
    ],
)
def test_a_bad_plan_is_refused_before_any_training(study, tmp_path, systems, message):
    assert message in refusal(*study(systems)) and not (tmp_path / "work").exists()


def test_a_grid_is_a_system_for_each_combination_and_is_chosen_whole_or_in_part(tmp_path):
    grid = ['[systems.a.grid]\n"Model.dropout" = [0.1, 0.2]\n"Optimizer.muon" = [false, true]']
    path = write(tmp_path / "plan.toml", ['gin_params = ["Model.heads = 2"]', "[systems.a_b]", *grid])
    assert len(plan.read(path)) == 5 and len(plan.read(path, ["a"])) == 4
    (system,) = plan.read(path, ["a_dropout=0.2_muon=False"]).values()
    assert system.gin_params == ["Model.heads = 2", "Model.dropout = 0.2", "Optimizer.muon = False"]


@pytest.mark.parametrize(("seeds", "tabled"), [(2, 12.706), (3, 4.303), (5, 2.776), (31, 2.042)])
def test_the_interval_over_seeds_is_students(seeds, tabled):
    values = 100.0 * np.arange(seeds)
    margin = float(table.with_intervals(np.stack([values, values], 1)).split()[2])
    assert margin / (values.std(ddof=1) / seeds**0.5) == pytest.approx(tabled, abs=1e-3)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tools/studies/*.toml")), ids=lambda path: path.stem)
def test_the_published_plans_load_and_no_two_systems_are_the_same(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    systems = plan.read(path).values()
    configs = [config.load(x.gin_files, x.gin_params, {"Training.run_dir": "r"}).config() for x in systems]
    settings = {(text, x.start, x.backtranslator, x.sample) for text, x in zip(configs, systems, strict=True)}
    assert len(settings) == len(systems) > 1


@pytest.mark.slow
def test_a_lead_is_paired_by_seed_and_by_sentence_in_each_direction(demo_text, tmp_path):
    references = lines(demo_text / "mono.xx")[:30]
    directions = ("en", "xx"), ("de", "xx")

    def translations(name, seed, source):
        """The first lines lack a word. From `de`, the two systems agree."""
        spoilt = 5 * seed + (0 if name == "new" and source == "en" else 4 + seed)
        return [line.partition(" ")[2] if n < spoilt else line for n, line in enumerate(references)]

    def trial(name, seed):
        return types.SimpleNamespace(
            system=plan.System(baseline="old"),
            sets=dict.fromkeys(directions, ([], references)),
            outputs={x: write(tmp_path / f"{name}{seed}{x[0]}", translations(name, seed, x[0])) for x in directions},
            checkpoints=types.SimpleNamespace(steps=lambda: [1]),
            seconds=dict,
        )

    text = table.write(tmp_path / "dev", {(x, seed): trial(x, seed) for x in ("old", "new") for seed in (1, 2, 3)})
    heads, _, *found = (line.strip("| ").split(" | ") for line in text.split("\n\n")[1].splitlines())
    assert [row[0] for row in found] == ["old", "new", "new minus old"]
    lead = dict(zip(heads, found[2], strict=True))
    assert lead["BLEU de-xx"] == "0.00 ± 0.00 (0.00 to 0.00)"

    def chrf(name, seed):
        return sacrebleu.corpus_chrf(translations(name, seed, "en"), [references]).score

    gains = np.array([chrf("new", seed) - chrf("old", seed) for seed in (1, 2, 3)]) / 2  # a mean of two directions
    assert lead["chrF"].startswith(f"{gains.mean():.2f} ± {4.3027 * gains.std(ddof=1) / 3**0.5:.2f} (")
    low, high = map(float, lead["chrF"].strip(")").partition("(")[2].split(" to "))
    assert 0 < low < gains.mean() < high
