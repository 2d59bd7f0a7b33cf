"""`lars` and `subset` against R, brute force and the conditions for an optimum."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from support import refused

# Hald's cement, as MASS::cement.
CEMENT = {
    "x1": [7, 1, 11, 11, 7, 11, 3, 1, 2, 21, 1, 11, 10],
    "x2": [26, 29, 56, 31, 52, 55, 71, 31, 54, 47, 40, 66, 68],
    "x3": [6, 15, 8, 8, 6, 9, 17, 22, 18, 4, 23, 9, 8],
    "x4": [60, 52, 20, 47, 33, 22, 6, 44, 22, 26, 34, 12, 12],
    "y": [78.5, 74.3, 104.3, 87.6, 95.9, 109.2, 102.7, 72.5, 93.1, 115.9, 83.8, 113.3, 109.4],
}
WEIGHTED = {"formula": "y ~ .", "weights": "w"}


def simulate(rows, columns, seed=0):
    """Correlated columns, with weights."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3)) @ random.normal(size=(3, columns)) + random.normal(size=(rows, columns))
    return x, x @ random.normal(size=columns) / 3 + random.normal(size=rows), random.uniform(0.5, 2, rows)


def table(x, y, w):
    return {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y, "w": w}


def slopes_along(report, columns):
    found, slopes = report.tables["coefficients"], np.zeros((len(report.tables["path"]["value"]), columns))
    for step, term, estimate in zip(found["step"], found["term"], found["estimate"], strict=True):
        if term != "(Intercept)":
            slopes[int(step) - 1, int(term[1:])] = estimate
    return slopes


def rss_of(x, y, w, subset):
    design, target = np.sqrt(w)[:, None] * np.column_stack([np.ones(len(y)), x[:, list(subset)]]), np.sqrt(w) * y
    return np.sum((target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0]) ** 2)


def least_rss(x, y, w, sizes):
    return np.array([min(rss_of(x, y, w, one) for one in itertools.combinations(range(x.shape[1]), k)) for k in sizes])


def terms(version):
    return list(version.tables["coefficients"]["term"])[1:]


def assert_optimal(report, x, y, w, method="lasso", ridge=0.0):
    """On unit columns, the active ones share the largest correlation with the residual."""
    x, y = np.sqrt(w)[:, None] * (x - np.average(x, 0, w)), np.sqrt(w) * (y - np.average(y, 0, w))
    lengths, path = np.linalg.norm(x, axis=0), report.tables["path"]
    x, slopes = x / lengths, slopes_along(report, len(lengths)) * lengths
    correlations = (y - slopes @ x.T) @ x - ridge * slopes
    level = np.abs(correlations).max(axis=1, keepdims=True)
    aligned = correlations * np.sign(slopes) if method == "lasso" else np.abs(correlations)
    assert_allclose((level - aligned)[slopes != 0], 0, atol=1e-9)
    assert_allclose(path["l1_penalty"], 2 * level[:, 0], atol=1e-9)
    assert_allclose(path["train_loss"], np.sum((y - slopes @ x.T) ** 2, axis=1) / w.sum(), atol=1e-9)
    assert path["gap"].max() < 1e-10
    norms = np.abs(slopes).sum(axis=1)
    assert_allclose(path["value"], norms / norms.max(), atol=1e-10)


@pytest.mark.parametrize("method", ["lasso", "lar"])
def test_lars_agrees_with_r(client, method):
    # f <- lars(x, y, type = method); f$RSS; colSums((y - predict(f, x, s = c(.3, .9, .97), mode = "fraction")$fit)^2)
    knots, between = {
        "lasso": (
            [2715.7630769, 2219.350432, 1917.5488217, 47.973947381, 47.86363935],
            [1280.7384963, 53.432162019, 47.893290255],
        ),
        "lar": (
            [2715.7630769, 2219.350432, 1917.5488217, 47.973947381, 47.86363935],
            [1280.7384963, 53.432162019, 47.893290255],
        ),
    }[method]
    for grid, expected in ((None, knots), ([0.3, 0.9, 0.97], between)):
        path = client.path("lars", CEMENT, "y ~ .", params={"method": method}, grid=grid).tables["path"]
        assert_allclose(path["rss"], expected, rtol=1e-9)


