"""gRPC over ASGI, onto the same handlers that grpcio has."""

import asyncio
import base64
import re
import string
import struct
import time
from typing import NoReturn
from urllib.parse import quote

import grpc
from starlette.types import Message, Receive, Scope, Send

from betahat.api.answering import SMALL_BYTES
from betahat.api.http.exchange import LOOK_SECONDS, Exchange, check_size, inflate, known_encoding
from betahat.api.rpc import Route, abort
from betahat.errors import Refusal

# Before each message: whether it is compressed, and its size.
_PREFIX = struct.Struct(">?I")
_HEADERS = [(b"content-type", b"application/grpc")]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS, "trailers": True}
_OK = [(b"grpc-status", b"0")]
# A status message escapes nothing else that is printable, and some clients would not unescape it.
_PLAIN = " " + string.punctuation.replace("%", "")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_SECONDS = {"H": 3600.0, "M": 60.0, "S": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9}


class _Aborted(Exception):
    """It holds the trailers."""


class Call(Exchange):
    # What has arrived of the request, and how much of that has been read.
    _held, _at, _has_more = b"", 0, True
    _has_written = False

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send, self._began = scope, receive, send, time.monotonic()

    async def answer(self, route: Route | None) -> None:
        send, watching = self._send, None
        try:
            try:
                if not route:
                    await self.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
                serve, is_prediction, handle = route
                # A prediction is over too soon to be worth cancelling.
                watching = None if is_prediction else self._watch()
                try:
                    if handle and (content := self._whole_message(await self._next_event())):
                        reply, trailers = await handle(content, self), _OK
                    else:
                        reply, trailers = await serve(None, self), _OK
                except Refusal as refusal:
                    await abort(self, refusal)
            except _Aborted as aborted:
                reply, trailers = None, aborted.args[0]
            if reply is None and not self._has_written:
                # A client retries only a call whose status came with its headers.
                await send(_START | {"headers": _HEADERS + trailers, "trailers": False})
                await send({"type": "http.response.body"})
                return
            if not self._has_written:
                await send(_START)
            await send({"type": "http.response.body", "body": b"" if reply is None else _framed(reply)})
            await send({"type": "http.response.trailers", "headers": trailers})
        except (asyncio.CancelledError, OSError):
            pass  # the caller has gone
        finally:
            if watching:
                watching.cancel()

    def time_remaining(self) -> float | None:
        if not (timeout := _TIMEOUT.fullmatch(self.headers.get("grpc-timeout", ""))):
            return None
        return max(int(timeout[1]) * _SECONDS[timeout[2]] + self._began - time.monotonic(), 0.0)

    async def read(self) -> bytes | None:
        while len(self._held) < (start := self._at + _PREFIX.size):
            if not (self._has_more or self._held):
                return None
            self._held, self._at = self._held[self._at :] + await self._next_piece(), 0
        is_compressed, size = _PREFIX.unpack_from(self._held, self._at)
        check_size(size)
        if (end := start + size) <= len(self._held):
            content = self._held[start:end]
        else:
            pieces = []
            while len(self._held) < end:
                pieces.append(memoryview(self._held)[start:])
                start, end = 0, end - len(self._held)
                self._held = await self._next_piece()
            content = b"".join([*pieces, memoryview(self._held)[:end]])
        self._held, self._at = (self._held, end) if end < len(self._held) else (b"", 0)
        return await self._decompressed(content) if is_compressed else content

    async def write(self, message: bytes) -> None:
        try:
            if not self._has_written:
                self._has_written = True
                await self._send(_START)
            await self._send({"type": "http.response.body", "body": _framed(message), "more_body": True})
        except OSError:
            self._hang_up()

    async def abort(
        self, code: grpc.StatusCode, details: str = "", trailing_metadata: tuple[tuple[str, str | bytes], ...] = ()
    ) -> NoReturn:
        fields = ("grpc-status", str(code.value[0])), ("grpc-message", quote(details, _PLAIN)), *trailing_metadata
        raise _Aborted([(name.encode(), _spelled(value)) for name, value in fields])

    def _watch(self) -> asyncio.Task[None]:
        """Cancels the current task if the caller goes, even while it is not reading."""
        receive, events, serving = self._receive, asyncio.Queue[Message](1), asyncio.current_task()
        assert serving
        self._receive = events.get

        async def pass_on() -> None:
            has_more = True
            while (event := await receive())["type"] != "http.disconnect":
                await (events.put(event) if has_more else asyncio.sleep(LOOK_SECONDS))
                has_more = event["more_body"]
            self._is_gone = True
            serving.cancel()

        return asyncio.create_task(pass_on())

    async def _next_piece(self) -> bytes:
        if not self._has_more:
            raise Refusal("INVALID_MESSAGE", "the request ends in the middle of a message")
        return self._piece_of(await self._next_event())

    def _piece_of(self, event: Message) -> bytes:
        self._has_more = event["more_body"]
        piece: bytes = event["body"]
        return piece

    def _whole_message(self, first: Message) -> bytes | None:
        """A small message comes in one piece. Anything else is kept for `read`."""
        size = len(piece := self._piece_of(first)) - _PREFIX.size
        if 0 < size < SMALL_BYTES and piece.startswith(_PREFIX.pack(False, size)):
            return piece[_PREFIX.size :]
        self._held = piece
        return None

    async def _decompressed(self, content: bytes) -> bytes:
        if (encoding := known_encoding(self.headers.get("grpc-encoding", "identity"))) == "identity":
            raise Refusal("INVALID_MESSAGE", "a compressed message needs the header `grpc-encoding`")
        return await asyncio.to_thread(inflate, content, encoding)


def _framed(message: bytes) -> bytes:
    return _PREFIX.pack(False, len(message)) + message


def _spelled(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else base64.b64encode(value).rstrip(b"=")
