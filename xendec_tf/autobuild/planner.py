"""The rules that make a build's plan from the text, the machine and the time, and its stages as experiments."""

import dataclasses
import itertools
import math
from typing import Any

from xendec_tf.autobuild import state
from xendec_tf.autobuild.config import BuildConfig
from xendec_tf.autobuild.constants import Tuning, recipe
from xendec_tf.autobuild.estimates import Amount, CorpusStatistics, Estimate, Situation, Speed, preparing_seconds
from xendec_tf.autobuild.state import BACKTRANSLATED, BOTH_WAYS, RUN, Decision, Plan, Stage, Values
from xendec_tf.core.errors import UserError
from xendec_tf.data.sampler import stored_streams
from xendec_tf.layers.config import Model
from xendec_tf.layers.positions import RELATIVE
from xendec_tf.pretrained.folder import Origin
from xendec_tf.training import config as gin_config
from xendec_tf.training.experiment import Experiment

_OBJECTIVES = "Transformer", "Denoising", "F2"  # a stored name reaches gin only if it is one of these
_SHAPE = {f"Model.{x}" for x in ("layers", "encoder_layers", "decoder_layers", "width", "ffn_width", "heads")}


def base_experiment(config: BuildConfig) -> Experiment:
    """What is settled before there is a plan. No default is left that a binding could contradict."""
    values = recipe() | config.corpus_values() | {"Model.heads": 1, "Training.keep": 1000}
    return gin_config.load([], config.gin_param, defaults=values)


def stage_experiment(config: BuildConfig, plan: Plan, stage: Stage, minutes: float | None = None) -> Experiment:
    """The user's bindings over the plan's values."""
    values = plan.gin | stage.gin | config.corpus_values()
    bindings = list(config.gin_param)
    if values["Training.objective"] in _OBJECTIVES:
        bindings.insert(0, f"Training.objective = @{values.pop('Training.objective')}()")
    origin = config.output_dir / stage.model if stage.model else config.origin and config.origin.name
    values |= {"Training.run_dir": str(config.output_dir / stage.folder), "Training.init_from": str(origin or "")}
    return gin_config.load([], bindings, {"Training.minutes": minutes}, values)


def choose_plan(config: BuildConfig, situation: Situation) -> Plan:
    """Takes in what --init_from and --gin_param settle, and refuses any binding that a stage would refuse."""
    if config.origin:
        situation = dataclasses.replace(situation, vocab_size=config.origin.vocabulary.size, adapting=True)
        if config.origin.origin:
            situation = _with_public_model(situation, config.origin.origin)
    elif "Data.vocab_size" in config.stated and not situation.vocab_size:
        situation = dataclasses.replace(situation, vocab_size=situation.base.data.vocab_size)
    plan = make_plan(situation, config.origin.model if config.origin else None)
    if config.stated & _SHAPE and not config.origin:
        model = stage_experiment(config, plan, plan.stages[0]).model
        if "Model.layers" in config.stated and "Model.decoder_layers" not in config.stated:
            model = dataclasses.replace(model, decoder_layers=None)
        plan = make_plan(situation, model)
    check_bindings(config, plan)
    return plan


def _with_public_model(situation: Situation, origin: Origin) -> Situation:
    costs = dataclasses.replace(situation.tuning.costs, efficiency=situation.tuning.costs.public_efficiency)
    return dataclasses.replace(situation, public=origin, tuning=dataclasses.replace(situation.tuning, costs=costs))


def check_bindings(config: BuildConfig, plan: Plan) -> None:
    """Refuses bindings that do not suit the plan or the text, and notes the others in the plan."""
    experiment = stage_experiment(config, plan, plan.stages[0])
    for part, _ in stored_streams(experiment.training.objective.streams(), experiment.batching):
        if part == BACKTRANSLATED:
            raise UserError("build sets Batching.add_backtranslated itself, from --mono")
        if part != "parallel" and not getattr(config, part):
            raise UserError(f"this Training.objective needs monolingual text; give --{part}, or leave that binding out")
    if plan.stages[0].name == BOTH_WAYS and not experiment.batching.reverse_share:
        raise UserError("back-translation needs a model of both directions; leave out Batching.reverse_share=0")
    plan.note_bindings("; ".join(config.gin_param))


