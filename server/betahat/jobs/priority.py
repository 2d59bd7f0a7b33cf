"""Keeps fits out of the way of predictions."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator

# BLAS threads spin, and would starve predictions. Fits get their parallelism from numerics.blocks instead.
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
_YIELD_SECONDS = 0.0005


def lower_priority(pid: int) -> None:
    if sys.platform == "linux":
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
    else:
        os.setpriority(os.PRIO_PROCESS, pid, 19)


@contextlib.contextmanager
def giving_way() -> Iterator[None]:
    """Offers up the core often. Once Linux has picked even an idle-priority task, it runs it until the next tick.

    That tick is up to 4 ms away, which is ten predictions. The handler is C's own `sched_yield`, since a Python
    one would wait for a long LAPACK call to end. The threads of `numerics.blocks` yield between blocks.
    """
    libc = ctypes.CDLL(None)
    libc.signal(int(signal.SIGALRM), libc.sched_yield)
    signal.setitimer(signal.ITIMER_REAL, _YIELD_SECONDS, _YIELD_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
