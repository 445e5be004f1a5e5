"""The plan, and the verdict on its result."""

import dataclasses
import math

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.pretrained.parity import RECORDED
from xendec_tf.autobuild import baseline
from xendec_tf.autobuild.config import BuildConfig
from xendec_tf.autobuild.estimates import Amount, CorpusStatistics, Estimate, Situation, Speed
from xendec_tf.autobuild.planner import make_plan
from xendec_tf.autobuild.report import Score, advice, grade_model
from xendec_tf.autobuild.settings import GIN_FILE, Settings, Tuning
from xendec_tf.autobuild.state import BuildState
from xendec_tf.core.decoding_config import PUBLIC, Decoding
from xendec_tf.core.errors import UserError
from xendec_tf.layers.config import Model
from xendec_tf.layers.transformer import parameter_count
from xendec_tf.objectives.f2 import F2
from xendec_tf.objectives.plain import Plain
from xendec_tf.training.config import load_settings

CPU = Speed("2 CPU cores", 150e9, 150e9)
GPUS = Speed("8 x GPU", 8e14, 4e13, gpu=True)
VERDICT = load_settings(Tuning, [GIN_FILE]).verdict


def corpus(pairs, mono=0, characters=80):
    lines = (pairs, mono, 0, min(1000, pairs // 20), min(1000, pairs // 20))
    return CorpusStatistics(*(Amount(count, 18 * count) for count in lines), length=45, characters=characters)


def planned(folder, text, minutes, speed=CPU, gin_param=(), **flags):
    """The plan, and the experiment of each stage."""
    config = BuildConfig("en", "de", ["train"], folder, minutes, mono=["mono"], gin_param=gin_param, **flags)
    gin = Settings(config)
    plan = make_plan(Situation(gin, text, speed, minutes and 60 * minutes))
    return plan, [gin.stage_experiment(plan, dataclasses.replace(x, model="")) for x in plan.stages if x.folder]


@settings(max_examples=15, phases=[Phase.generate])
@given(
    pairs=st.integers(40, 10**8),
    mono=st.sampled_from([0, 10, 10**4, 10**9]),
    minutes=st.none() | st.floats(0.1, 10**5),
    speed=st.sampled_from([CPU, GPUS]),
)
def test_any_corpus_and_time_get_stages_that_train_takes(tmp_path_factory, pairs, mono, minutes, speed):
    folder = tmp_path_factory.mktemp("plan")
    plan, runs = planned(folder, corpus(pairs, mono), minutes, speed)
    assert math.isclose(sum(stage.share for stage in plan.stages), 1)
    assert plan.stages[-1].folder == "run"
    assert len({repr((run.model.shape(), run.data.vocab_size)) for run in runs}) == 1
    BuildState(str(folder), {}, plan).write()
    assert BuildState.read(folder).plan == plan


def test_more_text_and_a_faster_machine_get_a_larger_model(tmp_path):
    cases = (corpus(5000), 60, CPU), (corpus(10**6), 600, CPU), (corpus(10**7), 600, GPUS)
    runs = [planned(tmp_path, *case)[1][-1] for case in cases]
    sizes = [parameter_count(run.model, run.data.vocab_size) for run in runs]
    assert sizes[0] < 3e6 < sizes[1] < 3e7 < sizes[2]
    assert runs[0].model.dropout > runs[1].model.dropout


def test_launches_bound_the_updates_of_a_gpu_however_fast_it_multiplies(tmp_path):
    gin = Settings(BuildConfig("en", "de", ["train"], tmp_path))

    def update_seconds(gpu):
        speed = Speed("", 1e20, 1e20, slowness=1e-9, gpu=gpu)
        return Estimate(Situation(gin, corpus(10**7), speed, 3600), Model(), 32000).update_seconds

    assert update_seconds(gpu=False) < 1e-6
    assert update_seconds(gpu=True) > 1200 * 3e-6  # a pass of 6 + 6 layers compiles to over 1,200 kernels


def test_a_script_of_many_characters_gets_a_piece_for_each(tmp_path):
    assert planned(tmp_path, corpus(2000, characters=4000), 10)[1][-1].data.vocab_size > 4000 + 261


def test_back_translation_needs_monolingual_text_and_time(tmp_path):
    def kinds(text, minutes):
        return [stage.kind for stage in planned(tmp_path, text, minutes)[0].stages]

    assert kinds(corpus(5000, 20_000), 60) == ["train", "backtranslate", "train"]
    assert kinds(corpus(5000), 60) == kinds(corpus(50_000, 15_000), 60) == ["train"]
    assert kinds(corpus(10**6, 10**6), 10) == ["train"]


def test_bindings_win_over_the_plan(tmp_path):
    _, (run,) = planned(tmp_path, corpus(10**6), 600, gin_param=["Model.layers = 1", "Model.dropout=0.45"])
    assert run.model.depths == (1, 1)
    assert run.model.dropout == 0.45


def test_bindings_set_the_planners_constants(tmp_path):
    bindings = ["Planner.sizes = [(1, 3, 64, 96, 2, 1500)]", "Planner.cooling=0.5"]
    _, (run,) = planned(tmp_path, corpus(10**6), 600, gin_param=bindings)
    assert (run.model.depths, run.model.width, run.data.vocab_size, run.optimizer.cooling) == ((1, 3), 64, 1500, 0.5)
    with pytest.raises(UserError, match="checkpoints must be above 0"):
        planned(tmp_path, corpus(10**6), 600, gin_param=["Planner.checkpoints=0"])


def test_back_translation_is_never_planned_with_a_model_of_one_direction(tmp_path):
    plan, _ = planned(tmp_path, corpus(5000, 20_000), 60, gin_param=["Batching.reverse_share=0"])
    assert [stage.kind for stage in plan.stages] == ["train"]
    assert "both directions" in str(plan)


def test_a_later_stage_makes_up_for_an_earlier_one(tmp_path):
    plan, _ = planned(tmp_path, corpus(5000, 20_000), 60)
    assert plan.allowance(plan.stages[-1], 500) == pytest.approx(500 - plan.closing_seconds)
    assert plan.allowance(plan.stages[0], 3600) < 1800
    plan.stages.append(dataclasses.replace(plan.stages[-1], name="brief", share=0))
    assert plan.allowance(plan.stages[-1], 500) == 1


@pytest.mark.parametrize(
    ("model", "copy", "grade"),
    [
        ((3, 25), (0, 15), "poor"),
        ((45, 62), (42, 60), "poor"),  # high, but from text that needs no translating
        ((20, 46), (0, 15), "rough"),
        ((38, 63), (0, 15), "usable"),
        ((0, 70), (0, 15), "usable"),  # single words have no 4-grams
    ],
)
def test_a_model_is_judged_by_its_lead_over_copying(model, copy, grade):
    assert grade_model(VERDICT, Score(*model), Score(*copy))[0] == grade


def test_advice_names_what_was_short():
    figures = {
        "stages": [{"name": "run", "ended_by": "minutes"}],
        "text": {"parts": [{"name": "parallel", "read": 90_000, "kept": 80_000}]},
        "target": {"language": "de"},
        "overall": {"lines": 500},
    }
    time, text = advice(VERDICT, figures, 40, [{"epoch": 5}])
    assert "--minutes" in time
    assert "--mono" in text


@pytest.mark.parametrize(("minutes", "hurried"), [(2, True), (600, False)])
def test_scoring_a_public_model_leaves_time_to_train_it(tmp_path, minutes, hurried):
    slow = Speed("1 CPU core", 1e8, 1e8)
    plan, (run,) = planned(tmp_path, corpus(50_000), minutes, slow, init_from=str(RECORDED / "t5"))
    assert [stage.kind for stage in plan.stages] == ["start", "train", "mix"]
    assert (run.training.validate_every == 0) == hurried
    assert run.decoding == PUBLIC


def test_a_public_model_gets_f2_only_with_few_pairs(tmp_path):
    start = {"init_from": str(RECORDED / "t5")}
    _, (many,) = planned(tmp_path, corpus(5000, 5000), 2, **start)
    assert many.training.objective == Plain()
    _, (few,) = planned(tmp_path, corpus(1000, 5000), 2, gin_param=["Noise.mask_probability=0.3"], **start)
    assert few.training.objective.noise.mask_probability == 0.3
    assert few.training.objective.crossover.trust_updates < F2().crossover.trust_updates


def test_text_too_short_to_back_translate_is_still_denoised_when_pairs_are_few(tmp_path):
    plan, _ = planned(tmp_path, corpus(1000, 300), 60)
    assert [x.gin for x in plan.decisions if x.topic == "objective"] == [{"Training.objective": "Denoising"}]


def test_a_new_model_gets_relative_positions_unless_it_is_told_otherwise(tmp_path):
    def positions(**flags):
        return {run.model.positions for run in planned(tmp_path, corpus(5000, 20_000), 60, **flags)[1]}

    assert positions() == positions(gin_param=["Model.layers=1"]) == {"relative"}
    assert positions(gin_param=["Model.positions='sinusoids'"]) == {"sinusoids"}
    assert positions(init_from=str(RECORDED / "marian")) == {"marian"}


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_a_public_model_keeps_its_embeddings_and_replays_general_text(tmp_path, family):
    start = {"init_from": str(RECORDED / family)}
    _, (run,) = planned(tmp_path, corpus(50_000), 600, **start)
    assert run.optimizer.frozen_pieces and not run.optimizer.frozen
    assert run.training.shortlist
    assert run.batching.add_backtranslated

    off = ["Planner.shortlist=0", "Planner.replay=0", "Planner.adapted_share=1"]
    plan, (run,) = planned(tmp_path, corpus(50_000), 600, gin_param=[*off, "Decoding.beam_size=7"], **start)
    assert not (run.training.shortlist or run.batching.add_backtranslated)
    assert plan.stages[-1].kind == "train"
    assert run.decoding == dataclasses.replace(Decoding(), beam_size=7, length_penalty=PUBLIC.length_penalty)


def test_more_time_replays_more_sentences(tmp_path):
    start = {"init_from": str(RECORDED / "t5")}
    short, long = (planned(tmp_path, corpus(500_000), seconds, **start)[0].stages[0].lines for seconds in (600, 2400))
    assert 3 * short < long < 6 * short
    assert planned(tmp_path, corpus(50_000), 600, gin_param=["Planner.replay=0"], **start)[0].stages[0].lines == 0


def test_no_measured_sentence_is_replayed():
    replayed, measured = (set(baseline.general_sentences(x)) for x in (baseline.REPLAYED, baseline.MEASURED))
    assert len(replayed) > len(measured) >= 100
    assert not replayed & measured
