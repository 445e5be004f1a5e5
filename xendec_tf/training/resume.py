"""Where a run starts from: its own last checkpoint, another run's weights, or fresh ones."""

import ast
import contextlib
import dataclasses
import logging
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from xendec_tf.core import files, settings_diff
from xendec_tf.core.errors import UserError
from xendec_tf.core.settings_diff import between, refuse
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.sampler import Sampler, stored_streams
from xendec_tf.pretrained.folder import absolute, is_public
from xendec_tf.pretrained.model import model_settings
from xendec_tf.storage import run_folder
from xendec_tf.storage.checkpoints import (
    OPTIMIZER,
    WEIGHTS,
    Checkpoints,
    DamagedError,
    Progress,
    read_arrays,
    restore_variables,
)
from xendec_tf.storage.run_folder import Run
from xendec_tf.training.experiment import Experiment, gin_name
from xendec_tf.training.step import Step
from xendec_tf.training.stopping import StoppingCriteria

log = logging.getLogger(__name__)


def describe(experiment: Experiment, corpus: Corpus) -> Run:
    training, batching = experiment.training, experiment.batching
    parts = dict(corpus.entry(name) for name, _ in stored_streams(training.objective.streams(), batching))
    identity = weights_identity(experiment.model.shape(), corpus.vocabulary.fingerprint) | {
        "languages": f"{corpus.source_lang} to {corpus.target_lang}",
        "corpus": {name: f"{part['kept']} lines, {part['fingerprint']}" for name, part in parts.items()},
        "Training.objective": gin_name(type(training.objective)),
        "Training.seed": training.seed,
        "Optimizer.muon": experiment.optimizer.muon,  # the stored moments are of one rule or the other
        "Optimizer.frozen": repr(experiment.optimizer.frozen),  # and of the other weights alone
        **experiment.objective_bindings(),
        **{f"Batching.{name}": value for name, value in batching.order().items()},
    }
    if corpus.processor.protection:
        identity["protection"] = repr(corpus.processor.protection)
    return Run(
        experiment.run_dir,
        experiment.decoding,
        corpus.vocabulary,
        corpus.source_lang,
        corpus.target_lang,
        corpus.processor,
        dataclasses.asdict(experiment.model),
        str(corpus.folder.resolve()),
        identity,
        experiment.bindings(),
    )


def checksum(experiment: Experiment, run: Run) -> int:
    """Of all that workers must agree on. Each may have other hardware, and mount the folders elsewhere."""
    own = re.compile(r"^Hardware\.|^Batching\.micro_batch_tokens$|_(dir|from)$")
    shared = {name: x for name, x in experiment.bindings().items() if not own.search(name)}
    return zlib.crc32(repr((shared, run.identity)).encode())


def weights_identity(shape: dict[str, Any], fingerprint: str) -> dict[str, Any]:
    return {f"Model.{name}": value for name, value in shape.items()} | {"vocabulary": fingerprint[:16]}


@contextlib.contextmanager
def claim(run: Run, experiment: Experiment, sampler: Sampler) -> Iterator[None]:
    """Checks the corpus, locks the folder, and writes the description unless it contradicts the checkpoints there."""
    corpus = Corpus(Path(run.data_dir))
    for name in run.identity["corpus"]:
        corpus.check_part(name)
    busy = f"another trainer is using {run.folder}; stop it, or name another --run_dir"
    with files.claim_folder(run.folder, files.RUN, busy):
        if not run.checkpoints.steps() or _takes_effect(run, Run.open(run.folder), experiment, sampler):
            run.write(experiment.config("Training.run_dir"))  # a copy of the file must not name this folder
        yield


def _takes_effect(run: Run, earlier: Run, experiment: Experiment, sampler: Sampler) -> bool:
    """Whether the new settings will describe the run. Refuses those that contradict it."""
    training = experiment.training
    if earlier.weights_only:
        raise UserError(
            f"{run.folder} holds only a model's weights, so it cannot be resumed; name another --run_dir, with "
            f"--init_from={run.folder}"
        )
    # A parameter that is younger than the run had its default there.
    settings = experiment.defaults() | earlier.settings
    was = earlier.identity | weights_identity(earlier.model.shape(), earlier.vocabulary.fingerprint)
    now = {name: x if name in was else run.settings.get(name, x) for name, x in run.identity.items()}
    start = ast.literal_eval(settings["Training.init_from"])
    same = not training.init_from or run_folder.same_start(start, training.init_from)
    origin = {} if same else {"Training.init_from": repr(training.init_from)}
    if was["Training.objective"] != now["Training.objective"]:
        settings = earlier.settings
    remedy = (
        f"Name another --run_dir for a new run, or go on as before with --gin_file={run.folder / run_folder.CONFIG}"
    )
    refuse(between(settings | was, now | origin), f"cannot resume {run.folder}", remedy)
    last = Progress(run.checkpoints.steps()[-1])
    with contextlib.suppress(DamagedError):  # resuming reports that
        last = run.checkpoints.progress(last.step)
    learning = {name: x for name, x in run.settings.items() if name.startswith(("Model.", "Optimizer.", "Batching."))}
    if StoppingCriteria(training, last, sampler).reached() and (idle := between(settings, learning)):
        log.warning("the run is finished, so nothing is trained with these changes: %s", settings_diff.describe(idle))
        return False
    if changed := between(settings, run.settings):
        log.info("Changed since the last start: %s", settings_diff.describe(changed))
    return True


