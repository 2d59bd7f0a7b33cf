"""PLS and PCA, from the call to its reply, beside the peers' bare in-memory fits."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from betahat_client import Client
from fit import PEER, peak_mib, seconds
from harness import ROOT, betahat, machine, print_table

RSCRIPT = os.environ.get("RSCRIPT", ROOT / ".cache/r/bin/Rscript")
COMPONENTS = 20


def run_peer(*command):
    """Its seconds, and its results."""
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    taken, *results = map(float, output.split())
    return taken, results


def beside(peer, theirs, ours):
    return f"{peer} {theirs:.3f} s ({theirs / ours:.1f}x)"


def pls(server, client, folder):
    random, rows, columns = np.random.default_rng(0), 300, 1000
    bands = np.exp(-0.5 * ((np.arange(columns) - random.uniform(0, columns, (30, 1))) / 25) ** 2)
    amounts = random.lognormal(size=(rows, len(bands)))
    x = amounts @ bands + 0.05 * random.normal(size=(rows, columns))
    y, fold = amounts[:, 0] + 0.1 * random.normal(size=rows), np.arange(rows) % 10
    np.column_stack([x, y, fold]).tofile(folder / "spectra")
    dataset = client.upload("spectra", {"x": x, "y": y, "fold": fold})

    def path():
        return client.path("pls", dataset, "y ~ x", grid=list(range(1, COMPONENTS + 1)), folds="fold")

    ours = seconds(path, 11)
    script = ROOT / "benchmarks/peers/projection.R"
    theirs, losses = run_peer(RSCRIPT, script, folder / "spectra", rows, columns, COMPONENTS)
    assert_allclose(path().tables["path"]["cv_loss"], losses, 1e-8)
    title = f"PLS, {COMPONENTS} components, 10 folds, 300 x 1,000"
    return [title, f"{ours:.3f} s", beside("pls", theirs, ours), f"{peak_mib(server, path):.0f} MiB"]


def pca(server, client, folder):
    random = np.random.default_rng(1)
    x = random.normal(size=(500_000, 50)) @ (np.eye(50) + 0.1 * random.normal(size=(50, 50))) + 10
    np.save(folder / "tall.npy", x)
    dataset = client.upload("tall", {"x": x})

    def fit():
        return client.fit("tall", "pca", dataset, "~ x")

    memory, ours, floor = peak_mib(server, fit), seconds(fit), seconds(lambda: x.T @ x)
    theirs, variances = run_peer(PEER, ROOT / "benchmarks/peers/projection.py", folder / "tall.npy")
    assert_allclose(fit().tables["components"]["variance"], variances, 1e-6)
    peers = beside("scikit-learn", theirs, ours) + "; " + beside("X'X", floor, ours)
    return ["PCA, 500,000 x 50", f"{ours:.3f} s", peers, f"{memory * 2**20 / x.nbytes:.1f}x the data"]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        client.fit("warm", "pca", {"x": [1, 2, 3], "y": [1, 3, 2]}, "~ .")
        rows = (job(server, client, Path(folder)) for job in (pls, pca))
        print_table(["fitting", "betahat", "peers", "peak memory"], rows)


if __name__ == "__main__":
    main()
