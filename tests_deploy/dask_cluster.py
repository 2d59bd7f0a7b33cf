"""A real scheduler and workers on loopback, started as an operator starts them."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

from support import environment, wait_until

_DASK = Path(sys.executable).with_name("dask")
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, workers=2, protocol="tcp", **variables):
        super().__init__()
        self.folder, self._variables, self.workers = folder, variables, []
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--protocol", protocol, "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        for _ in range(workers):
            self.add_worker()

    @property
    def log(self):
        return (self.folder / "dask.log").read_text()

    def add_worker(self, **variables):
        flags = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder / "spill"]
        before = self.log.count("Registered to")
        self.workers.append(self._start("worker", self.address, *flags, **variables))
        wait_until(lambda: self.log.count("Registered to") > before)

    def holders(self):
        """The Dask workers that, themselves or through a child, have a job's data open."""
        return [worker for worker in self.workers if worker.poll() is None and holds_rows(worker.pid)]

    def _start(self, *words, **variables):
        with (self.folder / "dask.log").open("a") as log:
            process = subprocess.Popen(
                [_DASK, *words, *_LOOPBACK], stderr=log, env=environment(**self._variables | variables)
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def holds_rows(pid):
    for process in (parent := psutil.Process(pid), *parent.children()):
        with contextlib.suppress(OSError):
            files = map(os.path.realpath, Path(f"/proc/{process.pid}/fd").iterdir())
            if any("betahat-rows" in text for text in (Path(f"/proc/{process.pid}/maps").read_text(), *files)):
                return True
    return False
