"""The joint SentencePiece vocabulary: learnt, or taken over from a user's own model; and text to ids and back."""

import collections
import copy
import functools
import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import regex
import sentencepiece
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue
from sentencepiece import sentencepiece_model_pb2

from xendec_tf.core.batch import BOS, CONTROL_PIECES, EOS, PAD, UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.text import reader
from xendec_tf.text.languages import UNSPACED, Direction, fitting

FILE_NAME = "vocabulary.model"
WORD_START = "\u2581"
UNWRITTEN = "\ufffd"  # what bytes give that spell no character
STRAY_BYTE = CONTROL_PIECES + 0xFF  # the id of such a byte
FIXED_PIECES = CONTROL_PIECES + 256  # one for each byte
MAX_PIECES = 10**6
LONGEST_PIECE = 16  # characters

Ids = list[int]

# Only a letter starts a word, so that a mark stays on the piece before it.
_STARTS_WORD = regex.compile(rf"{WORD_START}|(?=\pL)[{UNSPACED}]")

_MAX_BYTES = 2**27
_Model = sentencepiece_model_pb2.ModelProto
_Piece = _Model.SentencePiece
FIXED = {
    "<pad>": _Piece.CONTROL,
    "<s>": _Piece.CONTROL,
    "</s>": _Piece.CONTROL,
    "<unk>": _Piece.UNKNOWN,
    "<mask>": _Piece.CONTROL,
} | {f"<0x{byte:02X}>": _Piece.BYTE for byte in range(256)}
# A model of two tokenisers is its target's, with these two fields, of the numbers that SentencePiece leaves to others.
_SOURCE_FIELD, _PREFIX_FIELD = 200, 201
_DIRECTIONS_FIELD = 202  # of a multilingual model, in JSON


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _plain_normalizer() -> Any:
    """The default, NFKC, would rewrite ½, ² and …; and with no rule at all, TensorFlow Text logs a note on loading."""
    sentencepiece.set_min_log_level(2)
    return sentencepiece.SentencePieceNormalizer(
        norm_map=[(WORD_START, " ")], add_dummy_prefix=True, escape_whitespaces=True, remove_extra_whitespaces=True
    )


def plain_normalizer_spec() -> Any:
    return sentencepiece_model_pb2.NormalizerSpec.FromString(_plain_normalizer().serialized_normalizer_spec())


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field with a number of 16 to 2,047. A `BytesValue` is the same, with a tag of one byte."""
    tag = number << 3 | 2
    return bytes([tag & 0x7F | 0x80, tag >> 7]) + BytesValue(value=content).SerializeToString()[1:] if content else b""


class Vocabulary:
    """Encodes normalised text. What it has no piece for becomes bytes, and text never becomes a control id.

    That of a public model is `one_way`: over the same ids, sources have a tokeniser of their own, and perhaps a prefix.
    A multilingual one has `prefixes`, one for each direction, and encodes sources once it is turned `towards` one.
    If it `forces_target`, as M2M-100 does, a prefix's first piece is not the encoder's: the decoder starts with it.
    """

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._processor.get_piece_size()
        self.fingerprint = hashlib.sha256(model).hexdigest()
        fields = {x.field_number: x.data for x in UnknownFieldSet(_Model.FromString(model))}
        self.one_way = _SOURCE_FIELD in fields
        self.source_model: bytes = fields.get(_SOURCE_FIELD, model)
        self.prefix: Ids = np.frombuffer(fields.get(_PREFIX_FIELD, b""), "<i4").tolist()
        stored = json.loads(fields.get(_DIRECTIONS_FIELD, "{}"))
        self.prefixes: dict[Direction, Ids] = {(a, b): ids for a, b, ids in stored.get("prefixes", ())}
        self.forces_target: bool = stored.get("forces_target", False)
        if len(self.prefixes) == 1:
            (self.prefix,) = self.prefixes.values()
        self._source_processor = self._processor
        if self.one_way:
            self._source_processor = sentencepiece.SentencePieceProcessor(model_proto=self.source_model)

    @classmethod
    def of_two(cls, source: bytes, target: bytes, prefix: Ids) -> "Vocabulary":
        """From two SentencePiece models with the same pieces in the same order."""
        return cls(target + _field(_SOURCE_FIELD, source) + _field(_PREFIX_FIELD, np.array(prefix, "<i4").tobytes()))

    def with_prefixes(self, prefixes: Mapping[Direction, Ids], forces_target: bool = False) -> "Vocabulary":
        """The same pieces, for these directions alone."""
        model = _Model.FromString(self.model)
        model.DiscardUnknownFields()
        source = _field(_SOURCE_FIELD, self.source_model) if self.one_way else b""
        stored = {
            "prefixes": [[*direction, ids] for direction, ids in prefixes.items()],
            "forces_target": forces_target,
        }
        directions = _field(_DIRECTIONS_FIELD, json.dumps(stored).encode())
        return Vocabulary(model.SerializeToString(deterministic=True) + source + directions)

    def towards(self, direction: Direction) -> "Vocabulary":
        """Puts this direction's prefix before each source."""
        other = copy.copy(self)
        other.prefix = next((self.prefixes[x] for x in fitting(self.prefixes, *direction)), self.prefix)
        return other

    def with_tags(self, directions: Sequence[Direction]) -> "Vocabulary":
        """With one more piece for each target language, as the prefix of its directions. No text is cut into it."""
        model = _Model.FromString(self.model)
        targets = list(dict.fromkeys(target for _, target in directions))
        model.pieces.extend(_Piece(piece=f"<2:{target}>", type=_Piece.CONTROL) for target in targets)
        tagged = Vocabulary(model.SerializeToString(deterministic=True))
        return tagged.with_prefixes({x: [self.size + targets.index(x[1])] for x in directions})

    def has_pieces_of(self, other: "Vocabulary") -> bool:
        """Whether the two differ at most in their directions, so that the same weights serve both."""
        return self.with_prefixes({}).model == other.with_prefixes({}).model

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
                normalizer=_plain_normalizer(),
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

    def encode(
        self, lines: Sequence[str], source: bool = False, training: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """All ids end to end, with an EOS after each line, and the length of each line. Uses all cores.

        For `training`, a piece that search would force opens the target, and not the source.
        """
        processor = self._source_processor if source else self._processor
        encode = functools.partial(processor.encode, add_eos=True, return_type="numpy")
        # A list starts threads, which takes longer than a few lines do.
        encoded = encode(list(lines), num_threads=cores()) if len(lines) > 32 else list(map(encode, lines))
        forced = int(training and self.forces_target)
        prefix = np.array(self.prefix[forced:] if source else self.prefix[:forced], np.int32)
        if len(prefix):
            encoded = [np.concatenate([prefix, ids]) if len(ids) > 1 else ids for ids in encoded]  # blank stays blank
        return np.concatenate([np.zeros(0, np.int32), *encoded]), np.fromiter(map(len, encoded), np.int64, len(encoded))

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode([int(piece) for piece in ids])

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces[piece] for piece in ids]

    @functools.cached_property
    def _pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(self.size)))

    def ids(self, pieces: Iterable[str]) -> list[int]:
        return [self._processor.piece_to_id(piece) for piece in pieces]

    def known_pieces(self, source: bool) -> frozenset[str]:
        """Those that a source, or a target, is cut into."""
        processor = self._source_processor if source else self._processor
        known = self.pieces(index for index in range(self.size) if not processor.is_unused(index))
        if self.one_way and not source:  # T5 has ö but no Ö, and must learn to spell that in bytes
            known += [piece.upper() for piece in known if len(piece) == 1]
        return frozenset(known)

    def symbols(self) -> list[str]:
        """The pieces that it was given, and did not learn. A public model's are its own affair."""
        pieces = () if self.one_way else _Model.FromString(self.model).pieces
        return [x.piece for x in pieces if x.type == _Piece.USER_DEFINED]

    def starts_word(self) -> np.ndarray:
        """bool [V]. In a script without spaces, where a whole sentence would be one word, each piece is a word."""
        return np.array([bool(_STARTS_WORD.match(piece)) for piece in self.pieces(range(self.size))])


