"""PredictionService. It is the hot path, so it does its own accounting and logs only failures."""

import asyncio
import math
import time

import grpc

from betahat.api.calls import Context, Handler, Meter, Router, parse
from betahat.api.tables import to_frame
from betahat.errors import Refusal
from betahat.modeling.prediction import Answers, Options
from betahat.plugin import Interval
from betahat.service.service import Service
from betahat.service.serving import Served
from betahat_wire import table as codec
from betahat_wire.v1 import prediction_pb2 as pb

_INTERVALS: dict[int, Interval | None] = {
    pb.INTERVAL_UNSPECIFIED: None,
    pb.INTERVAL_CONFIDENCE: "confidence",
    pb.INTERVAL_PREDICTION: "prediction",
}
_SKIPS: dict[int, bool] = {pb.ON_INVALID_UNSPECIFIED: False, pb.ON_INVALID_FAIL: False, pb.ON_INVALID_SKIP: True}
_DEFAULTS = Options()


class Prediction:
    def __init__(self, service: Service, router: Router) -> None:
        self._resolve, self._router = service.serving.resolve, router
        self._unary, self._stream = Meter("Predict", service.metrics), Meter("PredictStream", service.metrics)

    def handlers(self) -> dict[str, Handler]:
        return {
            "Predict": grpc.unary_unary_rpc_method_handler(self._predict),
            "PredictStream": grpc.stream_stream_rpc_method_handler(self._predict_stream),
        }

    async def _predict(self, content: bytes, context: Context) -> bytes:
        began = time.perf_counter()
        self._router.calls_in_progress += 1
        try:
            request = parse(pb.PredictRequest, content)
            served = await self._resolve(request.model, request.expected_digest)
            frame, packed = to_frame(request.rows)
            response = pb.PredictResponse()
            _fill(response, served, await served.predict(frame, _options(request)), packed)
            reply = response.SerializeToString()
        except (Exception, asyncio.CancelledError) as error:
            await self._unary.failed(began, error, context)
        finally:
            self._router.calls_in_progress -= 1
        self._unary.succeeded(began)
        return reply

    async def _predict_stream(self, _: object, context: Context) -> None:
        served, options, next_row = None, _DEFAULTS, 1
        while isinstance(content := await context.read(), bytes):
            began = time.perf_counter()
            try:
                request = parse(pb.PredictStreamRequest, content).request
                if request.model or served is None:
                    served = await self._resolve(request.model, request.expected_digest)
                    options, next_row = _options(request), 1
                elif len(request.ListFields()) > 1:
                    raise Refusal(
                        "INVALID_OPTION", "a request with no `model` continues the last: it takes only `rows`"
                    )
                frame, packed = to_frame(request.rows)
                response = pb.PredictStreamResponse()
                _fill(response.response, served, await served.predict(frame, options, next_row), packed)
                next_row += len(frame.numbers)
                reply = response.SerializeToString()
            except (Exception, asyncio.CancelledError) as error:
                await self._stream.failed(began, error, context)
            self._stream.succeeded(began)
            await context.write(reply)


def _options(request: pb.PredictRequest) -> Options:
    interval, on_invalid, costs = request.interval, request.on_invalid, request.costs
    if not (interval or on_invalid or costs):
        return _DEFAULTS
    if interval not in _INTERVALS or on_invalid not in _SKIPS:
        raise Refusal("INVALID_OPTION", "`interval` or `on_invalid` has a value that this server does not know")
    return Options(
        _INTERVALS[interval],
        request.level if request.HasField("level") else _DEFAULTS.level,
        _SKIPS[on_invalid],
        {(one.truth, one.predicted): one.cost if one.HasField("cost") else math.nan for one in costs}
        if costs
        else None,
    )


def _fill(response: pb.PredictResponse, served: Served, answers: Answers, packed: bool) -> None:
    response.ref, response.digest, response.event = served.ref, served.digest, served.event
    (codec.write_packed if packed else codec.write_plain)(response.predictions, answers.columns())
