"""The rules that make a build's plan from the text, the machine and the time."""

import dataclasses
import itertools
import math

from xendec_tf.autobuild import pivoting, state
from xendec_tf.autobuild.estimates import Amount, CorpusStatistics, Estimate, Situation, Speed, preparing_seconds
from xendec_tf.autobuild.settings import Settings
from xendec_tf.autobuild.state import BACKTRANSLATED, BOTH_WAYS, RUN, BuildPlan, Decision, Stage, Values
from xendec_tf.layers.config import Model
from xendec_tf.layers.positions import RELATIVE
from xendec_tf.text import languages

_SIZE = "layers", "decoder_layers", "width", "ffn_width", "heads"  # a row of `Planner.sizes`, before its vocabulary


def least_minutes(settings: Settings, text: CorpusStatistics) -> float:
    """On the reference machine, so that the figure in a refusal is accepted the next time."""
    costs = settings.costs
    smallest = _candidates(Situation(settings, text, Speed("", costs.reference[0], costs.reference[0]), None))[0]
    training = costs.tracing + 3 * smallest.scoring_seconds(text.dev, 1) + costs.least_training
    return math.ceil((preparing_seconds(text, settings) + training + smallest.closing_seconds) / 30) / 2


def choose_size(situation: Situation) -> tuple[Estimate, Decision]:
    """The model, and with it the size of the vocabulary, unless --init_from or --gin_param settles them."""
    settings = situation.settings
    origin, stated = settings.config.origin, settings.config.stated
    largest_vocabulary = settings.rules.sizes[-1][-1]
    if origin:
        estimate = Estimate(situation._replace(vocab_size=origin.vocabulary.size), origin.model, largest_vocabulary)
        reason = "That of the model that is adapted." + (f" It comes from {origin.origin}." if origin.origin else "")
        return estimate, _model(estimate, reason)
    if "Data.vocab_size" in stated and not situation.vocab_size:
        situation = situation._replace(vocab_size=settings.base.data.vocab_size)
    estimate, reason = _largest_size(situation)
    if stated & {f"Model.{name}" for name in (*_SIZE, "encoder_layers")}:
        both_stacks = {"Model.decoder_layers": None} if "Model.layers" in stated else {}
        model = settings.experiment(_model(estimate, reason).gin | both_stacks).model
        estimate, reason = Estimate(situation, model, largest_vocabulary), "As --gin_param asks."
    return estimate, _model(estimate, reason)


def make_plan(situation: Situation) -> BuildPlan:
    estimate, model = choose_size(situation)
    decisions = [*_circumstances(estimate), *_directions(estimate.settings), model]
    few = estimate.rules.public_updates
    if estimate.public and estimate.seconds and estimate.updates < few:
        reason = f"Beside validating and testing, there is no time for {few} updates. Give more --minutes to adapt it."
        decisions.append(Decision("training", "none: the model ships as it is", reason))
        stages = [Stage(RUN, state.CONVERT, "Takes over the starting model.", RUN, 1, "", {})]
    else:
        backtranslates, objective = _objective(estimate)
        decisions += [_batch(estimate), objective, _schedule(estimate), _shipping(estimate)]
        decisions += _adapting(estimate) if estimate.settings.config.refines_public else []
        multilingual = estimate.settings.config.is_multilingual
        stages = (_multilingual_stages if multilingual else _stages)(estimate, backtranslates)
    if estimate.seconds is None:
        purpose = "Goes on with that run while the rate falls."
        stages.append(dataclasses.replace(stages[-1], name="cooling", kind=state.COOL, purpose=purpose, share=0))
    if estimate.adapting and stages[0].kind == state.TRAIN:
        purpose = "Translates the test set and general sentences with the starting model."
        stages.insert(0, Stage(state.START, state.START, purpose, "", 0, "", {}, estimate.replayed_lines))
        if estimate.settings.config.refines_public and (share := estimate.rules.adapted_share) < 1:
            purpose = f"Mixes the weights: {share:.0%} adapted, and the rest as they started."
            stages.append(Stage(state.MIX, state.MIX, purpose, "", 0, "", {}))
    return BuildPlan(decisions, stages, estimate.closing_seconds)


def _candidates(situation: Situation) -> list[Estimate]:
    sizes = situation.settings.rules.sizes
    models = (Model(positions=RELATIVE, **Values(zip(_SIZE, size, strict=False))) for size in sizes)
    return [Estimate(situation, model, size[-1]) for model, size in zip(models, sizes, strict=True)]


