"""Fits, as jobs: admitted, queued, run in a worker, and stored."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from typing import Any, NamedTuple

from betahat import limits, logs
from betahat.errors import Refusal, quoted
from betahat.jobs.messages import Progress, Task
from betahat.jobs.pool import WorkerPool
from betahat.jobs.shared_frame import SharedFrame
from betahat.modeling.manifest import FitSpec
from betahat.plugin.catalogue import Catalogue
from betahat.registry import receipts
from betahat.service.datasets import Datasets
from betahat.service.intake import Incoming, Intake
from betahat.service.job import Job
from betahat.service.metrics import Metrics
from betahat.service.names import check_name, check_request_id, fingerprint
from betahat.service.releases import NewVersion, Releases
from betahat.service.settings import Settings
from betahat.service.store import Store

_REMEMBERED_FAILURES = 1000
CANCELLED = Refusal("JOB_CANCELLED", "the fit was cancelled; nothing was stored", "CANCELLED")
_SHUT_DOWN = Refusal("SHUTTING_DOWN", "the server is shutting down; nothing was stored", "UNAVAILABLE")


@dataclasses.dataclass
class _Active:
    job: Job
    # Gets the refusal that should end the job early.
    stop: asyncio.Future[Refusal]
    task: asyncio.Task[None] | None = None


class FitOrder(NamedTuple):
    spec: FitSpec
    new: NewVersion
    data: Incoming | str  # or an uploaded data set's name
    request_id: str
    seconds: float | None


class Training:
    def __init__(
        self,
        settings: Settings,
        catalogue: Catalogue,
        metrics: Metrics,
        store: Store,
        intake: Intake,
        datasets: Datasets,
        releases: Releases,
    ) -> None:
        self._settings, self._catalogue, self._metrics, self._store = settings, catalogue, metrics, store
        self._intake, self._datasets, self._releases = intake, datasets, releases
        self._pool = WorkerPool(settings.fit_workers, lambda cause: metrics.worker_restarts.labels(cause).inc())
        self._active: dict[str, _Active] = {}
        self._failed: dict[str, Job] = {}
        # Between looking for a request's receipt and registering its job, its twin must wait.
        self._starting = asyncio.Lock()
        self._closed = False
        metrics.fits_queued.set_function(lambda: self._count("queued"))
        metrics.fits_running.set_function(lambda: self._count("running"))

    @property
    def busy(self) -> bool:
        return bool(self._active)

    async def fit(self, order: FitOrder) -> Job:
        """Returns as soon as the job exists. A repeated request gets the job that it began before."""
        began, spec, new = time.monotonic(), order.spec, order.new
        check_name(new.model)
        limits.check(len(spec.formula), limits.FORMULA_LENGTH, "characters in the formula")
        self._catalogue.estimator(spec.estimator).validate(spec.params)
        job_id = check_request_id(order.request_id) or logs.new_id()
        with contextlib.ExitStack() as stack:
            place = self._intake.admit(stack, overflow=job_id in self._active)
            if isinstance(order.data, str):
                rows = await self._datasets.open(order.data)
            else:
                rows = (await self._intake.receive(place, order.data)).shared
            body = fingerprint("fit", dataclasses.asdict(spec), new.model, new.promote, new.force, rows.digest)
            async with self._starting:
                if active := self._active.get(job_id):
                    if active.job.body != body:
                        raise receipts.reused(job_id)
                    return active.job
                if order.request_id and (receipt := await self._store.read(receipts.replay, job_id, body)):
                    return Job(job_id, body, f"{receipt.model}@{receipt.number}")
                if self._closed:
                    raise Refusal(*_SHUT_DOWN.args)
                self._failed.pop(job_id, None)
                active = self._active[job_id] = _Active(Job(job_id, body), asyncio.Future())
                allowed = min(self._settings.fit_timeout, order.seconds or self._settings.fit_timeout)
                timer = asyncio.get_running_loop().call_later(
                    began + allowed - time.monotonic(), self.stop, job_id, self._out_of_time(allowed)
                )
                stack.callback(timer.cancel)
                active.task = asyncio.create_task(self._run(active, spec, new, rows, stack.pop_all()))
                return active.job

    async def job(self, job_id: str) -> Job:
        if active := self._active.get(job_id):
            return active.job
        if job := self._failed.get(job_id):
            return job
        receipt = await self._store.read(receipts.find, check_request_id(job_id))
        if receipt is None or receipt.alias is not None:
            raise Refusal("UNKNOWN_JOB", f"there is no job {quoted(job_id)}", "NOT_FOUND")
        return Job(job_id, receipt.fingerprint, f"{receipt.model}@{receipt.number}")

    def stop(self, job_id: str, why: Refusal = CANCELLED) -> None:
        if (active := self._active.get(job_id)) and not active.stop.done():
            active.stop.set_result(why)

    async def cancel(self, job_id: str) -> Job:
        job = await self.job(job_id)
        self.stop(job_id)
        async for _ in job.changes():
            pass
        return job

    async def close(self) -> None:
        self._closed = True
        for job_id in self._active:
            self.stop(job_id, _SHUT_DOWN)
        await asyncio.gather(*(active.task for active in self._active.values() if active.task))
        self._pool.close()

    async def _run(
        self, active: _Active, spec: FitSpec, new: NewVersion, rows: SharedFrame, held: contextlib.ExitStack
    ) -> None:
        job, began = active.job, time.monotonic()
        task = Task(spec, rows.digest, self._settings.fit_memory << 20)
        fitting = asyncio.create_task(self._pool.run(task, rows, job.advance))
        try:
            with held:
                either: list[asyncio.Future[Any]] = [fitting, active.stop]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if fitting.cancel():
                    await asyncio.wait([fitting])
                    raise Refusal(*active.stop.result().args)
                artifact = fitting.result()
                job.advance(Progress("storing", None))
                record = await self._releases.add(new, spec, artifact, job.id, job.body)
            job.succeed(record.ref)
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
        self._metrics.fits.labels(spec.estimator, code).inc()
        self._metrics.fit_seconds.labels(spec.estimator).observe(seconds)
        logs.event("fit_ended", job=job.id, estimator=spec.estimator, code=code, ref=job.ref, seconds=round(seconds, 4))

    def _out_of_time(self, allowed: float) -> Refusal:
        limit = "the server's --fit-timeout" if allowed == self._settings.fit_timeout else "the call's deadline"
        return Refusal(
            "TIME_LIMIT", f"the fit ran past {limit} of {allowed:.3g} s; nothing was stored", "DEADLINE_EXCEEDED"
        )

    def _count(self, state: str) -> int:
        return sum(active.job.state == state for active in list(self._active.values()))
