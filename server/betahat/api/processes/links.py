"""Calls between one server's processes, over Unix sockets in a folder that only its user can enter."""

import asyncio
import contextlib
import logging
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from betahat import logs
from betahat.errors import Refusal


class Gone(Exception):
    """The other process has died, has not started, or has hung up."""


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, message: object) -> None:
        if self._writer.is_closing():
            raise Gone
        content = pickle.dumps(message)
        self._writer.writelines([len(content).to_bytes(8), content])
        try:
            await self._writer.drain()
        except OSError:
            raise Gone from None

    async def receive(self) -> Any:
        """A refusal that was sent is raised."""
        try:
            message = pickle.loads(await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(8))))
        except (EOFError, OSError):
            raise Gone from None
        if isinstance(message, Refusal):
            raise Refusal(*message.args)
        return message


class Links:
    def __init__(self, folder: Path, place: int, count: int) -> None:
        self.folder, self.place = folder, place
        self.others = [other for other in range(count) if other != place]
        self._handlers: dict[str, Callable[..., Awaitable[object]]] = {}

    def converse(self, name: str, handler: Callable[..., Awaitable[object]]) -> None:
        """The handler gets the link, then the caller's arguments. Its result is the last message."""
        self._handlers[name] = handler

    def answer(self, name: str, handler: Callable[..., Awaitable[object]]) -> None:
        self.converse(name, lambda _, *arguments: handler(*arguments))

    async def listen(self) -> asyncio.Server:
        (path := self._path(self.place)).unlink(missing_ok=True)
        try:
            return await asyncio.start_unix_server(self._serve, str(path), backlog=4096)
        except OSError as error:
            raise Refusal("NO_SOCKET", f"cannot listen in {self.folder} ({error}); set TMPDIR", "UNAVAILABLE") from None

    @contextlib.asynccontextmanager
    async def open(self, place: int, name: str, *arguments: object) -> AsyncIterator[Link]:
        try:
            reader, writer = await asyncio.open_unix_connection(str(self._path(place)))
        except (ConnectionError, FileNotFoundError):
            raise Gone from None
        except OSError as error:
            raise Refusal("OVERLOADED", f"the server is out of sockets: {error}", "RESOURCE_EXHAUSTED") from None
        with contextlib.closing(writer):
            await (link := Link(reader, writer)).send((name, arguments))
            yield link

    async def ask(self, place: int, name: str, *arguments: object, seconds: float = 5) -> Any:
        try:
            async with asyncio.timeout(seconds), self.open(place, name, *arguments) as link:
                return await link.receive()
        except TimeoutError:
            raise Refusal("PROCESS_UNAVAILABLE", f"process {place} does not answer", "UNAVAILABLE") from None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer)
        with contextlib.closing(writer), contextlib.suppress(Gone, asyncio.CancelledError):
            name, arguments = await link.receive()
            try:
                result = await self._handlers[name](link, *arguments)
            except Refusal as refusal:
                result = refusal.with_traceback(None)
            except Gone:
                raise
            except Exception as error:
                logs.event("internal_error", logging.ERROR, **logs.describe(error))
                result = Refusal("INTERNAL", "the server failed; its log says where", "INTERNAL")
            await link.send(result)

    def _path(self, place: int) -> Path:
        return self.folder / f"{place}.socket"
