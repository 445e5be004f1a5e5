"""Keeps `<pad>` out of a Marian model's softmax.

Marian has no such piece. transformers adds it for the decoder to start from, with a logit of 0, which can be among the
highest. Our `<s>` is a copy of it. Both get the bias NEVER as weights are loaded, which mends earlier folders too.
"""

import mmap
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xendec_tf.core.batch import BOS, NEVER, PAD
from xendec_tf.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import tensorflow as tf


def mute(bias: "tf.Variable") -> None:
    values = bias.numpy()
    values[[PAD, BOS]] = NEVER
    bias.assign(values)


def mute_in_saved_model(weights: Sequence["tf.Variable"]) -> None:
    """Of Marian or T5. An export does not name its family, but only T5 has relative positions."""
    if not any("relative/" in weight.name for weight in weights):
        for weight in weights:
            if "tables/bias" in weight.name:
                mute(weight)


def muted_ctranslate_files(folder: Path, vocabulary: Vocabulary) -> dict[str, bytes] | None:
    """The files to load in place of a CTranslate2 export, if it needs muting. A loaded model cannot be changed."""
    if not vocabulary.one_way or vocabulary.forces_target:
        return None
    # A weight's name, its rank and length, the code of float32, and its size in bytes; the values follow.
    header = b"decoder/projection/bias\0" + struct.pack("<BIBI", 1, vocabulary.size, 0, 4 * vocabulary.size)
    muted = struct.pack("<2f", NEVER, NEVER)
    with (folder / "model.bin").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as model:
        if model.find(b"relative_attention_bias\0") >= 0 or (start := model.find(header)) < 0:
            return None
        place = slice(start + len(header), start + len(header) + len(muted))
        if model[place] == muted:
            return None
        model[place] = muted
        return {"model.bin": model[:]} | {path.name: path.read_bytes() for path in folder.glob("*.json")}
