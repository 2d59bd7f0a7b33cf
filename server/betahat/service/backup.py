"""Copies a store, whether or not a server is using it."""

import contextlib
import os
import tempfile
from pathlib import Path

from betahat.errors import Refusal
from betahat.registry.database import FILE_NAME, Database


def back_up(store: Path, target: Path) -> None:
    """`target` becomes a store of its own. It appears whole or not at all."""
    with contextlib.closing(Database.for_reading(store)) as database:
        if target.exists():
            raise Refusal("BACKUP_EXISTS", f"{target} exists already; name a new directory", "ALREADY_EXISTS")
        try:
            with tempfile.TemporaryDirectory(prefix=".betahat-", dir=target.parent) as scratch:
                (copy := Path(scratch, "store")).mkdir(mode=0o700)
                (copy / FILE_NAME).touch(mode=0o600)
                database.copy_to(copy / FILE_NAME)
                _sync(copy / FILE_NAME, copy)
                copy.rename(target)
            _sync(target.parent)
        except OSError as error:
            raise Refusal("BACKUP_FAILED", f"cannot write {target}: {error.strerror}", "UNAVAILABLE") from None
        except Refusal as refusal:
            raise refusal.after(f"no backup was made in {target}:") from None


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
