"""Serves operations over gRPC, beside its standard health and reflection services."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import grpc
from google.protobuf import any_pb2, descriptor_pool
from google.protobuf.descriptor import FileDescriptor, MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from betahat import logs
from betahat.api.arrivals import Arrivals
from betahat.api.calls import PREDICTIONS, Door, Operation, RpcContext, adopt_request_id, parse
from betahat.errors import Refusal

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
# Its first argument is grpcio's iterator of requests, which nothing uses. It returns the reply, unless it writes them.
Serve = Callable[[object, RpcContext], Awaitable[bytes | None]]
Handle = Callable[[bytes, RpcContext], Awaitable[bytes | None]]


class Route(NamedTuple):
    serve: Serve
    is_prediction: bool
    # For a unary prediction whose message is at hand already.
    handle: Handle | None = None


# The status travels as metadata, percent-encoded and again in the details, and gRPC drops large metadata.
_MESSAGE_BYTES = 700
_AWAKE_SECONDS = 100e-6
_CANCELLATION_SECONDS = 0.001
_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


class Handlers(grpc.GenericRpcHandler):
    def __init__(self, door: Door) -> None:
        self._door, self._arrivals, self._handlers = door, Arrivals(door), dict[str, Handler]()
        self._quick: dict[str, Handler] = {}
        self._routes: dict[str, Route] = {}
        self._loop, self._awake_until = asyncio.get_running_loop(), 0.0

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "Handler | None":
        # A call's message comes just behind its headers, sooner than a sleeping loop would wake for it.
        if not self._awake_until:
            self._loop.call_soon(self._stay_awake)
        path, now = handler_call_details.method, time.perf_counter()
        self._awake_until = now + _AWAKE_SECONDS
        quick = self._quick.get(path)
        return quick if quick and self._arrivals.take_place(now) else self._handlers.get(path)

    def route(self, path: str) -> Route | None:
        """As `service`, for a server other than grpcio."""
        route = self._routes.get(path)
        return route._replace(handle=None) if route and self._door.is_overloaded() else route

    def _stay_awake(self) -> None:
        if time.perf_counter() < self._awake_until:
            self._loop.call_soon(self._stay_awake)
        else:
            self._awake_until = 0.0

    def add_stream(self, method: MethodDescriptor, serve: Serve) -> None:
        """For a call that may idle before its first message."""
        # To grpcio every request is a stream, or it would read the message before we could refuse it.
        factory = (
            grpc.stream_stream_rpc_method_handler if method.server_streaming else grpc.stream_unary_rpc_method_handler
        )
        self._handlers[_path(method)] = factory(serve)
        self._routes[_path(method)] = Route(serve, method.name in PREDICTIONS)

    def add(self, method: MethodDescriptor, handle: Handle, operation: str = "") -> None:
        """`handle` gets the first message."""
        operation = operation or method.name
        arrivals, meter = self._arrivals, self._door.meter(operation)

        async def serve(_: object, context: RpcContext) -> bytes | None:
            began = time.perf_counter()
            try:
                content = arrivals.leave_place(await arrivals.read(operation, context, began))
                if not isinstance(content, bytes):
                    await end_stream()
                    if not method.client_streaming:
                        raise Refusal("INVALID_MESSAGE", "the call has no message")
                    content = b""
            except (Refusal, asyncio.CancelledError) as error:
                await abort(context, meter.failed(began, error, context))
            # This frame may live until a garbage collection, and must not keep the caller's rows.
            handling = handle(content, context)
            del content
            return await handling

        self.add_stream(method, serve)
        if method.name in PREDICTIONS:
            # grpcio reads the message sooner by itself, so it may while there is room.
            self._quick[_path(method)] = grpc.unary_unary_rpc_method_handler(handle, arrivals.leave_place)
            self._routes[_path(method)] = Route(serve, True, handle)

    def add_operations(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            self.add(operation.method, _handler(operation))

    async def add_standard(self, services: Sequence[ServiceDescriptor]) -> health.aio.HealthServicer:
        """Adds health and reflection, which tell of these services."""
        checks, pool = health.aio.HealthServicer(), descriptor_pool.DescriptorPool()
        for service in services:
            await checks.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        listed = [*services, _HEALTH, _REFLECTION]
        for file in (*(service.file for service in listed), error_details_pb2.DESCRIPTOR):
            _add_file(pool, file)
        mirror = reflection.aio.ReflectionServicer([service.full_name for service in listed], pool)

        async def check(content: bytes, context: RpcContext) -> bytes:
            return bytes(
                (await checks.Check(parse(health_pb2.HealthCheckRequest, content), context)).SerializeToString()
            )

        async def watch(content: bytes, context: RpcContext) -> None:
            await checks.Watch(parse(health_pb2.HealthCheckRequest, content), _Serializing(context))

        async def reflect(_: object, context: RpcContext) -> None:
            requests = _messages(reflection_pb2.ServerReflectionRequest, context)
            async for response in mirror.ServerReflectionInfo(requests, context):
                await context.write(response.SerializeToString())

        self.add(_HEALTH.methods_by_name["Check"], self._admitted("Health", check), "Health")
        self.add(_HEALTH.methods_by_name["Watch"], self._admitted("Health", watch), "Health")
        self.add_stream(_REFLECTION.methods[0], self._admitted("Reflection", reflect))
        return checks

    def _admitted(self, operation: str, handle: Callable[[Any, RpcContext], Awaitable[Any]]) -> Callable[..., Any]:
        meter = self._door.meter(operation)

        async def admitted(received: Any, context: RpcContext) -> Any:
            began = time.perf_counter()
            try:
                self._door.admit(operation, "", context)
                return await handle(received, context)
            except Refusal as refusal:
                await abort(context, meter.failed(began, refusal, context))

        return admitted


class _Serializing:
    """A context to which messages can be written."""

    def __init__(self, context: RpcContext) -> None:
        self._context = context

    async def write(self, message: Message) -> None:
        await self._context.write(message.SerializeToString())


def _path(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def _add_file(pool: descriptor_pool.DescriptorPool, file: FileDescriptor) -> None:
    for dependency in file.dependencies:
        _add_file(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)


async def _messages(kind: type[Message], context: RpcContext) -> AsyncIterator[Message]:
    while isinstance(content := await context.read(), bytes):
        yield parse(kind, content)


def _handler(operation: Operation) -> Handle:
    method, door, kind = operation.method, operation.door, operation.request_kind
    meter = door.meter(method.name)

    async def run(first: bytes, context: RpcContext, reply: Callable[[Message], Awaitable[None]]) -> None:
        try:
            await operation.run(parse(kind, first), _messages(kind, context), context, reply)
        except Refusal:
            if method.client_streaming:
                await end_stream()  # the rows may only have been cut short by a cancellation
            raise

    async def handle(first: bytes, context: RpcContext) -> bytes | None:
        began, only = time.perf_counter(), None

        async def keep(response: Message) -> None:
            nonlocal only
            only = response.SerializeToString()

        adopt_request_id(context)
        door.calls_in_progress += 1
        try:
            reply = _Serializing(context).write if method.server_streaming else keep
            await run(first, context, reply)
        except (Exception, asyncio.CancelledError) as error:
            del first  # this frame may live until a garbage collection
            await abort(context, meter.failed(began, error, context))
        finally:
            door.calls_in_progress -= 1
        meter.succeeded(began)
        return only

    return handle


async def end_stream() -> None:
    """After a stream's last message. A cancelled one ends the same way, and the cancellation comes just behind.

    Returning before it would have gRPC send a status in vain, which leaks memory (grpc/grpc#43360).
    """
    await asyncio.sleep(_CANCELLATION_SECONDS)


async def abort(context: RpcContext, refusal: Refusal) -> NoReturn:
    code, encoded = grpc.StatusCode[refusal.code], refusal.message.encode(errors="replace")
    message = encoded[:_MESSAGE_BYTES].decode(errors="ignore") + ("..." if len(encoded) > _MESSAGE_BYTES else "")
    request_id, detail = logs.request_id.get(), any_pb2.Any()
    detail.Pack(
        error_details_pb2.ErrorInfo(reason=refusal.reason, domain="betahat", metadata={"request_id": request_id})
    )
    status = status_pb2.Status(code=code.value[0], message=message, details=[detail]).SerializeToString()
    trailers = (("grpc-status-details-bin", status), ("betahat-reason", refusal.reason), ("x-request-id", request_id))
    await context.abort(code, message, trailers)
