"""What happens around every gRPC call: parsing, the request id, metrics, logs and errors."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn, TypeAlias, TypeVar

import grpc
from google.protobuf import any_pb2, message_factory
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2

from betahat import limits, logs
from betahat.errors import Refusal
from betahat.registry.audit import Author
from betahat.service.metrics import Metrics

Context = grpc.aio.ServicerContext[bytes, bytes]
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
M = TypeVar("M", bound=Message)

# The status travels as metadata, percent-encoded and again in the details, and gRPC drops large metadata.
_MESSAGE_BYTES = 700
_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def parse(kind: type[M], content: bytes) -> M:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise Refusal("INVALID_MESSAGE", f"the request is not a valid {kind.__name__}") from None


def author(context: Context, reason: str = "") -> Author:
    limits.check(len(reason), limits.REASON_LENGTH, "characters in the reason")
    return Author(context.peer(), reason, logs.request_id.get())


def _adopt_request_id(context: Context) -> None:
    sent = next((value for key, value in context.invocation_metadata() or () if key == "x-request-id"), "")
    logs.request_id.set(sent if isinstance(sent, str) and _REQUEST_ID.fullmatch(sent) else logs.new_id())


class Meter:
    """Accounts for the calls of one method."""

    def __init__(self, method: str, metrics: Metrics) -> None:
        self._method, self._metrics = method, metrics
        self._count_ok = metrics.calls.labels(method, "OK").inc
        self._time_ok = metrics.call_seconds.labels(method, "OK").observe

    def succeeded(self, began: float) -> None:
        self._metrics.soon(self._record_ok, time.perf_counter() - began)

    def _record_ok(self, seconds: float) -> None:
        self._count_ok()
        self._time_ok(seconds)

    def log(self, began: float, code: str, level: int = logging.INFO, **fields: object) -> None:
        logs.event(
            "call", level, method=self._method, code=code, seconds=round(time.perf_counter() - began, 6), **fields
        )

    async def failed(self, began: float, error: BaseException, context: Context) -> NoReturn:
        if not logs.request_id.get():
            _adopt_request_id(context)
        if not isinstance(error, Exception) or context.done():
            remaining = context.time_remaining()
            self._record(began, "DEADLINE_EXCEEDED" if remaining is not None and remaining < 0.01 else "CANCELLED")
            raise asyncio.CancelledError from None
        if not isinstance(error, Refusal):
            logs.event("internal_error", logging.ERROR, **logs.describe(error))
            message = f"the server failed; its log says where, under the request id {logs.request_id.get()}"
            error = Refusal("INTERNAL", message, "INTERNAL")
        self._record(began, error.code, reason=error.reason)
        # Its frames hold the caller's rows, and gRPC keeps the exception for a while.
        error.__traceback__ = None
        await _abort(context, error)

    def _record(self, began: float, code: str, **fields: object) -> None:
        self._metrics.calls.labels(self._method, code).inc()
        self._metrics.call_seconds.labels(self._method, code).observe(time.perf_counter() - began)
        self.log(began, code, logging.WARNING, **fields)


async def _abort(context: Context, refusal: Refusal) -> NoReturn:
    code, encoded = grpc.StatusCode[refusal.code], refusal.message.encode(errors="replace")
    message = encoded[:_MESSAGE_BYTES].decode(errors="ignore") + ("..." if len(encoded) > _MESSAGE_BYTES else "")
    request_id, detail = logs.request_id.get(), any_pb2.Any()
    detail.Pack(
        error_details_pb2.ErrorInfo(reason=refusal.reason, domain="betahat", metadata={"request_id": request_id})
    )
    status = status_pb2.Status(code=code.value[0], message=message, details=[detail]).SerializeToString()
    trailers = (("grpc-status-details-bin", status), ("betahat-reason", refusal.reason), ("x-request-id", request_id))
    await context.abort(code, message, trailers)


class Router:
    """Binds each method in a service's descriptor to the servicer's method of that name, in snake case.

    A servicer's method takes the request, or an async iterator of them, and the context. It returns the response,
    or yields them.
    """

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.calls_in_progress = 0

    def handlers(self, service: ServiceDescriptor, servicer: object) -> dict[str, Handler]:
        factories: dict[tuple[bool, bool], Callable[..., Handler]] = {
            (False, False): grpc.unary_unary_rpc_method_handler,
            (False, True): grpc.unary_stream_rpc_method_handler,
            (True, False): grpc.stream_unary_rpc_method_handler,
            (True, True): grpc.stream_stream_rpc_method_handler,
        }
        handlers = {}
        for method in service.methods:
            function = getattr(servicer, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower())
            shape = (method.client_streaming, method.server_streaming)
            kind = message_factory.GetMessageClass(method.input_type)
            handlers[method.name] = factories[shape](
                self._wrap(function, kind, Meter(method.name, self._metrics), *shape)
            )
        return handlers

    def _wrap(
        self, function: Callable[..., Any], kind: type[Message], meter: Meter, streams_in: bool, streams_out: bool
    ) -> Callable[[Any, Context], Awaitable[bytes | None]]:
        async def messages(contents: AsyncIterator[bytes]) -> AsyncIterator[Message]:
            async for content in contents:
                yield parse(kind, content)

        async def handle(received: Any, context: Context) -> bytes | None:
            began, reply = time.perf_counter(), None
            _adopt_request_id(context)
            self.calls_in_progress += 1
            try:
                result = function(messages(received) if streams_in else parse(kind, received), context)
                if streams_out:
                    try:
                        async for response in result:
                            await context.write(response.SerializeToString())
                    finally:
                        await result.aclose()
                else:
                    reply = (await result).SerializeToString()
            except (Exception, asyncio.CancelledError) as error:
                await meter.failed(began, error, context)
            finally:
                self.calls_in_progress -= 1
            meter.succeeded(began)
            meter.log(began, "OK")
            return reply

        return handle
