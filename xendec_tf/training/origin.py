"""Fine-tuning: the run whose weights a new one starts from."""

import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.storage.checkpoints import Checkpoints
from xendec_tf.storage.run_folder import Run
from xendec_tf.training.experiment import Experiment
from xendec_tf.training.start import differences, weights_identity

log = logging.getLogger(__name__)


def inherit_shape(experiment: Experiment, stated: Collection[str]) -> Experiment:
    """Gives the model the shape of `Training.init_from`'s. Refuses a `stated` parameter that says otherwise."""
    if not experiment.training.init_from:
        return experiment
    # Once a run has started, it no longer needs its origin to exist.
    started = experiment.training.run_dir and Checkpoints(experiment.run_dir).steps()
    other = Run.open(experiment.run_dir if started else Path(experiment.training.init_from))
    own, shape = experiment.model.shape(), other.model.shape()
    differing = [name for name in shape if own[name] != shape[name]]
    if refused := [f"Model.{x} was {shape[x]}, now {own[x]}" for x in differing if f"Model.{x}" in stated]:
        raise UserError(f"cannot start from {other.folder}: {'; '.join(refused)}. Leave that out to inherit the shape")
    if differing:
        log.info("Inherited from %s: %s", other.folder, ", ".join(f"Model.{x} = {shape[x]!r}" for x in differing))
    return dataclasses.replace(experiment, model=dataclasses.replace(experiment.model, **shape))


def pretrained(experiment: Experiment, run: Run) -> Run | None:
    """The run that `Training.init_from` names, if this one has yet to start."""
    if not experiment.training.init_from or run.checkpoints.steps():
        return None
    other = Run.open(Path(experiment.training.init_from))
    if refused := differences(weights_identity(other.model.shape(), other.vocabulary.fingerprint), run.identity):
        same = other.vocabulary.fingerprint == run.vocabulary.fingerprint
        remedy = "" if same else f". Prepare your corpus with --vocabulary_from={other.folder}"
        raise UserError(f"cannot start from {other.folder}: {refused}{remedy}")
    return other