def _largest_size(situation: Situation) -> tuple[Estimate, str]:
    rules = situation.settings.rules
    candidates = _candidates(situation)
    for size, larger in itertools.pairwise(candidates):
        if larger.parameters > rules.parameters_per_piece * larger.text_pieces:
            return size, f"The next size would have over {rules.parameters_per_piece:g} parameters a piece of the text."
        if larger.pieces < rules.pieces_per_parameter * larger.parameters:
            return size, f"The next size would train on under {rules.pieces_per_parameter:g} pieces a parameter."
    return candidates[-1], "The largest size: the text and the time allow it."


def _model(estimate: Estimate, reason: str) -> Decision:
    model = estimate.model
    encoder, decoder = model.depths
    gin = {"Model.layers": encoder, "Model.decoder_layers": None if decoder == encoder else decoder}
    gin |= {f"Model.{name}": getattr(model, name) for name in ("width", "ffn_width", "heads", "positions")}
    choice = f"{encoder} + {decoder} layers of width {model.width}, {estimate.parameters / 1e6:.1f} million parameters"
    return Decision("model", choice, reason, {} if estimate.adapting else gin)


def _circumstances(estimate: Estimate) -> list[Decision]:
    text, speed = estimate.text, estimate.speed
    amount = f"{text.pairs.lines:,} pairs" + (f", and {text.mono.lines:,} monolingual lines" if text.mono.lines else "")
    treatment = "They are cleaned, placeholders and markup are protected, and a set that is not given is held out."
    if text.source_mono.lines:
        treatment += " No stage uses --source_mono; it is prepared for a run in the other direction."
    limit = "no limit" if estimate.seconds is None else f"{estimate.seconds / 60:.1f} minutes after preparing"
    why = "It grows with the square root of the text, so that pieces are seen often, and stays in step with the model."
    why = "Those of the model that is adapted." if estimate.adapting else why
    return [
        Decision("text", amount, treatment, estimate.settings.recipe),
        Decision("time", f"{limit}, on {speed.name}", f"Matrix products ran at {speed.flops / 1e9:,.0f} GFLOP/s."),
        Decision("vocabulary", f"{estimate.vocab_size:,} word pieces", why, {"Data.vocab_size": estimate.vocab_size}),
    ]


def _directions(settings: Settings) -> list[Decision]:
    config = settings.config
    trained = [group.direction for group in config.inputs.train] if config.is_multilingual else config.directions
    notes = {"No pair shows": [x for x in config.directions if x not in trained]}
    notes["The starting model never had"] = config.new_directions
    reasons = [f"{words} {languages.in_words(own)}." for words, own in notes.items() if own]
    if config.is_multilingual:
        reasons.append("A direction with little text is read more often, by Batching.temperature.")
    return [Decision("directions", languages.in_words(config.directions), " ".join(reasons))] if reasons else []


def _batch(estimate: Estimate) -> Decision:
    rules, length, row_length = estimate.rules, estimate.text.length, estimate.row_length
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
    settings, rules, text = estimate.settings, estimate.rules, estimate.text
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
    elif estimate.public and not few_pairs:
        reason = f"F2 repays its time only with under {f2_pairs:,} pairs, and time to read them {f2_passes} times."
    elif estimate.public:
        reason = "A public model translates one way only, so it cannot back-translate. F2 needs no reverse model."
        return False, Decision("objective", "F2-XEnDec", reason, _f2(estimate))
    elif text.pairs.lines < least_pairs or estimate.updates < least_updates or not _can_go_back(settings):
        choice = "translating the pairs, and denoising the monolingual text"
        reason = f"Back-translation needs a reverse model, from {least_pairs:,} pairs and {least_updates:,} updates."
        return False, Decision("objective", choice, reason, {"Training.objective": "Denoising"})
    elif text.mono.pieces < rules.backtranslation_mono * text.pairs.pieces:
        share = rules.backtranslation_mono
        reason = f"The monolingual text is under {share:.0%} of the pairs, too little for a reverse model."
    elif "Batching.reverse_share" in settings.config.stated and not settings.base.batching.reverse_share:
        reason = "Back-translation needs a model of both directions, which --gin_param rules out."
    else:
        reason = "It gains more from monolingual text than denoising or F2. One model learns both directions for it."
        return True, Decision("objective", "the plain Transformer, with back-translation", reason, gin)
    return False, Decision("objective", "the plain Transformer, on the pairs alone", reason, gin)


def _can_go_back(settings: Settings) -> bool:
    """A model with tags learns only the directions that the two lists allow."""
    config = settings.config
    if config.is_multilingual:
        return any(x.real[0] == x.real[1] for x in pivoting.routes(config.inputs, config.directions, True).values())
    return not (config.origin and config.origin.vocabulary.prefixes)


