"""Checks a whole store against the installed code, without changing it."""

import collections
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, exc, text

from betahat.errors import Refusal, quoted
from betahat.modeling.manifest import unpack
from betahat.modeling.probes import load_checked
from betahat.plugin.catalogue import load_catalogue
from betahat.registry import aliases, audit, datasets, evidence, versions
from betahat.registry.chain import ChainCheck
from betahat.registry.database import Database
from betahat.registry.location import Location
from betahat.service.serving import about_version


class Finding(NamedTuple):
    kind: str
    name: str
    problem: str  # empty if it is sound


def verify(store: Location) -> Iterator[Finding]:
    database, catalogue = Database.for_reading(store), load_catalogue()
    digests = {}
    try:
        with database.reading() as connection:
            stored, named = versions.every(connection), aliases.every(connection)
            uploads = datasets.page(connection, "", None)
        # A transaction for each, so that a running server's deletions never wait long.
        for model, number in stored:
            ref = f"{model}@{number}"
            try:
                with database.reading() as connection:
                    artifact = versions.artifact(connection, model, number)
                digests[ref] = artifact.digest
                with about_version(ref):
                    load_checked(unpack(artifact), catalogue)
                yield Finding("version", ref, "")
            except Refusal as refusal:
                yield Finding("version", ref, refusal.message)
        for alias in named:
            sound = digests.get(alias.ref) == alias.digest
            yield Finding("alias", alias.name, "" if sound else f"{quoted(alias.name)} does not match its version")
        for record in uploads:
            try:
                with database.reading() as connection:
                    collections.deque(datasets.content(connection, record), maxlen=0)
                yield Finding("data set", record.name, "")
            except Refusal as refusal:
                yield Finding("data set", record.name, refusal.message)
        with database.reading() as connection:
            trail = check_trail(connection) if _is_chained(connection) else None
        if trail:
            yield Finding("audit trail", trail.head, trail.problem)
    finally:
        database.close()


def verify_trail(store: Location, noted_head: str) -> ChainCheck:
    with contextlib.closing(Database.for_reading(store)) as database, database.reading() as connection:
        if not _is_chained(connection):
            message = f"the audit trail in {store} is not chained yet; a server chains it when it first opens the store"
            raise Refusal("NOT_MIGRATED", message, "FAILED_PRECONDITION")
        return check_trail(connection, noted_head)


def check_trail(connection: Connection, noted_head: str = "") -> ChainCheck:
    """The chain, and the evidence whose digests it holds."""
    try:
        found = audit.check(connection, noted_head)
        if not found.problem and (sequence := next(evidence.damaged(connection), None)):
            return found._replace(problem=f"the evidence of entry {sequence} is gone or changed")
    except exc.DBAPIError as error:
        if error.connection_invalidated:
            raise
        return ChainCheck(0, "", "its tables cannot be read")
    return found


def _is_chained(connection: Connection) -> bool:
    return bool(connection.scalar(text("SELECT version_num <> '0001' FROM alembic_version")))
