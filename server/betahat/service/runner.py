"""Runs jobs: it queues their work for the workers, times them, and stops them."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from betahat import logs
from betahat.errors import Refusal
from betahat.jobs.messages import T, Task, Work
from betahat.jobs.pool import open_pool
from betahat.jobs.shared_frame import SharedFrame
from betahat.service.job import Job
from betahat.service.metrics import Metrics
from betahat.service.settings import Settings

_REMEMBERED_FAILURES = 1000
CANCELLED = Refusal("JOB_CANCELLED", "the fit was cancelled; nothing was stored", "CANCELLED")
_SHUT_DOWN = Refusal("SHUTTING_DOWN", "the server is shutting down; nothing was stored", "UNAVAILABLE")

# All that a job does. Only its time in a worker can be cut short.
Steps = Callable[[Job], Awaitable[None]]


@dataclasses.dataclass
class _Active:
    job: Job
    # Gets the refusal that should end the job early.
    stop: asyncio.Future[Refusal]
    task: asyncio.Task[None] | None = None


class Runner:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        # Of a server's processes, only one has workers, and no job reaches the others.
        if settings.fit_workers:
            self._pool = open_pool(
                settings.fit_workers, settings.dask, lambda cause: metrics.worker_restarts.labels(cause).inc()
            )
        self._active: dict[str, _Active] = {}
        self._failed: dict[str, Job] = {}
        self._closed = False
        metrics.fits_queued.set_function(lambda: sum(job.state == "queued" for job in self.jobs()))
        metrics.fits_running.set_function(lambda: sum(job.state == "running" for job in self.jobs()))

    def jobs(self) -> list[Job]:
        """Those queued or running, oldest first."""
        return [active.job for active in list(self._active.values())]

    def active(self, job_id: str) -> Job | None:
        return active.job if (active := self._active.get(job_id)) else None

    def failed(self, job_id: str) -> Job | None:
        return self._failed.get(job_id)

    def start(self, job: Job, steps: Steps, stack: contextlib.ExitStack, began: float, seconds: float | None) -> Job:
        """The job takes over whatever the stack holds."""
        if self._closed:
            raise Refusal(*_SHUT_DOWN.args)
        self._failed.pop(job.id, None)
        active = self._active[job.id] = _Active(job, asyncio.Future())
        allowed = min(self._settings.fit_timeout, seconds or self._settings.fit_timeout)
        left = began + allowed - time.monotonic()
        stack.callback(
            asyncio.get_running_loop().call_later(left, self.stop, job.id, self._out_of_time(allowed)).cancel
        )
        active.task = asyncio.create_task(self._run(job, steps, stack.pop_all()))
        return job

    async def in_worker(self, job: Job, work: Work[T], tables: Sequence[SharedFrame]) -> T:
        """One step of a job that has started."""
        stop = self._active[job.id].stop
        task = Task(job.estimator, work, len(tables), self._settings.fit_memory << 20)
        working = asyncio.create_task(self._pool.run(task, tables, job.advance))
        either: list[asyncio.Future[Any]] = [working, stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if working.cancel():
            await asyncio.wait([working])
            raise Refusal(*stop.result().args)
        return working.result()

    async def run(self, job: Job, work: Work[T], tables: Sequence[SharedFrame]) -> T:
        """A whole job of one step, which stops if its caller does."""
        results: list[T] = []

        async def steps(job: Job) -> None:
            results.append(await self.in_worker(job, work, tables))

        self.start(job, steps, contextlib.ExitStack(), time.monotonic(), None)
        try:
            await job.end()
        finally:
            self.stop(job.id)
        if job.error:
            raise Refusal(*job.error.args)
        return results[0]

    def stop(self, job_id: str, why: Refusal = CANCELLED) -> None:
        if (active := self._active.get(job_id)) and not active.stop.done():
            active.stop.set_result(why)

    async def close(self) -> None:
        self._closed = True
        for job_id in self._active:
            self.stop(job_id, _SHUT_DOWN)
        await asyncio.gather(*(active.task for active in self._active.values() if active.task))
        if self._settings.fit_workers:
            self._pool.close()

    async def _run(self, job: Job, steps: Steps, held: contextlib.ExitStack) -> None:
        began = time.monotonic()
        try:
            with held:
                await steps(job)
            job.succeed()
        except Refusal as refusal:
            job.fail(refusal)
            refusal.__traceback__ = None  # its frames would hold the rows until a garbage collection
        except Exception as error:
            logs.event("internal_error", logging.ERROR, **logs.describe(error))
            job.fail(Refusal("INTERNAL", "the fit failed inside the server; its log says where", "INTERNAL"))
        del self._active[job.id]
        if job.error:
            self._failed[job.id] = job
            if len(self._failed) > _REMEMBERED_FAILURES:
                del self._failed[next(iter(self._failed))]
        seconds, code = time.monotonic() - began, job.error.code if job.error else "OK"
        self._metrics.fits.labels(job.estimator, code).inc()
        self._metrics.fit_seconds.labels(job.estimator).observe(seconds)
        logs.event("fit_ended", job=job.id, estimator=job.estimator, code=code, ref=job.ref, seconds=round(seconds, 4))

    def _out_of_time(self, allowed: float) -> Refusal:
        limit = "the server's --fit-timeout" if allowed == self._settings.fit_timeout else "the call's deadline"
        return Refusal(
            "TIME_LIMIT", f"the fit ran past {limit} of {allowed:.3g} s; nothing was stored", "DEADLINE_EXCEEDED"
        )
