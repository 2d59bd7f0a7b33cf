"""Nearest neighbours beside linear regression, on simulated data whose truth is known.

Each of two classes is a mixture of ten normal clouds, so the best possible rule, Bayes', can be computed. A regression
then splits the prediction error into its parts, and uniform points show what dimension does to a neighbourhood.
"""

import argparse
import uuid

import numpy as np
from matplotlib import ticker
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from betahat_client import Client

BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#E69F00", "#009E73", "#8E4585"
ROWS, TEST_ROWS = 200, 10_000
CLOUD_VARIANCE, NOISE_VARIANCE = 0.2, 0.25
CLASS_KS = np.array([151, 101, 69, 45, 31, 21, 15, 11, 7, 5, 3, 1])
REGRESSION_KS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80, 100])
DIMENSIONS, CUBE_ROWS = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200]), 1000
RULES = {
    "Linear regression": ("ols", {}),
    "15 nearest neighbours": ("knn", {"k": 15, "scale": False}),
    "1 nearest neighbour": ("knn", {"k": 1, "scale": False}),
}


class Mixture:
    def __init__(self, random):
        self._random = random
        self._centres = random.normal(size=(2, 10, 2)) + np.eye(2)[:, None]

    def draw(self, rows):
        classes = np.arange(rows) % 2
        centres = self._centres[classes, self._random.integers(10, size=rows)]
        x = self._random.normal(centres, np.sqrt(CLOUD_VARIANCE))
        return {"x": x, "colour": np.array(["blue", "orange"])[classes]}

    def chance_of_orange(self, x):
        squares = np.square(x[:, None, None] - self._centres).sum(axis=3)
        blue, orange = np.exp(-squares / (2 * CLOUD_VARIANCE)).sum(axis=2).T
        return orange / (blue + orange)


def fit_and_predict(client, estimator, training, formula, params, *tables):
    """The answers for each table. Nothing stays on the server."""
    name = f"neighbors-{uuid.uuid4().hex[:8]}"
    version = client.fit(name, estimator, training, formula, params=params)
    try:
        return [client.predict(version.ref, table) for table in tables]
    finally:
        client.delete_model(name)


def losses(client, training, test, formula, ks):
    """For every k, from one search."""
    return client.path("knn", training, formula, grid=ks, test=test, params={"scale": False}).tables["path"]


def draw_boundaries(client, panels, mixture, training, test):
    """Returns each rule's test error."""
    low, high = training["x"].min(axis=0) - 0.2, training["x"].max(axis=0) + 0.2
    mesh, errors = np.meshgrid(*np.linspace(low, high, 400).T), {}
    plane = np.stack(mesh, axis=2).reshape(-1, 2)
    truth = mixture.chance_of_orange(plane).reshape(mesh[0].shape)
    colours = np.where(training["colour"] == "orange", ORANGE, BLUE)
    for axes, (title, (estimator, params)) in zip(panels, RULES.items(), strict=True):
        on_plane, on_test = fit_and_predict(client, estimator, training, "colour ~ x", params, {"x": plane}, test)
        errors[title] = np.mean(on_test["label"] != test["colour"])
        is_orange = (on_plane["label"] == "orange").reshape(truth.shape) * 1.0
        axes.contourf(*mesh, is_orange, [-1, 0.5, 2], cmap=ListedColormap([BLUE, ORANGE]), alpha=0.12)
        axes.contour(*mesh, is_orange, [0.5], colors="black", linewidths=1.2)
        axes.contour(*mesh, truth, [0.5], colors=PURPLE, linewidths=1.2, linestyles="dashed")
        axes.scatter(*training["x"].T, s=18, facecolors="none", edgecolors=colours, linewidths=1.1)
        axes.set(title=title, xlabel=f"test error {errors[title]:.1%}", xticks=[], yticks=[])
    lines = [Line2D([], [], color="black", linewidth=1.2), Line2D([], [], color=PURPLE, linewidth=1.2, linestyle="--")]
    panels[0].legend(lines, ["fitted boundary", "Bayes boundary"], loc="lower right", frameon=False)
    return errors


def draw_errors(client, axes, training, test, bayes_rate, linear_error):
    table = losses(client, training, test, "colour ~ x", CLASS_KS)
    axes.plot(table["df"], table["test_loss"], "o-", color="black", markersize=4, label="test")
    axes.plot(table["df"], table["train_loss"], "o-", color=GREEN, markersize=4, label="training")
    axes.plot(3, linear_error, "s", color="grey", label="linear regression, test")  # it has three parameters
    axes.axhline(bayes_rate, color=PURPLE, linestyle="--", linewidth=1.2, label="Bayes rate")
    axes.set(title="Error and flexibility", xlabel="degrees of freedom, n/k", ylabel="misclassified", xscale="log")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    above = axes.secondary_xaxis("top", xlabel="k")
    above.set_xticks(ROWS / CLASS_KS[1::2], CLASS_KS[1::2])
    above.minorticks_off()


