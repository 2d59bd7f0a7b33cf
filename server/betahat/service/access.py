"""Who the caller is, and whether it may do what it asks."""

import asyncio
import contextlib
from contextvars import ContextVar
from typing import NamedTuple

from sqlalchemy import Connection

from betahat.errors import Refusal, listed, quoted
from betahat.registry import tokens
from betahat.registry.tokens import Token
from betahat.service.roles import ADMIN_ONLY, NEED_NO_MODEL, ROLES_OF, Role
from betahat.service.store import Store

_REFRESH_SECONDS = 0.5
# The token of the call in progress. None on a server that asks for none.
caller: ContextVar[Token | None] = ContextVar("caller", default=None)


class Tokens:
    """Those in force. `betahat token` changes them in the store, behind the server's back."""

    def __init__(self, store: Store) -> None:
        self._store = store
        with store.database.reading() as connection:
            self._by_digest = _in_force(connection)

    def __len__(self) -> int:
        return len(self._by_digest)

    def find(self, secret: str) -> Token:
        if token := self._by_digest.get(tokens.digest_of(secret)):
            return token
        if secret:
            raise Refusal("INVALID_TOKEN", "the token is unknown or revoked", "UNAUTHENTICATED")
        raise Refusal("NO_TOKEN", "this server needs a token, as `authorization: Bearer TOKEN`", "UNAUTHENTICATED")

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            # While the store is down, devices go on predicting.
            with contextlib.suppress(Refusal):
                self._by_digest = await self._store.read(_in_force)


def _in_force(connection: Connection) -> dict[str, Token]:
    return {token.digest: token for token in tokens.every(connection) if not token.revoked}


def check_role(token: Token, operation: str) -> None:
    if token.roles.isdisjoint(roles := ROLES_OF.get(operation, ADMIN_ONLY)):
        raise _denied(token, f"{operation} needs one of the roles {listed(sorted(roles))}")


def check_name(token: Token, operation: str, name: str) -> None:
    """`name` is a model's, a data set's after `@`, or empty."""
    if token.models and name not in token.models and (name or operation not in NEED_NO_MODEL):
        raise _denied(token, f"it is only for {listed(sorted(token.models))}")


class Rights(NamedTuple):
    """For showing a caller only what it may do."""

    token: Token | None

    def allow(self, operation: str, name: str = "") -> bool:
        try:
            if self.token:
                check_role(self.token, operation)
                check_name(self.token, operation, name)
        except Refusal:
            return False
        return True


def require(role: str, why: str) -> None:
    """For what only the service finds out."""
    if (token := caller.get()) and token.roles.isdisjoint({Role(role), Role.ADMIN}):
        raise _denied(token, f"{why}, which needs the role {quoted(role)}")


def require_name(name: str) -> None:
    if token := caller.get():
        check_name(token, "", name)


def _denied(token: Token, why: str) -> Refusal:
    return Refusal("NOT_ALLOWED", f"the token {quoted(token.name)} may not do this: {why}", "PERMISSION_DENIED")
