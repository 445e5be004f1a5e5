"""What each family of public models is, in our terms: its settings, its tokenisers, and the names of its weights.

The fields of each family are those of config.json, with the defaults of `transformers`.
"""

import abc
import base64
import dataclasses
import logging
import re
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import sentencepiece

from xendec_tf.core.errors import UserError
from xendec_tf.pretrained import codes
from xendec_tf.pretrained.folder import CONFIG, OWN_TOKENISER, ModelFolder
from xendec_tf.pretrained.vocabulary import BPE, TARGET_TAG, UNIGRAM, Piece, SentencePieceModel, SpecialRows, Tokenisers
from xendec_tf.text import languages

log = logging.getLogger(__name__)

_ACTIVATIONS = {"relu": "relu", "swish": "swish", "silu": "swish", "gelu": "gelu", "gelu_new": "gelu_tanh"}
# In the order of their rows, which follow those of vocab.json.
_M2M_LANGUAGES = (
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu hy "
    "id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru "
    "sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"
)


class Prefix(NamedTuple):
    pieces: list[str]  # that go before each source of a direction
    lack: str = ""  # if the model has yet to learn the direction, what it translates instead


def new_tag(language: str) -> str:
    return ">>" + re.sub(r"[^\w-]", "_", language) + "<<"


class ModelFamily(abc.ABC):
    tables: ClassVar[tuple[str, ...]]  # the names that the input table may be stored under

    @property
    @abc.abstractmethod
    def tied(self) -> bool:
        """Whether the output table is the input table."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """The fields of `Model`."""

    @abc.abstractmethod
    def tokenisers(self, folder: ModelFolder) -> Tokenisers: ...

    @abc.abstractmethod
    def prefix(self, folder: ModelFolder, theirs: Tokenisers, source_lang: str, target_lang: str, tag: str) -> Prefix:
        """A `tag` takes the place of the one that suits `target_lang`."""

    @abc.abstractmethod
    def names(self, stack: str, depth: int) -> Iterator[tuple[str, str]]:
        """Our name and theirs, of each projection, norm and table of relative positions in a stack."""

    @abc.abstractmethod
    def scales(self) -> tuple[float, float, float]:
        """The factors on the input table, the output table and the queries, with which our network computes as theirs.

        Ours multiplies embeddings by sqrt(width), and divides attention's scores by sqrt(head_width).
        """


def read_family(folder: ModelFolder) -> ModelFamily:
    kind = folder.read_json(CONFIG, dict[str, Any]).get("model_type")
    for name, family in (("marian", Marian), ("t5", T5), ("m2m_100", M2M100)):
        if kind == name:
            return folder.read_json(CONFIG, family)
    raise UserError(f"{folder.name} is a model of type {kind!r:.40}; only Marian, T5, M2M-100 and NLLB are read")


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise UserError(f"the model's activation {name!r:.40} is none of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def _read_sentencepiece(folder: ModelFolder, file: str, kind: int = UNIGRAM) -> Any:
    try:
        sentencepiece.SentencePieceProcessor(model_proto=folder.read(file) or b"?")
    except RuntimeError:
        raise folder.damaged(file, "it is no SentencePiece model") from None
    model = SentencePieceModel.FromString(folder.read(file))
    if model.trainer_spec.model_type != kind:
        raise UserError(f"{file} of {folder.name} is no {'BPE' if kind == BPE else 'unigram'} model, as it should be")
    return model


def _tag(folder: ModelFolder, theirs: Tokenisers, side: str, language: str, named: str = "") -> Prefix:
    """The model's own piece for the language, or else a new one."""
    if code := codes.choose_tag(folder.name, list(theirs.tags), language, named):
        return Prefix([theirs.tags[code]])
    return Prefix([new_tag(language)], f"{side} {codes.listed(list(theirs.tags))}, not {language}")


@dataclasses.dataclass(frozen=True)
class _TokenizerConfig:
    source_lang: str | None = None  # Marian's
    target_lang: str | None = None
    language_codes: str = "m2m100"  # M2M-100's
    legacy_behaviour: bool = False  # NLLB's


def _declared(folder: ModelFolder) -> _TokenizerConfig:
    file = "tokenizer_config.json"
    return folder.read_json(file, _TokenizerConfig) if folder.has(file) else _TokenizerConfig()


