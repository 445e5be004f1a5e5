"""Chooses the pieces that quick search may write, for a public model whose table serves other languages too."""

import collections
import itertools
import logging
from pathlib import Path

import numpy as np
import regex

from xendec_tf.core.errors import UserError
from xendec_tf.data.corpus import Corpus
from xendec_tf.inference.ctranslate_engine import SHORTLIST, require_library
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.vocabulary import WORD_START, Vocabulary, cores

log = logging.getLogger(__name__)

_WORDLIKE = regex.compile(rf"{WORD_START}?\pL{{2,}}")  # all other pieces belong to every language
_MOST_KEPT = 0.75  # of the table; a longer list gains too little
_MOST_TARGETS = 3  # each is probed, and more would fill the list
_PROBES, _PROBE_WORDS = 2000, 8
_LEAST_WRITTEN = 1000  # different pieces; fewer do not show a language
_LEFT_OUT = 0.03  # the share of a language's own pieces that may look too unlike the others


def write(run: Run, table: np.ndarray, folder: Path) -> None:
    """Adds CTranslate2's vocabulary map to the model in `folder`, whose output layer is `table`."""
    vocabulary = run.vocabulary
    pieces = vocabulary.pieces(range(vocabulary.size))
    known = vocabulary.known_pieces(source=False)
    kept = np.array([piece in known for piece in pieces])  # Marian's target tokeniser has only some of them
    prefixes = {target: vocabulary.towards((source, target)).prefix for source, target in run.directions}
    if kept.mean() > _MOST_KEPT and len(prefixes) <= _MOST_TARGETS and not vocabulary.forces_target:
        try:
            trained = _trained_on(run)
        except UserError as error:
            log.warning("this export searches all word pieces, which is slower: %s", error)
            return
        languages = [_like(_written(vocabulary, prefix, folder), table) for prefix in prefixes.values()]
        kept &= np.any(languages, axis=0) | np.array([not _WORDLIKE.fullmatch(piece) for piece in pieces])
        kept[trained] = True
    if kept.mean() > _MOST_KEPT:
        return
    # A source also allows its own pieces, in any case and at any place in a word, so that names come through.
    stems = {piece: piece.lstrip(WORD_START).lower() for piece in pieces if piece.split() == [piece]}
    forms = collections.defaultdict(list)
    for piece in filter(stems.__contains__, itertools.compress(pieces, ~kept)):
        forms[stems[piece]].append(piece)
    entries = {"": [x for x in itertools.compress(pieces, kept) if x in stems]} | {x: forms[stems[x]] for x in stems}
    (folder / SHORTLIST).write_bytes("".join(f"{x}\t{' '.join(own)}\n" for x, own in entries.items() if own).encode())


def _written(vocabulary: Vocabulary, prefix: list[int], folder: Path) -> list[int]:
    """The pieces that the model writes for random words, other than those that it copies."""
    words = sorted(x for x in vocabulary.known_pieces(source=True) if x[0] == WORD_START and _WORDLIKE.fullmatch(x))
    drawn = np.resize(np.random.default_rng(0).permutation(words or ["."]), (_PROBES, _PROBE_WORDS)).tolist()
    sources = [[*vocabulary.pieces(prefix), *source, "."] for source in drawn]
    model = require_library().Translator(str(folder), inter_threads=cores(), intra_threads=1)
    results = model.translate_batch(sources, beam_size=1, max_decoding_length=2 * _PROBE_WORDS, max_batch_size=128)
    return vocabulary.ids({x for read, y in zip(drawn, results, strict=True) for x in y.hypotheses[0] if x not in read})


def _like(written: list[int], table: np.ndarray) -> np.ndarray:
    """bool [V]. The rows of one language lie together, so a ridge regression on the written ones finds the others."""
    if len(written) < _LEAST_WRITTEN:
        return np.ones(len(table), bool)
    rows = np.pad(table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-9), ((0, 0), (0, 1)), constant_values=1)
    labels = np.isin(np.arange(len(table)), written)
    likeness = rows @ np.linalg.solve(rows.T @ rows + np.eye(rows.shape[1], dtype=rows.dtype), rows[labels].sum(0))
    return labels | (likeness >= np.quantile(likeness[labels], _LEFT_OUT))


def _trained_on(run: Run) -> np.ndarray:
    """The pieces of its corpus's targets. A conversion has no settings of training, and no corpus."""
    if not run.settings:
        return np.zeros(0, int)
    corpus = Corpus(Path(run.data_dir), run.source_lang) if run.data_dir else None
    if not corpus or corpus.vocabulary.model != run.vocabulary.model:
        raise UserError("the prepared folder that the run learnt from is not at hand")
    kinds = [x for x in ("parallel", "mono", "backtranslated") if corpus.part_name(x) in corpus.manifest["parts"]]
    return np.concatenate([np.unique(corpus.part(kind).target.tokens) for kind in kinds])
