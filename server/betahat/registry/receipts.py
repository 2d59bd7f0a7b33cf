"""What each request with an id did, so that a retry changes nothing."""

from typing import NamedTuple

from sqlalchemy import Connection

from betahat.errors import Refusal, quoted
from betahat.registry.schema import receipts


class Receipt(NamedTuple):
    request_id: str
    fingerprint: str  # of the request's body
    model: str
    number: int
    alias: str | None = None  # None for a fit
    previous: int | None = None


def find(connection: Connection, request_id: str) -> Receipt | None:
    row = connection.execute(receipts.select().where(receipts.c.request_id == request_id)).first()
    return Receipt(*row) if row else None


def replay(connection: Connection, request_id: str, fingerprint: str) -> Receipt | None:
    """The earlier outcome of this very request, if it has one."""
    receipt = find(connection, request_id)
    if receipt and receipt.fingerprint != fingerprint:
        raise reused(request_id)
    return receipt


def reused(request_id: str) -> Refusal:
    return Refusal("REQUEST_ID_REUSED", f"the request id {quoted(request_id)} belongs to a different request")


def keep(connection: Connection, receipt: Receipt) -> None:
    if receipt.request_id:
        connection.execute(receipts.insert(), receipt._asdict())