def least_minutes(tuning: Tuning, base: Experiment, text: CorpusStatistics) -> float:
    """On the reference machine, so that the figure in a refusal is accepted the next time."""
    costs = tuning.costs
    smallest = _candidates(Situation(tuning, base, text, Speed("", costs.reference[0], costs.reference[0]), None))[0]
    training = costs.tracing + 3 * smallest.scoring_seconds(text.dev, 1) + costs.least_training
    return math.ceil((preparing_seconds(text, base, costs) + training + smallest.closing_seconds) / 30) / 2


def make_plan(situation: Situation, model: Model | None = None) -> Plan:
    """`model` is given where its shape is settled."""
    estimate, size = _size(situation, model)
    greedy_test = _takes_too_long(situation, estimate.closing_seconds)
    if greedy_test:
        base = situation.base.replace({"Decoding.beam_size": 1})
        estimate, size = _size(dataclasses.replace(situation, base=base), model)
    backtranslates, objective = _objective(estimate)
    if situation.public and situation.seconds and estimate.updates < situation.tuning.planner.public_updates:
        return _untrained_plan(estimate, size, greedy_test)
    decisions = [*_circumstances(estimate), size, _batch(estimate), objective, _schedule(situation)]
    decisions.append(_shipping(estimate, situation.base))
    stages = _stages(estimate, backtranslates)
    if situation.seconds is None:
        purpose = "Goes on with that run while the rate falls."
        stages.append(dataclasses.replace(stages[-1], name="cooling", kind=state.COOL, purpose=purpose, share=0))
    return Plan(decisions, stages, estimate.closing_seconds, greedy_test)


def _takes_too_long(situation: Situation, seconds: float) -> bool:
    """A public model is so large for a short build that scoring it could leave no time to train."""
    if not situation.public or situation.seconds is None:
        return False
    return seconds > situation.tuning.planner.public_scoring_share * situation.seconds


def _validates(estimate: Estimate) -> bool:
    """It takes two validations to choose a checkpoint, beside the one of the starting model."""
    return not _takes_too_long(estimate.situation, 3 * estimate.scoring_seconds(estimate.situation.text.dev, 1))


def _untrained_plan(estimate: Estimate, size: Decision, greedy_test: bool) -> Plan:
    least = estimate.situation.tuning.planner.public_updates
    reason = f"Beside validating and testing, there is no time for {least} updates. Give more --minutes to adapt it."
    decision = Decision("training", "none: the model ships as it is", reason, {"Training.objective": "Transformer"})
    stage = Stage(RUN, state.CONVERT, "Takes over the starting model.", RUN, 1, "", {})
    return Plan([*_circumstances(estimate), size, decision], [stage], estimate.closing_seconds, greedy_test)


def _circumstances(estimate: Estimate) -> list[Decision]:
    situation = estimate.situation
    text, speed = situation.text, situation.speed
    amount = f"{text.pairs.lines:,} pairs" + (f", and {text.mono.lines:,} monolingual lines" if text.mono.lines else "")
    treatment = "They are cleaned, placeholders and markup are protected, and a set that is not given is held out."
    if text.source_mono.lines:
        treatment += " No stage uses --source_mono; it is prepared for a run in the other direction."
    limit = "no limit" if situation.seconds is None else f"{situation.seconds / 60:.1f} minutes after preparing"
    why = "It grows with the square root of the text, so that pieces are seen often, and stays in step with the model."
    why = "Those of the model that is adapted." if situation.adapting else why
    return [
        Decision("text", amount, treatment, recipe()),
        Decision("time", f"{limit}, on {speed.name}", f"Matrix products ran at {speed.flops / 1e9:,.0f} GFLOP/s."),
        Decision("vocabulary", f"{estimate.vocab_size:,} word pieces", why, {"Data.vocab_size": estimate.vocab_size}),
    ]


