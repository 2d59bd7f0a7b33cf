"""Keeps the registry's blocking work off the event loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from betahat.registry.database import Database

A = ParamSpec("A")
T = TypeVar("T")


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._writer = ThreadPoolExecutor(1, "store")

    async def read(self, query: Callable[Concatenate[Connection, A], T], *args: A.args, **kwargs: A.kwargs) -> T:
        def run() -> T:
            with self.database.reading() as connection:
                return query(connection, *args, **kwargs)

        return await asyncio.to_thread(run)

    async def write(self, change: Callable[Concatenate[Connection, A], T], *args: A.args, **kwargs: A.kwargs) -> T:
        """A change that is one transaction and nothing more."""

        def run() -> T:
            with self.database.writing() as connection:
                return change(connection, *args, **kwargs)

        return await self.change(run)

    async def change(self, work: Callable[[], T]) -> T:
        """Changes run one at a time, and one that has begun runs to its end even if its caller has gone."""
        return await asyncio.wrap_future(self._writer.submit(contextvars.copy_context().run, work))

    def close(self) -> None:
        self._writer.shutdown()
        self.database.close()
