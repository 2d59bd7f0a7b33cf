"""PredictionService."""

import functools
from typing import Any

import numpy as np
from google.protobuf.message import Message

from betahat import limits
from betahat.api import wire
from betahat.api.answering import DEFAULTS, SMALL_BYTES, Answerer, Dialect, Position, message_handler
from betahat.api.calls import Context, RpcContext, parse
from betahat.api.moulds import MARK, Asked
from betahat.api.rpc import Handlers, abort, end_stream
from betahat.api.specs import read_costs
from betahat.api.tables import read_frame, to_frame
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.prediction import Answers, Options
from betahat.plugin import Interval
from betahat.service.serving import Served
from betahat_wire import table as codec
from betahat_wire.v1 import prediction_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PredictionService"]

_INTERVALS: dict[int, Interval | None] = {
    pb.INTERVAL_UNSPECIFIED: None,
    pb.INTERVAL_CONFIDENCE: "confidence",
    pb.INTERVAL_PREDICTION: "prediction",
}
_SKIPS: dict[int, bool] = {pb.ON_INVALID_UNSPECIFIED: False, pb.ON_INVALID_FAIL: False, pb.ON_INVALID_SKIP: True}
# `rows`, `columns`, `packed_numbers`
_NUMBERS: wire.Paths = {2: {1: {7: "<I"}}}
_DOUBLE = np.dtype("<f8")


class Prediction:
    """For the console. Over gRPC, `add_handlers` goes from bytes to bytes instead."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer

    async def predict(self, request: pb.PredictRequest, _: Context) -> pb.PredictResponse:
        frame, _packed = await read_frame(request.rows)
        served, answers = await self._answerer.answer_alone(asked_by(request), frame)
        check_fits_json(answers)
        return _fill(pb.PredictResponse(), served, answers, packed=True)


def check_fits_json(answers: Answers) -> None:
    limits.check(answers.rows * len(answers.numbers), limits.JSON_CELLS, "numbers in a reply in JSON")


def add_handlers(handlers: Handlers, answerer: Answerer) -> None:
    def handler(operation: str, streamed: bool) -> Any:
        read, serialize = functools.partial(_read, streamed), functools.partial(_serialize, streamed)
        return message_handler(answerer, Dialect(operation, read, _mark, serialize, abort))

    handle_one = handler("PredictStream", streamed=True)

    async def handle_stream(_: object, context: RpcContext) -> None:
        position = Position()
        while isinstance(content := await context.read(), bytes):
            await context.write(await handle_one(content, context, position))
        await end_stream()

    handlers.add(SERVICE.methods_by_name["Predict"], handler("Predict", streamed=False))
    handlers.add_stream(SERVICE.methods_by_name["PredictStream"], handle_stream)


async def _read(streamed: bool, content: bytes) -> tuple[Message | None, Asked, Frame]:
    kind = pb.PredictStreamRequest if streamed else pb.PredictRequest
    if len(content) < SMALL_BYTES:
        request = _unwrapped(message := parse(kind, content))
        frame, packed = to_frame(request.rows)
        return message, asked_by(request, packed), frame
    rest, lifted = wire.lift(content, {1: _NUMBERS} if streamed else _NUMBERS)
    request = _unwrapped(parse(kind, rest))
    frame, packed = await read_frame(request.rows, lifted)
    return None, asked_by(request, packed), frame


def _unwrapped(message: Any) -> pb.PredictRequest:
    return message.request if isinstance(message, pb.PredictStreamRequest) else message


def _mark(message: pb.PredictRequest | pb.PredictStreamRequest) -> np.dtype[Any] | None:
    for column in _unwrapped(message).rows.columns:
        if column.nulls:
            return None
        column.numbers[:] = np.frombuffer(MARK, _DOUBLE).tolist() * len(column.numbers)
        column.packed_numbers = MARK * (len(column.packed_numbers) // 8)
    return _DOUBLE


def _serialize(streamed: bool, served: Served, answers: Answers, packed: bool) -> bytes:
    outer = pb.PredictStreamResponse()
    response = _fill(outer.response, served, answers, packed)
    return (outer if streamed else response).SerializeToString()


def _fill(response: pb.PredictResponse, served: Served, answers: Answers, packed: bool) -> pb.PredictResponse:
    response.ref, response.digest, response.event = served.ref, served.digest, served.event
    (codec.write_packed if packed else codec.write_plain)(response.predictions, answers.columns())
    return response


def asked_by(request: pb.PredictRequest, form: Any = None) -> Asked:
    return Asked(request.model, request.expected_digest, _options(request), form)


def _options(request: pb.PredictRequest) -> Options:
    interval, on_invalid, costs, units = request.interval, request.on_invalid, request.costs, request.units
    if not (interval or on_invalid or costs or units or request.contributions):
        return DEFAULTS
    if interval not in _INTERVALS or on_invalid not in _SKIPS:
        raise Refusal("INVALID_OPTION", "`interval` or `on_invalid` has a value that this server does not know")
    limits.check(len(costs), limits.CLASSES**2, "pairs of classes in `costs`")
    limits.check(len(units), limits.COLUMNS, "columns in `units`")
    return Options(
        _INTERVALS[interval],
        request.level if request.HasField("level") else DEFAULTS.level,
        _SKIPS[on_invalid],
        read_costs(costs),
        _Units(units) or None,
        request.contributions,
    )


class _Units(dict[str, str]):
    """Hashable, so that calls which state the same units can be answered together."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))
