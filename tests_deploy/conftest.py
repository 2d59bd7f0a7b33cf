"""What needs Dask, Prometheus, Helm or Compose. `make test-deploy` installs them."""

import contextlib

import pytest

from support import Server


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path_factory, stack):
    def start(*flags, **variables):
        server = Server(tmp_path_factory.mktemp("server"), *flags, **variables)
        stack.callback(server.stop)
        return server

    return start
