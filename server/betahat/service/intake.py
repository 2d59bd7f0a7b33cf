"""Receives training rows, within bounds on how many calls and bytes the server holds at once."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from typing import NamedTuple, TypeVar

from betahat import limits
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.jobs.shared_frame import FrameWriter, SharedFrame
from betahat.service.settings import Settings

T = TypeVar("T")
_LOOP_CELLS = 1 << 13


class Incoming(NamedTuple):
    """A table on its way. `total_rows` may be 0 if there is only the first chunk."""

    first: Frame
    rest: AsyncIterator[Frame]
    total_rows: int


class Received(NamedTuple):
    shared: SharedFrame
    rows: int
    columns: int


class Intake:
    def __init__(self, settings: Settings) -> None:
        self._places = settings.fit_workers + settings.fit_queue
        self._table_bytes = settings.fit_memory << 20
        self._all_bytes = self._table_bytes * settings.fit_workers
        self._timeout = settings.fit_timeout
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    def admit(self, stack: contextlib.ExitStack, overflow: bool = False) -> object:
        """Takes a place until the stack closes. Only a call that will not add work may `overflow`."""
        place = object()
        with self._lock:
            if len(self._held) >= self._places + overflow:
                raise _busy(f"{self._places} fits and uploads are already running or queued")
            self._held[place] = 0
        stack.callback(self._release, place)
        return place

    async def receive(self, place: object, incoming: Incoming) -> Received:
        earlier = self._held[place]
        writer = FrameWriter(incoming.first, incoming.total_rows, lambda size: self._reserve(place, earlier + size))
        small = writer.rows * (writer.columns + incoming.first.numbers.shape[1]) <= _LOOP_CELLS

        async def write(chunk: Frame) -> None:
            if small:
                writer.write(chunk)
            else:
                await asyncio.to_thread(writer.write, chunk)

        await write(incoming.first)
        try:
            async with asyncio.timeout(self._timeout):
                # A sender that has stalled must not keep its place, and its memory, from the others.
                while chunk := await next_chunk(incoming.rest):
                    await write(chunk)
        except TimeoutError:
            raise Refusal("TIME_LIMIT", "the rows stopped arriving, or took too long", "DEADLINE_EXCEEDED") from None
        shared = writer.finish() if small else await asyncio.to_thread(writer.finish)
        return Received(shared, writer.rows, writer.columns)

    def _reserve(self, place: object, size: int) -> None:
        limits.check_memory(size, self._table_bytes, "holding this table")
        with self._lock:
            if place in self._held:
                if sum(self._held.values()) - self._held[place] + size > self._all_bytes:
                    raise _busy("other fits and uploads hold all the memory for rows")
                self._held[place] = size

    def _release(self, place: object) -> None:
        with self._lock:
            del self._held[place]


async def next_chunk(chunks: AsyncIterator[T]) -> T | None:
    # Not `wait_for`, which before Python 3.12 swallows a cancellation that comes with the stream's end.
    async with asyncio.timeout(limits.SECONDS_BETWEEN_CHUNKS):
        return await anext(chunks, None)


def _busy(why: str) -> Refusal:
    return Refusal("QUEUE_FULL", f"{why}; try again later", "RESOURCE_EXHAUSTED")
