import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from betahat.registry import schema
from betahat.registry.database import Database
from betahat.registry.location import location_of
from betahat_client import Client
from support import LINE, refused, store_in

PRECONDITION = {"code": "FAILED_PRECONDITION"}
NOT_FOUND = {"code": "NOT_FOUND"}


def fit_constant(client, name, value, **options):
    return client.fit(name, "ols", {"y": [value - 1, value + 1]}, "y ~ 1", **options)


def live(client, ref):
    return client.predict(ref, {"any": [0]}).ref


def test_fitting_never_deploys(client, name):
    with refused("UNKNOWN_MODEL", name, **NOT_FOUND):
        live(client, name)
    fit_constant(client, name, 1)
    with refused("NOT_PROMOTED", "promote", f"{name}@1", **PRECONDITION):
        live(client, name)
    with refused("UNKNOWN_VERSION", **NOT_FOUND):
        live(client, f"{name}@2")
    client.promote(f"{name}@1", alias="staging")
    fit_constant(client, name, 2, promote=True)
    assert (live(client, name), live(client, f"{name}@staging")) == (f"{name}@2", f"{name}@1")
    assert client.promote(f"{name}@staging").previous_ref == f"{name}@2"
    assert client.model(name).aliases == {"live": 1, "staging": 1}


@pytest.mark.parametrize("bad", ["", "a b", "a" * 65, "../x", "é", "a@1", "a\n"])
def test_bad_names(client, bad):
    with refused("INVALID_NAME"):
        fit_constant(client, bad, 1)
    with refused("INVALID_NAME"):
        client.upload(bad, LINE)
    with refused("INVALID_NAME"):
        live(client, f"{bad}@0")


def test_a_version_keeps_its_request_and_report(client, name, trial):
    fitted = client.fit(
        name, "glm", trial, "visits ~ dose + site", params={"family": "poisson"}, weights="w", seed=2**63
    )
    stored = client.version(fitted.ref)
    assert (stored.formula, stored.weights, stored.seed) == ("visits ~ dose + site", "w", 2**63)
    assert stored.params == {
        "family": "poisson",
        "link": None,
        "firth": False,
        "covariance": "classical",
        "event": None,
    }
    assert stored.libraries["numpy"] == np.__version__
    assert stored.data_digest == client.upload(name, trial).digest
    assert (stored.digest, stored.stats, stored.notes) == (fitted.digest, fitted.stats, fitted.notes)


def test_rollback_walks_back_and_its_retry_goes_back_once(client, name):
    for value in (1, 2, 3):
        fit_constant(client, name, value, promote=True)
    first, again = (client.rollback(name, request_id=f"{name}-undo") for _ in range(2))
    assert first == again
    assert (first.previous_ref, live(client, name)) == (f"{name}@3", f"{name}@2")
    with refused("REQUEST_ID_REUSED"):
        client.promote(f"{name}@3", request_id=f"{name}-undo")
    with refused("UNEXPECTED_VERSION", f"{name}@2", **PRECONDITION):
        client.rollback(name, expected=f"{name}@3")
    assert client.rollback(name).ref == f"{name}@1"
    with refused("NO_EARLIER_VERSION", **PRECONDITION):
        client.rollback(name)


def test_of_racing_promotions_that_expect_the_same_version_one_wins(client, name):
    refs = [fit_constant(client, name, value, promote=value == 0).ref for value in range(7)]
    with ThreadPoolExecutor(6) as pool:
        attempts = [pool.submit(client.promote, ref, expected=refs[0]) for ref in refs[1:]]
    (winner,) = [attempt.result() for attempt in attempts if not attempt.exception()]
    assert live(client, name) == winner.ref


BINOMIAL = {"family": "binomial"}


@pytest.mark.parametrize(
    ("estimator", "formula", "params", "change", "words"),
    [
        ("glm", "ill ~ age + site + dose", BINOMIAL, {}, "also needs `dose`"),
        ("glm", "ill ~ age + site", BINOMIAL, {"site": ["east", "west"] * 45}, "levels `north`"),
        ("glm", "ill ~ age + site", BINOMIAL, {"site": np.arange(90.0)}, "`site` was categorical"),
        ("glm", "ill ~ factor(age) + site", BINOMIAL, {"age": [1, 2] * 45}, "`age` could be any value"),
        ("glm", "ill ~ age + site", BINOMIAL | {"event": "no"}, {}, "event"),
        ("glm", "ill ~ age + site", BINOMIAL, {"ill": [True, False] * 45}, "classes"),
        ("ols", "sbp ~ age + site", {}, {}, "response"),
        ("glm", "ill ~ age + site", {"family": "multinomial"}, {}, "confidence"),
    ],
)
def test_a_promotion_that_would_break_callers_needs_force(
    client, name, trial, estimator, formula, params, change, words
):
    client.fit(name, "glm", trial, "ill ~ age + site", params=BINOMIAL, promote=True)
    with refused("BREAKING_CHANGE", words, "force", **PRECONDITION):
        client.fit(name, estimator, trial | change, formula, params=params, promote=True)
    assert client.model(name).version_count == 1
    version = client.fit(name, estimator, trial | change, formula, params=params)
    with refused("BREAKING_CHANGE", words, **PRECONDITION):
        client.promote(version.ref)
    client.promote(version.ref, force=True)
    assert client.audit(name)[-1].action == "force_promote"


