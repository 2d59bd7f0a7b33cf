"""One HTTP request, and the replies that it can get."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn, TypeVar
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope

from betahat import limits, logs
from betahat.api.jsonform import text
from betahat.api.ports import address_of
from betahat.errors import Refusal, quoted

T = TypeVar("T")

_STATUS_OF_CODE = {
    "ABORTED": 409,
    "ALREADY_EXISTS": 409,
    "CANCELLED": 409,
    "DATA_LOSS": 500,
    "DEADLINE_EXCEEDED": 504,
    "FAILED_PRECONDITION": 400,
    "INTERNAL": 500,
    "INVALID_ARGUMENT": 400,
    "NOT_FOUND": 404,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAUTHENTICATED": 401,
    "UNAVAILABLE": 503,
}
_STATUS_OF_REASON = {"WRONG_METHOD": 405, "BODY_TOO_LARGE": 413, "UNKNOWN_ENCODING": 415}
# How often to ask whether a caller has gone. After a body's end, pyvoy answers at once instead of waiting for that.
LOOK_SECONDS = 0.05
# zlib's `wbits` for each.
_ENCODINGS = {"gzip": 31, "deflate": 15}


class Reply(NamedTuple):
    body: bytes
    status: int = 200
    media_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


def error_reply(refusal: Refusal) -> Reply:
    body = {"error": refusal.message, "code": refusal.code, "reason": refusal.reason}
    status = _STATUS_OF_REASON.get(refusal.reason) or _STATUS_OF_CODE[refusal.code]
    return Reply(text.dump(body | {"request_id": logs.request_id.get()}), status)


class Exchange:
    """It is also the call's context."""

    _is_gone = False
    path_values: Mapping[str, str] = MappingProxyType({})

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._scope, self._receive = scope, receive

    @cached_property
    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for raw_name, raw_value in self._scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    def invocation_metadata(self) -> Iterable[tuple[str, str]]:
        return self.headers.items()

    def peer(self) -> str:
        """As gRPC spells it."""
        host, port = self._scope["client"] or ("", 0)
        return f"{'ipv6' if ':' in host else 'ipv4'}:{address_of(host, port)}"

    def time_remaining(self) -> float | None:
        return None

    def done(self) -> bool:
        return self._is_gone

    def query(self) -> list[tuple[str, str]]:
        query = self._scope["query_string"]
        return parse_qsl(query.decode(errors="replace"), keep_blank_values=True) if query else []

    async def body(self) -> bytes:
        """All of it, decompressed."""
        encoding = known_encoding(self.headers.get("content-encoding", "identity"))
        check_size(int(self.headers.get("content-length", 0)))
        pieces, size, is_last = [], 0, False
        while not is_last:
            try:
                async with asyncio.timeout(limits.SECONDS_BETWEEN_CHUNKS):
                    event = await self._next_event()
            except TimeoutError:
                raise Refusal("TIME_LIMIT", "the body stopped arriving", "DEADLINE_EXCEEDED") from None
            pieces.append(event["body"])
            check_size(size := size + len(pieces[-1]))
            is_last = not event["more_body"]
        content = b"".join(pieces)
        return content if encoding == "identity" else await asyncio.to_thread(inflate, content, encoding)

    async def while_connected(self, work: Awaitable[T]) -> T:
        """Cancels the work if the caller hangs up. The body must have been read."""

        async def watch() -> None:
            while True:
                await self._next_event()
                await asyncio.sleep(LOOK_SECONDS)

        working, watching = asyncio.ensure_future(work), asyncio.create_task(watch())
        watching.add_done_callback(lambda _: working.cancel())
        try:
            return await working
        finally:
            watching.cancel()

    async def _next_event(self) -> Any:
        event = await self._receive()
        if event["type"] == "http.disconnect":
            self._hang_up()
        return event

    def _hang_up(self) -> NoReturn:
        self._is_gone = True
        raise asyncio.CancelledError


class Endpoint(NamedTuple):
    """`handle` passes its exchange through the door, under the name of the operation."""

    verb: str
    path: str
    operation: str
    handle: Callable[[Exchange], Awaitable[Reply]]


async def aside(is_small: bool, function: Callable[..., T], *arguments: Any) -> T:
    """On a thread, unless the work is small."""
    return function(*arguments) if is_small else await asyncio.to_thread(function, *arguments)


def known_encoding(encoding: str) -> str:
    if encoding.lower() not in ("identity", *_ENCODINGS):
        raise Refusal("UNKNOWN_ENCODING", f"a body may be `gzip` or `deflate`, but not {quoted(encoding)}")
    return encoding.lower()


def check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise Refusal(
            "BODY_TOO_LARGE",
            f"the body, decompressed, is over the limit of {limits.MESSAGE_BYTES >> 20} MiB; "
            "send fewer rows at a time, or store them with `betahat upload` and name the data set",
            "RESOURCE_EXHAUSTED",
        )


def inflate(content: bytes, encoding: str) -> bytes:
    inflater = zlib.decompressobj(_ENCODINGS[encoding])
    try:
        content = inflater.decompress(content, limits.MESSAGE_BYTES + 1)
    except zlib.error:
        content = b""
    check_size(len(content))
    if not inflater.eof or inflater.unused_data:
        raise Refusal("INVALID_MESSAGE", f"the body is not one whole {encoding} stream")
    return content
