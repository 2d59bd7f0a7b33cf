"""The program that each supervised serving process runs."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection

import uvloop

from betahat import logs
from betahat.api import server
from betahat.api.http.server import HttpServer, Uvicorn
from betahat.api.processes.supervisor import KEEPER, PIPE_VARIABLE, Orders
from betahat.api.processes.team import Team
from betahat.errors import Refusal


async def serve(http_server: Callable[[Orders], HttpServer], stopping: asyncio.Event) -> None:
    supervisor, loop = Connection(int(os.environ.pop(PIPE_VARIABLE))), asyncio.get_running_loop()
    if (orders := _next_from(supervisor)) is None:
        return

    def obey() -> None:
        while True:
            _next_from(supervisor)
            with contextlib.suppress(RuntimeError):  # it has stopped already
                loop.call_soon_threadsafe(stopping.set)

    threading.Thread(target=obey, daemon=True).start()
    settings = orders.settings
    logs.configure(settings.log_level, process=orders.place)
    # The limits are the whole server's.
    settings = replace(
        settings,
        model_cache=max(settings.model_cache // settings.processes, 1),
        fit_workers=settings.fit_workers if orders.place == KEEPER else 0,
    )
    try:
        team = Team(orders, supervisor.send)
        await server.serve(settings, orders.http_address, http_server(orders), stopping, team=team)
    except Refusal as refusal:
        supervisor.send(refusal)


def _next_from(supervisor: Connection) -> Orders | None:
    """The process ends with its supervisor."""
    try:
        orders: Orders | None = supervisor.recv()
    except (EOFError, OSError):
        os._exit(0)
    return orders


async def _main() -> None:
    await serve(lambda orders: Uvicorn(socket.socket(fileno=orders.http_descriptor)), server.stop_on_signals())


if __name__ == "__main__":
    uvloop.run(_main())
