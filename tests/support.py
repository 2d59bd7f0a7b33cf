"""A real server for tests, and shorthand for what they assert."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from betahat_client import BetahatError, Client

ROOT = Path(__file__).parent.parent
BETAHAT = str(Path(sys.executable).with_name("betahat"))
PLUGINS = ROOT / "tests/plugins"
TRIAL = ROOT / "tests/reference/trial.csv"
LINE = {"x": [1.0, 2.0, 3.0, 4.0, 5.0], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}


def environment(**extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BETAHAT_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or each server would compile the package again
    return inherited | {"PYTHONPATH": str(PLUGINS)} | extra


def store_in(folder):
    """With `pytest --postgres`, a database stands in for the folder's store."""
    return Server.postgres.store_for(folder) if Server.postgres else folder / "store"


class Server:
    postgres = None
    envoy = False

    def __init__(self, folder, *flags, port=0, store=None, **variables):
        """An empty `store` leaves it to the variables."""
        self.store, self._log = store_in(folder) if store is None else store, folder / "server.log"
        command = [BETAHAT, "serve", "--port", str(port), "--http-port", "0", *flags]
        command += ["--http-server", "envoy"] * self.envoy
        command += ["--store", self.store] * bool(self.store)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=environment(**variables))
        wait_until(lambda: self.events("ready") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        (ready,) = self.events("ready")
        self.address, self.http = ready["http" if self.envoy else "grpc"], f"http://{ready['http']}"
        self.grpc_port_address = ready["grpc"]
        self.client = Client(self.address)

    @property
    def log(self):
        return self._log.read_text()

    def events(self, name):
        entries = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == name]

    def get(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.http + path) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = (one for family in text_string_to_metric_families(self.get("/metrics")) for one in family.samples)
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    def workers(self):
        """With --processes, they are the serving processes."""
        children = psutil.Process(self.process.pid).children()
        return children[0].children() if self.envoy and len(children) == 1 else children

    def stored_bytes(self):
        if isinstance(self.store, str):
            return self.postgres.contents(self.store)
        return b"".join(file.read_bytes() for file in self.store.iterdir())

    def stop(self):
        self.client.close()
        self.process.terminate()
        return self.process.wait(30)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


@contextlib.contextmanager
def refused(reason, *words, code="INVALID_ARGUMENT"):
    with pytest.raises(BetahatError) as caught:
        yield caught
    error = caught.value
    assert (error.code, error.reason) == (code, reason), error.message
    assert [word for word in words if word not in error.message] == [], error.message


def run(*words, **variables):
    command = [BETAHAT, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**variables), timeout=120)
