"""Starts the serving processes, and replaces those that die. It serves nothing itself, so it imports little."""

import contextlib
import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from betahat import logs
from betahat.api.envoy import launching as envoy
from betahat.api.ports import address_of, reserve_port
from betahat.errors import Refusal
from betahat.service.settings import Settings

KEEPER = 0
PIPE_VARIABLE = "BETAHAT_SUPERVISOR_PIPE"
_TURN_SECONDS, _RETRY_SECONDS, _EXIT_SECONDS = 0.1, 2.0, 15.0


class Orders(NamedTuple):
    """They go by pipe, since the settings may hold a password."""

    settings: Settings
    place: int
    folder: Path  # where the processes meet
    http_descriptor: int
    http_address: tuple[str, int]
    working_directory: Path
    is_replacement: bool = False

    @property
    def own_folder(self) -> Path:
        return self.folder / str(self.place)


class _Child:
    """It loads its code at once, and begins when it has its orders. It answers with its plugins, or a refusal.

    None, before or after the orders, tells it to stop. A signal would end Envoy without a drain.
    """

    def __init__(self, orders: Orders, not_before: float = 0.0) -> None:
        self.orders, self.not_before = orders, not_before
        self.has_orders = self.is_ready = False
        self.connection, theirs = Pipe()
        with theirs:
            self.process = _launch(orders, theirs.fileno())

    def begin(self) -> None:
        if not self.has_orders and time.monotonic() >= self.not_before:
            self.has_orders = True
            with contextlib.suppress(ConnectionError):
                self.connection.send(self.orders)

    def stop(self) -> None:
        self.has_orders = True
        with contextlib.suppress(OSError):
            self.connection.send(None)

    def end(self, seconds: float) -> None:
        with self.connection, self.process:
            try:
                self.process.wait(seconds)
            except subprocess.TimeoutExpired:
                self.process.kill()


def _launch(orders: Orders, pipe: int) -> subprocess.Popen[bytes]:
    command, folder = [sys.executable, "-P", "-m", "betahat.api.processes.child"], None
    variables = os.environ | {PIPE_VARIABLE: str(pipe)}
    if orders.settings.http_server == "envoy":
        # pyvoy imports from the working directory first, so it starts in one that nobody else can write to.
        folder = orders.own_folder
        command, variables = envoy.command(orders.settings, orders.http_address, folder), variables | envoy.variables()
    descriptors = [pipe, orders.http_descriptor]
    return subprocess.Popen(command, env=variables, cwd=folder, pass_fds=descriptors, process_group=0)


def supervise(settings: Settings, http_socket: socket.socket) -> None:
    """Returns after SIGTERM or SIGINT, once every process has drained."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    host, http_port = http_socket.getsockname()[:2]
    with reserve_port(http_socket, settings.port, settings.processes > 1) as reserved, _private_folder() as folder:
        settings = replace(settings, port=reserved.getsockname()[1])
        orders = Orders(settings, KEEPER, folder, http_socket.fileno(), (host, http_port), Path.cwd())
        children = [_Child(orders._replace(place=place)) for place in range(settings.processes)]
        try:
            plugins, has_started = None, False
            while not stopping.is_set():
                # The keeper goes first, since it may have to make the store.
                for child in children if has_started or children[KEEPER].is_ready else [children[KEEPER]]:
                    child.begin()
                plugins = _listen(children, has_started, stopping) or plugins
                if not has_started and all(child.is_ready for child in children):
                    has_started = True
                    grpc, http = address_of(host, settings.port), address_of(host, http_port)
                    logs.event("ready", grpc=grpc, http=http, store=settings.store, plugins=plugins)
        finally:
            for child in children:
                child.stop()
            deadline = time.monotonic() + settings.drain_timeout + _EXIT_SECONDS
            for child in children:
                child.end(deadline - time.monotonic())


def _listen(children: list[_Child], has_started: bool, stopping: threading.Event) -> object:
    """Returns the plugins, if a process has just become ready."""
    plugins, speaking = None, wait([child.connection for child in children], _TURN_SECONDS)
    for place, child in enumerate(children):
        if child.connection not in speaking or stopping.is_set():
            continue
        try:
            said = child.connection.recv()
        except (EOFError, ConnectionError):
            said = Refusal("PROCESS_DIED", "a serving process died", "UNAVAILABLE")
        if not isinstance(said, Refusal):
            plugins, child.is_ready = said, True
            continue
        if not has_started:
            raise said
        child.end(1)
        logs.event("process_died", logging.ERROR, process=place, status=child.process.returncode, why=said.message)
        pause = 0 if child.is_ready else _RETRY_SECONDS
        children[place] = _Child(child.orders._replace(is_replacement=True), time.monotonic() + pause)
    return plugins


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="betahat-") as folder, contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd's cleaning of old files passes over a locked folder
        yield Path(folder)
