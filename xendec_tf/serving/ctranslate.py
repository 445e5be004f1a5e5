"""The same weights as a CTranslate2 model."""

from pathlib import Path
from typing import Any

import numpy as np

from xendec_tf.core.batch import BOS, EOS, UNKNOWN
from xendec_tf.core.errors import UserError
from xendec_tf.layers.attention import Attention
from xendec_tf.layers.basic import AddAndNorm, Projection
from xendec_tf.layers.blocks import DecoderBlock, EncoderBlock
from xendec_tf.layers.kernels import NORM_EPSILON
from xendec_tf.layers.stacks import sinusoids
from xendec_tf.layers.transformer import Transformer
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import vocabulary as vocabularies


def require_library() -> Any:
    try:
        import ctranslate2
    except ImportError:
        raise UserError("this format needs the ctranslate2 extra: pip install ctranslate2") from None
    return ctranslate2


def write(run: Run, network: Transformer, folder: Path, quantization: str) -> None:
    model = run.model
    spec = require_library().specs.TransformerSpec.from_config(model.layers, model.heads, pre_norm=False)
    longest = max(run.decoding.max_length, run.decoding.longest_output)
    for stack, own in ((spec.encoder, network.encoder), (spec.decoder, network.decoder)):
        stack.position_encodings.encodings = sinusoids(np.arange(longest + 1), model.width).numpy()
        for layer, block in zip(stack.layer, own.blocks, strict=True):
            _block(layer, block)
    spec.encoder.embeddings[0].weight = network.source_table.numpy()
    spec.decoder.embeddings.weight = network.target_table.numpy()
    spec.decoder.projection.weight = network.output_table.numpy()
    spec.decoder.projection.bias = network.output_bias.numpy()

    pieces = run.vocabulary.pieces(range(run.vocabulary.size))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.bos_token = spec.config.decoder_start_token = pieces[BOS]
    spec.config.eos_token, spec.config.unk_token = pieces[EOS], pieces[UNKNOWN]
    spec.config.add_source_eos, spec.config.layer_norm_epsilon = True, NORM_EPSILON
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(folder))
    (folder / vocabularies.FILE_NAME).write_bytes(run.vocabulary.model)


def _block(spec: Any, block: EncoderBlock | DecoderBlock) -> None:
    own = block.self_attention
    _attention(spec.self_attention, own, [(own.query, own.key, own.value)])
    if isinstance(block, DecoderBlock):
        cross = block.cross_attention
        _attention(spec.attention, cross, [(cross.query,), (cross.key, cross.value)])
    _linear(spec.ffn.linear_0, block.ffn.inner)
    _linear(spec.ffn.linear_1, block.ffn.outer)
    _norm(spec.ffn.layer_norm, block.ffn.norm)


def _attention(spec: Any, attention: Attention, fused: list[tuple[Projection, ...]]) -> None:
    for linear, projections in zip(spec.linear, [*fused, (attention.out,)], strict=True):
        _linear(linear, *projections)
    _norm(spec.layer_norm, attention.norm)


def _linear(spec: Any, *projections: Projection) -> None:
    spec.weight = np.ascontiguousarray(np.concatenate([x.kernel.numpy().T for x in projections]))
    spec.bias = np.concatenate([x.bias.numpy() for x in projections])


def _norm(spec: Any, norm: AddAndNorm) -> None:
    spec.gamma, spec.beta = norm.gamma.numpy(), norm.beta.numpy()
