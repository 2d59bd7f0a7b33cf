"""What happens around every call, on either port: admission, the request id, metrics, logs and errors."""

import asyncio
import base64
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message

from betahat import limits, logs
from betahat.api.backlog import Backlog
from betahat.api.parts import check_parts
from betahat.errors import Refusal
from betahat.registry.audit import Author
from betahat.registry.tokens import Token
from betahat.service import access
from betahat.service.metrics import Metrics
from betahat.service.roles import PUBLIC

M = TypeVar("M", bound=Message)

_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
# Only a version after 00 may have more fields. Version ff, and an id of zeros, are invalid.
_TRACEPARENT = re.compile(
    r"(?:00(?=.{53}$)|(?!00|ff)[0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?:-.*)?"
)
# These ask about the server itself. Only their failures are counted.
_PROBES = {"Health", "Metrics", "OpenApi", "Reflection", "ServerLive", "ServerReady"}
PREDICTIONS = {"ModelInfer", "ModelStreamInfer", "Predict", "PredictStream"}
_UNLOGGED = {"ModelReady", *PREDICTIONS, *_PROBES}
_SERVED_WHILE_DRAINING = {"ModelStreamInfer", "PredictStream", *_PROBES}
# Some of these end an overload, and the others show it.
_NEVER_SHED = {"CancelJob", "Promote", "Rollback", *_PROBES}
# A message counts as one more call for each of these.
BYTES_A_CALL = 256 << 10


class Context(Protocol):
    """What is known of a call besides its messages. gRPC's context is one, and an HTTP exchange another."""

    def invocation_metadata(self) -> Iterable[tuple[str, str | bytes]] | None:
        """The caller's metadata or headers, with names in lower case."""

    def peer(self) -> str: ...

    def time_remaining(self) -> float | None: ...

    def done(self) -> bool:
        """Whether the caller has gone."""


class RpcContext(Context, Protocol):
    """A gRPC call, under grpcio or under Envoy."""

    async def read(self) -> object:
        """The next message's bytes, or something else after the last."""

    async def write(self, message: bytes) -> None: ...

    async def abort(
        self, code: grpc.StatusCode, details: str, trailing_metadata: tuple[tuple[str, str | bytes], ...]
    ) -> NoReturn: ...


def parse(kind: type[M], content: bytes) -> M:
    check_parts(kind, content)
    try:
        return kind.FromString(content)
    except DecodeError:
        raise Refusal("INVALID_MESSAGE", f"the request is not a valid {kind.__name__}") from None


def author(context: Context, reason: str = "") -> Author:
    limits.check(len(reason), limits.REASON_LENGTH, "characters in the reason")
    token = access.caller.get()
    return Author(f"{token.name} at {context.peer()}" if token else context.peer(), reason, logs.request_id.get())


def adopt_request_id(context: Context) -> None:
    sent = _header(context, "x-request-id")
    logs.request_id.set(sent if _REQUEST_ID.fullmatch(sent) else logs.new_id())
    parent = _TRACEPARENT.fullmatch(_header(context, "traceparent"))
    logs.trace.set((parent[1], parent[2]) if parent else None)


class Meter:
    """Accounts for the calls of one operation."""

    def __init__(self, operation: str, metrics: Metrics) -> None:
        self._operation, self._calls = operation, metrics.tallies.calls
        self._ok = None if operation in _PROBES else self._calls[operation, "OK"]
        self._is_logged = operation not in _UNLOGGED

    def succeeded(self, began: float) -> None:
        if self._ok:
            self._ok.add(time.perf_counter() - began)
        if self._is_logged:
            self._log(began, "OK", logging.INFO)

    def failed(self, began: float, error: BaseException, context: Context) -> Refusal:
        """What to tell the caller. If it has gone, the call is cancelled instead."""
        if not logs.request_id.get():
            adopt_request_id(context)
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
        return error.with_traceback(None)

    def _record(self, began: float, code: str, **fields: object) -> None:
        self._calls[self._operation, code].add(time.perf_counter() - began)
        self._log(began, code, logging.WARNING, **fields)

    def _log(self, began: float, code: str, level: int, **fields: object) -> None:
        seconds = round(time.perf_counter() - began, 6)
        logs.event("call", level, method=self._operation, code=code, seconds=seconds, **fields)


