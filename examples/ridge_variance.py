"""How far ridge steadies the coefficient of an input that is correlated 0.99 with another.

Each trial has 100 rows of three standard normal inputs, and y is their sum plus N(0, 1).
"""

import argparse
import uuid

import numpy as np
from matplotlib.figure import Figure

from betahat_client import Client

ROWS, CORRELATION, CHOSEN = 100, 0.99, 2.4
# λ is that of RSS + λ‖b‖².
LAMBDAS = np.array([*np.geomspace(100, 3.5, 10), CHOSEN, *np.geomspace(1.6, 0.01, 12)])


def simulate(random):
    x1, other, x3, noise = random.normal(size=(4, ROWS))
    x2 = CORRELATION * x1 + np.sqrt(1 - CORRELATION**2) * other
    return {"x1": x1, "x2": x2, "x3": x3, "y": x1 + x2 + x3 + noise}


def first_coefficient(report):
    table = report.tables["coefficients"]
    return table["estimate"][table["term"] == "x1"]


def least_squares(client, data):
    name = f"ridge-variance-{uuid.uuid4().hex[:8]}"
    version = client.fit(name, "ols", data, "y ~ .")
    client.delete_model(name)
    return first_coefficient(version).item()


def ridge(client, data):
    """For every λ, in one call that stores nothing."""
    return first_coefficient(client.path("ridge", data, "y ~ .", grid=LAMBDAS / ROWS, params={"standardize": False}))


def plot(plain, along_path, chosen):
    figure = Figure(figsize=(11, 4), layout="constrained")
    spread, trade = figure.subplots(1, 2)
    bins = np.linspace(-1.5, 3.5, 61)
    spread.hist(plain, bins, alpha=0.6, color="grey", label="least squares")
    spread.hist(chosen, bins, alpha=0.6, label=f"ridge, λ = {CHOSEN}")
    spread.axvline(1, color="black", linewidth=1, label="true value")
    spread.set(title=f"The first coefficient in {len(plain):,} trials", xlabel="estimate", ylabel="trials")

    variance, squared_bias = along_path.var(axis=0, ddof=1), (along_path.mean(axis=0) - 1) ** 2
    trade.axhline(100 * plain.var(ddof=1), color="grey", linestyle="--", label="variance, least squares")
    trade.plot(LAMBDAS, 100 * variance, label="variance, ridge")
    trade.plot(LAMBDAS, 100 * squared_bias, label="squared bias, ridge")
    trade.axvline(CHOSEN, color="black", linewidth=1, linestyle=":", label=f"λ = {CHOSEN}")
    trade.set(title="Variance traded for bias", xlabel="λ", xscale="log", ylabel="× 100")
    for axes in (spread, trade):
        axes.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="ridge_variance.png", help="the plot's file")
    parser.add_argument("--address", default="127.0.0.1:50051")
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.trials < 2:
        parser.error("a variance needs at least two trials")

    random = np.random.default_rng(0)
    trials = [simulate(random) for _ in range(arguments.trials)]
    with Client(arguments.address) as client:
        plain = np.array([least_squares(client, data) for data in trials])
        along_path = np.array([ridge(client, data) for data in trials])
    chosen = along_path[:, LAMBDAS.tolist().index(CHOSEN)]

    print(f"100 × the first coefficient's variance, over {len(trials):,} trials")
    print(f"  least squares: {100 * plain.var(ddof=1):.1f}")
    print(f"  ridge, λ = {CHOSEN}: {100 * chosen.var(ddof=1):.1f}")
    plot(plain, along_path, chosen).savefig(arguments.output, dpi=120)


if __name__ == "__main__":
    main()
