"""The `betahat` command."""

import atexit
import gc
import os
import sys

from betahat.jobs.priority import ONE_BLAS_THREAD


def main() -> None:
    # The libraries read these when they load, so the imports come after.
    os.environ.update(ONE_BLAS_THREAD)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Most of a short command's objects are its modules', and searching those for garbage takes a fifth of its time.
    if sys.argv[1:2] not in (["serve"], ["demo"]):
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
    from betahat.cli.app import run

    run()
