"""Mixed models, from the call to its reply with full inference and storage, beside lme4's in-memory fits."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import special

from betahat_client import Client
from fit import peak_mib, seconds
from harness import betahat, machine, print_table
from shrinkage import PEERS, RSCRIPT, peer

# Each has a group for every 20 rows, and `h` has the given number of levels.
JOBS = [
    ("5,000 slopes", "(1 + x | g)", "gaussian", 1),
    ("25,000 groups nested in 5,000", "(1 | g/h)", "gaussian", 5),
    ("5,000 groups crossed with 500", "(1 | g) + (1 | h)", "gaussian", 500),
    ("binomial, 5,000 groups", "(1 | g)", "binomial", 1),
]


def simulate(rows, effects, family, levels):
    random, groups = np.random.default_rng(0), rows // 20
    (x, z), g, h = random.normal(size=(2, rows)), random.integers(groups, size=rows), random.integers(levels, size=rows)
    eta = 0.5 * x + 0.2 * z + random.normal(size=groups)[g]
    if "x" in effects:
        eta += 0.5 * x * random.normal(size=groups)[g]
    if "h" in effects:
        eta += 0.5 * (random.normal(size=(groups, levels))[g, h] if "/" in effects else random.normal(size=levels)[h])
    y = eta + random.normal(size=rows) if family == "gaussian" else (random.random(rows) < special.expit(eta)) * 1.0
    return {"y": y, "x": x, "z": z, "g": g, "h": h}


def fitter(client, data, effects, family):
    dataset = client.upload("rows", data)
    return lambda: client.fit("mixed", "mixed", dataset, f"y ~ x + z + {effects}", params={"family": family})


def compare(client, folder, title, effects, family, levels):
    data = simulate(100_000, effects, family, levels)
    np.array([*data.values()], float).tofile(folder / "rows")
    (time,), (theirs,) = peer(RSCRIPT, PEERS / "mixed.R", folder / "rows", f"y ~ x + z + {effects}", family)
    fit = fitter(client, data, effects, family)
    ours, gain = seconds(fit, 3), fit().stats["log_likelihood"] - theirs
    client.delete_dataset("rows")
    assert gain > -1e-6, "lme4 found a better fit"
    return [title, f"{ours:.2f} s", f"{time:.2f} s ({time / ours:.1f}x)", f"{gain:.0e}"]


def grow(server, client, effects, family, levels):
    cells = [f"{family}, `{effects}`".replace("|", "\\|")]
    for rows in (100_000, 1_000_000):
        fit = fitter(client, simulate(rows, effects, family, levels), effects, family)
        memory = peak_mib(server, fit)
        cells.append(f"{seconds(fit, 1):.2f} s, {memory:.0f} MiB")
        client.delete_dataset("rows")
    return cells


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        headings = ["100,000 rows", "betahat", "lme4", "log likelihood above lme4's"]
        print_table(headings, (compare(client, Path(folder), *job) for job in JOBS))
        print_table(["growth", "100,000 rows", "1,000,000 rows"], (grow(server, client, *job[1:]) for job in JOBS))


if __name__ == "__main__":
    main()
