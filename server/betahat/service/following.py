"""Keeps what a process holds in step with the store, whoever changes it, and notices when the store is down."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Connection

from betahat import logs
from betahat.errors import Refusal
from betahat.registry import backend, news
from betahat.registry.news import Head, News
from betahat.service.metrics import Metrics
from betahat.service.store import Store

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 4


class Follower:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store = store
        # Each may be told the same news twice.
        self.listeners: list[Callable[[News], Awaitable[None]]] = []
        # What `settle` waits for. A server of several processes adds the others.
        self.catchers_up: list[Callable[[], Awaitable[object]]] = [self.catch_up]
        self._head: Head | None = None
        self._read_at = time.monotonic()
        # A thread of its own, so that only the store can make it wait.
        self._thread, self._turn = ThreadPoolExecutor(1, "follower"), asyncio.Lock()
        metrics.staleness.set_function(lambda: time.monotonic() - self._read_at)

    async def catch_up(self) -> None:
        """Learns of every change committed before this call."""
        async with self._turn:
            began = time.monotonic()
            if found := await self._ask():
                for listener in self.listeners:
                    await listener(found)
                self._head = found.head
            self._read_at = began

    async def settle(self) -> None:
        """After a change: once this returns, every call to this server sees it."""
        try:
            await asyncio.gather(*(catch_up() for catch_up in self.catchers_up))
        except Refusal as refusal:
            message = f"the change is stored, but calls may not see it yet: {refusal}"
            raise Refusal("NOT_YET_SERVED", message, "UNAVAILABLE") from None

    async def erase(self, delete: Callable[[Connection], None]) -> None:
        """Makes a deletion, in the store, in its log and in memory."""

        def work() -> Refusal | None:
            with self._store.database.writing() as connection:
                delete(connection)
            try:
                self._store.database.scrub()
            except Refusal as refusal:
                return refusal
            return None

        not_erased = await self._store.change(work)
        await self.settle()
        if not_erased:
            raise not_erased

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(Refusal):
                await self.catch_up()

    async def _ask(self) -> News | None:
        reading = asyncio.wrap_future(self._thread.submit(self._read))
        if not (await asyncio.wait([reading], timeout=_PATIENCE_SECONDS))[0]:
            self._found_down(backend.unavailable(f"it has not answered for {_PATIENCE_SECONDS} s"))
            self._store.database.interrupt()
        if isinstance(found := await reading, Refusal):
            self._found_down(found)
            raise Refusal(*found.args)
        if self._store.outage:
            self._store.outage = None
            logs.event("store_recovered", logging.WARNING)
        return found

    def _read(self) -> News | Refusal | None:
        try:
            with self._store.database.reading() as connection:
                return news.since(connection, self._head)
        except Refusal as refusal:
            return Refusal(*refusal.args)
        except Exception as error:
            return backend.unavailable(f"reading it failed with {type(error).__name__}")

    def _found_down(self, why: Refusal) -> None:
        if not self._store.outage:
            logs.event("store_unavailable", logging.ERROR, why=why.message)
            self._store.outage = why
