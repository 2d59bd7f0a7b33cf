"""PredictionService. It is the hot path, so it does its own accounting and logs only failures."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import grpc

from betahat.api.calls import Context, Handler, Meter, Router, parse
from betahat.api.moulds import Asked, ReplyMoulds, RequestMoulds, serialize
from betahat.api.tables import read_frame, to_frame
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.prediction import Options
from betahat.plugin import Interval
from betahat.service.service import Service
from betahat.service.serving import Served
from betahat_wire.v1 import prediction_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PredictionService"].full_name

_INTERVALS: dict[int, Interval | None] = {
    pb.INTERVAL_UNSPECIFIED: None,
    pb.INTERVAL_CONFIDENCE: "confidence",
    pb.INTERVAL_PREDICTION: "prediction",
}
_SKIPS: dict[int, bool] = {pb.ON_INVALID_UNSPECIFIED: False, pb.ON_INVALID_FAIL: False, pb.ON_INVALID_SKIP: True}
_AWAKE_SECONDS = 100e-6
_DEFAULTS = Options()
_SMALL_BYTES = 16 << 10


@dataclass(slots=True)
class _Position:
    """Where a stream has got to, for a message that continues the one before."""

    served: Served | None = None
    options: Options = _DEFAULTS
    next_row: int = 1


class PredictionHandlers(grpc.GenericRpcHandler):
    def __init__(self, service: Service, router: Router) -> None:
        self._loop, self._awake_until = asyncio.get_running_loop(), 0.0
        self._answer_streamed = _answerer(service, router, "PredictStream", streamed=True)
        self._handlers: dict[str, Handler] = {
            f"/{SERVICE}/Predict": grpc.unary_unary_rpc_method_handler(
                _answerer(service, router, "Predict", streamed=False)
            ),
            f"/{SERVICE}/PredictStream": grpc.stream_stream_rpc_method_handler(self._predict_stream),
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "Handler | None":
        # A call's message comes just behind its headers, sooner than a sleeping loop would wake for it.
        if not self._awake_until:
            self._loop.call_soon(self._stay_awake)
        self._awake_until = time.perf_counter() + _AWAKE_SECONDS
        return self._handlers.get(handler_call_details.method)

    def _stay_awake(self) -> None:
        if time.perf_counter() < self._awake_until:
            self._loop.call_soon(self._stay_awake)
        else:
            self._awake_until = 0.0

    async def _predict_stream(self, _: object, context: Context) -> None:
        position = _Position()
        while isinstance(content := await context.read(), bytes):
            await context.write(await self._answer_streamed(content, context, position))


def _answerer(service: Service, router: Router, method: str, streamed: bool) -> Callable[..., Awaitable[bytes]]:
    serving, batcher, meter = service.serving, service.batcher, Meter(method, service.metrics)
    requests, replies = RequestMoulds(streamed), ReplyMoulds(streamed)

    async def answer(content: bytes, context: Context, position: _Position | None = None) -> bytes:
        began = time.perf_counter()
        router.calls_in_progress += 1
        try:
            request, asked, frame = requests.read(content) or await _read(content, streamed)
            model, digest, options, packed = asked
            rows, first_row = len(frame.numbers), 1
            if position and position.served and not model:
                if digest or options is not _DEFAULTS:
                    raise Refusal("INVALID_OPTION", "a request with no `model` continues the last: send only `rows`")
                served, options, first_row = position.served, position.options, position.next_row
            else:
                served = serving.at_hand(model, digest) or await serving.resolve(model, digest)
            if position:
                position.served, position.options, position.next_row = served, options, first_row + rows

            if served.is_one_cheap_row(frame):
                batch = batcher.join(served, frame, options)
                answers, row = (await batch if batch else None) or (served.predict_here(frame, options, first_row), 0)
                reply = replies.write(served, answers, row, packed)
                if request:
                    requests.learn(content, request, asked, frame, served)
            else:
                reply = serialize(served, await served.predict(frame, options, first_row), packed, streamed)
        except (Exception, asyncio.CancelledError) as error:
            await meter.failed(began, error, context)
        finally:
            router.calls_in_progress -= 1
        meter.succeeded(began)
        return reply

    return answer


async def _read(content: bytes, streamed: bool) -> tuple[pb.PredictRequest, Asked, Frame]:
    request = parse(pb.PredictStreamRequest, content).request if streamed else parse(pb.PredictRequest, content)
    frame, packed = to_frame(request.rows) if len(content) < _SMALL_BYTES else await read_frame(request.rows)
    return request, Asked(request.model, request.expected_digest, _options(request), packed), frame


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