def _f2(estimate: Estimate) -> Values:
    """Its three losses share an update of about the planned size, and both ramps end halfway through."""
    ramp = _round(estimate.updates / 2)
    return {
        "Training.objective": "F2",
        "Batching.tokens_per_update": 3 * estimate.batch // 8,
        "Crossover.sharpness_updates": ramp,
        "Crossover.trust_updates": ramp,
    }


def _schedule(estimate: Estimate) -> Decision:
    rules = estimate.rules
    if estimate.seconds is None:
        choice = f"a steady rate until {rules.patience} validations bring no gain, and then a brief fall to zero"
        reason = "There is no --minutes."
        gin: Values = {"Optimizer.cooling": rules.untimed_cooling, "Training.patience": rules.patience}
    else:
        choice = f"a steady rate that falls to zero over the last {rules.cooling:.0%} of each stage's time"
        reason = "The fall follows the clock, so it ends with the budget."
        gin = {"Optimizer.cooling": rules.cooling}
    if estimate.adapting:
        reason += " The rate is low, to keep what the adapted model knows."
    if estimate.public:
        gin |= {"Optimizer.muon": False, "Optimizer.weight_decay": 0.0}
    return Decision("schedule", choice, reason, gin)


def _adapting(estimate: Estimate) -> list[Decision]:
    """What makes a public model quick to train, and keeps its general ability."""
    rules = estimate.rules
    gin: Values = {"Optimizer.frozen_pieces": True, "Training.shortlist": rules.shortlist}
    gin["Batching.source_room"] = max(0, 4 * round(estimate.row_length * (estimate.text.source_ratio - 1) / 4))
    trained = Decision("to train", "all but the embeddings", "That saves time, and keeps rare words intact.", gin)
    if not estimate.replays:
        reason = "That takes English as a source language, and Planner.replay above 0."
        return [trained, Decision(state.REPLAY, "none is replayed", reason)]
    gin = {"Batching.add_backtranslated": True, "Batching.backtranslated_ratio": rules.replay}
    choice = f"{rules.replay:g} replayed pieces for each of the pairs'"
    reason = "General sentences, as the starting model translates them, keep its ability on other text."
    return [trained, Decision(state.REPLAY, choice, reason, gin)]


def _shipping(estimate: Estimate) -> Decision:
    base = estimate.settings.base
    beam = "with quick search" if base.decoding.quick else f"with a beam of {base.decoding.beam_size}"
    reason = "The validation set decides."
    if not estimate.public:
        mean = f"the mean of the last {base.training.average_last}"
        penalty = {"Decoding.length_penalty": estimate.rules.length_penalty}
        return Decision("to ship", f"the best checkpoint or {mean}, {beam}", reason, penalty)
    gin = {"Training.average_last": 0, "Training.keep": 2}  # a checkpoint takes a gigabyte
    if estimate.validates:
        return Decision("to ship", f"the best checkpoint, {beam}", reason, gin)
    return Decision("to ship", f"the last checkpoint, {beam}", "Validating would not repay its time.", gin)


def _stages(estimate: Estimate, backtranslates: bool) -> list[Stage]:
    rules, pairs, mono = estimate.rules, estimate.text.pairs, estimate.text.mono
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
    beam_size = estimate.settings.base.decoding.beam_size
    beam_fits = estimate.search_seconds(text, beam_size) < second * estimate.updates * estimate.update_seconds
    gin = {"Decoding.beam_size": beam_size if beam_fits else 1}
    purpose = f"Back-translates up to {lines:,} lines with it{_share(estimate, second)}."
    table = Stage(BACKTRANSLATED, state.BACKTRANSLATE, purpose, BACKTRANSLATED, second, BOTH_WAYS, gin, lines)

    gin = {"Batching.add_backtranslated": True}
    if text.pieces > rules.backtranslated_ratio * pairs.pieces:
        gin["Batching.backtranslated_ratio"] = rules.backtranslated_ratio
    purpose = "Goes on from those weights, on real and back-translated pairs"
    return [both_ways, table, _training_stage(estimate, RUN, purpose, last, pairs.pieces + text.pieces, gin)]