def _candidates(situation: Situation) -> list[Estimate]:
    names = "layers", "decoder_layers", "width", "ffn_width", "heads"
    sizes = situation.tuning.planner.sizes
    models = (Model(positions=RELATIVE, **dict[str, Any](zip(names, size, strict=False))) for size in sizes)
    return [Estimate(situation, model, size[-1]) for model, size in zip(models, sizes, strict=True)]


def _largest_size(situation: Situation) -> tuple[Estimate, str]:
    rules = situation.tuning.planner
    candidates = _candidates(situation)
    for size, larger in itertools.pairwise(candidates):
        if larger.parameters > rules.parameters_per_piece * situation.pieces:
            return size, f"The next size would have over {rules.parameters_per_piece:g} parameters a piece of the text."
        if larger.pieces < rules.pieces_per_parameter * larger.parameters:
            return size, f"The next size would train on under {rules.pieces_per_parameter:g} pieces a parameter."
    return candidates[-1], "The largest size: the text and the time allow it."


def _size(situation: Situation, model: Model | None) -> tuple[Estimate, Decision]:
    if model:
        estimate = Estimate(situation, model, situation.tuning.planner.sizes[-1][-1])
        reason = "That of the model that is adapted." if situation.adapting else "As --gin_param asks."
        reason += f" It comes from {situation.public}." if situation.public else ""
    else:
        estimate, reason = _largest_size(situation)
        model = estimate.model
    encoder, decoder = model.depths
    gin = {"Model.layers": encoder, "Model.decoder_layers": None if decoder == encoder else decoder}
    gin |= {f"Model.{name}": getattr(model, name) for name in ("width", "ffn_width", "heads", "positions")}
    choice = f"{encoder} + {decoder} layers of width {model.width}, {estimate.parameters / 1e6:.1f} million parameters"
    return estimate, Decision("model", choice, reason, {} if situation.adapting else gin)


def _batch(estimate: Estimate) -> Decision:
    rules = estimate.situation.tuning.planner
    length = estimate.situation.text.length
    row_length = min((x for x in rules.row_lengths if x >= length), default=estimate.situation.base.data.max_length)
    gin = {
        "Batching.tokens_per_update": estimate.batch // 2,  # each objective here has two losses, or doubles its one
        "Batching.row_length": row_length,
    }
    reason = (
        f"That makes about {estimate.updates:,.0f} updates. Shorter rows are faster, and {rules.fitting_share:.0%} of "
        f"the pairs have at most {length} pieces. Those that do not fit are dropped."
    )
    return Decision("batch", f"{estimate.batch:,} pieces an update, in rows of {row_length}", reason, gin)


def _objective(estimate: Estimate) -> tuple[bool, Decision]:
    """Whether to back-translate, and the objective."""
    rules, text = estimate.situation.tuning.planner, estimate.situation.text
    least_pairs, least_updates = rules.backtranslation_needs
    f2_pairs, f2_passes = rules.public_f2
    few_pairs = text.pairs.lines < f2_pairs and estimate.pieces >= f2_passes * text.pairs.pieces
    gin = {"Training.objective": "Transformer"}
    if not text.mono.lines:
        reason = "There is no monolingual text. Text in the target language (--mono) helps most when pairs are few."
    elif text.mono.pieces < rules.least_mono * text.pairs.pieces:
        reason = f"The monolingual text is under {rules.least_mono:.0%} of the pairs, too little to repay its time."
    elif estimate.pieces < 2 * text.pairs.pieces:
        reason = "There is no time to read the pairs twice, and they teach more than monolingual text does."
    elif estimate.situation.public and not few_pairs:
        reason = f"F2 repays its time only with under {f2_pairs:,} pairs, and time to read them {f2_passes} times."
    elif estimate.situation.public:
        reason = "A public model translates one way only, so it cannot back-translate. F2 needs no reverse model."
        return False, Decision("objective", "F2-XEnDec", reason, _f2(estimate))
    elif text.pairs.lines < least_pairs or estimate.updates < least_updates:
        choice = "translating the pairs, and denoising the monolingual text"
        reason = f"Back-translation needs {least_pairs:,} pairs and {least_updates:,} updates for a fair reverse model."
        return False, Decision("objective", choice, reason, {"Training.objective": "Denoising"})
    elif text.mono.pieces < rules.backtranslation_mono * text.pairs.pieces:
        share = rules.backtranslation_mono
        reason = f"The monolingual text is under {share:.0%} of the pairs, too little for a reverse model."
    else:
        reason = "It gains more from monolingual text than denoising or F2. One model learns both directions for it."
        return True, Decision("objective", "the plain Transformer, with back-translation", reason, gin)
    return False, Decision("objective", "the plain Transformer, on the pairs alone", reason, gin)