def test_needing_less_breaks_nobody(client, name, trial):
    client.fit(name, "ols", trial, "sbp ~ age + site", promote=True)
    assert client.fit(name, "ols", trial, "sbp ~ ns(age, 3)", promote=True).aliases == ["live"]


def test_deleting_and_the_audit_trail(client, name):
    first = fit_constant(client, name, 1, promote=True, reason="first release")
    fit_constant(client, name, 2, promote=True)
    with refused("VERSION_IN_USE", "`live`", **PRECONDITION):
        client.delete_version(f"{name}@2")
    client.rollback(name, reason="too wide")
    live(client, f"{name}@2")
    client.delete_version(f"{name}@2")
    with refused("UNKNOWN_VERSION", **NOT_FOUND):
        live(client, f"{name}@2")
    with refused("MODEL_IN_USE", "force", **PRECONDITION):
        client.delete_model(name)
    client.delete_model(name, force=True)
    for ref in (name, first.ref):
        with refused("UNKNOWN_MODEL", **NOT_FOUND):
            live(client, ref)
    assert fit_constant(client, name, 3).ref == f"{name}@3"

    entries = client.audit(name)
    actions = "fit promote fit promote rollback delete_version delete_alias delete_model fit"
    assert [entry.action for entry in entries] == actions.split()
    assert (entries[0].after, entries[0].reason) == (first.digest, "first release")
    assert (entries[4].before, entries[4].after, entries[4].reason) == (f"{name}@2", f"{name}@1", "too wide")
    assert all("127.0.0.1" in entry.actor and entry.request_id for entry in entries)


def test_data_sets(client, name, trial):
    kept = client.upload(name, trial)
    assert (kept.row_count, kept.column_count) == (90, len(trial))
    assert client.upload(name, trial) == client.dataset(name) == kept
    assert kept in client.datasets()
    with refused("DATASET_EXISTS", code="ALREADY_EXISTS"):
        client.upload(name, LINE)
    assert client.fit(name, "ols", kept, "sbp ~ site").digest == client.fit(name, "ols", trial, "sbp ~ site").digest
    client.delete_dataset(name)
    with refused("UNKNOWN_DATASET", name, **NOT_FOUND):
        client.fit(name, "ols", kept, "sbp ~ site")
    assert [entry.action for entry in client.audit() if entry.subject == name] == ["upload", "delete_dataset"]


def test_only_an_upload_keeps_rows_and_deleting_erases_them(server, name):
    client, secret = server.client, 2.718281234567
    data = {
        "x": [1, secret, 3, 4],
        "note": ["a", "Ms Confidential", "b", "c"],
        "g": ["Rare-Level", "u"] * 2,
        "y": [1, 2, 4, 3],
    }
    traces = (struct.pack("<d", secret), b"Confidential")
    client.fit(name, "ols", data, "y ~ x + g")
    assert not any(trace in server.stored_bytes() for trace in traces)
    client.upload(name, data)
    assert all(trace in server.stored_bytes() for trace in (*traces, b"Rare-Level"))
    client.delete_dataset(name)
    client.delete_model(name)
    assert not any(trace in server.stored_bytes() for trace in (*traces, b"Rare-Level"))


def test_a_hundred_promotions_under_load_fail_no_call_and_serve_no_stale_version(server, name):
    client, promoted, done = server.client, [1], threading.Event()
    for number in range(1, 102):
        fit_constant(client, name, number, promote=number == 1)

    def keep_asking(streamed):
        seen, floors = set(), []

        def rows():
            while not done.is_set():
                floors.append(promoted[-1])
                yield {"any": [0]}

        with Client(server.address, retries=0) as own:
            answers = own.predict_stream(name, rows()) if streamed else (own.predict(name, row) for row in rows())
            for answer in answers:
                number = int(answer.ref.partition("@")[2])
                assert number >= floors[-1]
                assert answer["mean"][0] == pytest.approx(number)
                seen.add(number)
        return seen

    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(keep_asking, place % 2) for place in range(6)]
        try:
            for number in range(2, 102):
                client.promote(f"{name}@{number}")
                promoted.append(number)
                assert live(client, name) == f"{name}@{number}"
        finally:
            done.set()
    assert all(len(caller.result()) > 20 for caller in callers)


def test_the_migrations_build_the_schema(tmp_path):
    database = Database.for_serving(location_of(str(store_in(tmp_path))))
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    database.close()


def test_only_its_owner_can_read_a_stores_file(tmp_path):
    Database.for_serving(tmp_path / "store").close()
    assert (tmp_path / "store/registry.sqlite").stat().st_mode & 0o077 == 0
