import uuid

import grpc
import hypothesis
import pytest

from betahat_client.files import read_table
from support import TRIAL, Server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Start a PostgreSQL, and keep the servers' stores in it.")
    parser.addoption("--envoy", action="store_true", help="Serve with Envoy, and make every gRPC call on its port.")


def pytest_configure(config):
    Server.envoy = config.getoption("--envoy", False)
    if config.getoption("--postgres", False):
        from postgres import Postgres

        Server.postgres = Postgres()
        config.add_cleanup(Server.postgres.close)


@pytest.fixture(scope="session")
def postgres():
    return Server.postgres or pytest.skip("it needs --postgres")


@pytest.fixture(scope="session")
def envoy():
    return Server.envoy or pytest.skip("it needs --envoy")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by every test that neither stops it nor needs other settings."""
    server = Server(tmp_path_factory.mktemp("shared"))
    yield server
    assert server.stop() == 0
    assert server.events("internal_error") == []


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture
def start(tmp_path):
    """Starts a server of the test's own. Each call uses the same store."""
    servers = []

    def start(*flags, **options):
        servers.append(Server(tmp_path, *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def name():
    return f"m{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def trial():
    return read_table(TRIAL)
