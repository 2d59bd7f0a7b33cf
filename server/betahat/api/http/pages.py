"""The HTTP port's pages about the server itself."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector

from betahat.api.calls import Door, Operation
from betahat.api.http import openapi
from betahat.api.http.exchange import Endpoint, Exchange, Reply, aside
from betahat.api.jsonform import text

_PLAIN = "text/plain; charset=utf-8"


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
