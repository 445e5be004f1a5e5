"""A report says one thing: its verdict, its table of scores and its advice agree."""

import json
import shutil

import lxml.html
import pytest

from tests.evaluation.test_scoring import sentences, spoilt
from tests.support import ROOT
from xendec_tf.autobuild import report
from xendec_tf.autobuild.settings import GIN_FILE, Tuning
from xendec_tf.autobuild.state import BuildState
from xendec_tf.evaluation.bleu import Scoring
from xendec_tf.evaluation.comparison import Assessment, System
from xendec_tf.evaluation.report import collect
from xendec_tf.evaluation.sets import EvaluationSet
from xendec_tf.training.config import load_settings

REFERENCES = sentences(60)
LIMITS = load_settings(Tuning, [GIN_FILE]).verdict


@pytest.fixture
def reported(tmp_path):
    """The figures and the page of a stored build, had its model and its starting model translated so."""
    folder = shutil.copytree(ROOT / "tests/autobuild/released/out", tmp_path / "out")

    def write(model, start=None, **extra):
        sources = ["q"] * len(model)
        systems = [System("model", model), System("source copied", sources)]
        systems += [System("starting model", start)] if start else []
        text = EvaluationSet("test", "en", "xx", sources, [REFERENCES[: len(model)]])
        scores = collect(Assessment(text, systems, Scoring("xx")))
        scores |= {"spans": {"spans": 0, "terms": 0}, "examples": [], "doubts": {"lines": 0, "kinds": {}}}
        report.write_report(BuildState.read(folder), scores | extra, LIMITS)
        return json.loads((folder / "report.json").read_text()), lxml.html.parse(folder / "report.html")

    return write


def winners(page):
    """The last column of the last comparison, by metric."""
    rows = page.xpath("(//section[@id='scores']//tbody)[last()]/tr")[:-1]
    return {row[0].text_content(): row[-1].text_content() for row in rows}


def test_a_gain_within_chance_is_not_called_an_improvement(reported):
    figures, page = reported(spoilt(REFERENCES, 0.27, 1), spoilt(REFERENCES, 0.3, 2))
    lead = figures["overall"]["systems"][2]["lead"]["chrf"]
    assert lead["value"] > 0.5 and lead["p_value"] > 0.05
    assert set(winners(page).values()) == {"too close to tell"}
    assert "too close to tell" in figures["verdict"]["text"]
    assert "improves" not in figures["verdict"]["text"]


def test_a_loss_within_chance_does_not_send_the_user_back(reported):
    figures, _ = reported(spoilt(REFERENCES, 0.3, 2), spoilt(REFERENCES, 0.27, 1))
    assert "Use the starting model" not in figures["verdict"]["text"]


@pytest.mark.parametrize(
    ("errors", "winner", "words"),
    [((0.1, 0.4), "model", "improves on it in BLEU, chrF"), ((0.4, 0.1), "starting model", "Use the starting model")],
)
def test_a_clear_difference_is_called_one(reported, errors, winner, words):
    figures, page = reported(*(spoilt(REFERENCES, share, 1) for share in errors))
    assert set(winners(page).values()) == {winner}
    assert words in figures["verdict"]["text"]


def test_one_right_line_does_not_make_a_model_usable(reported):
    figures, page = reported(REFERENCES[:1])
    assert set(winners(page).values()) == {"too close to tell"}
    assert figures["verdict"]["grade"] == "unknown"


def test_more_minutes_are_advised_only_if_they_ran_out(reported):
    figures, _ = reported(REFERENCES)
    assert {stage.get("ended_by") for stage in figures["stages"]} == {None, "steps"}
    assert "--minutes" not in " ".join(figures["verdict"]["advice"])


def test_doubts_are_counted_and_told_in_words(reported):
    examples = [{"source": "at 8 pm", "reference": "um 20 Uhr", "model": "um 8 Uhr", "doubts": ["number"]}]
    _, page = reported(REFERENCES, examples=examples, doubts={"lines": 3, "kinds": {"number": 2, "omission": 1}})
    counts = " ".join(page.xpath("string(//section[@id='doubts'])").split())
    assert "3 of 60" in counts and "Number2a number or time may have another value" in counts
    assert page.xpath("//section[@id='examples']//th/text()") == ["Source", "Reference", "Model"]
    assert "a number or time may have another value" in page.xpath("string(//section[@id='examples']//td[3])")


@pytest.mark.parametrize(
    ("general", "words"),
    [
        ({"lines": 100, "agreement": 95.0}, "chrF 95.0 of 100, so little"),
        ({"lines": 100, "agreement": 60.0}, "so much"),
        (None, "not measured"),
    ],
)
def test_the_verdict_says_what_was_lost_on_general_text(reported, general, words):
    figures, page = reported(REFERENCES, REFERENCES, general=general)
    assert words in figures["verdict"]["text"]
    assert words in page.xpath("string(//section[@id='verdict'])")
