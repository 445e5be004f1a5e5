"""The joint SentencePiece vocabulary."""

import collections
import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import regex
import sentencepiece

from xendec_tf.core.batch import BOS, CONTROL_PIECES, EOS, PAD, UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.text.protection.table import UNSPACED

FILE_NAME = "vocabulary.model"
WORD_START = "\u2581"
FIXED_PIECES = CONTROL_PIECES + 256  # one for each byte
MAX_PIECES = 10**6
LONGEST_PIECE = 16  # characters

# Only a letter starts a word, so that a mark stays on the piece before it.
_STARTS_WORD = regex.compile(rf"{WORD_START}|(?=\pL)[{UNSPACED}\p{{Tibetan}}]")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Vocabulary:
    """Encodes normalised text. What it has no piece for becomes bytes, and text never becomes a control id."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._processor.get_piece_size()
        self.fingerprint = hashlib.sha256(model).hexdigest()

    @classmethod
    def load(cls, folder: Path, fingerprint: str) -> "Vocabulary":
        model = (folder / FILE_NAME).read_bytes()
        if hashlib.sha256(model).hexdigest() != fingerprint:
            raise UserError(f"{folder / FILE_NAME} is damaged or was replaced: its checksum is not the recorded one")
        return cls(model)

    @classmethod
    def learn(cls, lines: Iterable[str], size: int, symbols: Sequence[str] = ()) -> "Vocabulary":
        """Byte-pair encoding with at most `size` pieces. Each of `symbols` is a piece that joins no other."""
        # Pieces never span words, so word counts say all, in a fraction of the time and memory.
        words = collections.Counter(word for line in lines for word in line.split())
        model = io.BytesIO()
        sentencepiece.set_min_log_level(2)
        # The default, NFKC, would rewrite ½, ² and …; and with no rule at all, TensorFlow Text logs a note on loading.
        normalizer = sentencepiece.SentencePieceNormalizer(
            norm_map=[(WORD_START, " ")], add_dummy_prefix=True, escape_whitespaces=True, remove_extra_whitespaces=True
        )
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(f"{word}\t{count}" for word, count in sorted(words.items())),
                input_format="tsv",
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                max_sentencepiece_length=LONGEST_PIECE,
                character_coverage=0.99995,
                normalizer=normalizer,
                pad_id=PAD,
                bos_id=BOS,
                eos_id=EOS,
                unk_id=UNKNOWN,
                control_symbols=["<mask>"],
                **({"user_defined_symbols": list(symbols)} if symbols else {}),
            )
        except (RuntimeError, ValueError) as error:
            characters = len(set().union(*words))
            raise UserError(
                f"cannot learn {size} word pieces from text with {characters} different characters, beside "
                f"{FIXED_PIECES + len(symbols)} fixed pieces; raise the vocabulary size "
                f"({str(error).rpartition(']')[2].strip()[:80]})"
            ) from None
        return cls(model.getvalue())

    def encode(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """All ids end to end, with an EOS after each line, and the length of each line. Uses all cores."""
        encoded = self._processor.encode(list(lines), add_eos=True, return_type="numpy", num_threads=cores())
        return np.concatenate([np.zeros(0, np.int32), *encoded]), np.fromiter(map(len, encoded), np.int64, len(encoded))

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode([int(piece) for piece in ids])

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._processor.id_to_piece(int(piece)) for piece in ids]

    def ids(self, pieces: Iterable[str]) -> list[int]:
        return [self._processor.piece_to_id(piece) for piece in pieces]

    def starts_word(self) -> np.ndarray:
        """bool [V]. In a script without spaces, where a whole sentence would be one word, each piece is a word."""
        return np.array([bool(_STARTS_WORD.match(piece)) for piece in self.pieces(range(self.size))])
