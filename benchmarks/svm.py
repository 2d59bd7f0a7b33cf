"""Support vector machines, from the call to its reply, beside the peers' bare in-memory calls."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from betahat_client import Client
from fit import PEER, peak_mib, seconds
from harness import ROOT, betahat, machine, print_table
from projection import beside

# The rows, the response, the kernel, the cost and the peers. LIBLINEAR penalises the intercept.
JOBS = [
    (10_000, "event", "rbf", 1, ["oneDAL", "LIBSVM"]),
    (10_000, "event", "rbf", 10, ["oneDAL"]),
    (10_000, "level", "rbf", 1, ["oneDAL"]),
    (200_000, "event", "linear", 1, ["LIBLINEAR"]),
    (200_000, "level", "linear", 1, ["LIBLINEAR"]),
    (200_000, "event", "linear", 10_000, []),
]


def simulate(rows):
    random = np.random.default_rng(5)
    x = random.normal(size=(rows, 20))
    level = x @ random.normal(size=20) / 4 + x[:, 0] * x[:, 1] + np.cos(2 * x[:, 2]) + 0.5 * random.normal(size=rows)
    return {"x": x, "event": 1.0 * (level > 0), "level": level / level.std()}


def compare(server, client, folder, rows, response, kernel, cost, peers):
    data, path = simulate(rows), folder / "data.npz"
    np.savez(path, **data)
    dataset = client.upload(f"{response}-{kernel}-{cost}", data)

    def fit():
        params = {"kernel": kernel, "cost": cost, "scale": False}
        return client.fit("machine", "svm", dataset, f"{response} ~ x", params=params)

    def run(peer):
        command = [PEER, ROOT / "benchmarks/peers/svm.py", path, peer, response, kernel, str(cost)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    version, ours, theirs = fit(), seconds(fit, 3), {peer: run(peer) for peer in peers}
    title = f"{kernel} {'regression' if response == 'level' else 'classifier'}, {rows:,} x 20, cost {cost:,}"
    excess = [f"{peer} {one['objective'] / version.stats['objective'] - 1:+.0e}" for peer, one in theirs.items()]
    times = [beside(peer, one["fit"], ours) for peer, one in theirs.items()]
    yield [title, f"{ours:.3f} s", "; ".join(times), "; ".join(excess), f"{peak_mib(server, fit):.0f} MiB"]
    if kernel == "rbf" and cost == 1:
        ours = seconds(lambda: client.predict(version.ref, {"x": data["x"]}))
        times = [beside(peer, one["predict"], ours) for peer, one in theirs.items()]
        yield [f"predicting {rows:,} rows with it", f"{ours:.3f} s", "; ".join(times), "", ""]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        rows = (row for job in JOBS for row in compare(server, client, Path(folder), *job))
        print_table(["job", "betahat", "peers", "their objective, over ours", "peak memory"], rows)


if __name__ == "__main__":
    main()
