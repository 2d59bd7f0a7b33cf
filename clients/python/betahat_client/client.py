"""The client, with its calls that fit and predict."""

import contextlib
import functools
import itertools
import queue
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import grpc

from betahat_client.arguments import naming_wrong_types
from betahat_client.connection import LONG, SHORT
from betahat_client.data import Columns, Data, to_columns
from betahat_client.errors import BetahatError, bad_response, invalid
from betahat_client.registry import RegistryCalls
from betahat_client.requests import (
    Contract,
    Costs,
    Grid,
    Interval,
    OnInvalid,
    ValidationMethod,
    chunks,
    contract_messages,
    cost_messages,
    grids,
    predict_request,
    predict_requests,
    resampling,
    spec_fields,
    whole_number,
)
from betahat_client.results import (
    Dataset,
    Evaluation,
    Job,
    Method,
    Prediction,
    Report,
    Version,
)
from betahat_client.transport import seconds
from betahat_wire.table import count_rows
from betahat_wire.v1 import training_pb2 as training
from betahat_wire.v1.prediction_pb2 import PredictStreamRequest


@naming_wrong_types
class Client(RegistryCalls):
    """A connection to a server, which any number of threads may share.

    Every call takes `timeout`, in seconds, and raises `BetahatError`. While the server is unavailable a call is
    tried up to `retries` more times, except for a deletion. A retry never repeats an effect.
    """

    def fit(
        self,
        name: str,
        estimator: str,
        data: Data | Dataset,
        formula: str,
        *,
        params: Mapping[str, Any] | None = None,
        weights: str | None = None,
        folds: int | str | None = None,
        groups: str | None = None,
        loss: str | None = None,
        bootstrap: int = 0,
        contract: Contract = None,
        validate: ValidationMethod | None = None,
        resamples: int | None = None,
        seed: int = 0,
        promote: bool = False,
        force: bool = False,
        reason: str = "",
        request_id: str | None = None,
        on_progress: Callable[[Job], None] | None = None,
        timeout: float | None = LONG,
    ) -> Version:
        """Fits a new version of the model `name`. Only with `promote` does it go live.

        `request_id` is also the job's id. Repeating a call with the same one joins its job or returns its version.
        """
        spec = training.FitSpec(
            model=name,
            estimator=estimator,
            formula=formula,
            dataset=_name_of(data),
            bootstrap=whole_number("bootstrap", bootstrap),
            contract=contract_messages(contract),
            validate=resampling(validate, resamples) if validate else None,
            promote=promote,
            force=force,
            reason=reason,
            request_id=request_id or uuid.uuid4().hex,
            **spec_fields(params, weights, folds, groups, loss, seed),
        )
        columns = _columns_of(data)
        try:
            whole = self._job("Fit", lambda: chunks(training.FitRequest, columns, spec=spec), on_progress, timeout)
        except BetahatError:
            raise
        except BaseException:
            # The job outlives its call, so an interrupted caller has to stop it.
            with contextlib.suppress(BetahatError):
                self.cancel(spec.request_id, timeout=2)
            raise
        return Version.whole(whole.version, whole.report)

    def path(
        self,
        estimator: str,
        data: Data | Dataset,
        formula: str,
        *,
        params: Mapping[str, Any] | None = None,
        over: str | None = None,
        grid: Grid = None,
        test: Data | Dataset | None = None,
        weights: str | None = None,
        folds: int | str | None = None,
        groups: str | None = None,
        loss: str | None = None,
        costs: Costs = None,
        seed: int = 0,
        on_progress: Callable[[Job], None] | None = None,
        timeout: float | None = LONG,
    ) -> Report:
        """Fits along a grid of one parameter, or a mapping of two grids, and reports the losses. It stores nothing."""
        spec = training.PathSpec(
            estimator=estimator,
            formula=formula,
            dataset=_name_of(data),
            test_dataset=_name_of(test),
            grids=grids(grid, over),
            costs=cost_messages(costs),
            **spec_fields(params, weights, folds, groups, loss, seed),
        )
        columns, test_columns = _columns_of(data), _columns_of(test)

        def requests() -> Iterator[training.PathRequest]:
            yield from chunks(training.PathRequest, columns, spec=spec)
            if test_columns:
                yield from chunks(functools.partial(training.PathRequest, is_test=True), test_columns)

        return Report.of(self._job("Path", requests, on_progress, timeout).report)

    def validate(
        self,
        estimator: str,
        data: Data | Dataset,
        formula: str,
        *,
        method: ValidationMethod = "cv",
        resamples: int | None = None,
        params: Mapping[str, Any] | None = None,
        weights: str | None = None,
        folds: int | str | None = None,
        groups: str | None = None,
        loss: str | None = None,
        seed: int = 0,
        on_progress: Callable[[Job], None] | None = None,
        timeout: float | None = LONG,
    ) -> Report:
        """How well `fit`, with these options, will predict new rows. It repeats all of the fit, and stores nothing."""
        spec = training.ValidateSpec(
            estimator=estimator,
            formula=formula,
            dataset=_name_of(data),
            validate=resampling(method, resamples),
            **spec_fields(params, weights, folds, groups, loss, seed),
        )
        requests = functools.partial(chunks, training.ValidateRequest, _columns_of(data), spec=spec)
        return Report.of(self._job("Validate", requests, on_progress, timeout).report)

    def evaluate(
        self,
        ref: str,
        data: Data | Dataset,
        *,
        by: str | None = None,
        costs: Costs = None,
        timeout: float | None = LONG,
    ) -> Evaluation:
        """How well a version predicts rows whose responses are known, overall and for each value of the column `by`."""
        columns = _columns_of(data)
        first = {"ref": ref, "dataset": _name_of(data), "by": by, "costs": cost_messages(costs)}
        whole = self._job("Evaluate", lambda: chunks(training.EvaluateRequest, columns, **first), None, timeout)
        return Evaluation(**vars(Report.of(whole.report)), ref=whole.job.ref)

    def predict(
        self,
        ref: str,
        data: Data,
        *,
        interval: Interval = None,
        level: float = 0.95,
        on_invalid: OnInvalid = "fail",
        costs: Costs = None,
        digest: str | None = None,
        units: Mapping[str, str] | None = None,
        contributions: bool = False,
        timeout: float | None = SHORT,
    ) -> Prediction:
        """A row of answers for each row, all from one version. With `digest`, only that version may answer."""
        options = predict_request(ref, interval, level, on_invalid, costs, digest, units, contributions)
        columns = to_columns(data)

        def attempt(left: float) -> Prediction:
            requests = predict_requests(options, columns)
            first = list(itertools.islice(requests, 2))
            if len(first) == 1:
                responses = [self._methods["Predict"](first[0], timeout=left)]
            else:
                stream = (PredictStreamRequest(request=request) for request in itertools.chain(first, requests))
                responses = [reply.response for reply in self._methods["PredictStream"](stream, timeout=left)]
            return Prediction.checked(responses, count_rows(columns), digest)

        return self._transport.attempt(attempt, timeout)

    def predict_stream(
        self,
        ref: str,
        tables: Iterable[Data],
        *,
        interval: Interval = None,
        level: float = 0.95,
        on_invalid: OnInvalid = "fail",
        costs: Costs = None,
        digest: str | None = None,
        units: Mapping[str, str] | None = None,
        contributions: bool = False,
        timeout: float | None = None,
    ) -> Iterator[Prediction]:
        """Answers each table in turn over one stream, following promotions. It has no default deadline or retry."""
        options = predict_request(ref, interval, level, on_invalid, costs, digest, units, contributions)
        if isinstance(tables, Mapping | str) or hasattr(tables, "columns"):
            raise invalid("INVALID_TABLE", "`predict_stream` takes a series of tables; for one table, use `predict`")
        outbox: queue.SimpleQueue[PredictStreamRequest | None] = queue.SimpleQueue()
        call = self._methods["PredictStream"](iter(outbox.get, None), timeout=timeout and seconds(timeout))
        try:
            for columns in map(to_columns, tables):
                responses = []
                for request in predict_requests(options, columns):
                    outbox.put(PredictStreamRequest(request=request))
                    responses += [reply.response for reply in itertools.islice(call, 1)]
                yield Prediction.checked(responses, count_rows(columns), digest)
        except grpc.RpcError as error:
            raise self._transport.translate(error) from None
        finally:
            outbox.put(None)
            call.cancel()

    def jobs(self, name: str = "", *, timeout: float | None = SHORT) -> list[Job]:
        """Those queued or running, of one model or of all."""
        return list(map(Job.of, self._call("ListJobs", training.ListJobsRequest(model=name), timeout).jobs))

    def job(self, job_id: str, *, timeout: float | None = SHORT) -> Job:
        return Job.of(self._call("GetJob", training.GetJobRequest(id=job_id), timeout).job)

    def cancel(self, job_id: str, *, timeout: float | None = SHORT) -> Job:
        """Returns the job as it ended. One that was already storing its version still succeeds."""
        return Job.of(self._call("CancelJob", training.CancelJobRequest(id=job_id), timeout).job)

    def estimators(self, *, timeout: float | None = SHORT) -> list[Method]:
        return list(map(Method.of, self._call("ListEstimators", training.ListEstimatorsRequest(), timeout).estimators))

    def transforms(self, *, timeout: float | None = SHORT) -> list[Method]:
        return list(map(Method.of, self._call("ListEstimators", training.ListEstimatorsRequest(), timeout).transforms))

    def _job(
        self,
        method: str,
        requests: Callable[[], Iterator[Any]],
        on_progress: Callable[[Job], None] | None,
        timeout: float | None,
    ) -> Any:
        """The parts of the job's result, merged into one response."""

        def attempt(left: float) -> Any:
            whole, call = None, self._methods[method](requests(), timeout=left)
            try:
                for response in call:
                    if response.job.state != training.JOB_STATE_SUCCEEDED:
                        if on_progress:
                            on_progress(Job.of(response.job))
                    elif whole is None:
                        whole = response
                    else:
                        whole.MergeFrom(response)
            finally:
                call.cancel()
            if whole is None:
                raise bad_response("ended before its job did")
            return whole

        return self._transport.attempt(attempt, timeout)


def _name_of(data: Data | Dataset | None) -> str:
    return data.name if isinstance(data, Dataset) else ""


def _columns_of(data: Data | Dataset | None) -> Columns:
    return {} if data is None or isinstance(data, Dataset) else to_columns(data)
