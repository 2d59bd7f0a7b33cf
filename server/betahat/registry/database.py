"""The database behind a store: opening it, migrating it, and its transactions."""

import contextlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from alembic import command, config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc

from betahat.errors import Refusal
from betahat.registry.backend import Backend
from betahat.registry.location import Location
from betahat.registry.sqlite import FILE_NAME, Sqlite


class Database:
    def __init__(self, location: Location) -> None:
        self.location, self._backend = location, _backend_of(location)
        self.scrub, self.interrupt, self.close = self._backend.scrub, self._backend.interrupt, self._backend.close

    @classmethod
    def for_serving(cls, location: Location) -> "Database":
        """Creates or upgrades the store. If it is a directory, other servers are kept out."""
        database = cls(location)
        database._backend.claim()
        if not database.is_current():
            with database.writing() as connection:
                command.upgrade(_migrations(connection), "head")
        # A full disk must not keep a restarted server from predicting.
        with contextlib.suppress(Refusal):
            database.scrub()
        return database

    @classmethod
    def for_changing(cls, location: Location) -> "Database":
        """Works beside a server. Only a store that must first be created or upgraded is opened as a server would."""
        database = cls(location)
        if database.is_current():
            return database
        database.close()
        return cls.for_serving(location)

    @classmethod
    def for_reading(cls, location: Location) -> "Database":
        """Opens a store as it is, whether or not a server is using it."""
        database = cls(location)
        if database.revision() is None:
            database.close()
            raise Refusal("NO_STORE", f"there is no store in {location}", "NOT_FOUND")
        return database

    def revision(self) -> str | None:
        """Its latest migration, if there is a store."""
        if isinstance(self.location, Path) and not (self.location / FILE_NAME).is_file():
            return None
        with self.reading() as connection:
            return MigrationContext.configure(connection).get_current_revision()

    def is_current(self) -> bool:
        """Refuses a store from a newer release."""
        newest_first = [script.revision for script in ScriptDirectory.from_config(_migrations()).walk_revisions()]
        if (revision := self.revision()) and revision not in newest_first:
            message = f"the store {self.location} is from a newer release, with the migration {revision}"
            raise Refusal("NEWER_FORMAT", message, "FAILED_PRECONDITION")
        return revision == newest_first[0]

    def reading(self) -> contextlib.AbstractContextManager[Connection]:
        return self._transaction(self._backend.begin_reading)

    def writing(self) -> contextlib.AbstractContextManager[Connection]:
        """One writer at a time, on any host. Once the block has ended, its changes survive a crash or a power cut."""
        return self._transaction(self._backend.begin_writing)

    def copy_file_to(self, file: Path) -> None:
        """One moment's contents of a SQLite store, into an empty file. It holds up no writer."""
        with self._transaction("VACUUM INTO ?", str(file.absolute())):
            pass

    @contextlib.contextmanager
    def _transaction(self, opening: str, *values: str) -> Iterator[Connection]:
        try:
            with self._backend.engine.begin() as connection:
                connection.exec_driver_sql(opening, values).close()
                yield connection
        except exc.DBAPIError as error:
            if refusal := self._backend.explain(error.orig):
                raise refusal from None
            raise


def _backend_of(location: Location) -> Backend:
    if isinstance(location, Path):
        return Sqlite(location)
    if not find_spec("psycopg"):
        message = "a store in PostgreSQL needs psycopg: install it with pip install 'betahat[postgres]'"
        raise Refusal("POSTGRES_MISSING", message, "FAILED_PRECONDITION")
    from betahat.registry.postgres import Postgres

    return Postgres(location)


def _migrations(connection: Connection | None = None) -> config.Config:
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "betahat.registry:migrations")
    return settings
