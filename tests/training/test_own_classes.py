"""Gin files that swap the objective, or name a user's own dataclasses."""

import sys

import pytest

from tests import support
from tests.support import refusal, succeed
from xendec_tf.core.errors import UserError
from xendec_tf.objectives.f2 import F2
from xendec_tf.training import config

HEAD = """
from __future__ import annotations
import dataclasses
from typing import ClassVar, Literal, Optional
from xendec_tf.objectives.base import Objective

class Idle(Objective):
    def token_counts(self, lengths): return {"parallel": 1}
    def run(self, batch, learner): pass
"""
TYPED = """
@dataclasses.dataclass(frozen=True)
class Typed(Idle):
    limit: Optional[int] = None
    side: Literal["source", "target"] = "source"
    term: tuple[str, float] = ("a", 1.0)
    sizes: list[int] = dataclasses.field(default_factory=list)
    mono_weight: float = 0.3
"""


@pytest.fixture
def load(tmp_path, monkeypatch, request):
    """Loads the demo with a module of the test's own, and checks that the saved config gives the same again."""
    name = request.node.name
    monkeypatch.syspath_prepend(tmp_path)

    def load(code, *bindings):
        (tmp_path / f"{name}.py").write_text(HEAD + code)
        experiment = config.load(["gin/demo.gin"], [f"import {name}", *bindings])
        (tmp_path / "saved.gin").write_text(experiment.config())
        assert config.load([str(tmp_path / "saved.gin")]) == experiment
        return experiment

    yield load
    sys.modules.pop(name, None)


def test_a_nested_default_holds_where_no_binding_replaces_it(load):
    code = """
@dataclasses.dataclass(frozen=True)
class Ramp:
    start: int = 1
    end: int = 2

@dataclasses.dataclass(frozen=True)
class Gentle(Idle):
    ramp: Ramp = Ramp(10, 20)
"""
    ramp = load(code, "Training.objective = @Gentle()", "Ramp.end = 30").training.objective.ramp
    assert (ramp.start, ramp.end) == (10, 30)


def test_optional_literal_and_mixed_tuples(load):
    values = "Typed.limit = 3", "Typed.side = 'target'", "Typed.term = ('b', 2)", "Typed.sizes = [1, 2]"
    found = load(TYPED, "Training.objective = @Typed()", *values).training.objective
    assert (found.limit, found.side, repr(found.term), found.sizes) == (3, "target", "('b', 2.0)", [1, 2])
    assert load(TYPED, "Training.objective = @Typed()", "Typed.limit = None").training.objective.limit is None
    for wrong in (
        "limit = 1.5",
        "limit = True",
        "side = 'both'",
        "term = (1.0, 'a')",
        "term = ('a',)",
        "sizes = ['a']",
    ):
        with pytest.raises(UserError, match="must be of type"):
            load(TYPED, "Training.objective = @Typed()", f"Typed.{wrong}")


def test_a_class_may_be_named_as_one_of_ours_and_does_not_outlive_its_import(load):
    code = """
@dataclasses.dataclass(frozen=True)
class Noise:
    rate: float = 0.1
    mask_probability: float = 0.0

@dataclasses.dataclass(frozen=True)
class Model:
    order: int = 2

@dataclasses.dataclass(frozen=True)
class F2(Idle):
    noise: Noise = Noise()
    model: Model = Model()
"""
    found = load(code, "Noise.rate = 0.7", "Noise.mask_probability = 5", "Model.order = 3", "Model.width = 32")
    own = found.training.objective
    assert not isinstance(own, F2) and (own.noise.rate, own.noise.mask_probability) == (0.7, 5)
    assert (own.model.order, found.model.width) == (3, 32)
    assert type(config.load(["gin/demo.gin"]).training.objective) is F2


def test_one_name_for_two_parameters_in_use_is_refused(load):
    code = "@dataclasses.dataclass(frozen=True)\nclass Training(Idle):\n    keep: int = 9"
    with pytest.raises(UserError, match=r"Training\.keep names a parameter of two classes"):
        load(code, "Training.objective = @Training()")


def test_a_gin_name_is_stated_and_not_inherited(load):
    code = """
@dataclasses.dataclass(frozen=True)
class Parent(Idle):
    gin_name: ClassVar[str] = "Stated"
    size: int = 1

class Child(Parent): pass
"""
    found = load(code, "Training.objective = @Stated()", "Stated.size = 2")
    assert found.objective_bindings() == {"Stated.size": "2"} and found.bindings()["Training.objective"] == "@Stated()"
    assert load(code, "Training.objective = @Child()", "Child.size = 3").objective_bindings() == {"Child.size": "3"}


def test_a_recipes_defaults_do_not_override_those_of_a_users_objective(load):
    assert load(TYPED, "Training.objective = @Typed()").training.objective.mono_weight == 0.3


def test_a_swapped_objective_keeps_the_settings_that_apply_and_names_the_others(tmp_path):
    settings = "F2.mono_weight = 0.25", "F2.mixed_weight = 0.5", "Noise.mask_probability = 0.3"
    recipe = support.write(tmp_path / "recipe.gin", ["include 'gin/method.gin'", *settings])

    def swapped(name, *more):
        return succeed("train", f"--gin_file={recipe}", f"--gin_file=gin/objectives/{name}.gin", *more, "--dry_run")

    mixup, denoising = swapped("mixup"), swapped("denoising")
    assert "Mixup.mono_weight = 0.25\nMixup.mixed_weight = 0.5" in mixup.out and not mixup.err
    assert "Denoising.mono_weight = 0.25" in denoising.out and "Noise.mask_probability = 0.3" in denoising.out
    assert denoising.err.endswith("denoising.gin, line 2: this objective has no use for the recipe's F2.mixed_weight\n")
    assert "Mixup.mono_weight = 2.0" in swapped("mixup", "--gin_param=Mixup.mono_weight=2").out
    later = swapped("mixup", "--gin_param=F2.parallel_weight=3")
    assert "Mixup.parallel_weight = 3.0" in later.out and not later.err


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_a_gin_file_that_is_not_utf8_is_refused(tmp_path, encoding):
    (tmp_path / "mine.gin").write_text("# été\nModel.layers = 1\n", encoding)
    assert "mine.gin is not UTF-8" in refusal("train", f"--gin_file={tmp_path / 'mine.gin'}")
