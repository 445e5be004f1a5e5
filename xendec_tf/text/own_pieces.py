"""Takes over a SentencePiece model that a user trained."""

from pathlib import Path

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from xendec_tf.core.batch import BOS, EOS, PAD, UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.text.vocabulary import MAX_PIECES, Vocabulary

_MAX_BYTES = 2**27
_Model = sentencepiece_model_pb2.ModelProto
_Piece = _Model.SentencePiece
_FIXED = {
    "<pad>": _Piece.CONTROL,
    "<s>": _Piece.CONTROL,
    "</s>": _Piece.CONTROL,
    "<unk>": _Piece.UNKNOWN,
    "<mask>": _Piece.CONTROL,
} | {f"<0x{byte:02X}>": _Piece.BYTE for byte in range(256)}


def adopt(path: Path) -> Vocabulary:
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
    if [(x.piece, x.type) for x in model.pieces[: len(_FIXED)]] == list(_FIXED.items()):
        return Vocabulary(content)
    text = (_Piece.NORMAL, _Piece.USER_DEFINED, _Piece.UNUSED)
    pieces = [_Piece(piece=piece, type=kind) for piece, kind in _FIXED.items()]
    pieces += [_Piece(piece=x.piece, score=x.score, type=x.type) for x in model.pieces if x.type in text]
    pieces = [x for number, x in enumerate(pieces) if number < len(_FIXED) or x.piece not in _FIXED]
    if len(pieces) > MAX_PIECES:
        raise UserError(f"{path} has {len(pieces):,} pieces, above the limit of {MAX_PIECES:,}")
    del model.pieces[:]
    model.pieces.extend(pieces)
    trainer.pad_id, trainer.bos_id, trainer.eos_id, trainer.unk_id = PAD, BOS, EOS, UNKNOWN
    trainer.pad_piece, trainer.bos_piece, trainer.eos_piece, trainer.unk_piece = list(_FIXED)[:4]
    trainer.byte_fallback, trainer.vocab_size = True, len(pieces)
    return Vocabulary(model.SerializeToString(deterministic=True))
