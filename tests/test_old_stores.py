"""Stores that earlier releases wrote, which every later one must open. stores/write.py makes one."""

import json
import lzma

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from betahat_client import Block, Client
from support import ROOT, refused, run

STORES = ROOT / "tests/stores"


@pytest.mark.parametrize("release", sorted(file.stem for file in STORES.glob("*.json")))
def test_a_store_from_an_earlier_release_opens_whole(release, start, tmp_path):
    expected = json.loads((STORES / f"{release}.json").read_text())
    content = lzma.decompress((STORES / f"{release}.sqlite.xz").read_bytes())
    file = tmp_path / "store/registry.sqlite"
    file.parent.mkdir()
    file.write_bytes(content)
    checked = run("verify", "--store", file.parent)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert file.read_bytes() == content

    tokens = expected.get("tokens", {})
    server = start("--fit-workers", "1", *["--auth"] * bool(tokens))
    client = Client(server.address, token=tokens.get("admin"))
    assert {model.name: model.aliases for model in client.models()} == expected["aliases"]
    assert {one.name: one.digest for one in client.datasets()} == expected["datasets"]
    assert [[entry.action, entry.subject, entry.reason] for entry in client.audit()] == expected["audit"]
    assert client.verify_audit().entry_count == len(expected["audit"])
    rows = expected["rows"] | {"nir": Block(np.array(expected["rows"]["nir"]), expected["axis"])}
    for ref, then in expected["versions"].items():
        version, predicted = client.version(ref), client.predict(ref, rows, interval=then["interval"])
        assert_equal(
            (version.digest, version.stats, [*version.tables]), (then["digest"], then["stats"], then["tables"])
        )
        for name, values in then["predicted"].items():
            if predicted[name].dtype == object:
                assert list(predicted[name]) == values, (ref, name)
            else:
                assert_allclose(predicted[name], values, 1e-9, 1e-12, err_msg=f"{ref} {name}")
    with refused("WRONG_AXIS"):
        client.predict("pls", rows | {"nir": Block(np.array(expected["rows"]["nir"]), np.add(expected["axis"], 2))})

    cohort = client.dataset("cohort")
    assert client.fit("history", "ols", cohort, "y ~ age", seed=1, request_id="fit-1").ref == "history@2"
    assert client.promote("history@3", request_id="promote-3").previous_ref == "history@2"
    assert client.rollback("history", request_id="rollback").ref == "history@2"
    assert client.rollback("history").ref == "history@1"
    refit = client.fit("history", "ols", cohort, "y ~ age")
    assert (refit.ref, refit.stats["rss"]) == ("history@5", pytest.approx(client.version("history@1").stats["rss"]))
    assert client.verify_audit(head=expected.get("head")).sound

    for name, then in expected.get("gates", {}).items():
        assert vars(client.gate(name)) == then["gate"]
        assert [[one.ref, one.passed, one.stats] for one in client.evidence(name)] == then["evidence"]
        with refused("GATE_FAILED", code="FAILED_PRECONDITION"):
            client.promote(f"{name}@1", force=True)
    if tokens:
        with (
            Client(server.address, token=tokens["predict"]) as revoked,
            refused("INVALID_TOKEN", code="UNAUTHENTICATED"),
        ):
            revoked.models()
        with (
            Client(server.address, token=tokens["fit"]) as fitter,
            Client(server.address, token=tokens["ward"]) as ward,
        ):
            fitter.export_version("ols", tmp_path / "exported")
            with refused("NOT_ALLOWED", "training rows", code="PERMISSION_DENIED"):
                fitter.export_version("knn", tmp_path / "exported")
            assert (ward.version("ols").ref, fitter.job("fit-1").model) == ("ols@1", "history")
            with refused("NOT_ALLOWED", code="PERMISSION_DENIED"):
                ward.cancel("fit-1")
