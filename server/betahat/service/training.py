"""Fits, paths and evaluations, as jobs: admitted, queued, and run in a worker."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Generic, NamedTuple

from betahat import limits, logs
from betahat.errors import Refusal, quoted
from betahat.jobs.messages import Progress, T, Task, Work
from betahat.jobs.pool import open_pool
from betahat.jobs.shared_frame import SharedFrame
from betahat.modeling.decision import Costs
from betahat.modeling.evaluation import evaluate
from betahat.modeling.fitting import fit_and_seal
from betahat.modeling.manifest import Artifact, FitSpec, Resampling, StoredReport
from betahat.modeling.path import path
from betahat.modeling.sweeping import Grids
from betahat.modeling.validation import validate
from betahat.plugin.catalogue import Catalogue
from betahat.registry import receipts
from betahat.service.datasets import Datasets
from betahat.service.intake import Incoming, Intake
from betahat.service.job import Job
from betahat.service.metrics import Metrics
from betahat.service.names import check_name, check_request_id, fingerprint
from betahat.service.releases import NewVersion, Releases
from betahat.service.serving import Serving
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


class _Plan(NamedTuple, Generic[T]):
    estimator: str
    work: Work[T]
    tables: Sequence[SharedFrame]
    finish: Callable[[Job, T], Awaitable[None]]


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
        serving: Serving,
    ) -> None:
        self._settings, self._catalogue, self._metrics, self._store = settings, catalogue, metrics, store
        self._intake, self._datasets, self._releases, self._serving = intake, datasets, releases, serving
        self._pool = open_pool(
            settings.fit_workers, settings.dask, lambda cause: metrics.worker_restarts.labels(cause).inc()
        )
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
        self._check(spec)
        job_id = check_request_id(order.request_id) or logs.new_id()
        with contextlib.ExitStack() as stack:
            rows = await self._table(self._intake.admit(stack, overflow=job_id in self._active), order.data)
            body = fingerprint("fit", _as_asked(spec), new.model, new.promote, new.force, rows.digest)

            async def store(job: Job, artifact: Artifact) -> None:
                job.advance(Progress("storing", None))
                job.ref = (await self._releases.add(new, spec, artifact, job_id, body)).ref

            async with self._starting:
                if active := self._active.get(job_id):
                    if active.job.body != body:
                        raise receipts.reused(job_id)
                    return active.job
                if order.request_id and (receipt := await self._store.read(receipts.replay, job_id, body)):
                    return Job(job_id, body, f"{receipt.model}@{receipt.number}")
                work = functools.partial(fit_and_seal, spec, rows.digest)
                return self._start(
                    Job(job_id, body), _Plan(spec.estimator, work, [rows], store), stack, began, order.seconds
                )

    async def path(
        self,
        spec: FitSpec,
        grids: Grids,
        costs: Costs | None,
        tables: AsyncIterator[Incoming | str],
        seconds: float | None,
    ) -> Job:
        """`tables` gives the training rows, then any test rows."""
        self._check(spec)
        return await self._report(spec.estimator, functools.partial(path, spec, grids, costs), tables, seconds)

    async def validate(
        self, spec: FitSpec, asked: Resampling, tables: AsyncIterator[Incoming | str], seconds: float | None
    ) -> Job:
        self._check(spec)
        return await self._report(spec.estimator, functools.partial(validate, spec, asked), tables, seconds)

    async def evaluate(
        self, ref: str, by: str, costs: Costs | None, tables: AsyncIterator[Incoming | str], seconds: float | None
    ) -> Job:
        served = await self._serving.resolve(ref)
        work = functools.partial(evaluate, served.manifest.spec, served.manifest.fitted, by, costs)
        job = await self._report(served.manifest.spec.estimator, work, tables, seconds)
        job.ref = served.ref
        return job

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

    def _check(self, spec: FitSpec) -> None:
        limits.check(len(spec.formula), limits.FORMULA_LENGTH, "characters in the formula")
        self._catalogue.estimator(spec.estimator).validate(spec.params)

    async def _table(self, place: object, data: Incoming | str) -> SharedFrame:
        if isinstance(data, str):
            return await self._datasets.open(data)
        return (await self._intake.receive(place, data)).shared

    async def _report(
        self, estimator: str, work: Work[StoredReport], tables: AsyncIterator[Incoming | str], seconds: float | None
    ) -> Job:
        async def keep(job: Job, report: StoredReport) -> None:
            job.report = report

        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            place = self._intake.admit(stack)
            shared = [await self._table(place, data) async for data in tables]
            return self._start(Job(logs.new_id(), ""), _Plan(estimator, work, shared, keep), stack, began, seconds)

    def _start(self, job: Job, plan: _Plan[T], stack: contextlib.ExitStack, began: float, seconds: float | None) -> Job:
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
        active.task = asyncio.create_task(self._run(active, plan, stack.pop_all()))
        return job

    async def _run(self, active: _Active, plan: _Plan[T], held: contextlib.ExitStack) -> None:
        job, began = active.job, time.monotonic()
        task = Task(plan.estimator, plan.work, len(plan.tables), self._settings.fit_memory << 20)
        working = asyncio.create_task(self._pool.run(task, plan.tables, job.advance))
        try:
            with held:
                either: list[asyncio.Future[Any]] = [working, active.stop]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if working.cancel():
                    await asyncio.wait([working])
                    raise Refusal(*active.stop.result().args)
                await plan.finish(job, working.result())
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
        self._metrics.fits.labels(plan.estimator, code).inc()
        self._metrics.fit_seconds.labels(plan.estimator).observe(seconds)
        logs.event("fit_ended", job=job.id, estimator=plan.estimator, code=code, ref=job.ref, seconds=round(seconds, 4))

    def _out_of_time(self, allowed: float) -> Refusal:
        limit = "the server's --fit-timeout" if allowed == self._settings.fit_timeout else "the call's deadline"
        return Refusal(
            "TIME_LIMIT", f"the fit ran past {limit} of {allowed:.3g} s; nothing was stored", "DEADLINE_EXCEEDED"
        )

    def _count(self, state: str) -> int:
        return sum(active.job.state == state for active in list(self._active.values()))


def _as_asked(spec: FitSpec) -> dict[str, Any]:
    """Stored receipts must go on matching, so the options that the first format lacks count only when they are set."""
    return {
        name: value for name, value in dataclasses.asdict(spec).items() if value or name not in ("contract", "validate")
    }
