"""Sets a converted run beside the answers that oracle.py recorded."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.support import ROOT, refusal, succeed
from xendec_tf import Translator
from xendec_tf.core.batch import BOS
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.vocabulary import Codec

RECORDED = ROOT / "tests/reference/public"
ENGINES = "run", "saved_model", "ctranslate2"


def ask_oracle(python, folder, *jobs):
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    line = [python, "-I", Path(__file__).with_name("oracle.py"), folder / "jobs.json"]
    done = subprocess.run(line, capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr[-3000:]


def convert(model, run_dir, *flags, languages=("en", "de")):
    codes = f"--source_lang={languages[0]}", f"--target_lang={languages[1]}"
    succeed("convert", f"--model={model}", f"--run_dir={run_dir}", *codes, *flags)
    return run_dir


def refused(model, tmp_path, source="en", target="de", *flags):
    languages = f"--source_lang={source}", f"--target_lang={target}"
    message = refusal("convert", f"--model={model}", *languages, f"--run_dir={tmp_path / 'run'}", *flags)
    assert not (tmp_path / "run").exists()
    return message


def copy_of(model, tmp_path, **config):
    folder = shutil.copytree(RECORDED / model, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


@contextlib.contextmanager
def editing_weights(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    yield weights
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def answers(path):
    with np.load(path) as stored:
        return json.loads(str(stored["text"])) | {"logits": stored["logits"]}


def their_ids(run_dir, recorded, lines, source):
    """Our pieces of each line, as their ids. They read a piece that has no row as <unk>."""
    vocabulary = Run.open(run_dir).vocabulary
    rows = recorded["rows"]
    encoded, _ = Codec(vocabulary).encode(lines, 10_000, source)
    if vocabulary.forces_target:  # they keep that piece before the target, and we before the source
        encoded = [ids[1:] if source else vocabulary.prefix[:1] + ids for ids in encoded]
    return [[rows.get(piece, rows["<unk>"]) for piece in vocabulary.pieces(ids)] for ids in encoded]


def logit_error(run_dir, recorded, *direction):
    """The largest difference, over all pieces that both have, when both read the same pieces."""
    run = Run.open(run_dir).towards(*direction)
    network = run.network()
    ids = {piece: index for index, piece in enumerate(run.vocabulary.pieces(range(run.vocabulary.size)))}
    ours = {
        row: ids[piece] for piece, row in recorded["rows"].items() if piece in ids and piece not in ("<s>", "<mask>")
    }
    sources, _ = Codec(run.vocabulary).encode(recorded["sources"], 10_000)
    sources = [source[run.vocabulary.forces_target :] for source in sources]
    logits = [
        network({"source": [source], "target": [[BOS, *map(ours.get, target[:-1])]]})[0].numpy()
        for source, target in zip(sources, recorded["target_ids"], strict=False)
    ]
    if run.model.positions == "marian":  # which has no `<pad>`
        del ours[recorded["rows"]["<pad>"]]
    return np.abs(np.concatenate(logits)[:, list(ours.values())] - recorded["logits"][:, list(ours)]).max()


def scores_after_the_forced_piece(recorded):
    """Each target's log-probability, from the recorded logits."""
    logits, targets = recorded["logits"], recorded["target_ids"]
    each = logits[np.arange(len(logits)), np.concatenate(targets)] - np.logaddexp.reduce(logits, 1)
    return [pieces[1:].sum() for pieces in np.split(each, np.cumsum([len(ids) for ids in targets[:-1]]))]


def in_engine(run_dir, engine, **decoding):
    """The run itself, or an export beside it."""
    if engine == "run":
        return run_dir
    export = run_dir.with_name(f"{run_dir.name}_{engine}")
    flags = (f"--{name}={value}" for name, value in decoding.items())
    succeed("export", f"--run_dir={run_dir}", f"--output_dir={export}", f"--format={engine}", *flags)
    return export


def translator(run_dir, engine, **decoding):
    return Translator.load(in_engine(run_dir, engine, **decoding), **decoding)


def greedy(run_dir, engine):
    return translator(run_dir, engine, beam_size=1)


def count_equal(first, second):
    return sum(a == b for a, b in zip(first, second, strict=True))
