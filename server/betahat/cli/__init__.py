"""The `betahat` command."""

import os

from betahat.jobs.priority import ONE_BLAS_THREAD


def main() -> None:
    # The libraries read these when they load, so the imports come after.
    os.environ.update(ONE_BLAS_THREAD)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from betahat.cli.app import run

    run()
