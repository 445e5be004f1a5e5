"""Requests that TF Serving replays on loading, so that the first real one is not slow.

They are PredictionLog messages. Their few fields are encoded here, since tensorflow-serving-api, which has the classes,
pins an older TensorFlow.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow as tf

_SENTENCES = ["A short sentence.", "Another one, with 2 more words."]


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    head, size = [number << 3 | 2], len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content


def write(folder: Path, signatures: Mapping[str, Sequence[str]]) -> None:
    """`signatures` gives the names of each one's inputs."""
    (folder / "assets.extra").mkdir()
    tensor = tf.make_tensor_proto(_SENTENCES).SerializeToString()
    with tf.io.TFRecordWriter(str(folder / "assets.extra" / "tf_serving_warmup_requests")) as writer:
        for signature, names in signatures.items():
            model_spec = _field(1, _field(3, signature.encode()))
            inputs = b"".join(_field(2, _field(1, name.encode()) + _field(2, tensor)) for name in names)
            writer.write(_field(6, _field(1, model_spec + inputs)))  # predict_log.request
