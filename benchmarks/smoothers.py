"""Smoothers, from the call to its reply: the spline beside R's in-memory fit, and how each grows with the rows."""

import tempfile
import time
from pathlib import Path

import numpy as np

from betahat_client import Client
from fit import peak_mib, seconds
from harness import betahat, machine, print_table
from shrinkage import PEERS, RSCRIPT, peer

SIZES = (100_000, 1_000_000)
JOBS = [
    ("smoothing spline with GCV", "smoothing_spline", "y ~ x", {}, SIZES),
    ("Gaussian kernel smoother", "kernel_smoother", "y ~ x", {"bandwidth": 0.01}, SIZES),
    ("the same, choosing its bandwidth", "kernel_smoother", "y ~ x", {}, SIZES[:1]),
    ("local linear, choosing its bandwidth", "local_polynomial", "y ~ x", {}, SIZES[:1]),
    ("loess, span 0.3, degree 2", "local_polynomial", "y ~ x", {"span": 0.3, "degree": 2}, SIZES),
    ("local linear in two columns, choosing its bandwidth", "local_polynomial", "y ~ x + z", {}, SIZES[:1]),
    ("kernel density", "kernel_density", "~ x", {}, SIZES),
]


def simulate(rows):
    random = np.random.default_rng(0)
    x, z = random.random((2, rows))
    return {"x": x, "z": z, "y": np.sin(12 * x) + 0.5 * random.normal(size=rows)}


def beside_r(client, folder, dataset):
    data = simulate(SIZES[0])
    for name in "xy":
        data[name].tofile(folder / name)
    (theirs,), (gcv,) = peer(RSCRIPT, PEERS / "smoothers.R", folder)

    def fit():
        return client.fit("curve", "smoothing_spline", dataset, "y ~ x")

    ours, excess = seconds(fit), gcv / fit().stats["gcv"] - 1
    # R's fewer knots make a slightly different model, so its criterion may be lower by chance.
    assert excess > -1e-6, "smooth.spline found a better fit"
    cell = f"{theirs:.2f} s ({theirs / ours:.1f}x), GCV differs by {excess:.0e}"
    return ["smoothing spline with GCV, 100,000", f"{ours:.2f} s", cell]


def growth(server, client, datasets, title, estimator, formula, params, sizes):
    cells = dict.fromkeys(SIZES, "")
    for rows in sizes:
        began = time.perf_counter()
        memory = peak_mib(
            server, lambda rows=rows: client.fit("curve", estimator, datasets[rows], formula, params=params)
        )
        cells[rows] = f"{time.perf_counter() - began:.2f} s"
    # A smaller fit reuses memory that the worker already holds.
    return [title, *cells.values(), f"{memory:.0f} MiB" if sizes == SIZES else ""]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        datasets = {rows: client.upload(f"rows{rows}", simulate(rows)) for rows in SIZES}
        print_table(["fitting", "betahat", "smooth.spline"], [beside_r(client, Path(folder), datasets[SIZES[0]])])
        headings = ["fitting", *(f"{rows:,} rows" for rows in SIZES), "peak memory at the larger"]
        print_table(headings, (growth(server, client, datasets, *job) for job in JOBS))


if __name__ == "__main__":
    main()
