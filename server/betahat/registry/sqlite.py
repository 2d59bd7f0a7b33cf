"""A store in a directory: one SQLite file, for one server."""

import contextlib
import fcntl
import logging
import sqlite3
from pathlib import Path

from sqlalchemy import URL, create_engine, event, exc

from betahat import logs
from betahat.errors import Refusal
from betahat.registry import backend

FILE_NAME = "registry.sqlite"


class Sqlite:
    begin_reading, begin_writing = "BEGIN", "BEGIN IMMEDIATE"

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._held = contextlib.ExitStack()
        self.engine = create_engine(
            URL.create("sqlite", database=str(directory / FILE_NAME)),
            # Transactions are begun by hand: the driver would leave reads and DDL outside them.
            connect_args={"isolation_level": None, "timeout": 30},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", _configure)

    def claim(self) -> None:
        directory = self._directory
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(self._held.enter_context((directory / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            (directory / FILE_NAME).touch(mode=0o600)
        except BlockingIOError:
            raise Refusal("STORE_IN_USE", f"another server is using the store {directory}", "UNAVAILABLE") from None
        except OSError as error:
            raise Refusal(
                "STORE_UNAVAILABLE", f"{directory} cannot be a store: {error.strerror}", "UNAVAILABLE"
            ) from None

    def explain(self, error: BaseException | None) -> Refusal | None:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return backend.damaged(error)
        if name.startswith(("SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            return backend.unavailable(error)
        return backend.full() if name == "SQLITE_FULL" else None

    def scrub(self) -> None:
        """Empties the write-ahead log, which still holds whatever was deleted."""
        with contextlib.suppress(exc.OperationalError), self.engine.connect() as connection:
            is_held_up = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            if not is_held_up:
                return
        logs.event("scrub_failed", logging.ERROR)
        raise Refusal(
            "NOT_YET_ERASED",
            "it is deleted, but a full disk or a long backup keeps its bytes in the store's log until the next "
            "deletion or start-up",
            "UNAVAILABLE",
        )

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        self.engine.dispose()
        self._held.close()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # Larger pages take an upload faster. Only a new store gets them, and only before its journal's mode is set.
    for pragma in ("page_size=16384", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