def _f2(estimate: Estimate) -> Values:
    """Its three losses share an update of about the planned size, and both ramps end halfway through."""
    ramp = _round(estimate.updates / 2)
    return {
        "Training.objective": "F2",
        "Batching.tokens_per_update": 3 * estimate.batch // 8,
        "Crossover.sharpness_updates": ramp,
        "Crossover.trust_updates": ramp,
    }


def _schedule(situation: Situation) -> Decision:
    rules = situation.tuning.planner
    if situation.seconds is None:
        choice = f"a steady rate until {rules.patience} validations bring no gain, and then a brief fall to zero"
        reason = "There is no --minutes."
        gin: Values = {"Optimizer.cooling": rules.untimed_cooling, "Training.patience": rules.patience}
    else:
        choice = f"a steady rate that falls to zero over the last {rules.cooling:.0%} of each stage's time"
        reason = "The fall follows the clock, so it ends with the budget."
        gin = {"Optimizer.cooling": rules.cooling}
    if situation.adapting:
        reason += " The rate is low, to keep what the adapted model knows."
    if situation.public:
        gin |= {"Optimizer.muon": False, "Optimizer.weight_decay": 0.0}
    return Decision("schedule", choice, reason, gin)


def _shipping(estimate: Estimate, base: Experiment) -> Decision:
    beam = f"with a beam of {base.decoding.beam_size}"
    reason = "The validation set decides."
    if not estimate.situation.public:
        mean = f"the mean of the last {base.training.average_last}"
        penalty = {"Decoding.length_penalty": estimate.situation.tuning.planner.length_penalty}
        return Decision("to ship", f"the best checkpoint or {mean}, {beam}", reason, penalty)
    gin = {"Training.average_last": 0, "Training.keep": 2}  # a checkpoint takes a gigabyte
    if _validates(estimate):
        return Decision("to ship", f"the best checkpoint, {beam}", reason, gin)
    return Decision("to ship", f"the last checkpoint, {beam}", "Validating would take too much of the time.", gin)


