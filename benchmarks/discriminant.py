"""The discriminants, from the call to its reply, beside scikit-learn's bare in-memory fits."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from betahat_client import Client
from fit import PEER, peak_mib, seconds
from harness import ROOT, betahat, machine, print_table
from projection import beside, run_peer

SCRIPT = ROOT / "benchmarks/peers/discriminant.py"
COMPARED_ROWS = 100


def upload(client, folder, name, shape, classes):
    """Classes that overlap, in columns that are all correlated 0.2. The peer's copy goes into the folder."""
    random = np.random.default_rng(0)
    y = random.permutation(np.arange(shape[0]) % classes)
    x = random.normal(size=shape) + 0.5 * random.normal(size=(shape[0], 1))
    x += random.normal(10, 0.2, (classes, shape[1]))[y]
    np.savez(folder / f"{name}.npz", x=x, y=y)
    return x, client.upload(name, {"x": x, "y": np.array(list("abcd"))[y]})


def measure(server, action, x):
    memory = peak_mib(server, action)
    return seconds(action), f"{memory * 2**20 / x.nbytes:.1f}x the data"


def tall(server, client, folder):
    x, dataset = upload(client, folder, "tall", (500_000, 50), 3)
    for estimator in ("lda", "qda"):
        fit = functools.partial(client.fit, "tall", estimator, dataset, "y ~ x")
        ours, memory = measure(server, fit, x)
        theirs, probabilities = run_peer(PEER, SCRIPT, estimator, folder / "tall.npz", COMPARED_ROWS)
        # The peer divides by n, where R and betahat allow for the means.
        assert_allclose(client.predict(fit().ref, {"x": x[:COMPARED_ROWS]})["probability[a]"], probabilities, 1e-3)
        yield [f"{estimator.upper()}, 500,000 x 50", f"{ours:.3f} s", beside("scikit-learn", theirs, ours), memory]


def tuned(server, client, folder):
    x, dataset = upload(client, folder, "tuned", (1_000_000, 20), 3)
    ours, memory = measure(server, functools.partial(client.fit, "tuned", "shrunken_centroids", dataset, "y ~ x"), x)
    yield ["shrunken centroids, tuned by 10 folds, 1,000,000 x 20", f"{ours:.3f} s", "", memory]


def wide(server, client, folder):
    x, dataset = upload(client, folder, "wide", (60, 20_000), 4)
    fit = functools.partial(client.fit, "wide", "lda", dataset, "y ~ x", params={"shrinkage": 0.5})
    ours, memory = measure(server, fit, x)
    theirs, _ = run_peer(PEER, SCRIPT, "wide", folder / "wide.npz", 1)
    yield ["shrunken LDA, 60 x 20,000", f"{ours:.3f} s", beside("scikit-learn, unshrunken,", theirs, ours), memory]
    for estimator, title in (("lda", "shrunken LDA"), ("shrunken_centroids", "shrunken centroids")):
        ours, memory = measure(server, functools.partial(client.path, estimator, dataset, "y ~ x", folds=10), x)
        yield [f"{title}, path and 10 folds, 60 x 20,000", f"{ours:.3f} s", "", memory]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        client.fit("warm", "lda", {"x": [1, 2, 3, 5], "y": list("aabb")}, "y ~ x")
        rows = (row for job in (wide, tall, tuned) for row in job(server, client, Path(folder)))
        print_table(["fitting", "betahat", "peers", "peak memory"], rows)


if __name__ == "__main__":
    main()
