"""A real PostgreSQL of the tests' own, which they may stop and freeze. `pytest --postgres` starts it."""

import contextlib
import functools
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import psycopg

PASSWORD = "an-unguessable-password"


class Postgres:
    def __init__(self):
        # Debian keeps the server's programs off the PATH.
        places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
        initdb = shutil.which("initdb", path=os.pathsep.join(places))
        assert initdb, "--postgres needs PostgreSQL's server installed"
        self._programs, self._folder = Path(initdb).resolve().parent, Path(tempfile.mkdtemp())
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self._run("initdb", "--username=betahat", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-EUTF8")
        self.start()
        self.store_for = functools.cache(lambda _: self.new_database())

    def url(self, database):
        return f"postgresql://betahat:{PASSWORD}@127.0.0.1:{self._port}/{database}"

    def execute(self, url, statement):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        self.execute(self.url("postgres"), f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
        return self.url(name)

    def contents(self, url):
        """Every value that a query can see."""
        tables = self.execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        values = (value for (table,) in tables for row in self.execute(url, f"TABLE {table}") for value in row)
        return b"".join(value if isinstance(value, bytes) else str(value).encode() for value in values)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--log=log", f"--options={options}")

    @contextlib.contextmanager
    def refusing(self):
        self._run("pg_ctl", "stop", "--mode=fast")
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def hanging(self):
        """The kernel still takes connections and bytes, so no network time-out helps."""
        first = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        with contextlib.ExitStack() as stack:
            first.suspend()
            stack.callback(first.resume)
            for child in first.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.suspend()
                    stack.callback(child.resume)
            yield

    def close(self):
        self._run("pg_ctl", "stop", "--mode=immediate")
        shutil.rmtree(self._folder)

    def _run(self, program, *flags):
        command = [self._programs / program, "--pgdata=data", *flags]
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True)
