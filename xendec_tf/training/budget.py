"""From the token budget of each loss to rows, micro-batches and accumulation."""

import dataclasses

from xendec_tf.data.batching import Batching
from xendec_tf.objectives.base import Objective


def _ceiling(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclasses.dataclass(frozen=True)
class Budget:
    """One update, over all replicas. It does not depend on their number, and so neither does the update."""

    row_length: int
    rows: int
    micro_batches: int
    micro_batch_rows: int

    @classmethod
    def of(cls, batching: Batching, objective: Objective) -> "Budget":
        rows = _ceiling(batching.tokens_per_update * objective.budget_factor, batching.row_length)
        micro_batches = _ceiling(rows, max(1, batching.micro_batch_tokens // batching.row_length))
        return cls(batching.row_length, rows, micro_batches, _ceiling(rows, micro_batches))

    @property
    def tokens(self) -> int:
        """Target positions for each loss, padding included."""
        return self.rows * self.row_length

    def accumulation(self, replicas: int) -> int:
        """Micro-batches a replica. Where they do not divide, the last round has some that are all padding."""
        return _ceiling(self.micro_batches, replicas)
