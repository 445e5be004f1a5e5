"""The sentences that a run is scored on."""

from pathlib import Path

from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Corpus, is_prepared
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.reader import read_pairs


def evaluation_set(
    run_dir: Path, source: Path | None, reference: Path | None, data_dir: Path | None, name: str | None
) -> tuple[list[str], list[str], str]:
    """Sources, references and a label: the given files, else the prepared test set, else the validation set."""
    if (source is None) != (reference is None):
        raise UserError("--source and --reference go together")
    if source and reference:
        pairs = list(read_pairs((source, reference)))
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs], str(source)
    run = Run.open(run_dir)
    folder = data_dir or Path(run.data_dir)
    if not is_prepared(folder):
        raise UserError(f"the prepared folder {folder} is missing; give --data_dir, or --source and --reference")
    corpus = Corpus(folder, run.source_lang)
    if (corpus.source_lang, corpus.target_lang) != (run.source_lang, run.target_lang):
        raise UserError(f"{folder} does not hold {run.source_lang} and {run.target_lang}, the languages of {run_dir}")
    name = name or ("test" if corpus.has("test") else "dev")
    if not corpus.has(name):
        raise UserError(f"{folder} has no {name} set")
    return *corpus.evaluation_set(name), name
