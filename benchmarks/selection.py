"""Whole paths of `lars` and `subset`, from the call to its reply, beside R's bare in-memory fits."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from betahat_client import Client
from fit import peak_mib, seconds
from harness import ROOT, betahat, machine, print_table

RSCRIPT = os.environ.get("RSCRIPT", ROOT / ".cache/r/bin/Rscript")


def spectra(random, rows=300, wavelengths=1000, species=20):
    """Mixtures of overlapping bands, and one species' concentration."""
    distances = np.linspace(0, 1, wavelengths) - random.random((species, 1))
    bands = np.exp(-((distances / random.uniform(0.02, 0.1, (species, 1))) ** 2))
    amounts = random.random((rows, species))
    x = amounts @ bands + 0.01 * random.normal(size=(rows, wavelengths))
    return x, amounts[:, 0] + 0.05 * random.normal(size=rows)


def correlated(random, effects, rows=500):
    """Every two columns are correlated 0.5."""
    x = random.normal(size=(rows, len(effects))) + random.normal(size=(rows, 1))
    return x, 0.3 * x @ effects + random.normal(size=rows)


def beside_r(server, client, file):
    random = np.random.default_rng(0)
    jobs = [
        ("LARS, 300 x 1,000 spectra", "lars", "lars", spectra(random)),
        ("best subsets, 500 x 35, no effects", "subset", "leaps", correlated(random, np.zeros(35))),
        ("best subsets, 500 x 35, 35 unequal effects", "subset", "leaps", correlated(random, random.normal(size=35))),
        ("best subsets, 500 x 35, 18 equal effects", "subset", "leaps", correlated(random, np.arange(35) < 18)),
    ]
    for number, (title, estimator, peer, (x, y)) in enumerate(jobs):
        dataset = client.upload(f"job{number}", {"x": x, "y": y})

        def path(estimator=estimator, dataset=dataset, grid=None):
            return client.path(estimator, dataset, "y ~ x", grid=grid)

        ours, memory = seconds(path, 3), peak_mib(server, path)
        np.column_stack([y, x]).tofile(file)
        command = [RSCRIPT, ROOT / "benchmarks/peers/selection.R", peer, file, str(len(y))]
        theirs, *models = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
        grid, rss = np.reshape(models, (-1, 2)).T
        excess = np.max(path(grid=grid).tables["path"]["rss"] - rss) / rss[0]
        assert excess < 1e-9, f"{peer} found a better fit"
        yield [
            title,
            f"{ours:.3f} s",
            f"{peer} {theirs:.2f} s ({theirs / ours:.1f}x)",
            f"{excess:.0e}",
            f"{memory:.0f} MiB",
        ]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        headings = ["whole path", "betahat", "R", "our RSS less R's, at most, over the total", "peak memory"]
        print_table(headings, beside_r(server, client, Path(folder, "data")))


if __name__ == "__main__":
    main()