class Door:
    """The way in for every call on both ports."""

    def __init__(self, metrics: Metrics, tokens: access.Tokens | None, most_calls: int) -> None:
        self._metrics, self._tokens, self.most_calls = metrics, tokens, most_calls
        self.calls_in_progress = 0  # a large message counts for more: see BYTES_A_CALL
        self.backlog = Backlog()
        self.draining = False

    def admit(self, operation: str, model: str, context: Context) -> None:
        """Refuses a call, or one message of a prediction stream, before it reaches the service.

        `operation` is the gRPC method's name, also over HTTP. `model` is a bare name, a data set's after `@`, or empty.
        """
        if self.draining and operation not in _SERVED_WHILE_DRAINING:
            raise Refusal("SHUTTING_DOWN", "the server is shutting down; try again shortly", "UNAVAILABLE")
        if self._tokens is not None and (token := self._token(operation, context)):
            access.check_name(token, operation, model)

    def identify(self, operation: str, context: Context) -> None:
        """Comes before a message is parsed, so that neither a stranger's nor one too many ever is."""
        if self.is_overloaded() and self.may_shed(operation):
            raise self.shed()
        if self._tokens is not None:
            self._token(operation, context)

    def is_overloaded(self) -> bool:
        return self.calls_in_progress > self.most_calls

    def shed(self) -> Refusal:
        self.backlog.count()
        message = "the server has as many calls in progress as --max-calls allows; try again shortly"
        return Refusal("OVERLOADED", message, "RESOURCE_EXHAUSTED")

    def may_shed(self, operation: str) -> bool:
        return operation not in _NEVER_SHED

    def _token(self, operation: str, context: Context) -> Token | None:
        if self._tokens is None or operation in PUBLIC:
            return None
        token = self._tokens.find(_secret(context))
        access.caller.set(token)
        access.check_role(token, operation)
        return token

    def meter(self, operation: str) -> Meter:
        return Meter(operation, self._metrics)


class Operation(NamedTuple):
    """A method of the wire, and the function that serves it on both ports.

    The function takes the request, or an async iterator of them, and the context. It returns the response, or yields
    them.
    """

    method: MethodDescriptor
    function: Callable[[Any, Context], Any]
    door: Door

    @property
    def request_kind(self) -> type[Message]:
        return message_factory.GetMessageClass(self.method.input_type)

    async def run(
        self, first: Message, rest: AsyncIterator[Message], context: Context, reply: Callable[[Any], Any]
    ) -> None:
        """Awaits `reply` with each response. The door has identified the caller."""
        for operation, name in _asked(self.method.name, first):
            self.door.admit(operation, name, context)
        await self.run_admitted(first, rest, context, reply)

    async def run_admitted(
        self, first: Message, rest: AsyncIterator[Message], context: Context, reply: Callable[[Any], Any]
    ) -> None:
        async def all_requests() -> AsyncIterator[Message]:
            yield first
            async for request in rest:
                yield request

        result = self.function(all_requests() if self.method.client_streaming else first, context)
        if not self.method.server_streaming:
            await reply(await result)
            return
        try:
            async for response in result:
                await reply(response)
        finally:
            await result.aclose()

    async def responses(self, requests: Iterable[Message], context: Context) -> list[Any]:
        """For a caller that sends everything, and then waits for everything."""
        responses, rest = [], iter(requests)

        async def sent() -> AsyncIterator[Message]:
            for request in rest:
                yield request

        async def keep(response: Message) -> None:
            responses.append(response)

        self.door.identify(self.method.name, context)
        await self.run(next(rest, None) or self.request_kind(), sent(), context, keep)
        return responses


def operations(service: ServiceDescriptor, servicer: object, door: Door) -> Iterator[Operation]:
    """Pairs the service's methods with the servicer's of the same names, in snake case."""
    for method in service.methods:
        if function := getattr(servicer, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower(), None):
            yield Operation(method, function, door)


def _asked(operation: str, request: Message) -> Iterator[tuple[str, str]]:
    """All that a request would do, and to which model or data set."""
    fields = getattr(request, "spec", request)
    name, about_dataset = getattr(fields, "name", ""), "Dataset" in operation
    ref = getattr(fields, "model", "") or getattr(fields, "ref", "") or name
    model = f"@{name}" if about_dataset and name else ref.partition("@")[0]
    yield operation, model
    if getattr(fields, "promote", False):
        yield "Promote", model
    for holder in (fields, getattr(fields, "gate", None)):
        for dataset in filter(None, (getattr(holder, field, "") for field in ("dataset", "test_dataset"))):
            yield operation, f"@{dataset}"


def _header(context: Context, name: str) -> str:
    value = next((value for key, value in context.invocation_metadata() or () if key == name), "")
    return value if isinstance(value, str) else ""


def _secret(context: Context) -> str:
    """A browser sends the token as a password, under any user's name."""
    scheme, _, credentials = _header(context, "authorization").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).decode().partition(":")[2]
    return credentials.strip() if scheme.lower() == "bearer" else ""
