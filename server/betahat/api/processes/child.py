"""The program that each of several serving processes runs."""

import contextlib
import os
import socket
import sys
import threading
from dataclasses import replace
from multiprocessing.connection import Connection

import uvloop

from betahat import logs
from betahat.api import server
from betahat.api.processes.supervisor import KEEPER, Orders
from betahat.api.processes.team import Team
from betahat.errors import Refusal


def main(supervisor: Connection) -> None:
    orders: Orders = supervisor.recv()
    threading.Thread(target=_exit_with, args=[supervisor], daemon=True).start()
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
        uvloop.run(server.serve(settings, socket.socket(fileno=orders.http_descriptor), team=team))
    except Refusal as refusal:
        supervisor.send(refusal)


def _exit_with(supervisor: Connection) -> None:
    supervisor.poll(None)
    os._exit(0)


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        main(Connection(int(sys.argv[1])))
