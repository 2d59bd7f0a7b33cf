"""Folds that share one pass over the rows, or one copy of them, give the models that each would give alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from betahat.numerics import summaries
from betahat.numerics.summaries import summarize, summarize_folds

ODDITIES = [
    "none",
    "constant",
    "far from zero",
    "varies in one fold",
    "nearly collinear",
    "one heavy row",
    "tiny weights",
]


def simulate(rows, columns, oddity):
    random = np.random.default_rng(rows + columns)
    x = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    y, weights = x[:, :3].sum(axis=1) + random.normal(size=rows), random.lognormal(size=rows)
    match oddity:
        case "far from zero":
            x, y = (x + 1e5) * 10.0 ** random.integers(-2, 2, columns), y + 1e5
        case "constant":
            x[:, 1] = 0.1
        case "varies in one fold":
            x[:, 1] = np.arange(rows) == 4
        case "nearly collinear":
            x[:, 1:] = x[:, :1] + 1e-4 * x[:, 1:]
        case "one heavy row":
            weights[5] = 1e7
        case "tiny weights":
            weights *= 1e-40
    return {"x": np.asfortranarray(x), "y": y, "w": weights, "fold": np.arange(rows) % 3}


def assert_summarizes(summary, x, y, weights):
    values = np.column_stack([x, y])
    shifted = values - values[0]
    mean = np.average(shifted, axis=0, weights=weights)
    expected = (shifted - mean).T * weights @ (shifted - mean)
    lengths = np.sqrt(np.diag(expected))
    assert (summary.rows, summary.total_weight) == pytest.approx((len(y), weights.sum()), rel=1e-12, abs=0)
    assert_allclose(summary.moments.centre, values[0] + mean, 1e-13, 1e-13)
    assert_allclose(summary.moments.spread, lengths / np.sqrt(weights.sum()), 1e-11)
    assert np.all(np.abs(summary.factor.T @ summary.factor - expected) <= 1e-11 * np.outer(lengths, lengths))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_summaries_hold_the_centred_cross_products(monkeypatch, oddity, compiled):
    monkeypatch.setattr(summaries, "is_tall", lambda matrix: compiled)
    x, y, weights, fold = simulate(9001, 5, oddity).values()
    assert_summarizes(summarize(x, y, weights), x, y, weights)
    folds = [np.flatnonzero(fold == 1), np.array([0, 3, 8999])]
    for rows, (rest, _) in zip(folds, summarize_folds(x, y, weights, folds), strict=True):
        assert_summarizes(rest, *(np.delete(one, rows, axis=0) for one in (x, y, weights)))


@pytest.mark.parametrize(
    ("estimator", "params", "grid"),
    [
        ("lars", {}, [0.3, 0.0, 0.8]),
        ("lasso", {}, [0.5, 0.05]),
        ("subset", {"method": "forward"}, [0, 2, 3]),
        ("pcr", {}, [3, 1]),
        ("pcr", {"scale": True}, [1, 3]),
        ("pls", {"scale": True}, [1, 3]),
    ],
)
@pytest.mark.parametrize("shape", [(150, 5), (18, 40)])
@pytest.mark.parametrize("oddity", ODDITIES[2:])
def test_folds_agree_with_paths_that_never_saw_them(client, estimator, params, grid, shape, oddity):
    data = simulate(*shape, oddity)

    def path(rows, **options):
        some = {name: values[rows] for name, values in data.items()}
        return client.path(estimator, some, "y ~ x", params=params, grid=grid, weights="w", **options).tables["path"]

    total = 0
    for held in (data["fold"] == label for label in range(3)):
        test = {name: values[held] for name, values in data.items()}
        total += test["w"].sum() * path(~held, test=test)["test_loss"]
    assert_allclose(path(slice(None), folds="fold")["cv_loss"], total / data["w"].sum(), 1e-7)
