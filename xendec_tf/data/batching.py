"""How to batch a corpus."""

import dataclasses

from xendec_tf.core import errors
from xendec_tf.data.settings import MAX_ROW_LENGTH


@dataclasses.dataclass(frozen=True)
class Batching:
    tokens_per_update: int = 4096
    micro_batch_tokens: int = 4096
    row_length: int = 256
    mono_ratio: float | None = None
    add_backtranslated: bool = False
    backtranslated_ratio: float | None = None
    reverse_share: float = 0.0

    def __post_init__(self) -> None:
        errors.require_positive(self, "tokens_per_update", "micro_batch_tokens")
        errors.require(self, "row_length", 2 <= self.row_length <= MAX_ROW_LENGTH, f"2 to {MAX_ROW_LENGTH}")
        errors.require(self, "mono_ratio", 0 <= (self.mono_ratio or 0) <= 10, "0 to 10, or None for all")
        ratio = self.backtranslated_ratio
        errors.require(self, "backtranslated_ratio", ratio is None or ratio > 0, "above 0, or None for as they come")
        errors.require_below_one(self, "reverse_share")

    def order(self) -> dict[str, float | None]:
        """The settings that decide which row a cursor points at."""
        names = "row_length", "mono_ratio", "backtranslated_ratio", "reverse_share"
        return {name: getattr(self, name) for name in names}
