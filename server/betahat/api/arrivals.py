"""Bounds how many calls' messages are on their way in. gRPC tells a message's size only once it holds all of it."""

import asyncio
from asyncio import current_task
from collections.abc import Awaitable
from typing import TypeVar

from betahat.api.calls import Door, RpcContext

T = TypeVar("T")

# A message on its way is taken to be as large as this many calls.
_WEIGHT = 4
# A small message comes this soon after its headers, so it needs no place.
_GRACE_SECONDS = 0.02
# By then a call has stalled, and gives up its place.
_STALLED_SECONDS = 5.0


class Arrivals:
    """A call is known by its task."""

    def __init__(self, door: Door) -> None:
        self._door, self._places, self._since = door, door.most_calls // _WEIGHT, door.backlog.arriving

    def take_place(self, now: float) -> bool:
        since = self._since
        while since and ((oldest := next(iter(since))).done() or since[oldest] < now - _STALLED_SECONDS):
            del since[oldest]
        if len(since) >= self._places or self._door.is_overloaded():
            return False
        since[current_task()] = now
        return True

    def leave_place(self, content: T) -> T:
        self._since.pop(current_task(), None)
        return content

    def read(self, operation: str, context: RpcContext, now: float) -> Awaitable[object]:
        """The call's first message, after which it should leave its place."""
        self._door.identify(operation, context)
        may_wait = self.take_place(now) or not self._door.may_shed(operation)
        return context.read() if may_wait else self._read_if_small(context)

    async def _read_if_small(self, context: RpcContext) -> object:
        # The read is left to end with the call: gRPC would never free a message that came for a cancelled one.
        reading = asyncio.ensure_future(context.read())
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([reading], timeout=_GRACE_SECONDS)
        if not reading.done():
            raise self._door.shed()
        return reading.result()
