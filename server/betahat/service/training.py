"""Fits, paths and evaluations, as jobs: admitted, queued, and run in a worker."""

import asyncio
import contextlib
import dataclasses
import functools
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from betahat import limits, logs
from betahat.errors import Refusal, quoted
from betahat.jobs.messages import Progress, Work
from betahat.jobs.shared_frame import SharedFrame
from betahat.modeling.decision import Costs
from betahat.modeling.evaluation import evaluate
from betahat.modeling.fitting import fit_and_seal
from betahat.modeling.manifest import FitSpec, Resampling, StoredReport
from betahat.modeling.path import path
from betahat.modeling.sweeping import Grids
from betahat.modeling.validation import validate
from betahat.plugin.catalogue import Catalogue
from betahat.registry import receipts
from betahat.registry.receipts import Receipt
from betahat.service import access
from betahat.service.datasets import Datasets
from betahat.service.intake import Incoming, Intake
from betahat.service.job import Job
from betahat.service.names import check_name, check_request_id, fingerprint
from betahat.service.releases import NewVersion, Releases
from betahat.service.runner import Runner
from betahat.service.serving import Serving
from betahat.service.store import Store


class FitOrder(NamedTuple):
    spec: FitSpec
    new: NewVersion
    data: Incoming | str  # or an uploaded data set's name
    request_id: str
    seconds: float | None


class Training:
    def __init__(
        self,
        runner: Runner,
        catalogue: Catalogue,
        store: Store,
        intake: Intake,
        datasets: Datasets,
        releases: Releases,
        serving: Serving,
    ) -> None:
        self._runner, self._catalogue, self._store = runner, catalogue, store
        self._intake, self._datasets, self._releases, self._serving = intake, datasets, releases, serving
        # Between looking for a request's receipt and registering its job, its twin must wait.
        self._starting = asyncio.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._runner.jobs())

    async def fit(self, order: FitOrder) -> Job:
        """Returns as soon as the job exists. A repeated request gets the job that it began before."""
        began, spec, new = time.monotonic(), order.spec, order.new
        check_name(new.model)
        self._check(spec)
        self._store.check()
        job_id = check_request_id(order.request_id) or logs.new_id()
        with contextlib.ExitStack() as stack:
            rows = await self._table(self._intake.admit(stack, overflow=bool(self._runner.active(job_id))), order.data)
            body = fingerprint("fit", _as_asked(spec), new.model, new.promote, new.force, rows.digest)

            async def steps(job: Job) -> None:
                artifact = await self._runner.in_worker(job, functools.partial(fit_and_seal, spec, rows.digest), [rows])
                job.advance(Progress("storing", None))
                job.ref = (await self._releases.add(new, spec, artifact, job)).ref

            async with self._starting:
                if active := self._runner.active(job_id):
                    if active.body != body:
                        raise receipts.reused(job_id)
                    return active
                if order.request_id and (receipt := await self._store.read(receipts.replay, job_id, body)):
                    await self._releases.settle()
                    return _finished(receipt)
                job = Job(job_id, "fit", new.model, spec.estimator, body)
                return self._runner.start(job, steps, stack, began, order.seconds)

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
        job = Job(logs.new_id(), "path", "", spec.estimator)
        return await self._report(job, functools.partial(path, spec, grids, costs), tables, seconds)

    async def validate(
        self, spec: FitSpec, asked: Resampling, tables: AsyncIterator[Incoming | str], seconds: float | None
    ) -> Job:
        self._check(spec)
        job = Job(logs.new_id(), "validate", "", spec.estimator)
        return await self._report(job, functools.partial(validate, spec, asked), tables, seconds)

    async def evaluate(
        self, ref: str, by: str, costs: Costs | None, tables: AsyncIterator[Incoming | str], seconds: float | None
    ) -> Job:
        served = await self._serving.resolve(ref)
        work = functools.partial(evaluate, served.manifest.spec, served.manifest.fitted, by, costs)
        job = Job(logs.new_id(), "evaluate", served.model, served.manifest.spec.estimator)
        job.ref = served.ref
        return await self._report(job, work, tables, seconds)

    def jobs(self, model: str) -> list[Job]:
        """Those queued or running, of one model or of all."""
        return [job for job in self._runner.jobs() if model in ("", job.model)]

    async def job(self, job_id: str) -> Job:
        job = self._runner.active(job_id)
        if job is None:
            # The receipt comes first: what failed here may have succeeded on another replica since.
            failed = self._runner.failed(job_id)
            receipt = (
                None
                if failed and self._store.outage
                else await self._store.read(receipts.find, check_request_id(job_id))
            )
            job = _finished(receipt) if receipt and receipt.alias is None else failed
        if job is None:
            raise Refusal("UNKNOWN_JOB", f"there is no job {quoted(job_id)}", "NOT_FOUND")
        if job.model:
            access.require_name(job.model)
        return job

    def stop(self, job_id: str) -> None:
        self._runner.stop(job_id)

    async def cancel(self, job_id: str) -> Job:
        job = await self.job(job_id)
        self.stop(job_id)
        await job.end()
        return job

    async def close(self) -> None:
        await self._runner.close()

    def _check(self, spec: FitSpec) -> None:
        limits.check(len(spec.formula), limits.FORMULA_LENGTH, "characters in the formula")
        self._catalogue.estimator(spec.estimator).validate(spec.params)

    async def _table(self, place: object, data: Incoming | str) -> SharedFrame:
        if isinstance(data, str):
            return await self._datasets.open(data)
        return (await self._intake.receive(place, data)).shared

    async def _report(
        self, job: Job, work: Work[StoredReport], tables: AsyncIterator[Incoming | str], seconds: float | None
    ) -> Job:
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            place = self._intake.admit(stack)
            shared = [await self._table(place, data) async for data in tables]

            async def steps(job: Job) -> None:
                job.report = await self._runner.in_worker(job, work, shared)

            return self._runner.start(job, steps, stack, began, seconds)


def _finished(receipt: Receipt) -> Job:
    return Job(receipt.request_id, "fit", receipt.model, ref=f"{receipt.model}@{receipt.number}")


def _as_asked(spec: FitSpec) -> dict[str, Any]:
    """Stored receipts must go on matching, so the options that the first format lacks count only when they are set."""
    return {
        name: value for name, value in dataclasses.asdict(spec).items() if value or name not in ("contract", "validate")
    }
