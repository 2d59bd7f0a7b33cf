"""Copies a store: to a backup, or to the other kind of database."""

import contextlib
import os
import tempfile
from pathlib import Path

from betahat.errors import Refusal
from betahat.registry import copying
from betahat.registry.database import Database
from betahat.registry.location import Location
from betahat.registry.sqlite import FILE_NAME
from betahat.service.verification import verify


def back_up(store: Location, target: Path) -> None:
    """`target` becomes a store of its own. It appears whole or not at all, and servers may go on meanwhile."""
    with contextlib.closing(Database.for_reading(store)) as database:
        if target.exists():
            raise Refusal("BACKUP_EXISTS", f"{target} exists already; name a new directory", "ALREADY_EXISTS")
        try:
            with tempfile.TemporaryDirectory(prefix=".betahat-", dir=target.parent) as scratch:
                (copy := Path(scratch, "store")).mkdir(mode=0o700)
                (copy / FILE_NAME).touch(mode=0o600)
                if isinstance(store, Path):
                    database.copy_file_to(copy / FILE_NAME)
                else:
                    _copy_tables(database, copy)
                _sync(copy / FILE_NAME, copy)
                copy.rename(target)
            _sync(target.parent)
        except OSError as error:
            raise Refusal("BACKUP_FAILED", f"cannot write {target}: {error.strerror}", "UNAVAILABLE") from None
        except Refusal as refusal:
            raise refusal.after(f"no backup was made in {target}:") from None


def move(store: Path, target: Location) -> dict[str, int]:
    """Returns each table's rows. No server may be using the directory, since its later changes would be left behind."""
    Database.for_reading(store).close()
    with contextlib.closing(Database.for_serving(store)) as database:
        if problem := next((finding for finding in verify(store) if finding.problem), None):
            message = f"nothing was moved, since `betahat verify` fails on the {problem.kind}: {problem.problem}"
            raise Refusal("STORE_DAMAGED", message, "DATA_LOSS")
        return _copy_tables(database, target)


def _copy_tables(database: Database, target: Location) -> dict[str, int]:
    if not database.is_current():
        message = f"{database.location} is from an earlier release; use that release's command, or pg_dump"
        raise Refusal("NOT_MIGRATED", message, "FAILED_PRECONDITION")
    with contextlib.closing(Database.for_serving(target)) as copy, database.reading() as old, copy.writing() as new:
        return copying.copy(old, new)


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
