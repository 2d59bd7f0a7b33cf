"""One fit worker, as its parent sees it. The parent is the server, or a Dask worker."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import Any, cast

from betahat.errors import Refusal
from betahat.jobs.messages import Failure, Loop, Progress, T, Task
from betahat.jobs.priority import ONE_BLAS_THREAD, lower_priority
from betahat.jobs.shared_frame import SharedFrame


class WorkerProcess:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        variables = os.environ | ONE_BLAS_THREAD
        variables.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask sets it, and it would undo `keep_freed_memory`
        with theirs:
            # A fresh interpreter, since forking after gRPC has started is unsafe.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "betahat.jobs.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
                env=variables,
            )
        lower_priority(self.process.pid)

    def run(
        self,
        task: Task[T],
        tables: Sequence[SharedFrame],
        progress: Callable[[Progress], object],
        spread: Callable[[Loop], list[Any] | Failure] | None = None,
    ) -> T | Failure | None:
        """None if the worker died."""
        try:
            self._connection.send(task._replace(spreads=spread is not None))
            for table in tables:
                self._connection.send(table.extremes)
                send_handle(self._connection, table.descriptor, self.process.pid)
            with open(self._connection.fileno(), "rb", closefd=False) as answers:
                while True:
                    message = pickle.load(answers)
                    if isinstance(message, Progress):
                        progress(message)
                    elif spread and isinstance(message, Loop):
                        self._connection.send(spread(message))
                    else:
                        return cast("T | Failure", message)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            return None

    def stop(self) -> None:
        with self.process:
            self.process.kill()

    def death(self) -> Failure:
        code = self.process.returncode
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        message = f"the worker process died during this fit ({how}); nothing was stored"
        return Failure(Refusal("WORKER_DIED", message, "ABORTED"), {"pid": self.process.pid, "cause": how})
