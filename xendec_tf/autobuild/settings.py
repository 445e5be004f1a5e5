"""A build's gin: the constants that it plans and judges by, and its experiments. gin/build.gin has the values."""

import dataclasses

import numpy as np

from xendec_tf.autobuild.config import BuildConfig
from xendec_tf.autobuild.state import BACKTRANSLATED, BuildPlan, Stage, Values
from xendec_tf.core import errors
from xendec_tf.core.decoding_config import PUBLIC
from xendec_tf.core.errors import UserError
from xendec_tf.data.sampler import stored_streams
from xendec_tf.training import config as gin_config
from xendec_tf.training.experiment import Experiment

GIN_FILE = "gin/build.gin"
_OBJECTIVES = "Transformer", "Denoising", "F2"  # a stored name reaches gin only if it is one of these
_MAY_BE_ZERO = "regularisation", "shortlist", "replay", "public_validation_passes"


class _Positive:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            holds = np.size(value) > 0 and (np.min(value) > 0 or (name in _MAY_BE_ZERO and np.min(value) == 0))
            errors.require(self, name, bool(holds), "above 0")


@dataclasses.dataclass(frozen=True)
class Planner(_Positive):
    sizes: tuple[tuple[int, int, int, int, int, int], ...]
    pieces_per_parameter: float
    parameters_per_piece: float
    vocabulary_factor: float
    least_vocabulary: int
    row_lengths: tuple[int, ...]
    fitting_share: float
    wanted_updates: int
    batch_range: tuple[int, int]
    regularisation: tuple[tuple[float, float, float], ...]
    later_rate: float
    adapting_rate: float
    public_rates: tuple[float, float]
    public_batch: int
    public_updates: int
    public_f2: tuple[int, int]
    public_scoring_share: float
    public_validation_passes: float
    shortlist: int
    replay: float
    replay_passes: float
    least_replayed: int
    adapted_share: float
    warmup: tuple[float, int]
    cooling: float
    validations: int
    validation_share: float
    checkpoints: int
    length_penalty: float
    least_updates: int
    patience: int
    untimed_cooling: float
    untimed_hours: float
    untimed_passes: int
    backtranslation_shares: tuple[float, float]
    reverse_share: float
    backtranslated_ratio: float
    backtranslated_lines: int
    least_mono: float
    backtranslation_mono: float
    backtranslation_needs: tuple[int, int]
    pivot_shares: tuple[float, float]
    pivot_ratio: float
    pivot_rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        errors.require_probability(self, "fitting_share", "validation_share", "adapted_share")
        for name in ("backtranslation_shares", "pivot_shares"):
            errors.require(self, name, sum(getattr(self, name)) < 1, "below 1 together")
        errors.require(self, "regularisation", self.regularisation[0][0] == 0, "a list that starts at 0 passes")


@dataclasses.dataclass(frozen=True)
class Costs(_Positive):
    reference: tuple[float, float]
    efficiency: tuple[float, float]
    public_efficiency: tuple[float, float]
    bytes_per_piece: float
    padding: float
    starting: float
    preparing: tuple[float, float, float]
    tracing: float
    update: float
    scoring: float
    closing: float
    closing_factor: float
    least_training: float


@dataclasses.dataclass(frozen=True)
class Verdict:
    poor: tuple[float, float]
    rough: tuple[float, float]
    agreement: tuple[float, float]
    few_pairs: int
    few_passes: int
    few_test_lines: int
    few_kept: float


@gin_config.register
@dataclasses.dataclass(frozen=True)
class Tuning:
    planner: Planner
    costs: Costs
    verdict: Verdict


class Settings:
    """From weakest to strongest: gin/build.gin, the plan, and the user's flags and bindings."""

    def __init__(self, config: BuildConfig) -> None:
        self.config = config
        tuning = gin_config.load_settings(Tuning, [GIN_FILE], config.gin_param)
        self.rules, self.costs, self.verdict = tuning.planner, tuning.costs, tuning.verdict
        recipe = gin_config.load([GIN_FILE], overrides={"Training.run_dir": ""})
        names = [name.split(".") for name in sorted(recipe.changed())]
        self.recipe = {f"{section}.{name}": getattr(getattr(recipe, section.lower()), name) for section, name in names}
        if config.origin and config.origin.origin:
            search = PUBLIC.given(beam_size=PUBLIC.beam_size) if "Decoding.beam_size" in config.stated else PUBLIC
            self.recipe |= {f"Decoding.{name}": value for name, value in vars(search).items()}
        # What is settled before there is a plan. No default is left that a binding could contradict.
        self.base = self.experiment(self.recipe | {"Model.heads": 1, "Training.keep": 1000, "Training.init_from": ""})
        for part, _ in stored_streams(self.base.training.objective.streams(), self.base.batching):
            if part == BACKTRANSLATED:
                raise UserError("build sets Batching.add_backtranslated itself, from --mono")
            if part != "parallel" and "Training.objective" in config.stated and not getattr(config, part):
                raise UserError(f"this Training.objective needs monolingual text; give --{part}, or leave it out")

    def experiment(self, planned: Values) -> Experiment:
        origin = self.config.origin
        values = {"Training.init_from": origin.name if origin else ""} | planned | self.config.corpus_values()
        bindings = list(self.config.gin_param)
        if values.get("Training.objective") in _OBJECTIVES:
            bindings.insert(0, f"Training.objective = @{values.pop('Training.objective')}()")
        return gin_config.load([], bindings, defaults=values)

    def stage_experiment(self, plan: BuildPlan, stage: Stage) -> Experiment:
        folder = self.config.output_dir
        start = {"Training.init_from": str(folder / stage.model)} if stage.model else {}
        return self.experiment(plan.gin | stage.gin | start | {"Training.run_dir": str(folder / stage.folder)})
