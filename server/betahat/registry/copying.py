"""Copies every table from one database to another, of either kind."""

import hashlib
from collections.abc import Iterator

from sqlalchemy import Connection, RowMapping, Table, func, select

from betahat.errors import Refusal
from betahat.registry import schema

# A row of these can be large, so they go one at a time.
_LARGE = (schema.versions, schema.dataset_chunks, schema.evidence)
_BATCH_ROWS = 1000


def copy(source: Connection, target: Connection) -> dict[str, int]:
    """Both must have today's schema. It reads every row back, and returns each table's count."""
    tables = schema.metadata.sorted_tables
    if any(_count(target, table) for table in tables if table is not schema.audit_head):
        raise Refusal("STORE_NOT_EMPTY", "the target holds a store already; name an empty one", "ALREADY_EXISTS")
    target.execute(schema.audit_head.delete())
    for table in tables:
        sent: list[bytes] = []
        for batch in _batches(source, table):
            target.execute(table.insert(), [dict(row) for row in batch])
            sent += map(_digest, batch)
        if sorted(sent) != sorted(_digest(row) for batch in _batches(target, table) for row in batch):
            raise Refusal("COPY_DIFFERS", f"the table {table.name} did not read back as it was written", "DATA_LOSS")
    return {table.name: _count(target, table) for table in tables}


def _batches(connection: Connection, table: Table) -> Iterator[list[RowMapping]]:
    query = table.select().execution_options(yield_per=1 if table in _LARGE else _BATCH_ROWS)
    with connection.execute(query) as rows:
        yield from map(list, rows.mappings().partitions())


def _digest(row: RowMapping) -> bytes:
    plain = [hashlib.sha256(value).digest() if isinstance(value, bytes) else value for value in row.values()]
    return hashlib.sha256(repr(plain).encode()).digest()


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()
