"""The HTTP port: metrics and health."""

import contextlib
from collections.abc import Callable, Iterator

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from betahat.service.service import Service


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service, is_ready: Callable[[], bool]) -> None:
        def metrics(_: Request) -> Response:
            return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

        async def live(_: Request) -> Response:
            return PlainTextResponse("live\n")

        async def ready(_: Request) -> Response:
            return PlainTextResponse("ready\n") if is_ready() else PlainTextResponse("not ready\n", 503)

        app = Starlette(routes=[Route("/metrics", metrics), Route("/healthz", live), Route("/readyz", ready)])
        super().__init__(
            uvicorn.Config(
                app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=1
            )
        )

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The gRPC server handles them, and this port stays up while that one drains."""
        yield
