"""Access tokens. Only their digests are stored."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection

from betahat.errors import Refusal, quoted
from betahat.registry import audit
from betahat.registry.schema import tokens


class Token(NamedTuple):
    name: str
    digest: str
    roles: frozenset[str]
    models: frozenset[str]  # and data sets, as `@name`; empty means all
    created: datetime
    revoked: datetime | None = None

    @property
    def grant(self) -> str:
        return " ".join([*sorted(self.roles), *["for"] * bool(self.models), *sorted(self.models)])


def digest_of(secret: str) -> str:
    """A secret is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(
    connection: Connection, name: str, roles: Collection[str], models: Collection[str], author: audit.Author
) -> str:
    """Returns the secret, which cannot be had again."""
    if connection.execute(tokens.select().where(tokens.c.name == name)).first():
        # A revoked name stays taken, so that the audit trail's names mean one token each.
        raise Refusal("TOKEN_EXISTS", f"there has been a token called {quoted(name)} already", "ALREADY_EXISTS")
    secret = f"bht_{secrets.token_urlsafe(32)}"
    token = Token(name, digest_of(secret), frozenset(roles), frozenset(models), datetime.now(UTC))
    lists = {"roles": " ".join(sorted(token.roles)), "models": " ".join(sorted(token.models))}
    connection.execute(tokens.insert(), token._asdict() | lists)
    audit.record(connection, author, "create_token", "", name, after=token.grant)
    return secret


def revoke(connection: Connection, name: str, author: audit.Author) -> None:
    token = next((one for one in every(connection) if one.name == name and not one.revoked), None)
    if token is None:
        raise Refusal("UNKNOWN_TOKEN", f"no token in force is called {quoted(name)}", "NOT_FOUND")
    connection.execute(tokens.update().where(tokens.c.name == name).values(revoked=datetime.now(UTC)))
    audit.record(connection, author, "revoke_token", "", name, before=token.grant)


def every(connection: Connection) -> list[Token]:
    rows = connection.execute(tokens.select().order_by(tokens.c.name))
    return [
        Token(name, digest, frozenset(roles.split()), frozenset(models.split()), created, revoked)
        for name, digest, roles, models, created, revoked in rows
    ]
