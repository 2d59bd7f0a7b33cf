"""Draws pages in a process of low priority, so that they never hold up a prediction. All that it gets is pickled."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from betahat.display import card, pages
from betahat.jobs.messages import Task
from betahat.jobs.pool import WorkerPool
from betahat_client import AuditEntry, Version
from betahat_wire.v1.registry_pb2 import GetVersionResponse

_MEMORY = 2 << 30
Values = Mapping[str, Any]


class Drawer:
    def __init__(self) -> None:
        self._pool: WorkerPool | None = None  # started by the first page

    async def draw(self, work: Callable[[], str]) -> str:
        self._pool = self._pool or WorkerPool(1, "", lambda cause: None)
        return await self._pool.run(Task("console", functools.partial(_call, work), 0, _MEMORY), [], lambda _: None)

    def close(self) -> None:
        if self._pool:
            self._pool.close()


def _call(work: Callable[[], str], *_: object) -> str:
    return work()


class Unread(NamedTuple):
    """A version as the API gave it. Reading a wide one is half of the work."""

    parts: Sequence[GetVersionResponse]
    history: Sequence[AuditEntry] | None = None

    @property
    def ref(self) -> str:
        return self.parts[0].version.ref

    def version(self) -> Version:
        return Version.merged(self.parts)

    def card(self) -> card.Card:
        return card.Card(self.version(), self.history)

    def card_file(self) -> str:
        return card.render(self.card())


def render(template: str, values: Values) -> str:
    """A value that is a `functools.partial` is worked out here."""
    known = {name: value() if isinstance(value, functools.partial) else value for name, value in values.items()}
    return pages.render(template, __package__, **known)
