"""Moving versions, backing a store up, a full disk, and what a store must never hold."""

import base64
import hashlib
import json
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_equal

from betahat import limits
from betahat_client import BetahatError, Client
from betahat_wire.v1 import registry_pb2
from support import LINE, Server, refused, run, wait_until
from web import Web


@pytest.fixture(scope="module")
def exported(client, trial, tmp_path_factory):
    version = client.fit("exported", "glm", trial, "ill ~ ns(age, 3) + site", params={"family": "binomial"})
    client.export_version(version.ref, file := tmp_path_factory.mktemp("export") / "risk.betahat")
    return file.read_bytes()


def sealed(content, edit=lambda manifest: None, arrays=None):
    """The file changed, with a digest to match."""
    body = content.partition(b"\n")[2]
    middle = 8 + int.from_bytes(body[:8], "little")
    edit(manifest := json.loads(body[8:middle]))
    text = json.dumps(manifest).encode()
    body = len(text).to_bytes(8, "little") + text + (body[middle:] if arrays is None else arrays)
    return f"betahat-version {hashlib.sha256(body).hexdigest()}\n".encode() + body


def test_a_version_of_many_chunks_comes_back_the_same(client, name, tmp_path):
    x = np.random.default_rng(0).normal(size=(700, 600))
    file, rows = tmp_path / "wide.betahat", {"x": x, "y": x[:, 0] + x[:, 1] ** 2}
    original = client.fit(name, "ols", rows, "y ~ x", promote=True)
    assert client.export_version(name, file, reason="for the ward").ref == original.ref
    assert (file.stat().st_size > 4 << 20, file.stat().st_mode & 0o777) == (True, 0o600)
    assert hashlib.sha256(file.read_bytes().partition(b"\n")[2]).hexdigest() == original.digest
    for _ in range(2):
        copy = client.import_version(f"{name}-copy", file, digest=original.digest, request_id=name)
        assert (copy.ref, copy.digest, copy.aliases) == (f"{name}-copy@1", original.digest, [])
    assert_equal(*(dict(client.predict(one.ref, {"x": x[:3]}, interval="prediction")) for one in (copy, original)))
    last, (only,) = client.audit(name)[-1], client.audit(f"{name}-copy")
    assert (last.action, last.reason, only.action, only.after) == ("export", "for the ward", "import", original.digest)
    with refused("DIGEST_MISMATCH", code="FAILED_PRECONDITION"):
        client.import_version(name, file, digest="0" * 64)
    with refused("UNKNOWN_VERSION", code="NOT_FOUND"):
        client.export_version(f"{name}@9", file)
    assert [one.stat().st_size > 4 << 20 for one in tmp_path.iterdir()] == [True]


def test_moving_over_http_and_the_command_line(server, exported, name, tmp_path):
    web, file = Web(server), tmp_path / "moved"
    reply = web("POST", "/v1/versions/exported@1/export")
    assert base64.b64decode(reply["content"]) == exported
    imported = web("POST", f"/v1/models/{name}/import", {"content": reply["content"]})["version"]
    assert imported["digest"] == reply["version"]["digest"]
    assert run("export", f"{name}@1", file, "--address", server.address).returncode == 0
    assert run("import", name, file, "--address", server.address).stdout.startswith(f"imported {name}@2")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: b"", "does not begin"),
        (lambda file: b"age,dose\n" * 20, "does not begin"),
        (lambda file: file[:-1], "cut short"),
        (lambda file: file + b"\n", "digest"),
        (lambda file: file[:81] + b"\xff" * 8 + file[89:], "digest"),
        (lambda file: sealed(file, arrays=b"\xff" * 64), "malformed"),
        (lambda file: sealed(file, dict.clear), "malformed"),
        (lambda file: sealed(file, lambda manifest: manifest["fitted"]["state"].clear()), "malformed"),
        (lambda file: sealed(file, lambda manifest: manifest["spec"].update(seed=-1)), "malformed"),
        (lambda file: sealed(file, lambda manifest: manifest["spec"].update(formula="\ud800")), "malformed"),
        (lambda file: sealed(file, lambda manifest: manifest["report"]["tables"].update(t={"c": 1})), "malformed"),
        (lambda file: sealed(file, lambda manifest: manifest["spec"].update(estimator="ols")), "do not agree"),
        (lambda file: sealed(file, lambda manifest: manifest["probes"]["answers"].clear()), "do not agree"),
        (lambda file: sealed(file, lambda one: one["profile"].update(edges=one["probes"]["numbers"])), "do not agree"),
    ],
)
def test_a_malformed_file_is_refused(client, exported, name, tmp_path, spoil, words):
    (file := tmp_path / "spoiled").write_bytes(spoil(exported))
    with refused("INVALID_VERSION_FILE", words):
        client.import_version(name, file)
    assert client.audit(name) == []


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda manifest: manifest.update(format=99), "NEWER_FORMAT"),
        (lambda manifest: manifest["fitted"].update(estimator="unheard_of"), "PLUGIN_INCOMPATIBLE"),
        (
            lambda one: one["probes"]["answers"].update(mean=one["probes"]["answers"]["probability[no]"]),
            "ANSWERS_CHANGED",
        ),
    ],
)
def test_a_file_that_this_server_would_not_serve_is_refused(client, exported, name, tmp_path, edit, reason):
    (file := tmp_path / "foreign").write_bytes(sealed(exported, edit))
    with refused(reason, "cannot be imported", code="FAILED_PRECONDITION"):
        client.import_version(name, file)


