"""TrainingService."""

import inspect
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf import json_format

from betahat.api.calls import Context, author
from betahat.api.tables import incoming
from betahat.api.versions import version_parts
from betahat.errors import Refusal
from betahat.modeling.manifest import FitSpec
from betahat.plugin import Estimator
from betahat.plugin.contract import Method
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
        if spec.dataset and first.rows.columns:
            raise Refusal("INVALID_MESSAGE", "a fit takes either `rows` or a `dataset`, not both")
        job = await self._training.fit(
            FitOrder(
                FitSpec(spec.estimator, spec.formula, _params(spec), spec.weights or None, spec.seed),
                NewVersion(spec.model, spec.promote, spec.force, author(context, spec.reason)),
                spec.dataset or await incoming(first, requests),
                spec.request_id,
                context.time_remaining(),
            )
        )
        try:
            async for _ in job.changes():
                yield pb.FitResponse(job=_job(job))
        finally:
            if not spec.request_id:
                self._training.stop(job.id)
        if job.error:
            raise Refusal(*job.error.args)
        for version, report in version_parts(*await self._service.releases.describe(job.ref)):
            yield pb.FitResponse(job=_job(job), version=version, report=report)

    async def get_job(self, request: pb.GetJobRequest, _: Context) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=_job(await self._training.job(request.id)))

    async def cancel_job(self, request: pb.CancelJobRequest, _: Context) -> pb.CancelJobResponse:
        return pb.CancelJobResponse(job=_job(await self._training.cancel(request.id)))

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


def _params(spec: pb.FitSpec) -> dict[str, Any]:
    params = {}
    for name, value in spec.params.fields.items():
        try:
            params[name] = json_format.MessageToDict(value)
        except (ValueError, json_format.Error):
            raise Refusal("INVALID_PARAMETER", f"parameter `{name[:80]}` must be finite") from None
    return params


def _job(job: Job) -> pb.Job:
    return pb.Job(
        id=job.id,
        state=pb.JobState.Value(f"JOB_STATE_{job.state.upper()}"),
        stage=job.progress.stage,
        fraction=job.progress.fraction,
        ref=job.ref,
        error=pb.JobError(code=error.code, reason=error.reason, message=error.message)
        if (error := job.error)
        else None,
    )
