"""The Helm chart, the Compose file and the systemd unit, as far as they can be tried with no container engine."""

import json
import re
import socket
import ssl
import sys
import urllib.request

import grpc
import kubernetes_validate
import pytest
import trustme
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from running import DEPLOY, assert_all_are_flags, attempt, output_of

CHART = DEPLOY / "helm/betahat"
STORE = "store.existingSecret=db"
TLS = f"{STORE},tls.existingSecret=tls"
VARIANTS = {
    "mesh": "store.url=postgresql://db/betahat,insecure=true,auth=false,autoscaling.enabled=false",
    "tls": f"{TLS},monitoring.enabled=true,monitoring.tokenSecret=token,settings.fit-memory=2000000",
    "mutual": f"{TLS},tls.clientCaSecret=ca,auth=false,dask.address=tls://127.0.0.1:0,dask.existingSecret=dask",
}


def rendered(values):
    return list(yaml.safe_load_all(output_of("helm", "template", "risk", CHART, "--set", values)))


def only(kind, objects):
    (found,) = (one for one in objects if one["kind"] == kind)
    return found


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_chart_fits_kubernetes_schemas(variant):
    output_of("helm", "lint", "--strict", CHART, "--set", VARIANTS[variant])
    objects = rendered(VARIANTS[variant])
    labels = only("Deployment", objects)["spec"]["template"]["metadata"]["labels"]
    for one in objects:
        if not one["apiVersion"].startswith("monitoring.coreos.com"):
            kubernetes_validate.validate(one, "1.34", strict=True)
        selector = one.get("spec", {}).get("selector", {})
        assert selector.get("matchLabels", selector).items() <= labels.items()


def test_the_chart_carries_the_alerts():
    rules = only("PrometheusRule", rendered(VARIANTS["tls"]))["spec"]
    assert rules == yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (STORE, "set tls.existingSecret"),
        (f"{TLS},auth=false", "with auth or tls.clientCaSecret"),
        (f"{STORE},insecure=true,tls.clientCaSecret=ca", "needs tls.existingSecret"),
        ("insecure=true,store.url=/data", "PostgreSQL"),
        (f"{TLS},monitoring.enabled=true", "monitoring.tokenSecret"),
    ],
)
def test_the_chart_refuses_what_would_not_work_or_be_safe(values, words):
    assert words in attempt("helm", "template", CHART, "--set", values).stderr


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_server_with_a_pods_variables_answers_its_probes(start, tmp_path, variant):
    (container,) = only("Deployment", rendered(VARIANTS[variant]))["spec"]["template"]["spec"]["containers"]
    certificate = (authority := trustme.CA()).issue_cert("betahat")
    secrets = {"tls.crt": certificate.cert_chain_pems[0], "tls.key": certificate.private_key_pem}
    for name, content in (secrets | {"ca.crt": authority.cert_pem}).items():
        content.write_to_path(tmp_path / name)
    mounts = "|".join(f"^{mount['mountPath']}" for mount in container["volumeMounts"])
    variables = {one["name"]: re.sub(mounts, str(tmp_path), one["value"]) for one in container["env"] if "value" in one}
    assert_all_are_flags(variables)
    server = start(**variables)
    for probe in (container[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")):
        if variant == "mesh":
            assert "grpc" in probe
            with grpc.insecure_channel(server.address) as channel:
                reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert reply.status == reply.SERVING
        elif variant == "tls":
            # The kubelet checks no certificate, and calls the pod by its address.
            url = re.sub("^https?", probe["httpGet"]["scheme"].lower(), server.http) + probe["httpGet"]["path"]
            handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=_trusting_all())
            request = urllib.request.Request(url, headers={"Host": "pod.test:8080"})
            assert urllib.request.build_opener(*handlers).open(request).status == 200
        else:
            assert probe["tcpSocket"] == {"port": "grpc"}
            socket.create_connection(server.address.rsplit(":", 1)).close()


def _trusting_all():
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def test_compose_is_valid_and_stays_on_loopback(start):
    command = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "--env-file", "/dev/null", "config"]
    assert "set it in deploy/compose/.env" in attempt(*command).stderr
    services = json.loads(output_of(*command, "--format=json", POSTGRES_PASSWORD="a", GRAFANA_PASSWORD="b"))["services"]
    assert {port["host_ip"] for one in services.values() for port in one.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for one in services.values() for mount in one.get("volumes", []) if mount["type"] == "bind"]
    assert [mount for mount in mounts if not (DEPLOY / mount["source"]).is_file()] == []
    assert_all_are_flags(variables := services["betahat"]["environment"])
    with pytest.raises(OSError, match="401"):
        start(**variables).get("/metrics")


def test_the_systemd_unit_is_valid(tmp_path):
    text = (DEPLOY / "systemd/betahat.service").read_text()
    assert_all_are_flags(re.findall(r"BETAHAT_\w+", text))
    (unit := tmp_path / "betahat.service").write_text(text.replace("/opt/betahat", sys.prefix))
    result = attempt("systemd-analyze", "verify", unit)
    assert result.returncode == 0
    assert "betahat" not in result.stderr