def test_a_file_past_the_limit_is_refused_as_it_arrives(channel, name):
    chunk = registry_pb2.ImportVersionRequest(model=name, content=bytes(8 << 20)).SerializeToString()
    call = channel.stream_unary("/betahat.v1.RegistryService/ImportVersion")
    error = call.future(iter([chunk] * (limits.VERSION_BYTES // (8 << 20) + 1))).exception()
    assert dict(error.trailing_metadata())["betahat-reason"] == "LIMIT_EXCEEDED"


def test_a_backup_taken_during_fits_restores(server, client, name, tmp_path):
    acknowledged, done = [], threading.Event()

    def keep_fitting():
        while not done.wait(0.02):
            acknowledged.append(client.fit(name, "ols", LINE, "y ~ x", seed=len(acknowledged), promote=True))

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(keep_fitting)
        try:
            wait_until(lambda: len(acknowledged) > 2 or fitting.done())
            before, head = list(acknowledged), client.verify_audit().head
            backup = run("backup", tmp_path / "store", "--store", server.store)
        finally:
            done.set()
        fitting.result()
    assert backup.returncode == 0, backup.stderr
    assert [one.stat().st_mode & 0o777 for one in tmp_path.rglob("*")] == [0o700, 0o600]
    assert "BACKUP_EXISTS" in run("backup", tmp_path / "store", "--store", server.store).stderr
    restored = Server(tmp_path, "--fit-workers", "1")
    try:
        versions = restored.client.versions(name)
        assert [one.digest for one in versions] == [one.digest for one in acknowledged[: len(versions)]]
        assert len(versions) >= len(before)
        answer = restored.client.predict(name, LINE)
        assert (answer.ref, list(answer["mean"])) == (versions[-1].ref, list(client.predict(answer.ref, LINE)["mean"]))
        assert restored.client.verify_audit(head=head).sound
    finally:
        restored.stop()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A server whose store and log hold only what these tests put there."""
    server = Server(tmp_path_factory.mktemp("alone"), "--fit-workers", "1")
    yield server
    server.stop()


def test_an_import_whose_worker_dies_is_only_refused(alone, exported, tmp_path):
    (file := tmp_path / "fatal").write_bytes(exported)
    (worker,) = alone.workers()
    worker.suspend()
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(alone.client.import_version, "fatal", file)
        try:
            wait_until(lambda: [(job.kind, job.state) for job in alone.client.jobs()] == [("import", "running")])
        finally:
            worker.kill()
        with refused("INVALID_VERSION_FILE", "died"):
            importing.result()
    assert alone.client.import_version("fatal", file).ref == "fatal@1"


def test_a_full_disk_fails_the_fit_and_predictions_go_on(alone):
    client, process = alone.client, psutil.Process(alone.process.pid)
    client.fit("m", "ols", LINE, "y ~ x", promote=True)
    trail, limit = client.audit(), process.rlimit(psutil.RLIMIT_FSIZE)
    # Room for a fit's first pages, so that its transaction is cut off halfway.
    process.rlimit(psutil.RLIMIT_FSIZE, ((alone.store / "registry.sqlite-wal").stat().st_size + 6000, limit[1]))
    try:
        with Client(alone.address, retries=0) as hasty, refused("STORE_UNAVAILABLE", code="UNAVAILABLE"):
            hasty.fit("m", "ols", LINE, "y ~ x", promote=True)
        assert (client.predict("m", LINE).ref, client.audit()) == ("m@1", trail)
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limit)
    assert client.fit("m", "ols", LINE, "y ~ x", promote=True).ref == client.predict("m", LINE).ref == "m@2"
    assert (client.verify_audit().sound, alone.events("internal_error")) == (True, [])


def test_a_deletion_that_cannot_be_overwritten_yet_says_so(alone):
    client, process = alone.client, psutil.Process(alone.process.pid)
    client.upload("kept", {"x": np.arange(100_000.0)})
    client.upload("brief", {"x": ["a passing secret" * 1000]})
    limit = process.rlimit(psutil.RLIMIT_FSIZE)
    client.delete_dataset(client.upload("spare", LINE).name)
    # That emptied the log, which now has room, while the end of the database is out of reach.
    process.rlimit(psutil.RLIMIT_FSIZE, (400_000, limit[1]))
    try:
        with refused("NOT_YET_ERASED", code="UNAVAILABLE"):
            client.delete_dataset("brief")
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limit)
    assert b"a passing secret" in alone.stored_bytes()
    client.delete_dataset("kept")
    assert (client.datasets(), b"a passing secret" in alone.stored_bytes()) == ([], False)


def test_no_submitted_value_reaches_the_store_the_log_or_the_metrics(alone):
    client, random = alone.client, np.random.default_rng(0)

    def draw(rows):
        x, z, noise = random.uniform(1, 2, (3, rows))
        ids = [f"patient-{number}" for number in random.integers(10**8, 10**9, rows // 4).repeat(4)]
        return {"x": x, "z": z, "y": x + z + noise, "ill": x + noise > 3, "id": ids}

    train, test, new = draw(120), draw(60), draw(8)
    client.set_gate("private", client.upload("private", test), ["auc > 0.5"])
    client.fit("private", "glm", train, "ill ~ x + z", params={"family": "binomial"}, promote=True, bootstrap=10)
    refs = [
        "private",
        client.fit("plain", "ols", train, "y ~ poly(x, 2) + z", groups="id", folds=3, validate="cv").ref,
        client.fit("projected", "pls", train, "y ~ x + z", groups="id", folds=3).ref,
        client.fit("grouped", "mixed", train, "y ~ x + z + (1 | id)").ref,
    ]
    for ref in refs:
        client.predict(ref, new)
        client.evaluate(ref, new, by="id")
        Web(alone)("POST", f"/v1/models/{ref}/predict", {"rows": {name: list(new[name]) for name in ("x", "z", "id")}})
        with pytest.raises(BetahatError, match=new["id"][0]):
            client.predict(ref, new | {"x": new["id"]})
    with pytest.raises(BetahatError):
        client.fit("broken", "puppet", train, "y ~ x", params={"fault": "raise"})
    client.path("ols", train, "y ~ x", groups="id", test=new)

    ranges = {end(train[name]) for name in "xz" for end in (min, max)}

    def found_in(content, *tables):
        numbers = {value for table in tables for name in "xzy" for value in table[name]} - ranges
        forms = [form for value in numbers for form in (struct.pack("<d", value), repr(float(value))[:10].encode())]
        return [form for form in forms + [one.encode() for table in tables for one in table["id"]] if form in content]

    assert found_in(alone.stored_bytes(), test), "the search must be able to find an upload"
    client.delete_gate("private")
    client.delete_dataset("private")
    assert found_in(alone.stored_bytes() + alone.log.encode() + alone.get("/metrics").encode(), train, test, new) == []