def _stages(estimate: Estimate, backtranslates: bool) -> list[Stage]:
    situation = estimate.situation
    rules, pairs, mono = situation.tuning.planner, situation.text.pairs, situation.text.mono
    if not backtranslates:
        return [_training_stage(estimate, RUN, "Trains the model", 1, pairs.pieces, {})]
    first, second = rules.backtranslation_shares
    last = 1 - first - second
    gin: Values = {"Batching.reverse_share": rules.reverse_share}
    purpose = "Trains one model in both directions"
    both_ways = _training_stage(estimate, BOTH_WAYS, purpose, first, pairs.pieces / rules.reverse_share, gin)

    # More lines than the last stage can read once would be wasted.
    lines = min(mono.lines, rules.backtranslated_lines, math.ceil(mono.lines * last * estimate.pieces / mono.pieces))
    text = Amount(lines, mono.pieces * lines // mono.lines)
    beam_size = situation.base.decoding.beam_size
    beam_fits = estimate.search_seconds(text, beam_size) < second * estimate.updates * estimate.update_seconds
    gin = {"Decoding.beam_size": beam_size if beam_fits else 1}
    purpose = f"Back-translates up to {lines:,} lines with it{_share(situation, second)}."
    table = Stage(BACKTRANSLATED, state.BACKTRANSLATE, purpose, BACKTRANSLATED, second, BOTH_WAYS, gin, lines)

    gin = {"Batching.add_backtranslated": True}
    if text.pieces > rules.backtranslated_ratio * pairs.pieces:
        gin["Batching.backtranslated_ratio"] = rules.backtranslated_ratio
    purpose = "Goes on from those weights, on real and back-translated pairs"
    return [both_ways, table, _training_stage(estimate, RUN, purpose, last, pairs.pieces + text.pieces, gin)]


def _share(situation: Situation, share: float) -> str:
    return "" if situation.seconds is None or share == 1 else f", in {share:.0%} of the time"


def _training_stage(estimate: Estimate, name: str, purpose: str, share: float, pieces: float, gin: Values) -> Stage:
    """A stage that trains on a text of so many pieces. With back-translations, it starts from their model."""
    start = BOTH_WAYS if "Batching.add_backtranslated" in gin else ""
    situation = estimate.situation
    rules = situation.tuning.planner
    passes = share * estimate.pieces / max(1, pieces)
    _, dropout, peak = max(row for row in rules.regularisation if passes >= row[0])
    if situation.adapting or start:
        peak = min(peak, rules.adapting_rate if situation.adapting else rules.later_rate)
    gin = gin | {"Model.dropout": dropout} | _intervals(estimate, share)
    if situation.public:
        is_t5 = estimate.model.positions == RELATIVE
        peak = rules.public_rates[0 if is_t5 else 1] * math.sqrt(estimate.model.width / 128)
        dropout = min(dropout, 0.1)
        gin |= {"Model.dropout": dropout, "Model.label_smoothing": 0.0 if is_t5 else 0.1}  # as each was trained
    gin["Optimizer.rate_factor"] = round(
        peak * math.sqrt(128 * gin["Optimizer.warmup_updates"]), 5 if situation.public else 3
    )
    count = f"{passes:,.0f}" if passes >= 10 else f"{passes:.2g}"
    purpose += f"{_share(situation, share)}. It can read its text about {count} times, so its dropout is {dropout}."
    return Stage(name, state.TRAIN, purpose, name, share, start, gin)


def _intervals(estimate: Estimate, share: float) -> dict[str, Any]:
    """The settings of a stage that count updates."""
    situation = estimate.situation
    rules = situation.tuning.planner
    per_second = 1 / estimate.update_seconds
    affordable = estimate.scoring_seconds(situation.text.dev, 1) / rules.validation_share * per_second
    if situation.seconds is None:
        updates = estimate.updates
        steps = max(rules.untimed_passes * situation.pieces // estimate.batch, rules.backtranslation_needs[1])
        validate_every = save_every = max(affordable, min(max(2 * situation.pieces / estimate.batch, 100), 2000))
    else:
        updates = estimate.updates * share
        steps = 10**9
        # An early validation also tells the trainer how long the last one will take.
        validate_every = max(updates / rules.validations, affordable)
        if not situation.public:  # which has one at its start
            validate_every = min(validate_every, updates / 3)
        save_every = updates / (rules.validations if situation.public else rules.checkpoints)
    save_every = _round(min(max(save_every, 2 * per_second), 300 * per_second, validate_every))  # 2 to 300 seconds
    validate_every = save_every * max(1, round(validate_every / save_every))
    return {
        "Optimizer.warmup_updates": _round(min(rules.warmup[0] * updates, rules.warmup[1])),
        "Training.steps": steps,
        "Training.validate_every": validate_every if _validates(estimate) else 0,
        "Training.save_every": save_every,
        "Training.log_every": _round(min(updates / 100, 100)),
    }


def _round(number: float) -> int:
    """To two figures, and at least 1."""
    return max(1, round(float(f"{number:.2g}")))
