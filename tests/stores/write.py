"""Writes a store with the installed betahat, and its answers, for test_old_stores.py. Run it once for each release:

PYTHONPATH=tests python tests/stores/write.py NAME
"""

import contextlib
import json
import lzma
import sys
import tempfile
from pathlib import Path

import numpy as np

from betahat.registry import tokens
from betahat.registry.audit import Author
from betahat.registry.database import Database
from betahat_client import BetahatError, Block
from support import Server

AXIS = [900.0, 902.0, 904.0, 906.0, 908.0, 910.0, 912.0]
PLAIN, CLASSES = "y ~ age + dose + sex", "ill ~ age + dose"
BINOMIAL = {"family": "binomial"}
# By model: the estimator, the formula and the options.
FITS = {
    "ols": ("ols", "y ~ poly(age, 2) + ns(dose, 3) + sex", {"weights": "w", "params": {"covariance": "hc3"}}),
    "logistic": ("glm", "ill ~ sqrt(age) + dose:sex", {"params": BINOMIAL, "bootstrap": 20}),
    "counts": ("glm", "visits ~ age + offset(log(dose))", {"params": {"family": "negative_binomial"}}),
    "multinomial": ("glm", "site ~ age + factor(w)", {"params": {"family": "multinomial"}}),
    "lasso": ("lasso", PLAIN, {"params": {"penalty": 0.05}}),
    "ridge": ("ridge", "y ~ detrend(nir)", {"params": {"penalty": 0.05}}),
    "elastic_net": ("elastic_net", CLASSES, {"params": BINOMIAL | {"penalty": 0.02}}),
    "subset": ("subset", PLAIN, {}),
    "lars": ("lars", PLAIN, {"params": {"fraction": 0.5}}),
    "pca": ("pca", "~ msc(nir)", {"params": {"components": 2}}),
    "sparse_pca": ("sparse_pca", "~ nir", {"params": {"components": 2, "nonzero": 3}}),
    "pcr": ("pcr", "y ~ snv(nir)", {"params": {"components": 2}}),
    "pls": ("pls", "y ~ savgol(nir, 5)", {"folds": 3, "groups": "patient"}),
    "declared": ("ols", PLAIN, {"contract": {"dose": {"unit": "mg", "maximum": 50}}, "validate": "cv", "resamples": 3}),
    "gam": ("gam", "y ~ s(age, k=4, by=sex) + sex + te(dose, visits, k=3)", {}),
    "mixed": ("mixed", "y ~ age + (1 | patient)", {}),
    "lda": ("lda", "site ~ nir", {"params": {"shrinkage": 0.1}}),
    "qda": ("qda", CLASSES, {}),
    "fda": ("fda", "site ~ poly(age, 2) + dose", {}),
    "centroids": ("shrunken_centroids", "ill ~ nir", {"params": {"threshold": 0.5}}),
    "knn": ("knn", PLAIN, {"params": {"k": 5}}),
    "svm": ("svm", CLASSES, {"params": {"probability": True}}),
    "kernel_smoother": ("kernel_smoother", "y ~ age", {"params": {"bandwidth": 8}}),
    "local_polynomial": ("local_polynomial", "y ~ age", {"params": {"span": 0.8}}),
    "smoothing_spline": ("smoothing_spline", "y ~ age", {"params": {"df": 4}}),
    "kernel_density": ("kernel_density", "ill ~ age", {}),
}


def draw(rows, seed):
    random = np.random.default_rng(seed)
    age, dose = random.integers(30, 80, rows), random.uniform(1, 9, rows).round(1)
    y = (age / 20 + np.log(dose) + random.normal(0, 0.5, rows)).round(2)
    return {
        "age": age.tolist(),
        "dose": dose.tolist(),
        "sex": random.choice(["f", "m"], rows).tolist(),
        "site": random.choice(["east", "north", "west"], rows).tolist(),
        "patient": [f"p{row // 5}" for row in range(rows)],
        "w": random.integers(1, 4, rows).tolist(),
        "nir": (y[:, None] * np.sin(np.arange(7)) + random.normal(3, 0.5, (rows, 7))).round(2).tolist(),
        "y": y.tolist(),
        "visits": random.negative_binomial(2, 2 / (2 + dose)).tolist(),
        "ill": (y + random.normal(0, 0.6, rows) > 4.2).tolist(),
    }


def on_axis(rows):
    return rows | {"nir": Block(np.array(rows["nir"]), AXIS)}


def fill(client):
    cohort = client.upload("cohort", on_axis(draw(60, seed=0)))
    for name, (estimator, formula, options) in FITS.items():
        client.fit(name, estimator, cohort, formula, promote=True, **options)
    assert {fit[0] for fit in FITS.values()} == {method.name for method in client.estimators()}, "add the rest to FITS"

    for seed in range(4):
        client.fit("history", "ols", cohort, "y ~ age", seed=seed, request_id=f"fit-{seed}")
    for number in (1, 2, 3):
        client.promote(f"history@{number}", reason=f"release {number}, «signed»", request_id=f"promote-{number}")
    client.rollback("history", request_id="rollback")
    client.promote("history@3", alias="staging")
    client.delete_version("history@4")

    criteria = ["auc >= 0.8", "brier.upper <= live + 0.01"]
    client.set_gate("gated", client.upload("held-out", on_axis(draw(60, seed=2))), criteria, costs={True: {False: 3}})
    for formula in ("ill ~ sex", CLASSES):
        with contextlib.suppress(BetahatError):
            client.promote(client.fit("gated", "glm", cohort, formula, params=BINOMIAL).ref)
    assert [one.passed for one in client.evidence("gated")] == [True, False]


def make_tokens(store):
    """Through the library, because the command would record this machine's name."""
    with contextlib.closing(Database.for_reading(store)) as database, database.writing() as connection:
        author = Author("tests/stores/write.py", "", "")
        secrets = {role: tokens.create(connection, role, [role], [], author) for role in ("admin", "fit", "predict")}
        secrets["ward"] = tokens.create(connection, "ward", ["fit"], ["ols"], author)
        tokens.revoke(connection, "predict", author)
    return secrets


def answers(client):
    rows, versions = draw(4, seed=1), {}
    for ref in (one.ref for model in client.models() for one in client.versions(model.name)):
        version = client.version(ref)
        interval = version.intervals[-1] if version.intervals else None
        predicted = client.predict(ref, on_axis(rows), interval=interval)
        versions[ref] = {
            "digest": version.digest,
            "stats": version.stats,
            "tables": list(version.tables),
            "interval": interval,
            "predicted": {name: values.tolist() for name, values in predicted.items() if name != "reason"},
        }
    return {
        "rows": rows,
        "axis": AXIS,
        "versions": versions,
        "aliases": {model.name: model.aliases for model in client.models()},
        "datasets": {one.name: one.digest for one in client.datasets()},
        "audit": [[entry.action, entry.subject, entry.reason] for entry in client.audit()],
        "head": client.verify_audit().head,
        "gates": {
            "gated": {
                "gate": vars(client.gate("gated")),
                "evidence": [[one.ref, one.passed, one.stats] for one in client.evidence("gated")],
            }
        },
    }


def main(name):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), PYTHONPATH="")
        try:
            fill(server.client)
            expected = {"tokens": make_tokens(server.store)} | answers(server.client)
        finally:
            server.stop()
        content = (server.store / "registry.sqlite").read_bytes()
    Path(__file__).with_name(f"{name}.sqlite.xz").write_bytes(lzma.compress(content))
    Path(__file__).with_name(f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
