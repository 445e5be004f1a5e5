"""Text to ids and back inside a TensorFlow graph. `vocabulary.Codec` does the same in Python."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from xendec_tf.core.batch import EOS
from xendec_tf.text.languages import Direction
from xendec_tf.text.reader import LONG_MARK_RUN
from xendec_tf.text.vocabulary import LONGEST_PIECE, Vocabulary

SPACES = r"\t-\r\x1c-\x20\x{85}\p{Z}"  # the characters that str.split() splits at
_WHITESPACE = rf"[\x00{SPACES}]+"  # and NUL, which a model can spell in bytes but no text file may hold


class Encoded(NamedTuple):
    ids: tf.Tensor  # [B, L], padded; each sentence ends in EOS
    lengths: tf.Tensor  # [B]; 1 for a blank line
    cut: tf.Tensor  # bool [B]


def compose(text: tf.Tensor) -> tf.Tensor:
    """`reader.compose` on a string tensor. Bytes that are not UTF-8 become U+FFFD."""
    valid = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
    valid = tf.strings.regex_replace(tf.strings.regex_replace(valid, "\ufeff", ""), LONG_MARK_RUN, r"\1")
    return tensorflow_text.normalize_utf8(valid, "NFC")


def normalise(text: tf.Tensor) -> tf.Tensor:
    """`reader.normalise` on a string tensor."""
    return tf.strings.strip(tf.strings.regex_replace(compose(text), _WHITESPACE, " "))


class GraphText(tf.Module):
    def __init__(self, vocabulary: Vocabulary, directions: Sequence[Direction] = ()) -> None:
        super().__init__()
        self._prefixes = tuple(tuple(vocabulary.towards(x).prefix) for x in directions) or (tuple(vocabulary.prefix),)
        self.tokenizer = tensorflow_text.SentencepieceTokenizer(vocabulary.model)
        self.source_tokenizer = self.tokenizer
        if vocabulary.one_way:
            self.source_tokenizer = tensorflow_text.SentencepieceTokenizer(vocabulary.source_model)

    def encode(self, text: tf.Tensor, limit: int, source: bool = True, direction: tf.Tensor | int = 0) -> Encoded:
        """Strings [B] to at most `limit` ids each. A source starts with the prefix of that one of the directions."""
        text = tf.strings.substr(normalise(text), 0, limit * LONGEST_PIECE, unit="UTF8_CHAR")
        pieces = (self.source_tokenizer if source else self.tokenizer).tokenize(text)
        counts = tf.cast(pieces.row_lengths(), tf.int32)
        ids = pieces.to_tensor()
        if source and any(self._prefixes):
            filled = tf.cast(counts > 0, tf.int32)
            starts = tf.constant([0, *itertools.accumulate(map(len, self._prefixes))])
            prefix = tf.constant(list(itertools.chain(*self._prefixes)))[starts[direction] : starts[direction + 1]]
            ids = tf.concat([filled[:, None] * prefix, ids], 1)
            counts += filled * tf.size(prefix)
        lengths = tf.minimum(counts + 1, limit)
        ids = tf.pad(ids[:, : limit - 1], [[0, 0], [0, 1]])
        return Encoded(tf.where(tf.range(tf.shape(ids)[1]) == lengths[:, None] - 1, EOS, ids), lengths, counts >= limit)

    def decode(self, ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Ids [B, L] to strings [B]. Normalising keeps a line break spelt in bytes from making two lines."""
        return normalise(self.tokenizer.detokenize(tf.RaggedTensor.from_tensor(ids, tf.cast(lengths, tf.int64))))
