"""Uploaded data sets."""

import asyncio
import contextlib
from datetime import UTC, datetime

from betahat.design.frame import column_extremes
from betahat.jobs.shared_frame import SharedFrame, map_frame
from betahat.registry import datasets
from betahat.registry.audit import Author
from betahat.registry.datasets import DatasetRecord
from betahat.registry.news import News
from betahat.service.cache import ByteCache
from betahat.service.following import Follower
from betahat.service.intake import Incoming, Intake
from betahat.service.metrics import Metrics
from betahat.service.names import check_name
from betahat.service.store import Store

# Each cached data set holds a file descriptor, and a process has only so many.
_MOST_CACHED = 128


class _Cached:
    def __init__(self, shared: SharedFrame, capacity: int) -> None:
        self.shared = shared
        self.size = max(shared.size, capacity // _MOST_CACHED)


class Datasets:
    def __init__(self, store: Store, follower: Follower, intake: Intake, metrics: Metrics, cache_bytes: int) -> None:
        self._store, self._database, self._intake, self._capacity = store, store.database, intake, cache_bytes
        self._follower = follower
        self._cache = ByteCache[_Cached]("dataset", cache_bytes, metrics)

    async def upload(self, name: str, incoming: Incoming, author: Author) -> DatasetRecord:
        check_name(name, "data set")
        with contextlib.ExitStack() as stack:
            shared, rows, columns = await self._intake.receive(self._intake.admit(stack), incoming)

            def work() -> DatasetRecord:
                record = DatasetRecord(name, shared.digest, rows, columns, shared.size, datetime.now(UTC))
                with self._database.writing() as connection:
                    record = datasets.add(connection, record, shared.chunks(), author)
                self._cache.load(f"@{name}", lambda: _Cached(shared, self._capacity))
                return record

            return await self._store.change(work)

    async def open(self, name: str) -> SharedFrame:
        """It asks the store each time, since another replica may just have given the name to other rows."""

        def read() -> _Cached:
            with self._database.reading() as connection:
                record = datasets.get(connection, name)
                shared = SharedFrame.of_chunks(datasets.content(connection, record), record.digest)
            shared.extremes = column_extremes(map_frame(shared.descriptor).numbers)
            return _Cached(shared, self._capacity)

        def find() -> SharedFrame:
            with self._database.reading() as connection:
                digest = datasets.get(connection, name).digest
            if (held := self._cache.peek(key)) and held.shared.digest != digest:
                self._cache.forget(key.__eq__)
            return self._cache.load(key, read).shared

        key = f"@{check_name(name, 'data set')}"
        return await self._store.look(find)

    async def delete(self, name: str, author: Author) -> None:
        await self._follower.erase(lambda connection: datasets.delete(connection, check_name(name, "data set"), author))

    async def learn(self, news: News) -> None:
        if news.deleted or news.is_fresh_start:
            await asyncio.to_thread(self._cache.forget, news.has_ended)