def restore(step: Step, checkpoints: Checkpoints, number: int) -> Progress:
    progress = checkpoints.progress(number)
    path = checkpoints.path(number) / WEIGHTS
    # Earlier releases saved only a helper's trainable weights.
    absent = step.helper_state and step.helper_state.keys() - {name for name, _ in read_arrays(path)}
    restore_variables(path, {name: weight for name, weight in step.weights.items() if name not in absent})
    restore_variables(checkpoints.path(number) / OPTIMIZER, step.optimizer.moments)
    return progress


def begin(step: Step, experiment: Experiment, other: Run | None) -> Progress:
    """Update 0: fresh weights or another run's, and in both cases fresh moments and schedules."""
    step.initialise(experiment.training.seed)
    if other:
        place = other.restore(experiment.training.init_checkpoint, step.network.named_weights())
        log.info("Starting from the weights in %s", place)
    return Progress()


def with_absolute_paths(experiment: Experiment) -> Experiment:
    """So that the saved config means the same from any folder."""
    paths: dict[str, Any] = {"Data.data_dir": experiment.data.folder, "Training.run_dir": experiment.run_dir}
    if experiment.training.init_from:
        paths["Training.init_from"] = experiment.training.init_from
    return experiment.replace({name: absolute(path) for name, path in paths.items()})


def as_prepared(experiment: Experiment, corpus: Corpus) -> Experiment:
    """With the prepared folder's settings in place of the recipe's, so that config.gin and HParams are true."""
    manifest, protection = corpus.manifest, corpus.processor.protection
    request = manifest["request"] if isinstance(manifest.get("request"), dict) else {}  # format 1 has only a digest

    def recorded(settings: Any) -> dict[str, Any]:
        found = {name: request.get(f"{type(settings).__name__}.{name}") for name in vars(settings)}
        return {name: x for name, x in found.items() if type(x) is type(getattr(settings, name))}

    source = experiment.data.source
    same_kind = source and request.get("Data.source", type(source).__name__) == type(source).__name__
    values = recorded(experiment.data) | manifest["filters"]
    values |= {
        "source": dataclasses.replace(source, **recorded(source)) if source and same_kind else None,
        "source_lang": manifest["source_lang"],
        "target_lang": manifest["target_lang"],
        "reverse": corpus.source_lang != manifest["source_lang"],
        "vocab_size": corpus.vocabulary.size,
        "moses": corpus.processor.moses,
        "protect": protection is not None,
        "protection": protection or experiment.data.protection,
        "vocabulary_from": experiment.data.vocabulary_from,  # the folder records a digest
    }
    return experiment.replace({f"Data.{name}": value for name, value in values.items()})


def inherit_shape(experiment: Experiment, stated: Collection[str]) -> Experiment:
    """Gives the model the shape of `Training.init_from`'s. Refuses a `stated` parameter that says otherwise."""
    if not experiment.training.init_from:
        return experiment
    # Once a run has started, it no longer needs its origin to exist.
    started = experiment.training.run_dir and Checkpoints(experiment.run_dir).steps()
    origin = str(experiment.run_dir) if started else experiment.training.init_from
    if is_public(origin):
        shape = run_folder.public_shape(origin, model_settings(origin)).shape()
        experiment = experiment.replace({"Data.vocabulary_from": experiment.data.vocabulary_from or absolute(origin)})
    else:
        shape = Run.open(Path(origin)).model.shape()
    differing = between(weights_identity(shape, ""), weights_identity(experiment.model.shape(), ""))
    contradicted = [change for change in differing if change.name in stated]
    refuse(contradicted, f"cannot start from {origin}", "Leave that out to inherit the shape")
    if differing:
        log.info("Inherited from %s: %s", origin, ", ".join(f"{x.name} = {x.was!r}" for x in differing))
    return dataclasses.replace(experiment, model=dataclasses.replace(experiment.model, **shape))


def check_protection(experiment: Experiment, run: Run, origin: Run | None) -> None:
    """Fine-tuning gives up a model's protection only when told to."""
    if origin and origin.processor.protection and not run.processor.protection and experiment.data.protect is not False:
        raise UserError(
            f"{origin.folder} protects placeholders, and {run.data_dir} was prepared without. Prepare a new folder "
            f"with --vocabulary_from={origin.folder}, or give protection up with --gin_param=Data.protect=False"
        )


def pretrained(experiment: Experiment, run: Run) -> Run | None:
    """The run or the public model that `Training.init_from` names, if this one has yet to start."""
    if not experiment.training.init_from or run.checkpoints.steps():
        return None
    other = run_folder.open_start(experiment.training.init_from, run.source_lang, run.target_lang, run.processor)
    same = other.vocabulary.fingerprint == run.vocabulary.fingerprint
    same = same or (bool(run.vocabulary.prefixes) and run.vocabulary.has_pieces_of(other.vocabulary))
    fingerprint = (run if same else other).vocabulary.fingerprint
    changes = between(weights_identity(other.model.shape(), fingerprint), run.identity)
    remedy = "Give the model its shape" if same else f"Prepare your corpus with --vocabulary_from={other.name}"
    refuse(changes, f"cannot start from {other.name}", remedy)
    return other


def with_origin(run: Run, start: Run | None) -> Run:
    """Records the public model that the weights come from, through any number of fine-tunings and resumptions."""
    earlier = Run.open(run.folder) if run.checkpoints.steps() else start
    return dataclasses.replace(run, origin=earlier.origin if earlier else None)
