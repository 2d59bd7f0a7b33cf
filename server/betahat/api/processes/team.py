"""What a serving process does differently when it is one of several."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping

from betahat.api.calls import Operation
from betahat.api.http.exchange import Endpoint, Exchange, Reply
from betahat.api.processes import relay
from betahat.api.processes.links import Gone, Links
from betahat.api.processes.pooling import Pool
from betahat.api.processes.supervisor import KEEPER, Orders
from betahat.errors import Refusal
from betahat.numerics.arrays import Matrix
from betahat.service.service import Service

_CHECK_SECONDS = 0.2


class Team:
    def __init__(self, orders: Orders, on_ready: Callable[[object], None]) -> None:
        self._orders, self.on_ready = orders, on_ready
        self._links = Links(orders.folder, orders.place, orders.settings.processes)
        self.is_keeper = orders.place == KEEPER
        self._sending: set[asyncio.Task[None]] = set()

    async def join(self, service: Service, operations: Mapping[str, Operation]) -> Mapping[str, Operation]:
        """Before the service opens, so that it misses no change. Returns the keeper's operations as run from here."""
        links, self.pool = self._links, Pool(self._links, service)
        if self._orders.is_replacement:
            service.metrics.process_restarts.inc()
            await self.pool.readings()
        links.answer("catch_up", service.follower.catch_up)
        links.answer("drift", service.serving.add_drift)
        links.answer("ping", functools.partial(asyncio.sleep, 0))
        relay.take_relayed(operations, links)
        self._listener = await links.listen()
        if self.is_keeper:
            service.follower.catchers_up += [functools.partial(self._catch_up, other) for other in links.others]
            return operations
        service.serving.pass_on_drift = self._pass_on_drift
        return {name: relay.relayed(operation, links) for name, operation in operations.items()}

    def with_traffic(self, page: Endpoint) -> Endpoint:
        async def handle(exchange: Exchange) -> Reply:
            await self.pool.refresh_traffic()
            return await page.handle(exchange)

        return page._replace(handle=handle)

    async def watch_keeper(self, tell: Callable[[bool], Awaitable[None]]) -> None:
        """Tells each time that it goes or comes back."""
        was_there = True
        while not self.is_keeper:
            is_there = False
            with contextlib.suppress(Gone, Refusal):
                await self._links.ask(KEEPER, "ping")
                is_there = True
            if is_there != was_there:
                await tell(was_there := is_there)
            await asyncio.sleep(_CHECK_SECONDS)

    async def _catch_up(self, place: int) -> None:
        # One that is gone answers no call, and its replacement reads the store before it does.
        with contextlib.suppress(Gone):
            await self._links.ask(place, "catch_up")

    def _pass_on_drift(self, ref: str, counts: Matrix, rows: int) -> None:
        async def send() -> None:
            with contextlib.suppress(Gone, Refusal):
                await self._links.ask(KEEPER, "drift", ref, counts, rows)

        self._sending.add(task := asyncio.create_task(send()))
        task.add_done_callback(self._sending.discard)
