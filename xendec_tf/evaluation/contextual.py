"""YiSi-1 with the vectors of a text encoder, such as BERT, in ONNX format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xendec_tf.core.errors import UserError
from xendec_tf.evaluation.yisi import unit, yisi

_MAX_TOKENS = 512


def with_encoder(hypotheses: Sequence[str], references: Sequence[str], folder: Path) -> list[float]:
    """The tokens are the encoder's own pieces. `folder` holds tokenizer.json, and model.onnx or onnx/model.onnx."""
    try:
        import onnxruntime
        import tokenizers
    except ImportError:
        raise UserError("contextual vectors need the contextual extra: pip install onnxruntime tokenizers") from None
    model = next((x for x in (folder / "model.onnx", folder / "onnx" / "model.onnx") if x.is_file()), None)
    if model is None or not (folder / "tokenizer.json").is_file():
        raise UserError(f"{folder} must hold tokenizer.json, and model.onnx or onnx/model.onnx")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    except Exception as error:  # both libraries raise nothing more specific
        raise UserError(f"cannot load the encoder in {folder}: {str(error).splitlines()[0]}") from None
    if "last_hidden_state" not in [output.name for output in session.get_outputs()]:
        raise UserError(f"{model} has no output last_hidden_state; export the model for feature extraction")
    limit = tokenizers.Truncation(_MAX_TOKENS)
    encoded = [tokenizer.encode_batch(list(side), padding=None, truncation=limit) for side in (hypotheses, references)]
    frame = tokenizer.encode("", padding=None).ids  # such as [CLS] and [SEP]

    def vectors(text: tokenizers.Encoding) -> np.ndarray:
        given = {"input_ids": text.ids, "attention_mask": text.attention_mask, "token_type_ids": text.type_ids}
        feed = {x.name: np.array([given[x.name]], np.int64) for x in session.get_inputs()}
        return unit(session.run(["last_hidden_state"], feed)[0][0][~np.isin(text.ids, frame)])

    tokens = [[[str(x) for x in text.ids if x not in frame] for text in side] for side in encoded]
    return yisi(tokens[0], tokens[1], lambda line: vectors(encoded[1][line]) @ vectors(encoded[0][line]).T)
