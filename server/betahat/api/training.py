"""TrainingService."""

import contextlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from betahat.api.calls import Context, M, author
from betahat.api.specs import read_costs, read_fit_spec, read_resampling, read_spec
from betahat.api.tables import Chunk, incoming, made_aside, report_parts
from betahat.api.versions import version_parts
from betahat.errors import Refusal
from betahat.plugin import Estimator
from betahat.plugin.contract import Method
from betahat.service.intake import Incoming
from betahat.service.job import Job
from betahat.service.releases import NewVersion
from betahat.service.service import Service
from betahat.service.training import FitOrder
from betahat_wire.v1 import training_pb2 as pb


class Training:
    def __init__(self, service: Service) -> None:
        self._service, self._training = service, service.training

    async def list_estimators(self, request: pb.ListEstimatorsRequest, _: Context) -> pb.ListEstimatorsResponse:
        catalogue = self._service.catalogue
        return pb.ListEstimatorsResponse(
            estimators=[self._method(method) for _, method in sorted(catalogue.estimators.items())],
            transforms=[self._method(method) for _, method in sorted(catalogue.transforms.items())],
        )

    async def fit(self, requests: AsyncIterator[pb.FitRequest], context: Context) -> AsyncIterator[pb.FitResponse]:
        first = await anext(requests, pb.FitRequest())
        spec = first.spec
        if not first.HasField("spec"):
            raise Refusal("INVALID_MESSAGE", "a fit's first message must hold its `spec`")
        job = await self._training.fit(
            FitOrder(
                read_fit_spec(spec),
                NewVersion(spec.model, spec.promote, spec.force, author(context, spec.reason)),
                await _data(spec.dataset, first, requests),
                spec.request_id,
                context.time_remaining(),
            )
        )
        async with self._watching(job, detach=bool(spec.request_id)) as states:
            async for state in states:
                yield pb.FitResponse(job=state)
        async for version, report in made_aside(version_parts(*await self._service.releases.describe(job.ref))):
            yield pb.FitResponse(job=_job(job), version=version, report=report)

    async def path(self, requests: AsyncIterator[pb.PathRequest], context: Context) -> AsyncIterator[pb.PathResponse]:
        first = await anext(requests, pb.PathRequest())
        spec, first_of_test = first.spec, list[pb.PathRequest]()
        if not first.HasField("spec") or first.is_test:
            raise Refusal("INVALID_MESSAGE", "a path's first message must hold its `spec`, and no test rows")
        grids = {grid.parameter: grid.values[:] or None for grid in spec.grids}
        if len(grids) < len(spec.grids):
            raise Refusal("INVALID_OPTION", "`grids` names a parameter twice")

        async def chunks(is_test: bool) -> AsyncIterator[pb.PathRequest]:
            while request := await anext(requests, None):
                if request.is_test != is_test:
                    first_of_test.append(request)
                    return
                yield request

        async def tables() -> AsyncIterator[Incoming | str]:
            yield await _data(spec.dataset, first, chunks(is_test=False))
            if first_of_test or spec.test_dataset:
                head = first_of_test.pop() if first_of_test else pb.PathRequest()
                yield await _data(spec.test_dataset, head, chunks(is_test=True))
            if first_of_test:
                raise Refusal("INVALID_MESSAGE", "training rows came after the test rows")

        job = await self._training.path(
            read_spec(spec), grids, read_costs(spec.costs), tables(), context.time_remaining()
        )
        async with contextlib.aclosing(self._reporting(job, pb.PathResponse)) as responses:
            async for response in responses:
                yield response

    async def evaluate(
        self, requests: AsyncIterator[pb.EvaluateRequest], context: Context
    ) -> AsyncIterator[pb.EvaluateResponse]:
        first = await anext(requests, pb.EvaluateRequest())
        tables, costs = _only(first.dataset, first, requests), read_costs(first.costs)
        job = await self._training.evaluate(first.ref, first.by, costs, tables, context.time_remaining())
        async with contextlib.aclosing(self._reporting(job, pb.EvaluateResponse)) as responses:
            async for response in responses:
                yield response

    async def validate(
        self, requests: AsyncIterator[pb.ValidateRequest], context: Context
    ) -> AsyncIterator[pb.ValidateResponse]:
        first = await anext(requests, pb.ValidateRequest())
        spec, asked = read_spec(first.spec), read_resampling(first.spec.validate)
        tables = _only(first.spec.dataset, first, requests)
        job = await self._training.validate(spec, asked, tables, context.time_remaining())
        async with contextlib.aclosing(self._reporting(job, pb.ValidateResponse)) as responses:
            async for response in responses:
                yield response

    async def list_jobs(self, request: pb.ListJobsRequest, _: Context) -> pb.ListJobsResponse:
        return pb.ListJobsResponse(jobs=map(_job, self._training.jobs(request.model)))

    async def get_job(self, request: pb.GetJobRequest, _: Context) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=_job(await self._training.job(request.id)))

    async def cancel_job(self, request: pb.CancelJobRequest, _: Context) -> pb.CancelJobResponse:
        return pb.CancelJobResponse(job=_job(await self._training.cancel(request.id)))

    @contextlib.asynccontextmanager
    async def _watching(self, job: Job, detach: bool = False) -> AsyncIterator[AsyncIterator[pb.Job]]:
        """Gives the job's states, then raises its error if it has one. Leaving early stops it, unless `detach`."""
        try:
            yield (_job(job) async for _ in job.changes())
        finally:
            if not detach:
                self._training.stop(job.id)
        if job.error:
            raise Refusal(*job.error.args)

    async def _reporting(self, job: Job, response: Callable[..., M]) -> AsyncGenerator[M, None]:
        async with self._watching(job) as states:
            async for state in states:
                yield response(job=state)
        if job.report:
            async for report in made_aside(report_parts(job.report)):
                yield response(job=_job(job), report=report)

    def _method(self, method: Method[Any]) -> pb.Method:
        message = pb.Method(
            name=method.name,
            summary=inspect.cleandoc(type(method).__doc__ or "").partition("\n")[0],
            provider=" ".join(self._service.catalogue.providers[method]),
        )
        message.params_schema.update(method.Params.model_json_schema())
        if isinstance(method, Estimator):
            message.traits.extend(name for name, value in vars(method.traits).items() if value is True)
        return message


async def _data(dataset: str, first: Chunk, rest: AsyncIterator[Chunk]) -> Incoming | str:
    if not dataset:
        return await incoming(first, rest)
    if first.rows.columns or await anext(rest, None) is not None:
        raise Refusal("INVALID_MESSAGE", "send either rows or the name of a data set, not both")
    return dataset


async def _only(dataset: str, first: Chunk, rest: AsyncIterator[Chunk]) -> AsyncIterator[Incoming | str]:
    yield await _data(dataset, first, rest)


def _job(job: Job) -> pb.Job:
    message = pb.Job(
        id=job.id,
        state=pb.JobState.Value(f"JOB_STATE_{job.state.upper()}"),
        stage=job.progress.stage,
        fraction=job.progress.fraction,
        ref=job.ref,
        kind=job.kind,
        model=job.model,
        estimator=job.estimator,
        error=pb.JobError(code=error.code, reason=error.reason, message=error.message)
        if (error := job.error)
        else None,
    )
    if job.created:
        message.create_time.FromDatetime(job.created)
    return message
