"""Starts fit workers, gives them tasks, and replaces those that die."""

import asyncio
import logging
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import cast

from betahat import logs
from betahat.errors import Refusal
from betahat.jobs.messages import Failure, Progress, T, Task
from betahat.jobs.priority import lower_priority
from betahat.jobs.shared_frame import SharedFrame

_CHECK_SECONDS = 1.0


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # A fresh interpreter, since forking after gRPC has started is unsafe.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "betahat.jobs.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        lower_priority(self.process.pid)

    def run(
        self, task: Task[T], tables: Sequence[SharedFrame], progress: Callable[[Progress], object]
    ) -> T | Failure | None:
        """None if the worker died."""
        try:
            self._connection.send(task)
            for table in tables:
                send_handle(self._connection, table.descriptor, self.process.pid)
            while isinstance(message := self._connection.recv(), Progress):
                progress(message)
        except (EOFError, OSError):
            self.stop()
            return None
        return cast("T | Failure", message)

    def stop(self) -> None:
        with self.process:
            self.process.kill()


class WorkerPool:
    def __init__(self, size: int, on_replace: Callable[[str], None]) -> None:
        self._on_replace = on_replace
        self._idle = [_Worker() for _ in range(size)]
        self._turns = asyncio.Semaphore(size)
        self._threads = ThreadPoolExecutor(2 * size, "worker")
        self._watch = asyncio.create_task(self._watch_idle())

    async def run(self, task: Task[T], tables: Sequence[SharedFrame], progress: Callable[[Progress], None]) -> T:
        """Waits for a free worker. Cancelling this kills it."""
        loop = asyncio.get_running_loop()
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
                raise self._died(worker)
            self._idle.append(worker)
        if isinstance(result, Failure):
            if result.trace:
                logs.event("plugin_failed", logging.ERROR, estimator=task.estimator, **result.trace)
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
        self._idle.insert(0, _Worker())
        self._on_replace(cause)

    def _died(self, worker: _Worker) -> Refusal:
        code = worker.process.returncode
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        logs.event("worker_died", logging.ERROR, pid=worker.process.pid, cause=how)
        self._replace("died")
        return Refusal("WORKER_DIED", f"the worker process died during this fit ({how}); nothing was stored", "ABORTED")

    def _replace_dead(self) -> None:
        for worker in [worker for worker in self._idle if worker.process.poll() is not None]:
            self._idle.remove(worker)
            worker.stop()
            self._died(worker)

    async def _watch_idle(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            self._replace_dead()


def open_pool(size: int, dask: str, on_replace: Callable[[str], None]) -> WorkerPool:
    return WorkerPool(size, on_replace)
