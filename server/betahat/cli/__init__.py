"""The `betahat` command."""

import os


def main() -> None:
    # BLAS threads spin, and would starve predictions. Fits get their parallelism from numerics.blocks instead.
    # The libraries read these when they load, so the imports come after.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from betahat.cli.app import run

    run()
