"""Brings a backlog of large predictions to where it can be shed.

The event loop takes one call from gRPC for each that it answers, so the rest would wait unseen in gRPC's queue.
While large messages keep coming, they therefore stand aside now and then, until the loop has taken in all that wait.
"""

import asyncio
import time
from typing import Any

# Messages less than this apart are a run, which is first looked at after `_SOON_SECONDS`.
_BUSY_SECONDS, _SOON_SECONDS = 0.05, 0.1
# After a look that found nobody waiting.
_SELDOM_SECONDS = 1.0
_QUIET_SECONDS, _MOST_PAUSES = 0.005, 40
# While this many messages share the network, none may be whole for a while, though more are waiting.
_CROWD = 50


class Backlog:
    def __init__(self) -> None:
        self._line = asyncio.Lock()
        self._arrivals, self._arrived_at, self._due_at = 0, 0.0, 0.0
        self.arriving: dict[Any, float] = {}  # the calls whose messages are on their way in, and since when

    def count(self) -> None:
        """For each call that is shed."""
        now = time.monotonic()
        if now > self._arrived_at + _BUSY_SECONDS and not self._line.locked():
            self._due_at = now + _SOON_SECONDS
        self._arrivals, self._arrived_at = self._arrivals + 1, now

    async def wait(self) -> None:
        """For each large message that is admitted."""
        self.count()
        if time.monotonic() < self._due_at and not self._line.locked():
            return
        async with self._line:
            if time.monotonic() >= self._due_at:
                found_any = await self._stand_aside()
                self._due_at = time.monotonic() + (_SOON_SECONDS if found_any else _SELDOM_SECONDS)
            # One a turn, so that other calls get in between.
            await asyncio.sleep(0)

    async def _stand_aside(self) -> bool:
        for pauses in range(_MOST_PAUSES):
            before = self._arrivals
            await asyncio.sleep(_QUIET_SECONDS)
            if self._arrivals == before and len(self.arriving) < _CROWD:
                return pauses > 0
        return True
