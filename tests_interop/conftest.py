"""Other people's clients against a real server. `make test-interop` gives each an environment of its own."""

import pytest

from betahat.cli.demo import run_demo
from support import TRIAL, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("interop"))
    run_demo(server.address, server.http)
    server.client.fit("trial", "glm", TRIAL, "ill ~ age + dose + site", params={"family": "binomial"}, promote=True)
    yield server
    assert server.stop() == 0
    assert server.events("internal_error") == []
