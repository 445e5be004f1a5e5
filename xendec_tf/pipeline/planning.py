"""Gathers what the rules need, and turns a plan's stage into an experiment."""

import dataclasses
from typing import Any

from xendec_tf.layers.architecture import Model
from xendec_tf.pipeline import ledger, rules
from xendec_tf.pipeline.census import Census
from xendec_tf.pipeline.costs import Dimensions, Speed
from xendec_tf.pipeline.order import BuildOrder
from xendec_tf.pipeline.plan import BuildPlan, Decision, Stage, in_gin, statements
from xendec_tf.storage.run_folder import Run
from xendec_tf.training import config
from xendec_tf.training.experiment import Experiment, Hardware

_SHAPE = {f"Model.{name}" for name in ("layers", *(field.name for field in dataclasses.fields(Dimensions)))}


def hardware(order: BuildOrder) -> Hardware:
    """Needed before there is a plan."""
    return _unplanned(order).hardware


def _unplanned(order: BuildOrder) -> Experiment:
    """The user's bindings over the defaults, but for those defaults that a binding could contradict."""
    return config.load([], ["Model.heads = 1", "Training.keep = 1000", *order.gin_param])


def choose(order: BuildOrder, census: Census, speed: Speed, seconds: float | None, vocab_size: int | None) -> BuildPlan:
    """Refuses any binding that a stage would refuse."""
    situation = rules.Situation(census, speed, seconds, vocab_size=vocab_size)
    if order.origin:
        earlier = Run.open(order.origin)
        situation = rules.Situation(census, speed, seconds, True, _dimensions(earlier.model), earlier.vocabulary.size)
    elif "Data.vocab_size" in order.stated and not vocab_size:
        situation = dataclasses.replace(situation, vocab_size=_unplanned(order).data.vocab_size)
    plan = rules.make_plan(situation)
    if order.stated & _SHAPE and not order.origin:
        model = experiment(order, plan, plan.stages[0]).model
        if "Model.layers" in order.stated and "Model.decoder_layers" not in order.stated:
            model = dataclasses.replace(model, decoder_layers=None)
        plan = rules.make_plan(dataclasses.replace(situation, model=_dimensions(model)))
    if order.gin_param:
        own = Decision("--gin_param", "; ".join(order.gin_param), "Wins over the rest, in every stage that trains.")
        plan = dataclasses.replace(plan, decisions=[*plan.decisions, own])
    experiment(order, plan, plan.stages[0])
    return plan


def _dimensions(model: Model) -> Dimensions:
    return Dimensions(*model.depths, model.width, model.ffn_width, model.heads)


def experiment(order: BuildOrder, plan: BuildPlan, stage: Stage, **training: Any) -> Experiment:
    """Keywords are parameters of `Training`, and win over all."""
    folder, corpus = order.output_dir, statements(in_gin({"Data.source": "@Files()"} | order.corpus_gin()))
    origin = folder / stage.model if stage.model else order.origin
    training |= {"run_dir": str(folder / stage.folder), "init_from": origin and str(origin)}
    overrides = {f"Training.{name}": x for name, x in training.items()} | {
        "Data.data_dir": str(folder / ledger.PREPARED)
    }
    return config.load([], [*plan.gin(stage), *corpus, *order.gin_param], overrides)
