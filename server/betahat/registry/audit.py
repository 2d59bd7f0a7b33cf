"""The audit trail. An entry commits with the change that it describes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from betahat.registry import chain
from betahat.registry.chain import AuditEntry
from betahat.registry.schema import audit, audit_head


class Author(NamedTuple):
    """Who asked for a change, and why."""

    actor: str
    reason: str
    request_id: str


def record(
    connection: Connection, author: Author, action: str, model: str, subject: str, before: str = "", after: str = ""
) -> None:
    # The update locks the head until the commit, and waits for any other writer's.
    advance = audit_head.update().values(sequence=audit_head.c.sequence + 1)
    sequence, previous = connection.execute(advance.returning(audit_head.c.sequence, audit_head.c.hash)).one()
    entry = AuditEntry(
        sequence,
        datetime.now(UTC),
        author.actor,
        action,
        model,
        subject,
        before,
        after,
        author.reason,
        author.request_id,
    )
    entry = entry._replace(hash=entry.hash_after(previous))
    connection.execute(audit.insert(), entry._asdict())
    connection.execute(audit_head.update(), {"hash": entry.hash})


def entries(connection: Connection, model: str, beyond: int, limit: int, newest_first: bool) -> Sequence[AuditEntry]:
    """A `beyond` of 0 means the first page, in either order."""
    sequence = audit.c.sequence
    query = audit.select().order_by(sequence.desc() if newest_first else sequence).limit(limit)
    if beyond:
        query = query.where(sequence < beyond if newest_first else sequence > beyond)
    return [AuditEntry(*row) for row in connection.execute(query.where(audit.c.model == model) if model else query)]


def check(connection: Connection, noted_head: str = "") -> chain.ChainCheck:
    """The transaction must see one snapshot throughout."""
    with connection.execute(audit.select().order_by(audit.c.sequence).execution_options(stream_results=True)) as rows:
        found = chain.check((AuditEntry(*row) for row in rows), noted_head)
    if found.problem or connection.scalar(select(audit_head.c.id).where(audit_head.c.hash == found.head)):
        return found
    return found._replace(problem="the last entry is not the last that the store wrote")