def normalise_any(text: str) -> str:
    """Any string as a line of a file would be read. A lone surrogate becomes `?`, and NUL a space."""
    valid = text[: reader.MAX_LINE_BYTES].encode(errors="replace")[: reader.MAX_LINE_BYTES].decode(errors="replace")
    return reader.normalise(valid.replace("\0", " "))


class Codec:
    """Lines to lists of ids of bounded length, and back, as translating needs them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def encode(self, lines: Sequence[str], limit: int, source: bool = True) -> tuple[list[Ids], list[int]]:
        """Normalised lines to at most `limit` ids each, of which the last is EOS; and which of the lines were cut."""
        flat, lengths = self._vocabulary.encode([line[: limit * LONGEST_PIECE] for line in lines], source)
        starts, kept = np.cumsum(lengths) - lengths, np.minimum(lengths, limit)
        flat[starts + kept - 1] = EOS
        ids = [flat[start:end].tolist() for start, end in zip(starts.tolist(), (starts + kept).tolist(), strict=True)]
        return ids, np.flatnonzero(lengths > limit).tolist()

    def decode(self, ids: Iterable[int]) -> str:
        """Normalising keeps a line break spelt in bytes from making two lines."""
        return normalise_any(self._vocabulary.decode(ids))


def adopt_sentencepiece(path: Path) -> Vocabulary:
    """Text is cut as that model cuts it. Our control and byte pieces go first, so its ids may shift."""
    model = _Model()
    try:
        model.ParseFromString(content := path.read_bytes() if path.stat().st_size <= _MAX_BYTES else b"")
        Vocabulary(content if model.pieces else b"?")
    except (DecodeError, RuntimeError):
        raise UserError(f"{path} is not a SentencePiece model; name the .model file that spm_train wrote") from None
    trainer = model.trainer_spec
    if trainer.treat_whitespace_as_suffix or not model.normalizer_spec.escape_whitespaces:
        raise UserError(f"{path} lacks the mark at the start of each word; train it without treat_whitespace_as_suffix")
    if trainer.model_type == trainer.WORD:
        raise UserError(f"{path} lacks pieces of words; train it with model_type bpe or unigram")
    if [(x.piece, x.type) for x in model.pieces[: len(FIXED)]] == list(FIXED.items()):
        return Vocabulary(content)
    text = (_Piece.NORMAL, _Piece.USER_DEFINED, _Piece.UNUSED)
    pieces = [_Piece(piece=piece, type=kind) for piece, kind in FIXED.items()]
    pieces += [_Piece(piece=x.piece, score=x.score, type=x.type) for x in model.pieces if x.type in text]
    pieces = [x for number, x in enumerate(pieces) if number < len(FIXED) or x.piece not in FIXED]
    if len(pieces) > MAX_PIECES:
        raise UserError(f"{path} has {len(pieces):,} pieces, above the limit of {MAX_PIECES:,}")
    del model.pieces[:]
    model.pieces.extend(pieces)
    trainer.pad_id, trainer.bos_id, trainer.eos_id, trainer.unk_id = PAD, BOS, EOS, UNKNOWN
    trainer.pad_piece, trainer.bos_piece, trainer.eos_piece, trainer.unk_piece = list(FIXED)[:4]
    trainer.byte_fallback, trainer.vocab_size = True, len(pieces)
    return Vocabulary(model.SerializeToString(deterministic=True))
