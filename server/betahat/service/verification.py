"""Checks a whole store against the installed code, without changing it."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from betahat.errors import Refusal, quoted
from betahat.modeling.manifest import unpack
from betahat.modeling.probes import load_checked
from betahat.plugin.catalogue import load_catalogue
from betahat.registry import aliases, datasets, versions
from betahat.registry.database import Database
from betahat.service.serving import about_version


class Finding(NamedTuple):
    kind: str
    name: str
    problem: str  # empty if it is sound


def verify(store: Path) -> Iterator[Finding]:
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
    finally:
        database.close()