def _multilingual_stages(estimate: Estimate, backtranslates: bool) -> list[Stage]:
    config, rules, text = estimate.settings.config, estimate.rules, estimate.text
    routes = pivoting.routes(config.inputs, config.directions, backtranslates)
    least_pairs, least_updates = rules.backtranslation_needs
    if not routes or estimate.public or text.pairs.lines < least_pairs or estimate.updates < least_updates:
        return _stages(estimate, backtranslates=False)
    first, second = rules.backtranslation_shares if backtranslates else rules.pivot_shares
    ratio = rules.backtranslated_ratio if backtranslates else rules.pivot_ratio
    last = 1 - first - second
    shown = _training_stage(estimate, BOTH_WAYS, "Trains the directions that have pairs", first, text.pairs.pieces, {})
    # More lines than the last stage can read once would be wasted.
    readable = last * estimate.pieces * ratio / (1 + ratio) * text.pairs.lines / text.pairs.pieces
    lines = min(rules.backtranslated_lines, math.ceil(readable) + len(routes))
    purpose = f"Makes pairs with it for {languages.in_words(routes)}{_share(estimate, second)}."
    kind = state.BACKTRANSLATE if backtranslates else state.PIVOT
    made = Stage(BACKTRANSLATED, kind, purpose, "", second, BOTH_WAYS, {}, lines)
    gin = {"Batching.add_backtranslated": True, "Batching.backtranslated_ratio": ratio}
    purpose = "Goes on from those weights, on real and machine-made pairs"
    rate = rules.later_rate if backtranslates else rules.pivot_rate
    return [shown, made, _training_stage(estimate, RUN, purpose, last, (1 + ratio) * text.pairs.pieces, gin, rate)]


def _share(estimate: Estimate, share: float) -> str:
    return "" if estimate.seconds is None or share == 1 else f", in {share:.0%} of the time"


def _training_stage(
    estimate: Estimate, name: str, purpose: str, share: float, pieces: float, gin: Values, most_rate: float = math.inf
) -> Stage:
    """A stage that trains on a text of so many pieces. With back-translations, it starts from their model."""
    start = BOTH_WAYS if "Batching.add_backtranslated" in gin else ""
    rules = estimate.rules
    passes = share * estimate.pieces / max(1, pieces)
    _, dropout, peak = max(row for row in rules.regularisation if passes >= row[0])
    if estimate.adapting or start:
        peak = min(peak, most_rate, rules.adapting_rate if estimate.adapting else rules.later_rate)
    gin = gin | {"Model.dropout": dropout} | _intervals(estimate, share)
    if estimate.public:
        is_t5 = estimate.model.rms_norm  # the other families have layer norms
        peak = rules.public_rates[0 if is_t5 else 1] * math.sqrt(estimate.model.width / 128)
        dropout = min(dropout, 0.1)
        gin |= {"Model.dropout": dropout, "Model.label_smoothing": 0.0 if is_t5 else 0.1}  # as each was trained
    rate_factor = peak * math.sqrt(128 * gin["Optimizer.warmup_updates"])
    gin["Optimizer.rate_factor"] = round(rate_factor, 5 if estimate.public else 3)
    count = f"{passes:,.0f}" if passes >= 10 else f"{passes:.2g}"
    purpose += f"{_share(estimate, share)}. It can read its text about {count} times, so its dropout is {dropout}."
    return Stage(name, state.TRAIN, purpose, name, share, start, gin)


def _intervals(estimate: Estimate, share: float) -> Values:
    """The settings of a stage that count updates."""
    rules = estimate.rules
    per_second = 1 / estimate.update_seconds
    affordable = estimate.scoring_seconds(estimate.text.dev, 1) / rules.validation_share * per_second
    if estimate.seconds is None:
        updates = estimate.updates
        steps = max(rules.untimed_passes * estimate.text_pieces // estimate.batch, rules.backtranslation_needs[1])
        validate_every = save_every = max(affordable, min(max(2 * estimate.text_pieces / estimate.batch, 100), 2000))
    else:
        updates = estimate.updates * share
        steps = 10**9
        # An early validation also tells the trainer how long the last one will take.
        validate_every = max(updates / rules.validations, affordable)
        if not estimate.public:  # which has one at its start
            validate_every = min(validate_every, updates / 3)
        save_every = updates / (rules.validations if estimate.public else rules.checkpoints)
    save_every = _round(min(max(save_every, 2 * per_second), 300 * per_second, validate_every))  # 2 to 300 seconds
    validate_every = save_every * max(1, round(validate_every / save_every))
    return {
        "Optimizer.warmup_updates": _round(min(rules.warmup[0] * updates, rules.warmup[1])),
        "Training.steps": steps,
        "Training.validate_every": validate_every if estimate.validates else 0,
        "Training.save_every": save_every,
        "Training.log_every": _round(min(updates / 100, 100)),
    }


def _round(number: float) -> int:
    """To two figures, and at least 1."""
    return max(1, round(float(f"{number:.2g}")))
