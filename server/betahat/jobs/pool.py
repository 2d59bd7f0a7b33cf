"""Starts fit workers, gives them tasks, and replaces those that die."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

from betahat import logs
from betahat.errors import Refusal
from betahat.jobs.messages import Failure, Progress, T, Task
from betahat.jobs.process import WorkerProcess
from betahat.jobs.shared_frame import SharedFrame

_CHECK_SECONDS = 1.0
_NO_DASK = Refusal(
    "DASK_MISSING",
    "the server has --dask, but not Dask: install the extra, `betahat[dask]`",
    "FAILED_PRECONDITION",
)


class WorkerPool:
    """With `dask`, each worker only passes its task on to that scheduler, and relays the answers."""

    def __init__(self, size: int, dask: str, on_replace: Callable[[str], None]) -> None:
        self._dask, self._on_replace = dask, on_replace
        self._idle = [WorkerProcess() for _ in range(size)]
        self._turns = asyncio.Semaphore(size)
        self._threads = ThreadPoolExecutor(2 * size, "worker")
        self._watch = asyncio.create_task(self._watch_idle())

    async def run(self, task: Task[T], tables: Sequence[SharedFrame], progress: Callable[[Progress], None]) -> T:
        """Waits for a free worker. Cancelling this kills it."""
        if self._dask and not find_spec("distributed"):
            raise Refusal(*_NO_DASK.args)
        loop, task = asyncio.get_running_loop(), task._replace(dask=self._dask)
        async with self._turns:
            self._replace_dead()
            worker = self._idle.pop()
            progress(Progress("preparing", None))
            try:
                result = await loop.run_in_executor(
                    self._threads, worker.run, task, tables, lambda update: loop.call_soon_threadsafe(progress, update)
                )
            except asyncio.CancelledError:
                worker.process.kill()  # the thread that was listening to it reaps it
                self._replace("stopped")
                raise
            except BaseException:
                worker.process.kill()
                self._replace("died")
                raise
            if result is None:
                result = worker.death()
                self._replace("died")
            else:
                self._idle.append(worker)
        if isinstance(result, Failure):
            _log(result, estimator=task.estimator)
            raise result.refusal
        return result

    def close(self) -> None:
        """No task may be running."""
        self._watch.cancel()
        for worker in self._idle:
            worker.stop()
        self._threads.shutdown()

    def _replace(self, cause: str) -> None:
        # At the back, so that warm workers get the next tasks.
        self._idle.insert(0, WorkerProcess())
        self._on_replace(cause)

    def _replace_dead(self) -> None:
        for worker in [worker for worker in self._idle if worker.process.poll() is not None]:
            self._idle.remove(worker)
            worker.stop()
            _log(worker.death())
            self._replace("died")

    async def _watch_idle(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            self._replace_dead()


def open_pool(size: int, dask: str, on_replace: Callable[[str], None]) -> WorkerPool:
    if dask and not find_spec("distributed"):
        logs.event("dask_missing", logging.ERROR, why=_NO_DASK.message)
    if dask and not dask.startswith("tls://"):
        logs.event("dask_unencrypted", logging.WARNING, why="rows will travel in the clear; use a tls:// address")
    return WorkerPool(size, dask, on_replace)


def _log(failure: Failure, **fields: str) -> None:
    if failure.trace:
        logs.event(failure.refusal.reason.lower(), logging.ERROR, **fields, **failure.trace)
