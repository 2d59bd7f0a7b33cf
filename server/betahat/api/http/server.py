"""Runs the HTTP port."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import Protocol

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from betahat import limits
from betahat.api.http.app import App
from betahat.api.rpc import Handlers
from betahat.api.tls import Certificates

# Longer than the minute for which most proxies keep a connection, so that they close it first.
_IDLE_SECONDS = 120


class HttpServer(Protocol):
    async def start(self, app: App, handlers: Handlers, certificates: Certificates | None) -> None:
        """Returns once the port answers."""

    def drain(self) -> None:
        """Asks gRPC callers to go elsewhere. The port stays up, for its health and metrics."""

    async def stop(self) -> None: ...


class Uvicorn:
    """It speaks only HTTP/1.1, and so no gRPC."""

    def __init__(self, listening: socket.socket) -> None:
        self._socket = listening

    async def start(self, app: App, handlers: Handlers, certificates: Certificates | None) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            ssl_context_factory=(lambda *_: certificates.for_http()) if certificates else None,
            lifespan="off",
            log_config=None,
            access_log=False,
            # Any local caller could choose its own address for the audit trail.
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        self._server = _Server(config)
        self._serving = asyncio.create_task(self._server.serve([self._socket]))

    def drain(self) -> None:
        pass

    async def stop(self) -> None:
        self._server.should_exit = True
        await self._serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The gRPC server handles them, and this port stays up while that one drains."""
        yield


class _Protocol(HttpToolsProtocol):
    """uvicorn's fast parser, with two faults mended.

    It takes headers without end. And it drops the body of a request that offers to upgrade, as Java's client does.
    """

    _in_head, _head_bytes = True, 0

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data) if self._in_head else 0
        try:
            while data:
                data = self._feed(data)
        except httptools.HttpParserError:
            self.send_400_response("This is not an HTTP/1.1 request. gRPC has a port of its own.")
        else:
            if self._head_bytes > limits.HEADER_LENGTH:
                self.send_400_response(f"The headers are over the limit of {limits.HEADER_LENGTH:,} bytes.")

    def _feed(self, data: bytes) -> bytes:
        """Returns what has to be parsed again: a request that offered to upgrade, without the offer."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            kept = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            if len(kept) == len(self.headers):
                raise httptools.HttpParserError from None
            line = b"%s %s HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
            self.parser = httptools.HttpRequestParser(self)
            return b"".join([line, *kept, b"\r\n", data[offer.args[0] :]])
        return b""

    def on_headers_complete(self) -> None:
        self._in_head, self._head_bytes = False, 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head = True
        if not self.parser.should_upgrade():
            super().on_message_complete()
