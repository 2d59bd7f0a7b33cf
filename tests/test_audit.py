"""The audit trail's hash chain."""

import contextlib
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from betahat.registry import audit
from betahat.registry.database import Database
from betahat.service.backup import back_up
from betahat.service.verification import verify_trail
from support import LINE, refused, run
from web import Web

AUTHOR = audit.Author("someone", "because «so»", "request")
UNGUARD = "".join(
    f"DROP TRIGGER {table}_no_{change};" for table in ("audit", "evidence") for change in ("update", "delete")
)


def execute(store, script):
    with contextlib.closing(sqlite3.connect(store / "registry.sqlite")) as database:
        database.executescript(script)


@pytest.fixture(scope="module")
def written(server, client, tmp_path_factory):
    """A store whose last entries are a fit, its gate's pass and its promotion."""
    client.set_gate("audited", client.upload("audited", LINE | {"y": [2, 4, 6, 8, 10]}), ["rmse < 1"])
    client.fit("audited", "ols", LINE, "y ~ x", promote=True, reason="line\nbreak")
    store = tmp_path_factory.mktemp("audit") / "store"
    back_up(server.store, store)
    return store


@pytest.fixture
def store(written, tmp_path):
    return shutil.copytree(written, tmp_path / "store")


@pytest.mark.parametrize("change", ["UPDATE audit SET reason = ''", "DELETE FROM audit", "DELETE FROM evidence"])
def test_the_database_refuses_to_change_the_trail(store, change):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute(store, change)


@pytest.mark.parametrize(
    "change",
    [
        *(
            f'UPDATE audit SET "{column}" = {value} WHERE sequence = 2'
            for column in ("actor", "action", "model", "subject", "before", "after", "reason", "request_id", "hash")
            for value in ("'other'", "x'ff'", "CAST(x'ff' AS TEXT)")
        ),
        "UPDATE audit SET time = '2001-01-01 00:00:00.000000' WHERE sequence = 2",
        "UPDATE audit SET time = 'noon' WHERE sequence = 2",
        "UPDATE audit SET sequence = 0 WHERE sequence = 1",
        "DELETE FROM audit WHERE sequence = 1",
        "DELETE FROM audit WHERE sequence = 3",
        "DELETE FROM audit WHERE sequence = (SELECT sequence FROM audit_head)",
        "INSERT INTO audit SELECT 999999, time, actor, action, model, subject, before, after, reason, request_id, hash "
        "FROM audit LIMIT 1",
        "DROP TABLE audit_head",
        "DELETE FROM evidence",
        "UPDATE evidence SET content = CAST(replace(content, 'rmse < 1', 'rmse < 2') AS BLOB)",
    ],
)
def test_an_edited_removed_or_inserted_row_is_detected(store, change):
    assert verify_trail(store, "").problem == ""
    execute(store, UNGUARD + change)
    assert verify_trail(store, "").problem


def test_only_a_noted_head_shows_a_tail_that_was_cut_with_care(store):
    noted = verify_trail(store, "").head
    cut = "DELETE FROM audit WHERE sequence = (SELECT sequence FROM audit_head);"
    mend = "UPDATE audit_head SET (sequence, hash) = (SELECT sequence, hash FROM audit ORDER BY sequence DESC LIMIT 1)"
    execute(store, UNGUARD + cut + mend)
    assert verify_trail(store, "").problem == ""
    checked = run("audit", "--verify", "--store", store, "--head", noted)
    assert (checked.returncode, "cut short" in checked.stdout) == (1, True)


def test_writers_with_connections_of_their_own_make_one_chain(tmp_path):
    def write(writer):
        with contextlib.closing(Database.for_reading(tmp_path)) as database:
            for _ in range(10):
                with database.writing() as connection:
                    audit.record(connection, AUTHOR, "fit", "m", str(writer))

    Database.for_serving(tmp_path).close()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    found = verify_trail(tmp_path, "")
    assert (found.entry_count, found.problem) == (40, "")


def test_a_server_and_its_export_are_checked_alike(server, client, written, tmp_path):
    file, noted = tmp_path / "audit.jsonl", verify_trail(written, "").head
    client.upload("audited-later", LINE)
    check = client.verify_audit(head=noted.upper())
    assert (check.sound, check.head) == (True, client.audit(newest_first=True)[0].hash)
    assert Web(server)("GET", f"/v1/audit/verify?head={'1' * 64}")["sound"] is False
    with refused("INVALID_OPTION", "64"):
        client.verify_audit(head=noted[:12])
    assert check.head in run("audit", "--export", file, "--address", server.address).stdout
    assert json.loads(run("audit", "--verify", "--file", file, "--head", noted, "--json").stdout) == vars(check)
    file.write_text(file.read_text().replace('"reason": "line', '"reason": "lime'))
    checked = run("audit", "--verify", "--file", file)
    assert (checked.returncode, "was edited" in checked.stdout) == (1, True)


def test_pages_run_newest_first_on_request(server, client, written):
    web, sequences, token = Web(server), [], ""
    while token or not sequences:
        page = web("GET", f"/v1/audit?model=audited&newest_first=true&page_size=3&page_token={token}")
        sequences, token = sequences + [entry["sequence"] for entry in page["entries"]], page["next_page_token"]
    assert sequences[::-1] == [entry.sequence for entry in client.audit("audited")]
