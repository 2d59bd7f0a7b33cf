"""Uploaded tables, kept as opaque bytes."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from betahat.errors import Refusal, listed, quoted
from betahat.registry import audit, gates
from betahat.registry.schema import dataset_chunks, datasets


class DatasetRecord(NamedTuple):
    name: str
    digest: str
    row_count: int
    column_count: int
    size: int
    created: datetime


def add(connection: Connection, record: DatasetRecord, chunks: Iterable[bytes], author: audit.Author) -> DatasetRecord:
    """Returns the stored record, which is an earlier one if that held the same rows."""
    if existing := _find(connection, record.name):
        if existing.digest == record.digest:
            return existing
        raise Refusal(
            "DATASET_EXISTS",
            f"a different data set is already called {quoted(record.name)}; delete it or choose another name",
            "ALREADY_EXISTS",
        )
    connection.execute(datasets.insert(), record._asdict())
    start = 0
    for chunk in chunks:
        connection.execute(dataset_chunks.insert(), {"name": record.name, "start": start, "content": chunk})
        start += len(chunk)
    audit.record(connection, author, "upload", "", record.name, after=record.digest)
    return record


def get(connection: Connection, name: str) -> DatasetRecord:
    if record := _find(connection, name):
        return record
    raise Refusal("UNKNOWN_DATASET", f"there is no data set {quoted(name)}", "NOT_FOUND")


def content(connection: Connection, record: DatasetRecord) -> Iterator[bytes]:
    """Fails at the end if the bytes were damaged, so read them all before using any."""
    digest = hashlib.sha256()
    query = dataset_chunks.select().where(dataset_chunks.c.name == record.name).order_by(dataset_chunks.c.start)
    with connection.execute(query.execution_options(yield_per=1)) as rows:
        for row in rows:
            digest.update(row.content)
            yield row.content
    if digest.hexdigest() != record.digest:
        raise Refusal(
            "DATASET_DAMAGED",
            f"the data set {quoted(record.name)} does not match its digest; delete it and upload it again",
            "DATA_LOSS",
        )


def page(connection: Connection, after: str, limit: int | None) -> list[DatasetRecord]:
    query = datasets.select().where(datasets.c.name > after).order_by(datasets.c.name).limit(limit)
    return [DatasetRecord(*row) for row in connection.execute(query)]


def delete(connection: Connection, name: str, author: audit.Author) -> None:
    record = get(connection, name)
    if models := gates.models_tested_on(connection, name):
        raise Refusal(
            "DATASET_IN_USE",
            f"{quoted(name)} is the test set in the gate of {listed(models)}; change or delete that gate first",
            "FAILED_PRECONDITION",
        )
    connection.execute(datasets.delete().where(datasets.c.name == name))
    audit.record(connection, author, "delete_dataset", "", name, before=record.digest)


def _find(connection: Connection, name: str) -> DatasetRecord | None:
    row = connection.execute(datasets.select().where(datasets.c.name == name)).first()
    return DatasetRecord(*row) if row else None
