"""Runs the HTTP port, and serves its pages about the server itself."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping

import httptools
import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from betahat import limits
from betahat.api.calls import BYTES_A_CALL, Door, Operation
from betahat.api.http import openapi
from betahat.api.http.app import App
from betahat.api.http.exchange import Endpoint, Exchange, Reply, aside
from betahat.api.jsonform import text

_PLAIN = "text/plain; charset=utf-8"
# Longer than the minute for which most proxies keep a connection, so that they close it first.
_IDLE_SECONDS = 120


def own_pages(
    door: Door, metrics: Callable[[], Awaitable[Collector]], operations: Mapping[str, Operation]
) -> list[Endpoint]:
    def page(path: str, operation: str, make: Callable[[], Reply], is_small: bool = True) -> Endpoint:
        async def handle(exchange: Exchange) -> Reply:
            door.admit(operation, "", exchange)
            return await aside(is_small, make)

        return Endpoint("GET", path, operation, handle)

    async def scrape(exchange: Exchange) -> Reply:
        door.admit("Metrics", "", exchange)
        return Reply(await asyncio.to_thread(generate_latest, await metrics()), 200, CONTENT_TYPE_LATEST)

    def readiness() -> Reply:
        return Reply(b"not ready\n", 503, _PLAIN) if door.draining else Reply(b"ready\n", 200, _PLAIN)

    return [
        page("/healthz", "Health", lambda: Reply(b"live\n", 200, _PLAIN)),
        page("/readyz", "Health", readiness),
        Endpoint("GET", "/metrics", "Metrics", scrape),
        page(
            "/openapi.json", "OpenApi", functools.cache(lambda: Reply(text.dump(openapi.document(operations)))), False
        ),
    ]


class HttpServer(uvicorn.Server):
    def __init__(self, app: App, door: Door, tls: ssl.SSLContext | None) -> None:
        async def weighed(scope: Scope, receive: Receive, send: Send) -> None:
            length = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
            weight = min(length, limits.MESSAGE_BYTES) // BYTES_A_CALL
            door.calls_in_progress += weight
            try:
                await app(scope, receive, send)
            finally:
                door.calls_in_progress -= weight

        super().__init__(
            uvicorn.Config(
                weighed,
                http=_Protocol,
                ws="none",
                ssl_context_factory=(lambda *_: tls) if tls else None,
                lifespan="off",
                log_config=None,
                access_log=False,
                # Any local caller could choose its own address for the audit trail.
                proxy_headers=False,
                timeout_keep_alive=_IDLE_SECONDS,
                timeout_graceful_shutdown=1,
            )
        )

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