@dataclasses.dataclass(frozen=True)
class Marian(ModelFamily):
    vocab_size: int = 58101
    d_model: int = 1024
    encoder_layers: int = 12
    decoder_layers: int = 12
    encoder_ffn_dim: int = 4096
    decoder_ffn_dim: int = 4096
    encoder_attention_heads: int = 16
    decoder_attention_heads: int = 16
    activation_function: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.0
    scale_embedding: bool = False
    tie_word_embeddings: bool = True
    share_encoder_decoder_embeddings: bool = True
    pad_token_id: int = 58100
    decoder_start_token_id: int = 58100
    eos_token_id: int = 0

    tables = "model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"

    @property
    def tied(self) -> bool:
        return self.tie_word_embeddings

    def settings(self) -> dict[str, Any]:
        if not self.share_encoder_decoder_embeddings:
            raise UserError("this model has a vocabulary for each language; only a joint one can be converted")
        if (self.encoder_ffn_dim, self.encoder_attention_heads) != (self.decoder_ffn_dim, self.decoder_attention_heads):
            raise UserError(
                "this model's encoder and decoder differ in their heads or widths, so it cannot be converted"
            )
        return {
            "layers": self.encoder_layers,
            "decoder_layers": None if self.decoder_layers == self.encoder_layers else self.decoder_layers,
            "width": self.d_model,
            "ffn_width": self.encoder_ffn_dim,
            "heads": self.encoder_attention_heads,
            "tie_embeddings": self.tied and self.scale_embedding,
            "dropout": self.dropout,
            "attention_dropout": self.attention_dropout,
            "positions": "marian",
            "norm_epsilon": 1e-5,
            "activation": _activation(self.activation_function),
        }

    def scales(self) -> tuple[float, float, float]:
        return 1.0 if self.scale_embedding else self.d_model**-0.5, 1.0, 1.0

    def names(self, stack: str, depth: int) -> Iterator[tuple[str, str]]:
        parts = {"ffn/inner": "fc1", "ffn/outer": "fc2", "ffn/norm": "final_layer_norm"}
        for ours, theirs in (("self_attention", "self_attn"), ("cross_attention", "encoder_attn")):
            if stack == "decoder" or ours == "self_attention":
                parts |= {
                    f"{ours}/query": f"{theirs}.q_proj",
                    f"{ours}/key": f"{theirs}.k_proj",
                    f"{ours}/value": f"{theirs}.v_proj",
                    f"{ours}/out": f"{theirs}.out_proj",
                    f"{ours}/norm": f"{theirs}_layer_norm",
                }
        for n in range(depth):
            for ours, theirs in parts.items():
                yield f"{stack}/layer_{n}/{ours}", f"model.{stack}.layers.{n}.{theirs}"

    def tokenisers(self, folder: ModelFolder) -> Tokenisers:
        rows = folder.read_json("vocab.json", dict[str, int])
        source, target = (_read_side(folder, f"{side}.spm", rows) for side in ("source", "target"))
        tags = {piece.strip("<>"): piece for piece in rows if TARGET_TAG.fullmatch(piece)}
        return Tokenisers(source, target, rows, self.vocab_size, self._special(rows), tags)

    def _special(self, rows: dict[str, int]) -> SpecialRows:
        return SpecialRows(self.pad_token_id, self.decoder_start_token_id, self.eos_token_id, rows.get("<unk>", -1))

    def prefix(self, folder: ModelFolder, theirs: Tokenisers, source_lang: str, target_lang: str, tag: str) -> Prefix:
        """Only the target has a tag: the model tells the source's language by itself."""
        declared = _declared(folder)
        source_lack = _lack(folder, "from", source_lang, declared.source_lang)
        if theirs.tags:
            pieces, lack = _tag(folder, theirs, "into", target_lang, tag)
        else:
            lack = _lack(folder, "into", target_lang, declared.target_lang)
            pieces = [new_tag(target_lang)] if lack else []
        return Prefix(pieces, source_lack or lack)


def _read_side(folder: ModelFolder, file: str, rows: dict[str, int], kind: int = UNIGRAM) -> Any:
    """A sound vocab.json lacks a few rare pieces. Some lack a whole language's, and so translate into nonsense."""
    model = _read_sentencepiece(folder, file, kind)
    missing = sum(x.piece not in rows for x in model.pieces)
    if missing > len(model.pieces) / 4:
        raise UserError(
            f"vocab.json of {folder.name} lacks {missing:,} of the {len(model.pieces):,} pieces of {file}, so the "
            "model would write nonsense; choose another model"
        )
    return model


def _lack(folder: ModelFolder, side: str, asked: str, declared: str | None) -> str:
    """Where the tokeniser names a group of languages, or none, the model card's list decides."""
    known = codes.declared(declared) or folder.card("language")
    if not known:
        log.warning("%s does not list its languages; check that it translates %s %s", folder.name, side, asked)
    elif not any(codes.serves(code, asked) for code in known):
        return f"{side} {codes.listed(known)}, not {asked}"
    return ""


