"""Tokens, roles and TLS, on both ports."""

import base64
import http.client
import json
import re
import ssl

import grpc
import pytest
import trustme

from betahat.api.http.routes import ROUTES
from betahat.registry import tokens
from betahat.registry.audit import Author
from betahat.registry.database import Database
from betahat.registry.location import location_of
from betahat_client import BetahatError, Client, Tls
from betahat_wire.inference import inference_pb2
from betahat_wire.v1 import prediction_pb2, registry_pb2, training_pb2
from support import LINE, ROOT, Server, refused, run, store_in, wait_until

ROLES = ("predict", "fit", "promote", "monitor", "admin")
DENIED = {"code": "PERMISSION_DENIED"}
METHODS = {
    method.name: method
    for file in (prediction_pb2, registry_pb2, training_pb2, inference_pb2)
    for service in file.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
PAGES = [
    *((route.verb, route.path, route.operation) for route in ROUTES),
    *(("GET", path, "Health") for path in ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")),
    ("GET", "/metrics", "Metrics"),
    ("GET", "/openapi.json", "OpenApi"),
    ("GET", "/v2", "ServerMetadata"),
    ("GET", "/v2/models/{name}", "ModelMetadata"),
    ("GET", "/v2/models/{name}/versions/1/ready", "ModelReady"),
    ("POST", "/v2/models/{name}/infer", "ModelInfer"),
]


def documented_roles():
    """The manual's table is the specification."""
    rows = re.findall(r"^\| (`[a-z`, ]+|none) \| (.*) \|$", (ROOT / "docs/access.md").read_text(), re.MULTILINE)
    return {
        operation: {*re.findall(r"`(\w+)`", roles), "admin"} if roles != "none" else {*ROLES, "", "wrong"}
        for roles, operations in rows
        for operation in re.findall(r"`([A-Z]\w+)`", operations)
    }


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    database = Database.for_serving(location_of(str(store_in(folder))))
    with database.writing() as connection:
        author = Author("test", "", "")
        secrets = {role: tokens.create(connection, role, [role], [], author) for role in ROLES}
        secrets["ward"] = tokens.create(connection, "ward", ["admin"], ["ours", "@ours"], author)
    database.close()
    server = Server(folder, "--auth")
    server.secrets = secrets | {"": "", "wrong": "bht_wrong"}
    server.connect = lambda name: Client(server.address, token=server.secrets[name])
    yield server
    server.stop()
    assert server.events("internal_error") == []


def status(server, verb, path, headers):
    connection = http.client.HTTPConnection(server.http.removeprefix("http://"))
    connection.request(verb, path, headers=headers)
    return connection.getresponse().status


@pytest.mark.parametrize("role", [*ROLES, "", "wrong"])
def test_every_route_with_every_role(guarded, role):
    allowed, header = documented_roles(), {"authorization": f"Bearer {guarded.secrets[role]}"} if role else {}
    code, number = ("PERMISSION_DENIED", 403) if role in ROLES else ("UNAUTHENTICATED", 401)
    paths = {name: f"/{method.containing_service.full_name}/{name}" for name, method in METHODS.items()}
    paths["Health"] = "/grpc.health.v1.Health/Check"
    paths["Reflection"] = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    with grpc.insecure_channel(guarded.address) as channel:
        for name, path in paths.items():
            call = channel.stream_stream(path)(iter([b""]), metadata=list(header.items()), timeout=30)
            try:
                told = b"".join(call)
            except grpc.RpcError:
                told = b""
            # Triton's stream gives its errors in its messages.
            stopped = call.code().name == code or (name == "ModelStreamInfer" and b"token" in told)
            assert stopped == (role not in allowed[name]), name
    for verb, path, operation in PAGES:
        got = status(guarded, verb, re.sub(r"{\w+}", "absent", path), header)
        assert (got == number) == (role not in allowed[operation]), path


def test_fitting_is_not_promoting(guarded):
    with guarded.connect("fit") as fitter, guarded.connect("promote") as promoter:
        with refused("NOT_ALLOWED", "Promote", **DENIED):
            fitter.fit("split", "ols", LINE, "y ~ x", promote=True)
        promoter.promote(fitter.fit("split", "ols", LINE, "y ~ x").ref)
        assert [entry.actor.split(" at ")[0] for entry in promoter.audit("split")] == ["fit", "promote"]


def test_a_token_for_certain_models_reaches_no_others(guarded):
    with guarded.connect("admin") as admin, guarded.connect("ward") as ward:
        theirs = admin.upload("theirs", LINE)
        admin.fit("theirs", "ols", LINE, "y ~ x", promote=True)
        ward.fit("ours", "ols", ward.upload("ours", LINE), "y ~ x", promote=True)
        assert ward.predict("ours", LINE).ref == "ours@1"
        for attempt in (
            lambda: ward.predict("theirs@1", LINE),
            lambda: list(ward.predict_stream("theirs", [LINE])),
            lambda: ward.version("theirs"),
            lambda: ward.fit("ours", "ols", theirs, "y ~ x"),
            lambda: ward.path("ols", LINE, "y ~ x", test=theirs),
            lambda: ward.evaluate("ours", theirs),
            lambda: ward.delete_dataset("theirs"),
            lambda: ward.delete_model("theirs", force=True),
            ward.models,
            ward.audit,
        ):
            with refused("NOT_ALLOWED", "only for", **DENIED):
                attempt()


def test_a_repeated_message_is_checked_each_time(guarded):
    with guarded.connect("admin") as admin, guarded.connect("fit") as fitter:
        admin.fit("moulded", "ols", LINE, "y ~ x", promote=True)
        for _ in range(5):
            admin.predict("moulded", {"x": [1.5]})
        with refused("NOT_ALLOWED", **DENIED):
            fitter.predict("moulded", {"x": [1.5]})


def test_tokens_come_and_go_while_it_runs_and_are_never_kept(guarded):
    secret = run("token", "create", "pump-7", "--role", "predict", "--store", guarded.store).stdout.strip()
    basic = {"authorization": "Basic " + base64.b64encode(f"anyone:{secret}".encode()).decode()}
    wait_until(lambda: status(guarded, "GET", "/v1/models", basic) == 200, 10)
    assert run("list", BETAHAT_ADDRESS=guarded.address, BETAHAT_TOKEN=secret).returncode == 0
    assert status(guarded, "GET", "/v1/models", basic | {"origin": "https://other.example"}) == 403
    assert run("token", "revoke", "pump-7", "--store", guarded.store).returncode == 0
    wait_until(lambda: status(guarded, "GET", "/v1/models", basic) == 401, 10)
    listed = json.loads(run("token", "list", "--json", "--store", guarded.store).stdout)
    assert [token["name"] for token in listed if token["revoked"]] == ["pump-7"]
    assert secret.encode() not in guarded.stored_bytes() + guarded.log.encode()
    with guarded.connect("admin") as admin:
        assert [entry.action for entry in admin.audit() if entry.subject == "pump-7"] == [
            "create_token",
            "revoke_token",
        ]


def test_a_token_never_travels_in_the_clear():
    with refused("INVALID_OPTION", "TLS"):
        Client("models.example:50051", token="bht_secret")


class Authority:
    """A CA, with a server's and a client's certificates, in files."""

    def __init__(self, folder):
        folder.mkdir()
        self.ca, self.server, self.client = (folder / f"{name}.pem" for name in ("ca", "server", "client"))
        ca = trustme.CA()
        ca.cert_pem.write_to_path(self.ca)
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.server)
        ca.issue_cert("pump.example").private_key_and_cert_chain_pem.write_to_path(self.client)


def ports_admitting(server, trusted, identity):
    context, found = ssl.create_default_context(cafile=trusted.ca), set()
    if identity:
        context.load_cert_chain(identity.client)
    try:
        connection = http.client.HTTPSConnection(server.http.removeprefix("http://"), context=context)
        connection.request("GET", "/v1/models")
        found |= {"http"} if connection.getresponse().status == 200 else set()
    except OSError:
        pass
    try:
        with Client(server.address, tls=Tls(trusted.ca, *[identity and identity.client] * 2), retries=0) as client:
            client.models()
        found.add("grpc")
    except BetahatError:
        pass
    return found


def test_mutual_tls_and_its_renewal(start, tmp_path):
    old, new, live = (Authority(tmp_path / name) for name in ("old", "new", "live"))
    live.server.write_bytes(old.server.read_bytes())
    live.ca.write_bytes(old.ca.read_bytes())
    server = start("--tls-cert", live.server, "--tls-key", live.server, "--tls-client-ca", live.ca)
    assert ports_admitting(server, old, old) == {"grpc", "http"}
    assert ports_admitting(server, old, None) == ports_admitting(server, old, new) == set()
    with Client(server.address, retries=0) as plain, pytest.raises(BetahatError):
        plain.models()

    live.server.write_text("half written")
    wait_until(lambda: server.events("certificates_refused"))
    assert ports_admitting(server, old, old) == {"grpc", "http"}
    live.ca.write_bytes(new.ca.read_bytes())
    live.server.write_bytes(new.server.read_bytes())
    wait_until(lambda: server.events("certificates_reloaded"))
    assert ports_admitting(server, new, new) == {"grpc", "http"}
    assert ports_admitting(server, new, old) == ports_admitting(server, old, old) == set()
    files = {"BETAHAT_CA": new.ca, "BETAHAT_CLIENT_CERT": new.client, "BETAHAT_CLIENT_KEY": new.client}
    assert run("list", BETAHAT_ADDRESS=server.address, **files).returncode == 0


@pytest.mark.parametrize("flags", [["--auth"], ["--tls-cert", "a.pem", "--tls-key", "a.pem"]])
def test_half_a_protection_stays_on_loopback(tmp_path, flags):
    assert "NOT_LOOPBACK" in run("serve", "--store", tmp_path, "--host", "0.0.0.0", *flags).stderr
