"""Opens a run folder for training: checks it against the experiment, and finds where to go on from."""

import contextlib
import dataclasses
import logging
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import MANIFEST, Corpus
from xendec_tf.data.stream import stored_streams
from xendec_tf.layers.transformer import initialise
from xendec_tf.storage import arrays, run_folder
from xendec_tf.storage.checkpoints import OPTIMIZER, WEIGHTS, Checkpoints, Progress
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import vocabulary
from xendec_tf.training.experiment import Experiment, Training
from xendec_tf.training.step import Step

log = logging.getLogger(__name__)


def describe(experiment: Experiment, corpus: Corpus) -> Run:
    training, batching = experiment.training, experiment.batching
    parts = dict(corpus.entry(name) for name, _ in stored_streams(training.objective.streams(), batching))
    identity = _weights_identity(experiment.model.shape(), corpus.vocabulary.fingerprint) | {
        "languages": f"{corpus.source_lang} to {corpus.target_lang}",
        "corpus": {name: f"{part['kept']} lines, {part['fingerprint']}" for name, part in parts.items()},
        "Training.objective": type(training.objective).__name__,
        "Training.seed": training.seed,
        **experiment.objective_bindings(),
        # The cursor counts rows, which these decide.
        "Batching.row_length": batching.row_length,
        "Batching.mono_ratio": batching.mono_ratio,
    }
    return Run(
        experiment.run_dir,
        experiment.model,
        experiment.decoding,
        corpus.vocabulary,
        corpus.source_lang,
        corpus.target_lang,
        corpus.moses,
        str(corpus.folder.resolve()),
        identity,
        experiment.bindings(),
    )


def checksum(experiment: Experiment, run: Run) -> int:
    """Of all that workers must agree on. Each may mount the folders elsewhere."""
    shared = {
        name: x for name, x in experiment.bindings().items() if not name.startswith("Hardware.") and "_dir" not in name
    }
    return zlib.crc32(repr((shared, run.identity)).encode())


def _weights_identity(shape: dict[str, int], fingerprint: str) -> dict[str, Any]:
    return {f"Model.{name}": value for name, value in shape.items()} | {"vocabulary": fingerprint[:16]}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{name} was {old[name]}, now {new[name]}" for name in new if old.get(name, new[name]) != new[name]
    )


@contextlib.contextmanager
def claim(run: Run, experiment: Experiment) -> Iterator[None]:
    """Locks the folder, and writes the description unless it contradicts the checkpoints there."""
    found = {path.name for path in run.folder.glob("*")}
    ours = found & {run_folder.DESCRIPTION, run_folder.LOCK} and MANIFEST not in found
    if not ours and (clash := found & {MANIFEST, run_folder.CONFIG, run_folder.METRICS, vocabulary.FILE_NAME}):
        raise UserError(f"{run.folder} is not a run folder, and holds a {min(clash)}; name another --run_dir")
    run.folder.mkdir(parents=True, exist_ok=True)
    with files.locked(
        run.folder / run_folder.LOCK, f"another trainer is using {run.folder}; stop it, or name another --run_dir"
    ):
        if not run.checkpoints.steps() or _takes_effect(run, Run.open(run.folder), experiment.training):
            run.write(experiment.config())
        yield


def _takes_effect(run: Run, earlier: Run, training: Training) -> bool:
    """Whether the new settings will describe the run. Refuses those that contradict it."""
    origin = {"Training.init_from": repr(training.init_from)} if training.init_from else {}
    if refused := _differences(earlier.settings | earlier.identity, run.identity | origin):
        raise UserError(
            f"cannot resume {run.folder}: {refused}. Name another --run_dir for a new run, or go on as before with "
            f"--gin_file={run.folder / run_folder.CONFIG}"
        )
    last, stale = run.checkpoints.steps()[-1], 0
    with contextlib.suppress(arrays.DamagedError):  # resuming reports that
        stale = run.checkpoints.progress(last).stale_validations
    learning = {name: x for name, x in run.settings.items() if name.startswith(("Model.", "Optimizer.", "Batching."))}
    if training.ends_at(last, stale) and (idle := _differences(earlier.settings, learning)):
        log.warning("the run is finished, so nothing is trained with these changes: %s", idle)
        return False
    if changed := _differences(earlier.settings, run.settings):
        log.info("Changed since the last start: %s", changed)
    return True


def pretrained(experiment: Experiment, run: Run) -> Run | None:
    """The run that `Training.init_from` names, if this one has yet to start."""
    if not experiment.training.init_from or run.checkpoints.steps():
        return None
    other = Run.open(Path(experiment.training.init_from))
    if refused := _differences(_weights_identity(other.model.shape(), other.vocabulary.fingerprint), run.identity):
        same = other.vocabulary.fingerprint == run.vocabulary.fingerprint
        remedy = "" if same else f". Prepare your corpus with --vocabulary_from={other.folder}"
        raise UserError(f"cannot start from {other.folder}: {refused}{remedy}")
    return other


def restore(step: Step, checkpoints: Checkpoints, number: int) -> Progress:
    progress = checkpoints.progress(number)
    arrays.restore(checkpoints.path(number) / WEIGHTS, step.weights)
    arrays.restore(checkpoints.path(number) / OPTIMIZER, step.adam.moments)
    return progress


def begin(step: Step, experiment: Experiment, other: Run | None) -> Progress:
    """Update 0: fresh weights or another run's, and in both cases fresh moments and schedules."""
    initialise(step.weights, experiment.training.seed)
    if other:
        folder = other.checkpoints.restore(experiment.training.init_checkpoint, step.network.named_weights())
        log.info("Starting from the weights in %s", folder)
    return Progress()


def with_absolute_paths(experiment: Experiment) -> Experiment:
    """So that the saved config means the same from any folder."""
    data, training = experiment.data, experiment.training
    return dataclasses.replace(
        experiment,
        data=dataclasses.replace(data, data_dir=str(data.folder.absolute())),
        training=dataclasses.replace(
            training,
            run_dir=str(experiment.run_dir.absolute()),
            init_from=training.init_from and str(Path(training.init_from).absolute()),
        ),
    )
