"""The shape of the network, and the conditions of one pass through it."""

import dataclasses

import tensorflow as tf

from xendec_tf.core import errors
from xendec_tf.core.randomness import Key


@dataclasses.dataclass(frozen=True)
class Model:
    layers: int = 6
    width: int = 512
    ffn_width: int = 2048
    heads: int = 8
    tie_embeddings: bool = True
    dropout: float = 0.1
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        errors.require_positive(self, "layers", "ffn_width", "heads")
        errors.require(self, "width", self.width >= 4 and self.width % 2 == 0, "even and at least 4")
        errors.require(self, "heads", self.width % self.heads == 0, f"a divisor of Model.width ({self.width})")
        errors.require_below_one(self, "dropout", "label_smoothing")

    @property
    def depths(self) -> tuple[int, int]:
        """The encoder's and the decoder's number of layers."""
        return self.layers, self.layers

    def shape(self) -> dict[str, int]:
        """The settings that stored weights depend on."""
        return {name: getattr(self, name) for name in ("layers", "width", "ffn_width", "heads", "tie_embeddings")}


@dataclasses.dataclass(frozen=True)
class Mode:
    """With a key, a pass trains: dropout is on, shapes are static, and element-wise work is fused by XLA.

    Without one it uses plain ops on any shape, which is what TF Serving can run.
    """

    dtype: tf.DType = tf.float32
    key: Key | None = None

    def __truediv__(self, name: str) -> "Mode":
        return self if self.key is None else Mode(self.dtype, self.key / name)


INFERENCE = Mode()
