"""Maps a public model's tokenisers onto our vocabulary, which has its control and byte pieces first."""

import re
from typing import Any, NamedTuple

import numpy as np
from sentencepiece import sentencepiece_model_pb2

from xendec_tf.core.batch import BOS, EOS, PAD, UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.placeholders.stand_ins import NUMBER, SERIES, SPECIFIER, SYMBOLS
from xendec_tf.text.languages import Direction
from xendec_tf.text.vocabulary import FIXED, MAX_PIECES, WORD_START, Ids, Vocabulary, plain_normalizer_spec

SentencePieceModel = sentencepiece_model_pb2.ModelProto
Piece = SentencePieceModel.SentencePiece
UNIGRAM, BPE = sentencepiece_model_pb2.TrainerSpec.UNIGRAM, sentencepiece_model_pb2.TrainerSpec.BPE
TARGET_TAG = re.compile(r">>[\w-]+<<")  # Marian's, and in any family that of a language to be taught
# The pieces that stand-ins replace, the best first. A model has no cause to write these unless its source has them,
# as it has for "EUR" or "700", and a number that ends in 1 would be singular in some languages.
_ACRONYMS = r"[A-Z]{2}", r"[A-Z]{3,4}"
_NUMBERS = r"[1-9](?!00)[0-9][02-9]", r"[2-9][2-9]"


class SpecialRows(NamedTuple):
    pad: int
    start: int  # the decoder's first input
    eos: int
    unknown: int


class Tokenisers(NamedTuple):
    """A public model's own."""

    source: Any  # SentencePiece models
    target: Any
    rows: dict[str, int]  # each piece's row in the embedding table
    size: int  # the rows of that table; some may have no piece
    special: SpecialRows
    tags: dict[str, str]  # the piece for each language code, if it has such pieces
    licence: str = ""  # that all models with these tokenisers inherit


class Mapped(NamedTuple):
    vocabulary: Vocabulary
    rows: np.ndarray  # for each of our ids, the row of the public model's table that it starts from
    added: np.ndarray  # bool: the ids that the public model lacks, and so should not write before it is trained
    prefixes: dict[Direction, Ids]
    new_tags: list[str]


def map_vocabulary(theirs: Tokenisers, prefixes: dict[Direction, list[str]], protect: bool, spell: bool) -> Mapped:
    """Each row keeps its piece. One that is added starts from the row of `<unk>`, which the model read in its place.

    With `spell`, a source's character that has no row is spelt in bytes, so that it can be copied or learnt.
    """
    if theirs.size > MAX_PIECES or not all(0 <= x < theirs.size for x in (*theirs.special, *theirs.rows.values())):
        raise UserError(f"the model's tokeniser does not fit its table of {theirs.size:,} rows; are they of one model?")
    source = _text_pieces(theirs.source)
    target = _text_pieces(theirs.target)
    rows, controls = _rows(theirs)
    rows |= {piece: None for piece in source | target if piece not in rows}  # transformers reads these as <unk>
    if spell:
        source = {piece: x for piece, x in source.items() if piece in theirs.rows}
    bpe = theirs.source.trainer_spec.model_type == BPE
    stand_ins = _stand_ins(source, target, theirs.rows, bpe) if protect else {}
    rows |= {piece: None for piece in stand_ins if piece not in rows}
    new_tags = sorted({x for prefix in prefixes.values() for x in prefix if TARGET_TAG.fullmatch(x) and x not in rows})
    rows |= dict.fromkeys(new_tags)
    controls.update(new_tags)

    def tokeniser(own: dict[str, Any], normalizer: Any, byte_fallback: bool) -> bytes:
        """It has every piece, so that the ids agree, but cuts text only into its own."""
        spec = {"pad_id": PAD, "bos_id": BOS, "eos_id": EOS, "unk_id": UNKNOWN, "unk_surface": ""}
        model = SentencePieceModel(trainer_spec=spec | {"byte_fallback": byte_fallback}, normalizer_spec=normalizer)
        unused = {"type": Piece.UNUSED}
        if bpe:  # which merges into unused pieces too, so those must come last
            model.trainer_spec.model_type, unused["score"] = BPE, -MAX_PIECES
        for piece in rows:
            if piece in stand_ins:
                model.pieces.add(piece=stand_ins[piece], score=-1)
            elif piece in own:
                model.pieces.append(own[piece])
            elif piece in FIXED and (byte_fallback or FIXED[piece] != Piece.BYTE):
                model.pieces.add(piece=piece, type=FIXED[piece])
            else:
                model.pieces.add(piece=piece, **({"type": Piece.CONTROL} if piece in controls else unused))
        return model.SerializeToString(deterministic=True)

    ids = {piece: index for index, piece in enumerate(rows)}
    prefix_ids = {direction: [ids.get(piece, UNKNOWN) for piece in prefix] for direction, prefix in prefixes.items()}
    # A target is always spelt exactly. A source is read as the model knows it: by NFKC, and unprotected with <unk>.
    vocabulary = Vocabulary.of_two(
        source=tokeniser(source, theirs.source.normalizer_spec, spell or theirs.source.trainer_spec.byte_fallback),
        target=tokeniser(target, plain_normalizer_spec(), byte_fallback=True),
        prefix=next(iter(prefix_ids.values())),
    )
    taken = np.array([theirs.special.unknown if row is None else row for row in rows.values()])
    taken[BOS] = theirs.special.start
    return Mapped(vocabulary, taken, np.array([row is None for row in rows.values()]), prefix_ids, new_tags)


