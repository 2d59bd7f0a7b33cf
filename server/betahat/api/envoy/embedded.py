"""The program that Envoy runs. The whole serving process lives within this ASGI app's lifespan."""

import asyncio
import contextlib
import logging
import os
import sys

from starlette.types import Receive, Scope, Send

from betahat import logs
from betahat.api.envoy import launching
from betahat.api.envoy.rpc import Call
from betahat.api.http.app import App
from betahat.api.processes import child
from betahat.api.processes.supervisor import Orders
from betahat.api.rpc import Handlers
from betahat.api.tls import Certificates

# For the last replies to leave Envoy's buffers.
_FLUSH_SECONDS = 0.1
# pyvoy hands over each event on a thread of its own, which should not break into the event loop for every one.
_SWITCH_SECONDS = 0.00025
# No browser lets a page send this header, so no site can make its visitor call.
_GRPC_SIGN = (b"te", b"trailers")


class _Envoy:
    """Envoy opens its port when the lifespan has started, and closes it only by exiting."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif _GRPC_SIGN in scope["headers"] and ((found := self._route(scope["path"])) or _has_grpc_type(scope)):
            await Call(scope, receive, send).answer(found)
        else:
            await self._app(scope, receive, send)

    async def start(self, app: App, handlers: Handlers, certificates: Certificates | None) -> None:
        self._app, self._route = app, handlers.route
        sys.setswitchinterval(_SWITCH_SECONDS)
        if certificates:
            certificates.on_reload = lambda: launching.tell(self._orders.own_folder / launching.RENEWED)
        await self._send({"type": "lifespan.startup.complete"})
        while True:
            with contextlib.suppress(ConnectionError):
                (await asyncio.open_connection(*self._orders.http_address))[1].close()
                return
            await asyncio.sleep(0.005)

    def drain(self) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop the drain
            launching.tell(self._orders.own_folder / launching.DRAINING, "1")

    async def stop(self) -> None:
        await asyncio.sleep(_FLUSH_SECONDS)

    def _settle_in(self, orders: Orders) -> "_Envoy":
        self._orders = orders
        sys.path.remove(".")
        os.chdir(orders.working_directory)
        launching.forget_variables()
        return self

    async def _live(self, receive: Receive, send: Send) -> None:
        self._send, stopping = send, asyncio.Event()
        await receive()
        shutdown = asyncio.ensure_future(receive())
        shutdown.add_done_callback(lambda _: stopping.set())
        try:
            await child.serve(self._settle_in, stopping)
        except Exception as error:
            logs.event("internal_error", logging.ERROR, **logs.describe(error))
            os._exit(1)
        os._exit(0)


def _has_grpc_type(scope: Scope) -> bool:
    return any(name == b"content-type" and value.startswith(b"application/grpc") for name, value in scope["headers"])


app = _Envoy()