@pytest.mark.parametrize(("shape", "ridge"), list(itertools.product([(40, 14), (20, 50)], [0.0, 0.2])))
@pytest.mark.parametrize("method", ["lasso", "lar"])
def test_lars_is_optimal_at_knots_and_between(client, method, shape, ridge):
    data, params = simulate(*shape), {"method": method, "ridge": ridge}
    knots = client.path("lars", table(*data), params=params, **WEIGHTED)
    assert_optimal(knots, *data, method, ridge)
    assert knots.tables["path"]["l1_penalty"][-1] < 1e-9
    values = knots.tables["path"]["value"]
    grid = [1.0, *(values[1:] + values[:-1])[::-1] / 2]
    assert_optimal(client.path("lars", table(*data), params=params, grid=grid, **WEIGHTED), *data, method, ridge)


def test_tied_columns_enter_at_one_knot(client):
    x = linalg.hadamard(16)[:, 1:7] * 1.0
    report = client.path("lars", table(x, x @ [3, -3, 1, 1, -1, 0], np.ones(16)), **WEIGHTED)
    assert_allclose(slopes_along(report, 6), [[0] * 6, [2, -2, 0, 0, 0, 0], [3, -3, 1, 1, -1, 0]], atol=1e-12)


def test_lars_takes_copies_and_combinations(client):
    x, y, w = simulate(30, 9, seed=1)
    x[:, 4], x[:, 8] = 5 - 2 * x[:, 1], x[:, 0] + x[:, 2]
    report = client.path("lars", table(x, y, w), **WEIGHTED)
    assert_optimal(report, x, y, w)
    assert not slopes_along(report, 9)[:, 4].any()
    assert_allclose(report.tables["path"]["rss"][-1], rss_of(x, y, w, range(9)))


def test_lars_stops_where_rounding_would_steer_it(client, name):
    random = np.random.default_rng(2)
    x = np.exp(-(((np.linspace(0, 1, 200) - random.random((50, 1))) / 0.2) ** 2))
    version = client.fit(name, "lars", {"x": x, "y": random.normal(size=50)}, "y ~ x", params={"fraction": 1})
    assert version.stats["gap"] < 1e-6
    assert any("nearly collinear" in note for note in version.notes)


@pytest.mark.parametrize(("estimator", "params"), [("lars", {"fraction": 0.6}), ("subset", {"size": 3})])
@pytest.mark.parametrize("shape", [(40, 6), (10, 14)])
def test_origins_constants_and_offsets_change_nothing(client, name, estimator, params, shape):
    x, y, w = simulate(*shape)
    x = np.round(x * 64) / 64  # so that the shift is exact
    plain, moved = table(x, y, w), table(x + 2.0**36, y + w, w) | {"flat": np.full(len(y), 0.1), "known": w}
    expected = client.predict(client.fit(name, estimator, plain, params=params, **WEIGHTED).ref, plain)["mean"]
    version = client.fit(name, estimator, moved, "y ~ . + offset(known)", params=params, weights="w")
    assert_allclose(client.predict(version.ref, moved)["mean"] - w, expected, atol=1e-4)
    assert any("constant: `flat`" in note for note in version.notes)


@pytest.mark.parametrize("estimator", ["lars", "subset"])
def test_a_constant_response_gets_the_empty_model(client, name, estimator):
    version = client.fit(name, estimator, CEMENT | {"y": [0.1] * 13}, "y ~ .")
    assert version.stats["df"] == 0
    assert_allclose(client.predict(version.ref, CEMENT)["mean"], 0.1)


@pytest.mark.parametrize("shape", [(40, 10), (8, 10)])
@pytest.mark.parametrize("collinear", [False, True])
def test_the_exhaustive_search_finds_the_best_of_each_size(client, name, shape, collinear):
    x, y, w = simulate(*shape, seed=3)
    if collinear:
        x[:, 5], x[:, 9] = -x[:, 2], x[:, 0] + x[:, 1]
        y += 3 * x[:, 9]  # the best column is the one that `ols` would alias
    expected = least_rss(x, y, w, range(7))
    path = client.path("subset", table(x, y, w), grid=range(7), **WEIGHTED).tables["path"]
    assert_allclose(path["rss"], expected, rtol=1e-8)
    assert_allclose(
        client.fit(name, "subset", table(x, y, w), params={"size": 4}, **WEIGHTED).stats["rss"], expected[4]
    )


