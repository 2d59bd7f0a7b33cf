"""A store in PostgreSQL, which replicas share."""

import contextlib
import os
import socket
import threading
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, event

from betahat.errors import Refusal
from betahat.registry import backend
from betahat.registry.location import PostgresUrl, invalid_url

# A URL may set these otherwise.
_DEFAULTS = {"application_name": "betahat", "connect_timeout": 4, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
_WRITERS_LOCK = int.from_bytes(b"betahat", "big")
_UNUSABLE = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.InsufficientPrivilege,
    errors.InvalidSchemaName,
    errors.ReadOnlySqlTransaction,
    errors.UndefinedTable,
)


class Postgres:
    begin_reading = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
    # Each statement after the lock sees all that earlier writers did. A replica that freezes with the lock loses it.
    begin_writing = (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
        "SET LOCAL idle_in_transaction_session_timeout = '25s'; SET LOCAL lock_timeout = '30s';"
        f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
    )

    def __init__(self, url: PostgresUrl) -> None:
        try:
            given = conninfo_to_dict(url.whole)
        except (psycopg.ProgrammingError, UnicodeError):
            raise invalid_url() from None
        self._options: dict[str, Any] = {**_DEFAULTS, "password": url.default_password or None, **given}
        self._options["client_encoding"] = "utf8"
        # A second handle on each connection's socket, which no other thread can close under `interrupt`.
        self._sockets: dict[object, socket.socket] = {}
        self._lock = threading.Lock()
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            hide_parameters=True,
            max_overflow=-1,
            use_native_hstore=False,
        )
        event.listen(self.engine, "close", self._closing)

    def claim(self) -> None:
        pass

    def explain(self, error: BaseException | None) -> Refusal | None:
        # Later lines may quote a row.
        why = str(error).partition("\n")[0]
        if isinstance(error, errors.DiskFull):
            return backend.full()
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
            return backend.damaged(why)
        if isinstance(error, psycopg.DataError):
            return Refusal("INVALID_OPTION", f"the store cannot take a value in this request: {why}")
        return backend.unavailable(why) if isinstance(error, _UNUSABLE) else None

    def scrub(self) -> None:
        """PostgreSQL has no way to overwrite a row."""

    def interrupt(self) -> None:
        with self._lock:
            for handle in self._sockets.values():
                with contextlib.suppress(OSError):
                    handle.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.engine.dispose()

    def _connect(self) -> psycopg.Connection:
        # Prepared statements would tie a session to one backend, which a pooler does not promise.
        connection = psycopg.connect(prepare_threshold=None, **self._options)
        with self._lock:
            self._sockets[connection] = socket.socket(fileno=os.dup(connection.fileno()))
        return connection

    def _closing(self, connection: object, _: object) -> None:
        with self._lock:
            if handle := self._sockets.pop(connection, None):
                handle.close()
