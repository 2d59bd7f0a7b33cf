import uuid

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from programs import LANGUAGES, Runner
from stand_in import StandIn

from support import LINE, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("shared"))
    server.client.fit("line", "ols", LINE, "y ~ x", promote=True)
    yield server
    assert server.stop() == 0
    assert server.events("internal_error") == []


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="module")
def run(language):
    with Runner(language) as runner:
        yield runner


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """The paths, by name, of an authority, the certificates that it signed, their keys, and an unrelated authority."""
    folder, ca = tmp_path_factory.mktemp("pem"), trustme.CA()
    files = {"ca": ca.cert_pem, "stranger": trustme.CA().cert_pem}
    for name, issued in {"server": ca.issue_cert("localhost"), "client": ca.issue_cert("device.invalid")}.items():
        # Java reads only PKCS #8.
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        files |= {name: issued.cert_chain_pems[0], f"{name}-key": trustme.Blob(key)}
    for name, content in files.items():
        content.write_to_path(folder / name)
    return {name: str(folder / name) for name in files}


@pytest.fixture
def stand_in(server, pem):
    with StandIn(server.address, pem) as stand_in:
        yield stand_in


@pytest.fixture
def name():
    return f"m{uuid.uuid4().hex[:12]}"