@dataclasses.dataclass(frozen=True)
class M2M100(Marian):
    """NLLB-200 too. Their weights are named as Marian's are."""

    vocab_size: int = 128112
    activation_function: str = "relu"
    attention_dropout: float = 0.1
    scale_embedding: bool = True
    pad_token_id: int = 1
    decoder_start_token_id: int = 2
    eos_token_id: int = 2

    def settings(self) -> dict[str, Any]:
        if self.pad_token_id != 1:
            raise UserError("this model's pad_token_id is not 1, so it does not count its positions as M2M-100 does")
        return super().settings() | {"positions": "m2m", "norm": "pre"}

    def names(self, stack: str, depth: int) -> Iterator[tuple[str, str]]:
        yield from super().names(stack, depth)
        yield f"{stack}/norm", f"model.{stack}.layer_norm"

    def tokenisers(self, folder: ModelFolder) -> Tokenisers:
        declared = _declared(folder)
        if declared.legacy_behaviour or declared.language_codes != "m2m100":
            setting = "legacy_behaviour" if declared.legacy_behaviour else "language_codes"
            raise UserError(f"{folder.name} marks languages in another way: see {setting} in tokenizer_config.json")
        if code := next(folder.path.glob(OWN_TOKENISER), None):  # SMaLL-100 puts the target's tag in the source
            raise UserError(f"{folder.name} marks languages in another way: see its {code.name}")
        if nllb := not folder.has("vocab.json"):
            model = _read_tokenizer(folder)
            rows = {piece.piece: row for row, piece in enumerate(model.pieces)}
            tags = {piece: piece for piece in rows if re.fullmatch(r"[a-z]{3}_[A-Z][a-z]{3}", piece)}
        else:
            rows = folder.read_json("vocab.json", dict[str, int])
            model = _read_side(folder, "sentencepiece.bpe.model", rows, BPE)
            tags = {code: f"__{code}__" for code in _M2M_LANGUAGES.split()}
            rows |= {piece: row for row, piece in enumerate(tags.values(), len(rows))}
        licence = "cc-by-nc-4.0" if nllb else ""
        return Tokenisers(model, model, rows, self.vocab_size, self._special(rows), tags, licence)

    def prefix(self, folder: ModelFolder, theirs: Tokenisers, source_lang: str, target_lang: str, tag: str) -> Prefix:
        """The piece that the decoder is made to start with, and then the one that the encoder reads first."""
        source, target = _tag(folder, theirs, "from", source_lang), _tag(folder, theirs, "into", target_lang, tag)
        return Prefix(target.pieces + source.pieces, source.lack or target.lack)


@dataclasses.dataclass(frozen=True)
class _Task:
    prefix: str = ""


