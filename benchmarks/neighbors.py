"""Nearest neighbours, from the call to its reply, beside the peers' in-memory searches. faiss works in 32 bits."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from betahat_client import Client
from fit import PEER, peak_mib, seconds
from harness import ROOT, betahat, machine, print_table

PEERS = ["faiss", "oneDAL", "scikit-learn"]
GRID = np.array([100, 70, 50, 35, 25, 15, 10, 7, 5, 3, 2, 1])


def simulate(rows, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=1), np.sin(x[:, 0]) + random.normal(size=rows)


def beside_peers(folder, metric, ours, answers, **data):
    np.savez(folder / "data.npz", **data)
    for peer in PEERS:
        command = [PEER, ROOT / "benchmarks/peers/neighbors.py", peer, metric, folder]
        time = float(subprocess.run(command, capture_output=True, check=True).stdout)
        differing = np.count_nonzero(np.abs(np.load(folder / "answers.npy") - answers) > 1e-9)
        assert peer != "scikit-learn" or not differing, "scikit-learn, in 64 bits, found other neighbours"
        aside = f"; {differing} of {len(answers):,} answers differ" if differing else ""
        yield f"{1000 * time:,.1f} ms ({time / ours:.1f}x){aside}"


def predictions(client, folder, queries, columns, metric):
    (x, y), new = simulate(100_000, columns), np.random.default_rng(1).normal(size=(queries, columns))
    ref = client.fit("near", "knn", {"x": x, "y": y}, "y ~ x", params={"k": 15, "metric": metric}).ref

    def predict():
        return client.predict(ref, {"x": new})["mean"]

    ours = seconds(predict, 5 if queries > 1 else 101)
    cells = beside_peers(folder, metric, ours, predict(), x=x, y=y, new=new)
    return [f"15-NN, {metric}, {queries:,} in 100,000 x {columns}", f"{1000 * ours:,.1f} ms", *cells]


def folds(client, folder, rows, columns):
    x, y = simulate(rows, columns)
    dataset = client.upload(f"rows{columns}", {"x": x, "y": y, "fold": np.arange(rows) % 10})

    def path():
        return client.path("knn", dataset, "y ~ x", grid=GRID, folds="fold").tables["path"]["cv_loss"]

    ours = seconds(path, 3)
    cells = beside_peers(folder, "euclidean", ours, path(), x=x, y=y, grid=GRID)
    return [f"12 values of k, 10 folds, {rows:,} x {columns}", f"{1000 * ours:,.1f} ms", *cells]


def jobs(client, folder):
    yield predictions(client, folder, 2000, 50, "euclidean")
    yield predictions(client, folder, 1, 50, "euclidean")
    yield predictions(client, folder, 500, 50, "manhattan")
    yield predictions(client, folder, 20_000, 3, "euclidean")
    yield folds(client, folder, 20_000, 3)
    yield folds(client, folder, 20_000, 50)


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        x, y = simulate(200_000, 50)
        client.fit("warm", "knn", {"x": x[:5000], "y": y[:5000]}, "y ~ x", params={"k": 15})  # which loads numba
        dataset = client.upload("large", {"x": x, "y": y})
        memory = peak_mib(server, lambda: client.fit("large", "knn", dataset, "y ~ x", params={"k": 15}))
        print(f"A fit's peak memory, 200,000 x 50: {memory * 2**20 / x.nbytes:.1f}x the data")
        print_table(["job", "betahat", *PEERS], jobs(client, Path(folder)))


if __name__ == "__main__":
    main()
