"""Additive models, from the call to its reply, beside mgcv's bam; and one-row predictions beside those of glm."""

import tempfile
from pathlib import Path

import numpy as np

from betahat_client import Client
from fit import peak_mib, seconds
from harness import betahat, machine, print_table
from shrinkage import PEERS, RSCRIPT, peer

FORMULA = "y ~ s(a) + s(b) + s(c) + s(d)"


def simulate(rows, family):
    """Gu and Wahba's four functions, of which the last is zero."""
    random = np.random.default_rng(0)
    a, b, c, d = random.random((4, rows))
    f = 2 * np.sin(np.pi * a) + np.exp(2 * b) + 2e5 * c**11 * (1 - c) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    y = f + 2 * random.normal(size=rows) if family == "gaussian" else (random.logistic(size=rows) < (f - 8) / 3) * 1.0
    return {"a": a, "b": b, "c": c, "d": d, "y": y}


def fitting(server, client, folder, rows, family):
    data = simulate(rows, family)
    np.array([*data.values()]).tofile(folder / "rows")
    (time,), (edf, deviance) = peer(RSCRIPT, PEERS / "additive.R", folder / "rows", family)
    dataset = client.upload("rows", data)

    def fit():
        return client.fit("timed", "gam", dataset, FORMULA, params={"family": family})

    memory, ours, stats = peak_mib(server, fit), seconds(fit, 5 if rows <= 100_000 else 1), fit().stats
    client.delete_dataset("rows")
    assert abs(stats["edf"] - edf) < 1.5, "bam chose another smoothness"
    assert stats["deviance"] < deviance * (1 + 1e-4), "bam found a better fit"
    return [f"{family}, {rows:,} rows", f"{ours:.2f} s", f"{time:.2f} s ({time / ours:.1f}x)", f"{memory:.0f} MiB"]


def predicting(client, formula, interval):
    data = simulate(2000, "binomial")
    client.fit("curved", "gam", data, formula, params={"family": "binomial"}, promote=True)
    client.fit("straight", "glm", data, "y ~ .", params={"family": "binomial"}, promote=True)
    row = {name: data[name][:1] for name in "abcd"}
    curved, straight = (
        seconds(lambda name=name: client.predict(name, row, interval=interval), 1000) for name in ("curved", "straight")
    )
    title = f"`{formula}`" + (", with an interval" if interval else "")
    return [title, f"{1000 * curved:.2f} ms", f"{1000 * straight:.2f} ms", f"{curved / straight:.2f}"]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        client.fit("warm", "gam", simulate(200, "binomial"), FORMULA, params={"family": "binomial"})
        jobs = [(rows, family) for rows in (100_000, 1_000_000) for family in ("gaussian", "binomial")]
        headings = ["fitting 4 smooths", "betahat", "bam(discrete = TRUE)", "peak memory"]
        print_table(headings, (fitting(server, client, Path(folder), *job) for job in jobs))
        jobs = [(FORMULA, None), (FORMULA, "confidence"), ("y ~ te(a, b) + s(c) + d", None)]
        print_table(["predicting one row", "gam", "glm", "gam over glm"], (predicting(client, *job) for job in jobs))


if __name__ == "__main__":
    main()