@dataclasses.dataclass(frozen=True)
class T5(ModelFamily):
    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_layers: int = 6
    num_decoder_layers: int | None = None
    num_heads: int = 8
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    dropout_rate: float = 0.1
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool = True  # from transformers 5 on, this alone marks version 1.1's own output table
    pad_token_id: int = 0
    decoder_start_token_id: int | None = None
    eos_token_id: int = 1
    task_specific_params: dict[str, _Task] | None = None

    tables = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"

    @property
    def _gated(self) -> bool:
        return self.feed_forward_proj.startswith("gated-")

    @property
    def tied(self) -> bool:
        return self.tie_word_embeddings and self.scale_decoder_outputs

    def settings(self) -> dict[str, Any]:
        activation = "gelu_new" if self.feed_forward_proj == "gated-gelu" else self.feed_forward_proj
        return {
            "layers": self.num_layers,
            "decoder_layers": None if self.num_decoder_layers == self.num_layers else self.num_decoder_layers,
            "width": self.d_model,
            "ffn_width": self.d_ff,
            "heads": self.num_heads,
            "head_width": None if self.d_kv * self.num_heads == self.d_model else self.d_kv,
            "tie_embeddings": self.tied,
            "dropout": self.dropout_rate,
            "attention_dropout": self.dropout_rate,
            "positions": "relative",
            "relative_buckets": self.relative_attention_num_buckets,
            "relative_distance": self.relative_attention_max_distance,
            "norm": "pre",
            "rms_norm": True,
            "norm_epsilon": self.layer_norm_epsilon,
            "activation": _activation(activation.removeprefix("gated-")),
            "gated": self._gated,
        }

    def scales(self) -> tuple[float, float, float]:
        return self.d_model**-0.5, self.d_model**-0.5 if self.tied else 1.0, self.d_kv**0.5

    def names(self, stack: str, depth: int) -> Iterator[tuple[str, str]]:
        attentions = [("self_attention", "SelfAttention")]
        if stack == "decoder":
            attentions.append(("cross_attention", "EncDecAttention"))
        parts: dict[str, str] = {}
        for index, (ours, theirs) in enumerate(attentions):
            parts |= {f"{ours}/{name}": f"{index}.{theirs}.{name[0]}" for name in ("query", "key", "value", "out")}
            parts[f"{ours}/norm"] = f"{index}.layer_norm"
        ffn = {"inner": "wi_0", "gate": "wi_1", "outer": "wo"} if self._gated else {"inner": "wi", "outer": "wo"}
        parts |= {f"ffn/{ours}": f"{len(attentions)}.DenseReluDense.{theirs}" for ours, theirs in ffn.items()}
        parts["ffn/norm"] = f"{len(attentions)}.layer_norm"
        for n in range(depth):
            for ours, theirs in parts.items():
                yield f"{stack}/layer_{n}/{ours}", f"{stack}.block.{n}.layer.{theirs}"
        yield f"{stack}/relative", f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        yield f"{stack}/norm", f"{stack}.final_layer_norm"

    def tokenisers(self, folder: ModelFolder) -> Tokenisers:
        model = _read_sentencepiece(folder, "spiece.model") if folder.has("spiece.model") else _read_tokenizer(folder)
        rows = {piece.piece: row for row, piece in enumerate(model.pieces)}
        start = self.pad_token_id if self.decoder_start_token_id is None else self.decoder_start_token_id
        special = SpecialRows(self.pad_token_id, start, self.eos_token_id, rows.get("<unk>", -1))
        tags = {piece[2:-1]: piece for piece in rows if re.fullmatch(r"<2[a-z]{2,3}(_\w+)?>", piece)}  # as MADLAD-400's
        return Tokenisers(model, model, rows, self.vocab_size, special, tags)

    def prefix(self, folder: ModelFolder, theirs: Tokenisers, source_lang: str, target_lang: str, tag: str) -> Prefix:
        cut = sentencepiece.SentencePieceProcessor(model_proto=theirs.source.SerializeToString()).encode_as_pieces
        pairs = []
        for name, task in (self.task_specific_params or {}).items():
            if found := re.fullmatch(r"translation_(\w+)_to_(\w+)", name):
                pairs.append(f"{found[1]} to {found[2]}")
                if languages.compatible(found[1], source_lang, True) and languages.compatible(found[2], target_lang):
                    return Prefix(cut(task.prefix))
        if theirs.tags:
            chosen = _tag(folder, theirs, "into", target_lang, tag)
            return chosen if chosen.lack else Prefix(cut(chosen.pieces[0]))
        if pairs:
            wording = f"translate {codes.english_name(source_lang)} to {codes.english_name(target_lang)}:"
            return Prefix(cut(wording), f"{codes.listed(pairs)}, not {source_lang} to {target_lang}")
        log.warning("%s names no translation task, so no prefix is put before the source", folder.name)
        return Prefix([])


@dataclasses.dataclass(frozen=True)
class _Pieces:
    vocab: list[tuple[str, float]] | dict[str, int]  # a unigram model's with their scores, or BPE's with their rows


@dataclasses.dataclass(frozen=True)
class _Normalizer:
    precompiled_charsmap: str | None = None
    normalizers: tuple["_Normalizer", ...] = ()


@dataclasses.dataclass(frozen=True)
class _AddedToken:
    content: str
    id: int


@dataclasses.dataclass(frozen=True)
class _Tokenizer:
    model: _Pieces
    normalizer: _Normalizer | None = None
    added_tokens: tuple[_AddedToken, ...] = ()


def _read_tokenizer(folder: ModelFolder) -> Any:
    """From version 5 on, transformers saves a SentencePiece model only in a form of its own."""
    stored = folder.read_json("tokenizer.json", _Tokenizer)
    special = {token.content: token.id for token in stored.added_tokens}
    model, scored = SentencePieceModel(), stored.model.vocab
    if isinstance(scored, dict):  # BPE's pieces stand in the order of their merges
        model.trainer_spec.model_type, rows = BPE, scored | special
        if sorted(rows.values()) != list(range(len(rows))):
            raise folder.damaged("tokenizer.json", "its ids have gaps")
        scored = [(piece, -rows[piece]) for piece in sorted(rows, key=rows.__getitem__)]
    for piece, score in scored:
        kind = Piece.UNKNOWN if piece == "<unk>" else Piece.CONTROL if piece in special else Piece.NORMAL
        model.pieces.add(piece=piece, score=score, type=kind)
    try:
        for step in (stored.normalizer, *stored.normalizer.normalizers) if stored.normalizer else ():
            if step.precompiled_charsmap:
                model.normalizer_spec.precompiled_charsmap = base64.b64decode(step.precompiled_charsmap)
        sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    except (ValueError, RuntimeError) as error:
        raise folder.damaged("tokenizer.json", error) from None
    return model
