"""Gives an engine its work in batches of sentences of like length."""

import concurrent.futures
import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

Task = Callable[[], None]
_LEAST_BATCH = 256  # pieces

# A caller that shares the engine with others, as the server does, sets this to decide when each batch runs.
scheduler = contextvars.ContextVar[Callable[[list[Task]], None] | None]("scheduler", default=None)


def in_batches(
    ask: Callable[..., Any], inputs: Sequence[tuple], sizes: dict[int, int], budget: int, threads: int
) -> list[Any]:
    """The answer to each input, or None if it has no size. `ask` takes a list for each field of the inputs.

    A batch holds inputs of similar size, and is within the budget once padded.
    """
    schedule = scheduler.get()
    if not schedule:  # a small input is shared among the threads
        budget = min(budget, max(_LEAST_BATCH, 3 * sum(sizes.values()) // (2 * threads)))
    batches: list[list[int]] = []
    for index in sorted(sizes, key=lambda x: -sizes[x]):  # the longest go first, so that the threads end together
        if not batches or (len(batches[-1]) + 1) * sizes[batches[-1][0]] > budget:
            batches.append([])
        batches[-1].append(index)

    answers: list[Any] = [None] * len(inputs)

    def answer(batch: list[int]) -> None:
        fields = map(list, zip(*(inputs[index] for index in batch), strict=True))
        for index, found in zip(batch, ask(*fields), strict=True):
            answers[index] = found

    if schedule:
        schedule([functools.partial(answer, batch) for batch in batches])
    elif len(batches) == 1:  # not worth a thread
        answer(batches[0])
    else:
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            list(pool.map(answer, batches))
    return answers
