"""The SQLite file behind a store, and its transactions."""

import contextlib
import fcntl
import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from alembic import command, config, util
from sqlalchemy import URL, Connection, create_engine, event, exc

from betahat import logs
from betahat.errors import Refusal

FILE_NAME = "registry.sqlite"


class Database:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._held = contextlib.ExitStack()
        self._engine = create_engine(
            URL.create("sqlite", database=str(directory / FILE_NAME)),
            # Transactions are begun by hand: the driver would leave reads and DDL outside them.
            connect_args={"isolation_level": None, "timeout": 30},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)

    @classmethod
    def for_serving(cls, directory: Path) -> "Database":
        """Creates or upgrades the store, and keeps other servers out of it."""
        database = cls(directory)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(database._held.enter_context((directory / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            (directory / FILE_NAME).touch(mode=0o600)
        except BlockingIOError:
            raise Refusal("STORE_IN_USE", f"another server is using the store {directory}", "UNAVAILABLE") from None
        except OSError as error:
            raise Refusal(
                "STORE_UNAVAILABLE", f"{directory} cannot be a store: {error.strerror}", "UNAVAILABLE"
            ) from None
        database._migrate()
        # A full disk must not keep a restarted server from predicting.
        with contextlib.suppress(Refusal):
            database.scrub()
        return database

    @classmethod
    def for_reading(cls, directory: Path) -> "Database":
        """Opens a store as it is, whether or not a server is using it."""
        if not (directory / FILE_NAME).is_file():
            raise Refusal("NO_STORE", f"there is no store in {directory}", "NOT_FOUND")
        return cls(directory)

    def reading(self) -> contextlib.AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> contextlib.AbstractContextManager[Connection]:
        """Once the block has ended, its changes survive a crash or a power cut."""
        return self._transaction("BEGIN IMMEDIATE")

    def scrub(self) -> None:
        """Empties the write-ahead log, which still holds whatever was deleted."""
        with contextlib.suppress(exc.OperationalError), self._engine.connect() as connection:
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

    def copy_to(self, file: Path) -> None:
        """One moment's contents, into an empty file. It holds up no writer."""
        with self._transaction("VACUUM INTO ?", str(file.absolute())):
            pass

    def close(self) -> None:
        self._engine.dispose()
        self._held.close()

    def _migrate(self) -> None:
        settings = config.Config()
        settings.set_main_option("script_location", "betahat.registry:migrations")
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise Refusal(
                    "NEWER_FORMAT",
                    f"the store {self._directory} is from a newer release ({error})",
                    "FAILED_PRECONDITION",
                ) from None

    @contextlib.contextmanager
    def _transaction(self, opening: str, *values: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(opening, values).close()
                yield connection
        except exc.DBAPIError as error:
            name = getattr(error.orig, "sqlite_errorname", "")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise Refusal("STORE_DAMAGED", f"the store is damaged: {error.orig}", "DATA_LOSS") from None
            if name == "SQLITE_FULL":
                raise Refusal("STORE_FULL", "the store's disk is full; nothing changed", "RESOURCE_EXHAUSTED") from None
            if name.startswith(("SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
                raise Refusal("STORE_UNAVAILABLE", f"the store cannot be used: {error.orig}", "UNAVAILABLE") from None
            raise


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