def _text_pieces(model: Any) -> dict[str, Any]:
    return {x.piece: x for x in model.pieces if x.type in (Piece.NORMAL, Piece.USER_DEFINED) and x.piece not in FIXED}


def _rows(theirs: Tokenisers) -> tuple[dict[str, int | None], set[str]]:
    """Our fixed pieces and then their others, each with its row if it has one; and those that stand for no text."""
    rows = {piece: theirs.rows.get(piece) if kind == Piece.BYTE else None for piece, kind in FIXED.items()}
    rows |= {"<pad>": theirs.special.pad, "</s>": theirs.special.eos, "<unk>": theirs.special.unknown}
    controls = {x.piece for x in theirs.target.pieces if x.type == Piece.CONTROL} | {*theirs.tags.values()}
    names = {row: piece for piece, row in theirs.rows.items() if piece and piece not in FIXED}
    for row in sorted(set(range(theirs.size)) - set(rows.values())):
        piece = names.get(row, f"<row_{row}>")
        rows[piece] = row
        if row not in names:
            controls.add(piece)
    return rows, controls


def _stand_ins(source: dict[str, Any], target: dict[str, Any], rows: dict[str, int], bpe: bool) -> dict[str, str]:
    """For each piece that hands its row over to a stand-in, that stand-in's piece.

    The model copies an acronym or a number, and fits the sentence round it, so it does the same for the stand-in before
    any training. The rarest are taken, each in both its forms: at the start of a word, and inside one. Text that had
    them is then spelt in shorter pieces. Where none is left, the stand-in's own piece is added.
    """
    shared = source.keys() & target.keys() & rows.keys()
    # BPE reaches HIV only by way of HI, so there the best donor is a part of the fewest pieces.
    longer = " ".join(filter(re.compile(r"[A-Z\d]{2}").search, shared)) if bpe else ""

    def rank(piece: str) -> tuple[int, float, str]:
        return longer.count(piece), source[WORD_START + piece].score + target[WORD_START + piece].score, piece

    def rarest(patterns: tuple[str, ...]) -> list[str]:
        both_forms = [piece for piece in shared if WORD_START + piece in shared]
        return [x for pattern in patterns for x in sorted(filter(re.compile(pattern).fullmatch, both_forms), key=rank)]

    numbers = rarest(_NUMBERS + _ACRONYMS)
    acronyms = rarest(_ACRONYMS + _NUMBERS)
    renamed: dict[str, str] = {}
    for index in sorted(range(len(SYMBOLS)), key=lambda index: index % SERIES):  # the first of a series is used most
        symbol = SYMBOLS[index]
        donors = numbers if index // SERIES in (SPECIFIER, NUMBER) else acronyms  # or %d lines would be %d-lines
        donor = next((piece for piece in donors if piece not in renamed), symbol)
        renamed |= {donor: symbol, WORD_START + donor: WORD_START + symbol}
    return renamed
