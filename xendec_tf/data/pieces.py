"""A corpus's vocabulary: learnt from its pairs, or borrowed."""

import collections
import itertools
import logging
import sys
from pathlib import Path

from xendec_tf.core import files, ownership
from xendec_tf.core.errors import UserError
from xendec_tf.data.filters import Passed, Seen
from xendec_tf.data.rewriting import Rewriter
from xendec_tf.data.settings import Data
from xendec_tf.text.own_pieces import adopt
from xendec_tf.text.protection.table import SYMBOLS
from xendec_tf.text.reader import chunks
from xendec_tf.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


def borrow_vocabulary(data: Data) -> Vocabulary:
    """From a SentencePiece model file, or from a run folder or a prepared folder, which describe theirs alike."""
    path = Path(data.vocabulary_from)
    if path.is_file():
        vocabulary = adopt(path)
        if data.protect and any(vocabulary.decode(vocabulary.encode([x])[0]).strip() != x for x in SYMBOLS):
            raise UserError(f"{path} rewrites the private-use characters that --protect needs")
        return vocabulary
    kind = next((kind for kind in (ownership.RUN, ownership.PREPARED) if (path / kind.description).is_file()), None)
    if kind is None:
        raise UserError(
            f"{path} is neither a run folder nor a prepared folder, nor a SentencePiece model file, "
            "so it has no vocabulary to give"
        )
    stored = files.read_json(path / kind.description, sys.maxsize)  # every format has these two fields
    if not {"moses", "vocabulary_sha256"} <= stored.keys():
        raise UserError(f"{path / kind.description} is damaged, or was not written by xendec_tf")
    if stored["moses"] != data.moses:
        needs = "with" if stored["moses"] else "without"
        raise UserError(f"the vocabulary of {path} needs text prepared {needs} --moses")
    return Vocabulary.load(path, stored["vocabulary_sha256"])


def learn_vocabulary(sample: Passed, rewriter: Rewriter, data: Data) -> Vocabulary:
    log.info("Learning %s word pieces from %s pairs", f"{data.vocab_size:,}", f"{len(sample.texts):,}")
    seen, languages = Seen(), (data.source_lang, data.target_lang)
    blocks = map(Passed, chunks(sample.raw, 20_000), chunks(sample.texts, 20_000))
    sides = (side for block in blocks for side in rewriter.rewrite(block, languages, seen, collections.Counter())[0])
    vocabulary = Vocabulary.learn(itertools.chain.from_iterable(sides), data.vocab_size, SYMBOLS * data.protect)
    if vocabulary.size < data.vocab_size:
        log.warning(
            "the corpus is too small for %d word pieces; the vocabulary has %d", data.vocab_size, vocabulary.size
        )
    return vocabulary