@pytest.mark.parametrize("seed", range(3))
def test_each_criterion_chooses_its_size(client, name, seed):
    x, y, w = simulate(30, 9, seed)
    sizes = np.arange(10)
    rss = least_rss(x, y, w, sizes)
    df = 29 - sizes[1:]
    significant = stats.f.sf(-np.diff(rss) / rss[1:] * df, 1, df) < 0.05
    expected = {
        "bic": np.argmin(30 * np.log(rss) + np.log(30) * sizes),
        "aic": np.argmin(30 * np.log(rss) + 2 * sizes),
        "cp": np.argmin(rss / (rss[-1] / 20) + 2 * sizes),
        "f": np.argmin([*significant, False]),
    }
    for criterion, size in expected.items():
        found = client.fit(name, "subset", table(x, y, w), params={"criterion": criterion}, **WEIGHTED).stats
        assert_allclose([found["size"], found["rss"]], [size, rss[size]])


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_stepwise_searches_take_the_best_step(client, method):
    x, y, w = simulate(30, 10, seed=4)
    chosen = [set() if method == "forward" else set(range(10))]
    for _ in range(10):
        moves = [chosen[-1] ^ {j} for j in range(10) if (j in chosen[-1]) == (method == "backward")]
        chosen.append(min(moves, key=lambda subset: rss_of(x, y, w, subset)))
    report = client.path("subset", table(x, y, w), params={"method": method}, **WEIGHTED)
    assert [set(np.flatnonzero(row)) for row in slopes_along(report, 10)] == sorted(chosen, key=len)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"method": "forward", "criterion": "f"}, ["x1", "x4"]),
        ({"method": "backward", "criterion": "f"}, ["x1", "x2"]),
        ({"method": "forward", "size": 2}, ["x1", "x4"]),
        ({"method": "hybrid", "size": 2}, ["x1", "x2"]),  # x4 enters first, and leaves again
        ({"method": "hybrid", "criterion": "bic"}, ["x1", "x2"]),
        ({"method": "hybrid", "criterion": "aic"}, ["x1", "x2", "x4"]),
        ({"criterion": "cp"}, ["x1", "x2"]),
        ({"size": 0}, []),
    ],
)
def test_the_textbook_choices_on_cement(client, name, params, expected):
    version = client.fit(name, "subset", CEMENT, "y ~ .", params=params)
    assert terms(version) == expected
    assert "p_value" not in version.tables["coefficients"]


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "hybrid"])
def test_an_exact_fit_keeps_only_what_it_needs(client, name, method):
    x, _, w = simulate(30, 8)
    data = table(x, x[:, 1] - 2 * x[:, 6], w) | {"again": 3 * x[:, 1]}
    version = client.fit(name, "subset", data, params={"method": method}, **WEIGHTED)
    assert terms(version) == ["x1", "x6"]
    assert any("`again`" in note for note in version.notes)


def test_what_cannot_be_done_is_refused(client, name):
    random = np.random.default_rng(5)
    x = random.normal(size=(40, 2100))
    wide = {"x": x, "y": 3 * x[:, 7] + random.normal(size=40)}
    for reason, estimator, params, words in [
        ("SEARCH_TOO_LARGE", "subset", {"size": 5}, ["`forward`", "`lasso`"]),
        ("SEARCH_TOO_LARGE", "lars", {"ridge": 1, "fraction": 0.5}, ["`elastic_net`"]),
        ("TOO_FEW_ROWS", "subset", {"method": "backward"}, ["`forward`"]),
        ("TOO_FEW_ROWS", "subset", {"method": "forward", "criterion": "cp"}, ["`cp`", "`folds`"]),
        ("TOO_FEW_ROWS", "subset", {"method": "forward"}, ["`bic`", "`folds`"]),
        ("INVALID_PARAMETER", "subset", {"method": "forward", "size": 40}, ["`size`", "39"]),
    ]:
        with refused(reason, *words):
            client.fit(name, estimator, wide, "y ~ x", params=params)
    assert client.fit(name, "subset", wide, "y ~ x", params={"method": "forward"}, folds=5).stats["size"] == 1
