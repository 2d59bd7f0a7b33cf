"""Lasso paths, from the call to its reply, beside the peers' in-memory fits. All follow glmnet's default grid."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import special

from betahat_client import Client
from fit import PEER, peak_mib, seconds
from harness import ROOT, betahat, machine, print_table

RSCRIPT = os.environ.get("RSCRIPT", ROOT / ".cache/r/bin/Rscript")
PEERS = ROOT / "benchmarks/peers"
JOBS = [
    ("lasso path, 200 x 20,000", (200, 20_000), "gaussian", 0),
    ("lasso path, 50,000 x 200", (50_000, 200), "gaussian", 0),
    ("the same, 10 folds", (50_000, 200), "gaussian", 10),
    ("logistic lasso path, 50,000 x 200", (50_000, 200), "binomial", 0),
]


def simulate(shape, family):
    """Twenty real effects, among columns that are all correlated 0.2."""
    random = np.random.default_rng(0)
    x = np.asfortranarray(random.normal(size=shape) + 0.5 * random.normal(size=(shape[0], 1)))
    eta = x[:, :20] @ random.normal(size=20)
    if family == "gaussian":
        return x, eta + 2 * random.normal(size=len(x))
    return x, (random.random(len(x)) < special.expit(eta / 2)) * 1.0


def peer(*command):
    """Its seconds, grid and objectives."""
    lines = subprocess.run(list(map(str, command)), capture_output=True, check=True, text=True).stdout.splitlines()
    return [np.array(line.split(), float) for line in lines]


def objectives(report, x, y, family):
    table, grid = report.tables["coefficients"], report.tables["path"]["value"]
    places = [0 if term == "(Intercept)" else int(term[2:-1]) for term in table["term"]]
    b = np.zeros((1 + x.shape[1], len(grid)))
    b[places, table["step"].astype(int) - 1] = table["estimate"]
    eta, y = b[0] + x @ b[1:], y[:, None]
    losses = (y - eta) ** 2 / 2 if family == "gaussian" else np.logaddexp(0, eta) - y * eta
    return losses.mean(axis=0) + grid * (x.std(axis=0) @ np.abs(b[1:]))


def compare(server, client, folder, title, shape, family, folds):
    x, y = simulate(shape, family)
    x.T.tofile(folder / "x")
    y.tofile(folder / "y")
    results = {"glmnet": peer(RSCRIPT, PEERS / "shrinkage.R", folder, family, folds)}
    grid = results["glmnet"][1]
    grid.tofile(folder / "grid")
    if family == "gaussian":
        results["scikit-learn"] = peer(PEER, PEERS / "shrinkage.py", folder, folds)
    dataset = client.upload("rows", {"x": x, "y": y, "fold": np.arange(len(y)) % 10})

    def path():
        options = {"params": {"family": family}, "grid": grid.tolist(), "folds": "fold" if folds else None}
        return client.path("lasso", dataset, "y ~ x", **options)

    memory, ours, reached = peak_mib(server, path), seconds(path, 3), objectives(path(), x, y, family)
    client.delete_dataset("rows")
    cells = dict.fromkeys(["glmnet", "scikit-learn"], "")
    for name, ((time, *bare), _, objective) in results.items():
        excess = objective / reached - 1
        assert excess.min() > -1e-10, f"{name} found a better fit"
        aside = f"; {bare[0] / ours:.1f}x if standardised beforehand" if bare else ""
        cells[name] = f"{time:.2f} s ({time / ours:.1f}x{aside}), objective up to {excess.max():.0e} higher"
    return [title, f"{ours:.2f} s", *cells.values(), f"{memory * 2**20 / x.nbytes:.1f}x the data"]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        for family in ("gaussian", "binomial"):
            x, y = simulate((100, 20), family)
            client.path("lasso", {"x": x, "y": y}, "y ~ x", params={"family": family})
        headings = ["fitting", "betahat", "glmnet", "scikit-learn", "peak memory"]
        print_table(headings, (compare(server, client, Path(folder), *job) for job in JOBS))


if __name__ == "__main__":
    main()
