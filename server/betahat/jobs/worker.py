"""The program that a fit worker runs."""

import contextlib
import functools
import gc
import importlib
import os
import resource
import signal
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NamedTuple

from betahat import logs
from betahat.design.frame import Frame
from betahat.errors import Refusal, quoted
from betahat.jobs.cluster.shares import ShareFailed, spread_over
from betahat.jobs.messages import Failure, Progress, Task, tell
from betahat.jobs.priority import giving_way
from betahat.jobs.shared_frame import map_frame
from betahat.modeling.manifest import manifest_adapter
from betahat.modeling.problem import Workspace
from betahat.numerics.arrays import Matrix
from betahat.numerics.blocks import keep_freed_memory
from betahat.plugin.catalogue import Catalogue, load_catalogue

_PROGRESS_SECONDS = 0.1
# For the stacks of threads and the buffers of libraries that a fit may be the first to need.
_SPARE_BYTES = 768 << 20


class _Table(NamedTuple):
    extremes: Matrix | None
    descriptor: int


def main(descriptor: int) -> None:
    # A service manager signals every process at once. The server decides when a fit stops.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Warnings and core dumps could both hold patients' values.
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_the_server, daemon=True).start()
    keep_freed_memory()
    catalogue = load_catalogue()
    manifest_adapter()
    importlib.import_module("betahat.modeling.fitting")  # now, so that the first task does not wait for it
    connection, modules = Connection(descriptor), 0
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            if len(sys.modules) > modules:
                # Or the collector would walk through SciPy and numba again and again in a fit of many columns.
                modules = len(sys.modules)
                gc.collect()
                gc.freeze()
            task = connection.recv()
            tables = [_Table(connection.recv(), recv_handle(connection)) for _ in range(task.tables)]
            _answer(task, tables, catalogue, connection)
            del task, tables  # they hold patients' values


def _exit_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _answer(task: Task[object], tables: list[_Table], catalogue: Catalogue, connection: Connection) -> None:
    # Unmapping a large table takes milliseconds, so the frames outlive the reply.
    frames: list[Frame] = []
    try:
        tell(connection, _run(task, tables, frames, catalogue, connection))
    finally:
        for table in tables:
            os.close(table.descriptor)


def _run(
    task: Task[object], tables: list[_Table], frames: list[Frame], catalogue: Catalogue, connection: Connection
) -> object:
    last, sending = time.monotonic(), threading.Lock()

    def progress(stage: str, fraction: float | None) -> None:
        nonlocal last
        if time.monotonic() - last > _PROGRESS_SECONDS:
            last = time.monotonic()
            with sending:
                tell(connection, Progress(stage, fraction))

    try:
        if task.dask:
            from betahat.jobs.cluster.relay import relay

            return relay(task, [table.descriptor for table in tables], progress)
        _limit_memory(task.memory)
        frames += (map_frame(table.descriptor, table.extremes) for table in tables)
        spread = functools.partial(spread_over, connection) if task.spreads else None
        with giving_way():
            return task.work(frames, Workspace(catalogue, task.memory, progress, spread))
    except ShareFailed as failed:
        return failed.args[0]
    except Refusal as refusal:
        # A copy, without the traceback that keeps the rows mapped.
        return Failure(Refusal(*refusal.args), {})
    except MemoryError:
        message = f"the fit needs more than the {task.memory >> 20:,} MiB that the server's --fit-memory allows"
        return Failure(Refusal("MEMORY_LIMIT", message, "RESOURCE_EXHAUSTED"), {})
    except Exception as error:
        message = f"{quoted(task.estimator)} failed with {type(error).__name__}; the server's log says where"
        return Failure(Refusal("PLUGIN_FAILED", message, "INTERNAL"), logs.describe(error))


def _limit_memory(allowance: int) -> None:
    """A backstop for estimators that allocate more than they reserve."""
    if sys.platform == "linux":
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = in_use + allowance + _SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (limit if ceiling < 0 else min(limit, ceiling), ceiling))


if __name__ == "__main__":
    main(int(sys.argv[1]))