def draw_error_parts(client, axes, random, trials):
    """Returns the least prediction error as measured, and the sum of its parts.

    With the inputs held fixed, a prediction is linear in y. So its bias is the error of a fit to the noiseless truth,
    and its variance is the mean square of a fit to the noise alone.
    """
    x, new = random.random((ROWS, 2)), random.random((1000, 2))
    truth, new_truth = (np.sin(2 * np.pi * one[:, 0]) + np.cos(2 * np.pi * one[:, 1]) for one in (x, new))

    def error(y, new_y):
        return losses(client, {"x": x, "y": y}, {"x": new, "y": new_y}, "y ~ x", REGRESSION_KS)["test_loss"]

    noises, new_noises = (random.normal(0, np.sqrt(NOISE_VARIANCE), (trials, len(one))) for one in (x, new))
    squared_bias = error(truth, new_truth)
    variance = np.mean([error(noise, np.zeros(len(new))) for noise in noises], axis=0)
    measured = np.mean(list(map(error, truth + noises, new_truth + new_noises)), axis=0)
    total = squared_bias + variance + NOISE_VARIANCE

    axes.plot(REGRESSION_KS, measured, "o", color="black", markersize=4, label="error on new rows")
    axes.plot(REGRESSION_KS, total, color="black", linewidth=1, label="sum of the three parts")
    axes.plot(REGRESSION_KS, squared_bias, color=ORANGE, label="squared bias")
    axes.plot(REGRESSION_KS, variance, color=BLUE, label="variance")
    axes.axhline(NOISE_VARIANCE, color=PURPLE, linestyle="--", linewidth=1.2, label="noise")
    axes.set(title="Bias and variance in a regression", xlabel="k", ylabel="mean squared error", xscale="log")
    return measured.min(), total[measured.argmin()]


def draw_radii(client, axes, random):
    """Returns the radius of 15 neighbours in each dimension, over the distance between two points."""
    shares = {k: [] for k in (100, 15, 1)}
    for dimension in DIMENSIONS:
        x, new = random.random((2, CUBE_ROWS, dimension))
        apart, training = np.median(np.linalg.norm(x - new, axis=1)), {"x": x, "y": x[:, 0]}
        for k, found in shares.items():
            (answers,) = fit_and_predict(client, "knn", training, "y ~ x", {"k": k, "scale": False}, {"x": new})
            found.append(np.median(answers["radius"]) / apart)
    for (k, found), colour in zip(shares.items(), (ORANGE, "black", BLUE), strict=True):
        axes.plot(DIMENSIONS, found, "o-", color=colour, markersize=4, label=f"k = {k}")
    axes.axhline(1, color=PURPLE, linestyle="--", linewidth=1.2, label="no nearer than any point")
    axes.set(title=f"Neighbourhoods of {CUBE_ROWS:,} points in a cube", xlabel="dimensions", xscale="log")
    axes.set(ylabel="radius / median distance between points")
    return dict(zip(DIMENSIONS, shares[15], strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="neighbors.png", help="the plot's file")
    parser.add_argument("--address", default="127.0.0.1:50051")
    parser.add_argument("--trials", type=int, default=100, help="training sets behind the variance")
    arguments = parser.parse_args()
    if arguments.trials < 1:
        parser.error("there must be at least one trial")

    random = np.random.default_rng(21)
    mixture = Mixture(random)
    training, test = mixture.draw(ROWS), mixture.draw(TEST_ROWS)
    chance = mixture.chance_of_orange(test["x"])
    bayes_rate = np.minimum(chance, 1 - chance).mean()

    figure = Figure(figsize=(13, 9), layout="constrained")
    maps, curves = figure.subplots(2, 3, gridspec_kw={"hspace": 0.06, "wspace": 0.04})
    with Client(arguments.address) as client:
        errors = draw_boundaries(client, maps, mixture, training, test)
        draw_errors(client, curves[0], training, test, bayes_rate, errors["Linear regression"])
        measured, summed = draw_error_parts(client, curves[1], random, arguments.trials)
        shares = draw_radii(client, curves[2], random)
    for axes, corner in zip(curves, ("lower left", "upper left", "lower right"), strict=True):
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=0)
        axes.legend(loc=corner, frameon=False)
    figure.savefig(arguments.output, dpi=150)

    print(f"Bayes rate: {bayes_rate:.1%}")
    for title, error in errors.items():
        print(f"test error, {title.lower()}: {error:.1%}")
    print(f"least mean squared error: {measured:.3f}; squared bias + variance + noise: {summed:.3f}")
    for dimension in (2, 100):
        print(f"radius of 15 neighbours over the usual distance, in {dimension} dimensions: {shares[dimension]:.0%}")


if __name__ == "__main__":
    main()
