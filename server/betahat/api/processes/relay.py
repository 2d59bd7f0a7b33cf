"""Runs in the keeper an operation that another process has admitted."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from typing import Any, NamedTuple

from google.protobuf import message_factory
from google.protobuf.message import Message

from betahat import logs
from betahat.api.calls import Context, Operation
from betahat.api.processes.links import Gone, Link, Links
from betahat.api.processes.supervisor import KEEPER
from betahat.errors import Refusal
from betahat.service import access

# The keeper says this for each further request, a response's bytes for each of those, and None at the end.
_NEXT = "next"
_CARRIED: tuple[Any, ...] = (access.caller, logs.request_id, logs.trace)


class _Caller(NamedTuple):
    """The context of a relayed call."""

    address: str
    seconds: float | None

    def invocation_metadata(self) -> Iterable[tuple[str, str]]:
        return ()

    def peer(self) -> str:
        return self.address

    def time_remaining(self) -> float | None:
        return self.seconds

    def done(self) -> bool:
        return False


def relayed(operation: Operation, links: Links) -> Operation:
    method = operation.method
    kind = message_factory.GetMessageClass(method.output_type)

    async def responses(asked: Any, context: Context) -> AsyncGenerator[Message, None]:
        first = await anext(asked) if method.client_streaming else asked
        caller, carried = _Caller(context.peer(), context.time_remaining()), [one.get() for one in _CARRIED]
        try:
            async with links.open(KEEPER, "run", method.name, first.SerializeToString(), caller, carried) as link:
                while (said := await link.receive()) is not None:
                    if said == _NEXT:
                        request = await anext(asked, None)
                        await link.send(request and request.SerializeToString())
                    else:
                        yield kind.FromString(said)
        except Gone:
            message = "the process that runs jobs and makes changes has stopped, and is being replaced; try again"
            raise Refusal("PROCESS_UNAVAILABLE", message, "UNAVAILABLE") from None

    async def response(asked: Any, context: Context) -> Message:
        (only,) = [one async for one in responses(asked, context)]
        return only

    return operation._replace(function=responses if method.server_streaming else response)


def take_relayed(operations: Mapping[str, Operation], links: Links) -> None:
    links.converse("run", functools.partial(_run, operations))


async def _run(
    operations: Mapping[str, Operation], link: Link, name: str, first: bytes, caller: _Caller, carried: list[Any]
) -> None:
    operation, task, arrived = operations[name], asyncio.current_task(), asyncio.Queue[bytes | None]()
    assert task
    for variable, value in zip(_CARRIED, carried, strict=True):
        variable.set(value)

    async def listen() -> None:
        with contextlib.suppress(Gone):
            while True:
                arrived.put_nowait(await link.receive())
        task.cancel()

    async def rest() -> AsyncIterator[Message]:
        while True:
            await link.send(_NEXT)
            if (content := await arrived.get()) is None:
                return
            yield operation.request_kind.FromString(content)

    listening = asyncio.create_task(listen())
    operation.door.calls_in_progress += 1
    try:
        request = operation.request_kind.FromString(first)
        await operation.run_admitted(request, rest(), caller, lambda response: link.send(response.SerializeToString()))
    finally:
        operation.door.calls_in_progress -= 1
        listening.cancel()
