"""Finds each request's endpoint, keeps other sites' pages out, and accounts for the call."""

import asyncio
import functools
import ipaddress
import re
import time
from collections.abc import Iterable

from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from betahat import limits, logs
from betahat.api.calls import BYTES_A_CALL, Door, adopt_request_id
from betahat.api.http.exchange import Endpoint, Exchange, Reply, error_reply
from betahat.errors import Refusal, quoted
from betahat.service.settings import Settings

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::[0-9]+)?")


class App:
    def __init__(self, endpoints: Iterable[Endpoint], door: Door, settings: Settings) -> None:
        self._door, self._settings = door, settings
        self._routes = [(compile_path(one.path)[0], one, door.meter(one.operation)) for one in endpoints]
        self._unrouted = door.meter("Unknown")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, exchange, meter = time.perf_counter(), Exchange(scope, receive), self._unrouted
        verb, path = "GET" if scope["method"] == "HEAD" else scope["method"], scope["path"]
        adopt_request_id(exchange)
        weight = 1 + min(int(exchange.headers.get("content-length", 0)), limits.MESSAGE_BYTES) // BYTES_A_CALL
        self._door.calls_in_progress += weight
        try:
            self._check_site(exchange)
            for pattern, endpoint, its_meter in self._routes:
                if endpoint.verb == verb and (match := pattern.fullmatch(path)):
                    exchange.path_values, meter = match.groupdict(), its_meter
                    break
            else:
                raise self._no_route(path)
            self._door.identify(endpoint.operation, exchange)
            reply = await endpoint.handle(exchange)
            meter.succeeded(began)
        except (Exception, asyncio.CancelledError) as error:
            try:
                reply = error_reply(meter.failed(began, error, exchange))
            except asyncio.CancelledError:
                reply = error_reply(
                    Refusal("SHUTTING_DOWN", "the server stopped before it could answer", "UNAVAILABLE")
                )
            if reply.status == 405:
                reply = reply._replace(headers=(("allow", ", ".join(self._verbs(path))),))
            elif reply.status == 401:
                reply = reply._replace(
                    headers=(("www-authenticate", 'Basic realm="betahat: give a token as the password"'),)
                )
        finally:
            self._door.calls_in_progress -= weight
        await _send(reply, send)

    def _check_site(self, exchange: Exchange) -> None:
        """A page can make its visitor's browser call loopback, directly or through a name that it points there."""
        host, origin = exchange.headers.get("host", "localhost").lower(), exchange.headers.get("origin")
        settings = self._settings
        # Under another name, a page has no token and the browser accepts no certificate.
        if not (settings.insecure or settings.auth or settings.tls_cert or _is_own(host, settings.host)):
            message = (
                f"this server answers to `localhost`, not {quoted(host)}; behind a proxy, start it with --insecure"
            )
            raise Refusal("FOREIGN_SITE", message, "PERMISSION_DENIED")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal("FOREIGN_SITE", f"a page from {quoted(origin)} may not call this server", "PERMISSION_DENIED")

    def _verbs(self, path: str) -> list[str]:
        return [endpoint.verb for pattern, endpoint, _ in self._routes if pattern.fullmatch(path)]

    def _no_route(self, path: str) -> Refusal:
        if verbs := self._verbs(path):
            return Refusal("WRONG_METHOD", f"{quoted(path)} takes {' or '.join(verbs)}")
        return Refusal(
            "UNKNOWN_ROUTE", f"there is nothing at {quoted(path)}; /openapi.json lists the calls", "NOT_FOUND"
        )


@functools.lru_cache(16)
def _is_own(host: str, listening_on: str) -> bool:
    name = (match[1] or match[2]) if (match := _HOST.fullmatch(host)) else ""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", listening_on.lower())


async def _send(reply: Reply, send: Send) -> None:
    headers = [
        (b"content-type", reply.media_type.encode()),
        (b"content-length", b"%d" % len(reply.body)),
        (b"x-content-type-options", b"nosniff"),
        (b"x-request-id", logs.request_id.get().encode()),
        *((name.encode(), value.encode()) for name, value in reply.headers),
    ]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
