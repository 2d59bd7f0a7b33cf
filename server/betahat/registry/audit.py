"""The audit trail. An entry commits with the change that it describes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection

from betahat.registry.schema import audit


class Author(NamedTuple):
    """Who asked for a change, and why."""

    actor: str
    reason: str
    request_id: str


class AuditEntry(NamedTuple):
    sequence: int
    time: datetime
    actor: str
    action: str
    model: str
    subject: str
    before: str
    after: str
    reason: str
    request_id: str


def record(
    connection: Connection, author: Author, action: str, model: str, subject: str, before: str = "", after: str = ""
) -> None:
    entry = {"action": action, "model": model, "subject": subject, "before": before, "after": after}
    connection.execute(audit.insert(), {"time": datetime.now(UTC), **entry, **author._asdict()})


def entries(connection: Connection, model: str, after: int, limit: int) -> Sequence[AuditEntry]:
    query = audit.select().where(audit.c.sequence > after).order_by(audit.c.sequence).limit(limit)
    return [AuditEntry(*row) for row in connection.execute(query.where(audit.c.model == model) if model else query)]
