"""F2-XEnDec machine translation on TensorFlow."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xendec_tf.errors import UserError
    from xendec_tf.translator import Translator

__version__ = "0.1.0"
__all__ = ["Translator", "UserError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for TensorFlow.
    if name == "Translator":
        from xendec_tf.translator import Translator

        return Translator
    if name == "UserError":
        from xendec_tf.errors import UserError

        return UserError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
