"""Keeps the registry's blocking work off the event loop, and off the threads that predict."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from betahat.errors import Refusal
from betahat.registry.database import Database

A = ParamSpec("A")
T = TypeVar("T")
_READERS = 8


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        # While the follower finds the store down, all else fails at once with this.
        self.outage: Refusal | None = None
        self._readers, self._writer = ThreadPoolExecutor(_READERS, "reader"), ThreadPoolExecutor(1, "writer")

    async def read(self, query: Callable[Concatenate[Connection, A], T], *args: A.args, **kwargs: A.kwargs) -> T:
        def run() -> T:
            with self.database.reading() as connection:
                return query(connection, *args, **kwargs)

        return await self.look(run)

    async def write(self, change: Callable[Concatenate[Connection, A], T], *args: A.args, **kwargs: A.kwargs) -> T:
        """A change that is one transaction and nothing more."""

        def run() -> T:
            with self.database.writing() as connection:
                return change(connection, *args, **kwargs)

        return await self.change(run)

    async def look(self, work: Callable[[], T]) -> T:
        """For work that opens its own transactions, and only reads."""
        return await self._on(self._readers, work)

    async def change(self, work: Callable[[], T]) -> T:
        """Changes run one at a time, and one that has begun runs to its end even if its caller has gone."""
        return await self._on(self._writer, work)

    def check(self) -> None:
        if outage := self.outage:
            raise Refusal(*outage.args)

    def close(self) -> None:
        self.database.interrupt()
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown()
        self.database.close()

    async def _on(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        def run() -> T:
            self.check()
            return work()

        self.check()
        return await asyncio.wrap_future(threads.submit(contextvars.copy_context().run, run))
