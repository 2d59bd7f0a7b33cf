"""TLS and tokens: with the real server, and with a stand-in that shows what reached it."""

import socket

import pytest
from programs import Runner, error_of

from support import LINE, Server, store_in
from support import run as betahat

ONE_ROW = {"ref": "line", "data": {"x": [3]}}


@pytest.fixture(scope="session")
def guarded(tmp_path_factory, pem):
    folder = tmp_path_factory.mktemp("guarded")
    files = "--tls-cert", pem["server"], "--tls-key", pem["server-key"], "--tls-client-ca", pem["ca"]
    # Before it starts, since a running server takes a moment to notice a token.
    tokens = {
        role: betahat("token", "create", role, "--role", role, "--store", store_in(folder)).stdout.strip()
        for role in ("admin", "predict")
    }
    server = Server(folder, "--auth", *files)
    server.tokens = tokens
    yield server
    assert server.stop() == 0


def test_a_server_with_mutual_tls_and_roles(run, guarded, pem, name):
    tls = {"ca": pem["ca"], "certificate": pem["client"], "key": pem["client-key"]}
    settings = {"address": guarded.address.replace("127.0.0.1", "localhost"), "tls": tls}
    fit = {"name": name, "estimator": "ols", "data": LINE, "formula": "y ~ x", "promote": True}
    run("connect", token=guarded.tokens["admin"], **settings)
    assert run("fit", **fit)["ref"] == f"{name}@1"
    run("connect", token=guarded.tokens["predict"], **settings)
    assert run("predict", ref=name, data={"x": [3]})["statuses"] == ["ok"]
    assert run("fit", **fit)["code"] == "PERMISSION_DENIED"
    run("connect", **settings)
    assert run("predict", ref=name, data={"x": [3]})["code"] == "UNAUTHENTICATED"


def test_every_kind_of_call_carries_the_token_over_tls(run, stand_in, pem, name):
    stand_in.required_token = "s3cret"
    run("connect", address=f"localhost:{stand_in.tls_port}", tls={"ca": pem["ca"]}, token="s3cret")
    model = {"estimator": "ols", "data": LINE, "formula": "y ~ x"}
    assert run("fit", name=name, **model)["ref"] == f"{name}@1"
    assert "cv_loss" in run("path", folds=2, **model)["report"]["tables"]["path"]
    assert run("promote", ref=f"{name}@1")["alias"] == f"{name}@live"
    assert run("predict", **ONE_ROW)["statuses"] == ["ok"]
    run("stream", ref="line")
    assert run("send", data={"x": [3]})["statuses"] == ["ok"]
    assert run("model", name=name) == {"versions": 1}
    assert stand_in.tokens == ["Bearer s3cret"] * 6


def test_a_wrong_token_is_an_error_and_is_not_retried(run, stand_in, pem):
    stand_in.required_token = "s3cret"
    run("connect", address=f"localhost:{stand_in.tls_port}", tls={"ca": pem["ca"]}, token="guess")
    assert error_of(run("predict", **ONE_ROW)) == ("UNAUTHENTICATED", "UNAUTHENTICATED")
    assert stand_in.tokens == ["Bearer guess"]


def test_a_client_certificate(run, stand_in, pem):
    address, trust = f"localhost:{stand_in.mutual_port}", {"ca": pem["ca"]}
    run("connect", address=address, tls=trust, noRetries=True)
    assert run("predict", **ONE_ROW)["code"] == "UNAVAILABLE"
    run("connect", address=address, tls=trust | {"certificate": pem["client"], "key": pem["client-key"]})
    assert run("predict", **ONE_ROW)["statuses"] == ["ok"]
    assert stand_in.tokens == [None]


@pytest.mark.parametrize("fault", ["another authority", "the system's authorities", "another name", "no TLS"])
def test_a_server_that_cannot_prove_itself_gets_no_token(run, stand_in, pem, fault):
    address, tls = {
        "another authority": (f"localhost:{stand_in.tls_port}", {"ca": pem["stranger"]}),
        "the system's authorities": (f"localhost:{stand_in.tls_port}", {}),
        "another name": (f"127.0.0.1:{stand_in.tls_port}", {"ca": pem["ca"]}),
        "no TLS": (f"localhost:{stand_in.plain_port}", {"ca": pem["ca"]}),
    }[fault]
    run("connect", address=address, tls=tls, token="s3cret", noRetries=True)
    assert run("predict", **ONE_ROW)["code"] == "UNAVAILABLE"
    assert stand_in.tokens == []


def test_a_token_goes_in_the_clear_only_to_loopback(run, stand_in):
    for host in ("127.0.0.1", "localhost"):
        run("connect", address=f"{host}:{stand_in.plain_port}", token="s3cret")
        assert run("predict", **ONE_ROW)["statuses"] == ["ok"]
    assert stand_in.tokens == ["Bearer s3cret"] * 2
    # These would lead to the stand-in too, but are not plainly loopback.
    for host in ("0.0.0.0", "dns:///localhost"):
        outcome = run("connect", address=f"{host}:{stand_in.plain_port}", token="s3cret")
        assert error_of(outcome) == ("INVALID_ARGUMENT", "INVALID_OPTION")
        assert "in the clear" in outcome["message"]


def test_a_token_for_loopback_passes_no_proxy(language, stand_in):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        port = proxy.getsockname()[1]
        variables = dict.fromkeys(["grpc_proxy", "https_proxy", "HTTPS_PROXY"], f"http://127.0.0.1:{port}")
        variables |= dict.fromkeys(["no_grpc_proxy", "no_proxy", "NO_PROXY"], "")
        java = f"-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} -Dhttp.nonProxyHosts="
        with Runner(language, JDK_JAVA_OPTIONS=java, **variables) as run:
            run("connect", address=f"127.0.0.1:{stand_in.plain_port}", token="s3cret")
            assert run("predict", **ONE_ROW)["statuses"] == ["ok"]


def test_a_malformed_token_is_refused_without_being_shown(run, stand_in):
    outcome = run("connect", address=f"localhost:{stand_in.plain_port}", token="s3cret\nmore")
    assert error_of(outcome) == ("INVALID_ARGUMENT", "INVALID_OPTION")
    assert "s3cret" not in outcome["message"]
