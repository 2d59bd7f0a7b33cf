"""Bounds how many calls' messages are on their way in. gRPC tells a message's size only once it holds all of it."""

import asyncio
from collections.abc import Awaitable

from betahat.api.calls import Door, RpcContext

# A message on its way is taken to be as large as this many calls.
_WEIGHT = 4
# A small message comes this soon after its headers, so it needs no place.
_GRACE_SECONDS = 0.02
# By then a call has stalled, and gives up its place.
_STALLED_SECONDS = 5.0


class Arrivals:
    def __init__(self, door: Door) -> None:
        self._door, self._places = door, door.most_calls // _WEIGHT
        self._since: dict[RpcContext, float] = {}

    def enter(self, operation: str, context: RpcContext, now: float) -> Awaitable[object]:
        """The call's first message. However that ends, the call must `leave`."""
        self._door.backlog.arriving += 1
        self._door.identify(operation, context)
        since = self._since
        if len(since) >= self._places:
            if since[oldest := next(iter(since))] < now - _STALLED_SECONDS:
                del since[oldest]
            elif self._door.may_shed(operation):
                return self._read_if_small(context)
        since[context] = now
        return context.read()

    def leave(self, context: RpcContext) -> None:
        self._door.backlog.arriving -= 1
        self._since.pop(context, None)

    async def _read_if_small(self, context: RpcContext) -> object:
        # The read is left to end with the call: gRPC would never free a message that came for a cancelled one.
        reading = asyncio.ensure_future(context.read())
        reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([reading], timeout=_GRACE_SECONDS)
        if not reading.done():
            raise self._door.shed()
        return reading.result()
