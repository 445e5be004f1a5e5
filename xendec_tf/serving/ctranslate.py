"""The same weights as a CTranslate2 model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xendec_tf.core.batch import BOS, EOS, UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.inference import ctranslate_engine
from xendec_tf.layers.config import Model
from xendec_tf.layers.positions import RELATIVE
from xendec_tf.layers.transformer import Transformer
from xendec_tf.serving import shortlist
from xendec_tf.storage.run_folder import Run

# A part of CTranslate2's layer: the stored parts that it holds, end to end.
_ENCODER_LAYER = {
    "self_attention.linear.0": ["self_attention/query", "self_attention/key", "self_attention/value"],
    "self_attention.linear.1": ["self_attention/out"],
    "self_attention.layer_norm": ["self_attention/norm"],
    "ffn.linear_0": ["ffn/inner"],
    "ffn.linear_0_noact": ["ffn/gate"],
    "ffn.linear_1": ["ffn/outer"],
    "ffn.layer_norm": ["ffn/norm"],
}
_DECODER_LAYER = _ENCODER_LAYER | {
    "attention.linear.0": ["cross_attention/query"],
    "attention.linear.1": ["cross_attention/key", "cross_attention/value"],
    "attention.linear.2": ["cross_attention/out"],
    "attention.layer_norm": ["cross_attention/norm"],
}
_ACTIVATIONS = {"relu": "RELU", "swish": "SWISH", "gelu": "GELU", "gelu_tanh": "GELUTanh"}
_TABLES = {
    "encoder.embeddings.0.weight": "tables/source",
    "decoder.embeddings.weight": "tables/target",
    "decoder.projection.weight": "tables/logits",
}


def write(run: Run, networks: Sequence[Transformer], folder: Path, quantization: str) -> None:
    (network,) = networks
    model = run.model
    specs = ctranslate_engine.require_library().specs
    spec = specs.TransformerSpec.from_config(
        model.depths,
        model.heads,
        pre_norm=model.norm == "pre",
        activation=specs.Activation[_ACTIVATIONS[model.activation]],
        relative_attention_bias=model.positions == RELATIVE,
        ffn_glu=model.gated,
        rms_norm=model.rms_norm,
    )
    weights = network.named_weights()
    places = dict(_places(model))
    placed = {name for names in places.values() for name in names}
    if strange := placed ^ {name for name in weights if "/positions/" not in name}:
        raise UserError(f"this network is not CTranslate2's Transformer (see {min(strange)}); export a SavedModel")
    for place, names in places.items():
        parts = [weights[name].numpy().T if name.endswith("kernel") else weights[name].numpy() for name in names]
        _set(spec, place, np.ascontiguousarray(np.concatenate(parts)))
    positions = np.arange(ctranslate_engine.positions(run.decoding), dtype=np.int32)
    for theirs, ours in ((spec.encoder, network.encoder), (spec.decoder, network.decoder)):
        if ours.entry.encoding:
            theirs.position_encodings.encodings = ours.entry.encoding(positions).numpy()
        for layer in theirs.layer:
            if ours.relative:
                layer.self_attention.relative_attention_max_distance = np.int32(model.relative_distance)
            if model.head_width:
                for attention in filter(None, (layer.self_attention, getattr(layer, "attention", None))):
                    attention.queries_scale = model.head_width**-0.5

    pieces = run.vocabulary.pieces(range(run.vocabulary.size))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.bos_token = spec.config.decoder_start_token = pieces[BOS]
    spec.config.eos_token = pieces[EOS]
    spec.config.unk_token = pieces[UNKNOWN]
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = model.norm_epsilon
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(folder))
    if run.decoding.quick and run.vocabulary.one_way and quantization == "int8":  # float32 is to answer as the run does
        shortlist.write(run, weights[places["decoder.projection.weight"][0]].numpy(), folder)


def _places(model: Model) -> Iterator[tuple[str, list[str]]]:
    """Each array of CTranslate2's spec, and the names of the weights that fill it."""
    yield from ((place, ["tables/shared" if model.tie_embeddings else name]) for place, name in _TABLES.items())
    yield "decoder.projection.bias", ["tables/bias"]
    linear = {"weight": "kernel", "bias": "bias"}
    norm = {"gamma": "gamma"} if model.rms_norm else {"gamma": "gamma", "beta": "beta"}
    for stack, layer, depth in zip(("encoder", "decoder"), (_ENCODER_LAYER, _DECODER_LAYER), model.depths, strict=True):
        if model.norm == "pre":
            yield from ((f"{stack}.layer_norm.{name}", [f"{stack}/norm/{name}"]) for name in norm)
        for index in range(depth):
            if model.positions == RELATIVE:
                yield f"{stack}.layer.{index}.self_attention.relative_attention_bias", [f"{stack}/relative/table"]
            for place, parts in layer.items():
                if model.gated or parts != ["ffn/gate"]:
                    for theirs, ours in (norm if place.endswith("norm") else linear).items():
                        names = [f"{stack}/layer_{index}/{part}/{ours}" for part in parts]
                        yield f"{stack}.layer.{index}.{place}.{theirs}", names


def _set(spec: Any, place: str, array: np.ndarray) -> None:
    *path, last = place.split(".")
    for step in path:
        spec = spec[int(step)] if step.isdecimal() else getattr(spec, step)
    setattr(spec, last, array)
