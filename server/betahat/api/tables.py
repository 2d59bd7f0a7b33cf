"""Between `Table` messages and frames."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from betahat import limits
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.manifest import StoredReport
from betahat.service.intake import Incoming
from betahat_wire import table as codec
from betahat_wire.v1.table_pb2 import Report, Stat, Table

T = TypeVar("T")


class Chunk(Protocol):
    @property
    def rows(self) -> Table: ...

    @property
    def total_rows(self) -> int: ...


def to_frame(table: Table, lifted: Sequence[memoryview] = ()) -> tuple[Frame, bool]:
    """The frame, and whether it came packed."""
    try:
        names, widths, numbers, texts, axes, packed = codec.decode(table, limits.COLUMNS, lifted)
    except codec.TableError as error:
        raise Refusal("INVALID_TABLE", str(error)) from None
    return Frame(names, widths, numbers, texts, axes), packed


def _is_slow_to_read(table: Table) -> bool:
    """Packed values cost next to nothing, but every other one becomes a Python object."""
    columns = table.columns
    return (
        len(columns) > 200
        or sum(len(c.numbers) + len(c.texts) + len(c.booleans) + len(c.names) for c in columns) > 5000
    )


async def read_frame(table: Table, lifted: Sequence[memoryview] = ()) -> tuple[Frame, bool]:
    return await asyncio.to_thread(to_frame, table, lifted) if _is_slow_to_read(table) else to_frame(table, lifted)


async def incoming(first: Chunk, rest: AsyncIterator[Chunk]) -> Incoming:
    frames = ((await read_frame(chunk.rows))[0] async for chunk in rest if chunk.rows.columns)
    if not first.rows.columns:
        raise Refusal("NO_ROWS", "the first message has no rows")
    return Incoming((await read_frame(first.rows))[0], frames, first.total_rows)


async def made_aside(parts: Iterator[T]) -> AsyncIterator[T]:
    """Each is made on a thread, so that a long report holds up no prediction."""
    while (part := await asyncio.to_thread(next, parts, None)) is not None:
        yield part


def report_parts(report: StoredReport) -> Iterator[Report]:
    """At least one part, each well under the 4 MiB that a stock client accepts."""
    part = Report(stats=[Stat(name=name, value=value) for name, value in report.stats.items()], notes=report.notes)
    for name, table in report.tables.items():
        for run in _runs(table):
            if part.ByteSize() > codec.CHUNK_BYTES // 4:
                yield part
                part = Report()
            message = part.tables.add(name=name).table
            for heading, values in table.items():
                if isinstance(values, np.ndarray):
                    codec.write_plain(message, {heading: values[run]})
                else:
                    message.columns.add(name=heading, texts=values[run])
    yield part


def _runs(table: Mapping[str, Any]) -> Iterator[slice]:
    """At least one run of rows, each within a chunk's bytes. A character takes at most 4."""
    row_bytes = sum(
        values[:1].nbytes if isinstance(values, np.ndarray) else 4 + 4 * max(map(len, set(values)))
        for values in table.values()
        if len(values)
    )
    rows, step = max(map(len, table.values()), default=0), max(codec.CHUNK_BYTES // max(row_bytes, 1), 1)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))
