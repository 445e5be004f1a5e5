"""Makes each worker's micro-batches, one update ahead."""

import concurrent.futures
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

from xendec_tf.core.batch import Batch
from xendec_tf.data.stream import Cursor, Stream
from xendec_tf.objectives.base import Objective
from xendec_tf.training.budget import Budget


class Work(NamedTuple):
    """This worker's part of an update."""

    rounds: list[list[Batch]]  # in each, a micro-batch for each local replica
    counts: dict[str, int]  # the tokens that each loss counts, over all workers
    end: Cursor
    padding: Mapping[str, float] = {}  # the share of each loss's positions


def feed(
    stream: Stream, start: Cursor, budget: Budget, objective: Objective, replicas: int, local: Sequence[int]
) -> Generator[Work, None, None]:
    """Endless work for the replicas numbered `local`."""

    def make(cursor: Cursor) -> Work:
        plan = stream.plan(cursor, budget.rows)
        rounds = [
            [stream.batch(plan, turn * replicas + replica, budget.micro_batch_rows) for replica in local]
            for turn in range(budget.accumulation(replicas))
        ]
        counts = {name: int(n) for name, n in objective.token_counts(plan.lengths).items()}
        padding = {name: 1 - int(n) / budget.tokens for name, n in objective.real_tokens(plan.lengths).items()}
        return Work(rounds, counts, plan.end, padding)

    with concurrent.futures.ThreadPoolExecutor(1) as maker:
        coming = maker.submit(make, start)
        while True:
            work = coming.result()
            coming = maker.submit(make, work.end)
            yield work
