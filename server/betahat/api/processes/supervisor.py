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
from betahat.api.ports import address_of, reserve_shared_port
from betahat.errors import Refusal
from betahat.service.settings import Settings

KEEPER = 0
_TURN_SECONDS, _RETRY_SECONDS, _EXIT_SECONDS = 0.1, 2.0, 15.0


class Orders(NamedTuple):
    """They go by pipe, since the settings may hold a password."""

    settings: Settings
    place: int
    folder: Path  # where the processes meet
    http_descriptor: int
    is_replacement: bool = False


class _Child:
    """It loads its code at once, and begins when it has its orders. It answers with its plugins, or a refusal."""

    def __init__(self, orders: Orders, not_before: float = 0.0) -> None:
        self.orders, self.not_before = orders, not_before
        self.has_orders = self.is_ready = False
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "betahat.api.processes.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno(), orders.http_descriptor],
                process_group=0,
            )

    def begin(self) -> None:
        if not self.has_orders and time.monotonic() >= self.not_before:
            self.has_orders = True
            with contextlib.suppress(ConnectionError):
                self.connection.send(self.orders)

    def end(self, seconds: float) -> None:
        with self.connection, self.process:
            try:
                self.process.wait(seconds)
            except subprocess.TimeoutExpired:
                self.process.kill()


def supervise(settings: Settings, http_socket: socket.socket) -> None:
    """Returns after SIGTERM or SIGINT, once every process has drained."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    host, http_port = http_socket.getsockname()[:2]
    with reserve_shared_port(http_socket, settings.port) as reserved, _private_folder() as folder:
        settings = replace(settings, port=reserved.getsockname()[1])
        children = [
            _Child(Orders(settings, place, folder, http_socket.fileno())) for place in range(settings.processes)
        ]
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
                child.process.terminate()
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
