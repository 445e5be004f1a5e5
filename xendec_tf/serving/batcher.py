"""Shares the cores among requests: short ones are translated together, and long ones take turns."""

import asyncio
import concurrent.futures
import contextvars
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from xendec_tf.inference import batching
from xendec_tf.serving import jobs
from xendec_tf.serving.jobs import BATCH_CHARACTERS, Answer, Job

LINGER_SECONDS = 0.01


class _Waiting(NamedTuple):
    job: Job
    answers: asyncio.Future[list[Answer]]


class Batcher:
    """A free worker starts at once, so a lone request never waits. What arrives while all are busy is the next batch.

    Clients that have just been answered tend to ask again. So a worker that has finished a batch lingers for a moment,
    until its share of the clients is waiting. Else it would start on the first of them alone.

    All state belongs to the event loop's thread.
    """

    def __init__(self, workers: int) -> None:
        self._threads = concurrent.futures.ThreadPoolExecutor(workers)
        self._workers = workers
        self._waiting: list[_Waiting] = []
        self._running: list[int] = []  # the number of jobs in each batch
        self._share = 1  # the jobs that must be waiting for a batch to start
        self._linger: asyncio.TimerHandle | None = None

    async def translate(self, job: Job) -> list[Answer]:
        answers = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(job, answers))
        self._start()
        return await answers

    def _start(self) -> None:
        while len(self._running) < self._workers and len(self._waiting) >= self._share:
            batch = self._next_batch()
            self._running.append(len(batch))
            self._threads.submit(self._work, batch, asyncio.get_running_loop())

    def _stop_lingering(self) -> None:
        self._share = 1
        self._start()

    def _next_batch(self) -> list[_Waiting]:
        """Of one translator, whose other jobs then go to the back. So the directions take turns."""
        translator = self._waiting[0].job.translator
        own = [x for x in self._waiting if x.job.translator is translator]
        count = sum(total <= BATCH_CHARACTERS for total in itertools.accumulate(x.job.size for x in own))
        self._waiting = [x for x in self._waiting if x.job.translator is not translator] + own[count:]
        return own[:count]

    def _work(self, batch: list[_Waiting], loop: asyncio.AbstractEventLoop) -> None:
        for job, _ in batch:
            if job.abandoned.is_set():
                job.texts = []
        loop.call_soon_threadsafe(self._finish, batch, _outcomes([job for job, _ in batch]))

    def _finish(self, batch: list[_Waiting], outcomes: list[list[Answer] | Exception]) -> None:
        for (_, answers), outcome in zip(batch, outcomes, strict=True):
            if answers.cancelled():
                continue
            if isinstance(outcome, Exception):
                answers.set_exception(outcome)
            else:
                answers.set_result(outcome)
        self._share = max((sum(self._running) + len(self._waiting)) // self._workers, 1)
        self._running.remove(len(batch))
        if self._linger:
            self._linger.cancel()
        self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._stop_lingering)
        self._start()


def _outcomes(batch: list[Job]) -> list[list[Answer] | Exception]:
    """If a batch fails, each job is tried alone, so that one request cannot fail another."""
    try:
        return [*jobs.translate(batch)]
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [outcome for job in batch for outcome in _outcomes([job])]


class Turns:
    """Each job has a thread of its own, in which the translator cuts it into the engine's batches, as for any caller.

    Those queue for the workers. A job has no more of them queued than there are workers, so the jobs take turns.
    """

    def __init__(self, workers: int, most_jobs: int) -> None:
        self._workers = workers
        self._job_threads = concurrent.futures.ThreadPoolExecutor(most_jobs)
        self._batch_threads = concurrent.futures.ThreadPoolExecutor(workers)

    async def translate(self, job: Job) -> list[Answer]:
        return (await asyncio.wrap_future(self.start(job, jobs.translate, [job])))[0]

    def start(self, job: Job, work: Callable[..., Any], *arguments: Any) -> concurrent.futures.Future[Any]:
        context = contextvars.copy_context()
        context.run(batching.scheduler.set, functools.partial(self._schedule, job))
        return self._job_threads.submit(context.run, work, *arguments)

    def _schedule(self, job: Job, batches: list[batching.Task]) -> None:
        def turn(batch: batching.Task) -> None:
            if job.abandoned.is_set():
                raise jobs.AbandonedError
            batch()

        queued: set[concurrent.futures.Future[None]] = set()
        for batch in batches:
            if len(queued) == self._workers:
                queued.remove(done := next(concurrent.futures.as_completed(queued)))
                done.result()
            queued.add(self._batch_threads.submit(turn, batch))
        for future in queued:
            future.result()
