"""Support vector machines, from the call to its reply, beside the peers' bare in-memory calls."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from betahat_client import Client
from fit import PEER, peak_mib, seconds
from harness import ROOT, betahat, machine, print_table
from projection import beside

KINDS = {"event": "classifier", "stage": "classifier of 4 classes", "level": "regression"}


class Job(NamedTuple):
    response: str
    kernel: str = "rbf"
    cost: int = 1
    rows: int = 10_000
    columns: int = 20
    weighted: bool = False
    peers: tuple[str, ...] = ("oneDAL",)


# LIBLINEAR penalises the intercept.
JOBS = [
    Job("event", peers=("oneDAL", "LIBSVM")),
    Job("event", cost=10),
    Job("level"),
    Job("event", rows=20_000, columns=5, weighted=True),
    Job("event", rows=5_000, columns=200),
    Job("stage"),
    Job("event", "polynomial"),
    Job("event", "linear", rows=200_000, peers=("LIBLINEAR",)),
    Job("level", "linear", rows=200_000, peers=("LIBLINEAR",)),
    Job("event", "linear", 10_000, 200_000, peers=()),
]


def simulate(job):
    random = np.random.default_rng(5)
    x = random.normal(size=(job.rows, job.columns))
    trend = x @ random.normal(size=job.columns) / (0.8 * job.columns) ** 0.5
    level = trend + x[:, 0] * x[:, 1] + np.cos(2 * x[:, 2]) + 0.5 * random.normal(size=job.rows)
    weights = {"weight": random.uniform(0.5, 2, job.rows)} if job.weighted else {}
    stage = np.array([*"abcd"])[np.digitize(level, [-1, 0, 1])]
    return {"x": x, "event": 1.0 * (level > 0), "stage": stage, "level": level / level.std()} | weights


def compare(server, client, folder, job):
    data, path = simulate(job), folder / "data.npz"
    np.savez(path, **data)
    dataset = client.upload(f"job-{JOBS.index(job)}", data)

    def fit():
        params, weights = {"kernel": job.kernel, "cost": job.cost, "scale": False}, "weight" if job.weighted else None
        return client.fit("machine", "svm", dataset, f"{job.response} ~ x", params=params, weights=weights)

    def run(peer):
        command = [PEER, ROOT / "benchmarks/peers/svm.py", path, peer, job.response, job.kernel, str(job.cost)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    version, ours, theirs = fit(), seconds(fit, 3), {peer: run(peer) for peer in job.peers}
    title = f"{'weighted ' * job.weighted}{job.kernel} {KINDS[job.response]}, {job.rows:,} x {job.columns}"
    objectives = {peer: one["objective"] for peer, one in theirs.items() if "objective" in one}
    excess = [f"{peer} {objective / version.stats['objective'] - 1:+.0e}" for peer, objective in objectives.items()]
    times = [beside(peer, one["fit"], ours) for peer, one in theirs.items()]
    peak = f"{peak_mib(server, fit):.0f} MiB"
    yield [f"{title}, cost {job.cost:,}", f"{ours:.3f} s", "; ".join(times), "; ".join(excess), peak]
    if job.kernel != "linear" and job.cost == 1:
        ours = seconds(lambda: client.predict(version.ref, {"x": data["x"]}))
        times = [beside(peer, one["predict"], ours) for peer, one in theirs.items()]
        yield [f"predicting {job.rows:,} rows with it", f"{ours:.3f} s", "; ".join(times), "", ""]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        rows = (row for job in JOBS for row in compare(server, client, Path(folder), job))
        print_table(["job", "betahat", "peers", "their objective, over ours", "peak memory"], rows)


if __name__ == "__main__":
    main()
