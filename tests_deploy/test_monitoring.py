"""The alerts and the dashboard, against a real Prometheus that scrapes a real server."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

import numpy as np
import pytest
import yaml

from betahat_client import Client
from running import DEPLOY, PATH, output_of
from support import ROOT, TRIAL, Server, refused, run, wait_until

(GROUP,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]}
_DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
PANELS = [
    re.sub(r"\$(instance|model)", ".*", target["expr"]).replace("$__rate_interval", "1m")
    for panel in _DASHBOARD["panels"]
    for target in panel.get("targets", [])
]


def traffic(client):
    random = np.random.default_rng(0)
    client.fit("m", "ols", client.upload("trial", TRIAL), "sbp ~ age", promote=not client.models())
    client.predict("m", {"age": random.uniform(75, 150, 2000)})
    with refused("UNKNOWN_COLUMN"):
        client.fit("m", "ols", TRIAL, "sbp ~ absent")


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Calls the API of a Prometheus that has the shipped configuration, hurried and pointed at loopback."""
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path_factory.mktemp("monitoring") / "prometheus")
    monitor, admin = (
        run("token", "create", role, "--role", role, "--store", folder / "store").stdout
        for role in ("monitor", "admin")
    )
    (folder / "betahat").mkdir()
    (folder / "betahat/token").write_text(monitor)
    with contextlib.ExitStack() as stack:
        server = Server(folder, "--auth")
        stack.callback(server.stop)
        settings = folder / "prometheus.yml"
        target = server.http.removeprefix("http://")
        settings.write_text(settings.read_text().replace("betahat:8080", target).replace("15s", "1s"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        log = folder / "prometheus.log"
        command = ["prometheus", f"--config.file={settings}", f"--storage.tsdb.path={folder}/data"]
        process = subprocess.Popen(
            [*command, f"--web.listen-address={address}"], env={"PATH": PATH}, stderr=stack.enter_context(log.open("w"))
        )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        wait_until(lambda: "ready to receive" in log.read_text())

        def ask(what, **fields):
            url = f"http://{address}/api/v1/{what}?{urllib.parse.urlencode(fields)}"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                return json.load(response)["data"]

        with Client(server.address, token=admin) as client:
            traffic(client)
            wait_until(lambda: ask("query", query="betahat_drift")["result"])
            traffic(client)
        wait_until(lambda: ask("query", query='increase(betahat_fits_total{code!="OK"}[1m]) > 0')["result"])
        yield ask


def test_every_alert_is_tested_and_documented():
    output_of("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")
    tested = yaml.safe_load((DEPLOY / "prometheus/alerts.test.yml").read_text())["tests"]
    assert [test["name"] for test in tested] == list(ALERTS)
    assert set(re.findall(r"`(Betahat\w+)`", (ROOT / "docs/deploy.md").read_text())) == ALERTS.keys()


@pytest.mark.parametrize("query", PANELS)
def test_a_panel_has_something_to_show(ask, query):
    assert ask("query", query=query)["result"]


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_names_metrics_that_the_server_has(ask, alert):
    ask("query", query=ALERTS[alert])
    # A counter that has counted nothing has no series yet, but is declared.
    declared = {*ask("metadata"), *ask("label/__name__/values")}
    assert set(re.findall(r"\b(?:betahat|process)_\w+", ALERTS[alert])) <= declared


def test_drifted_rows_set_off_their_alerts(ask):
    def raised():
        return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}

    wait_until(lambda: raised() >= {"BetahatInputsDrifted", "BetahatRowsSuspect"})
    assert not raised() & {"BetahatDown", "BetahatReplicaDown", "BetahatInternalErrors", "BetahatStoreStale"}
    assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
