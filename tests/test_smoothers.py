"""The smoothers against their definitions, written out with dense matrices, and against R."""

import decimal
import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, special, stats

from betahat_plugins.smoothers import local, pooling, summary
from conforming import checks
from support import LINE, ROOT, refused

R = json.loads((ROOT / "tests/reference/smoothers.json").read_text())
ROWS, NEW = ({name: np.array(values, float) for name, values in R[part].items()} for part in ("rows", "new"))
# Each kernel, and its integral from 0.
KERNELS = {
    "gaussian": (lambda u: np.exp(-u * u / 2) / np.sqrt(2 * np.pi), lambda u: special.ndtr(u) - 0.5),
    "uniform": (lambda u: 1.0 * (abs(u) <= 0.5), lambda u: np.minimum(u, 0.5)),
    "epanechnikov": (
        lambda u: 0.75 * np.maximum(1 - u * u, 0),
        lambda u: np.polyval([-0.25, 0, 0.75, 0], np.minimum(u, 1)),
    ),
    "tricube": (
        lambda u: 70 / 81 * np.maximum(1 - abs(u) ** 3, 0) ** 3,
        lambda u: 70 / 81 * np.polyval([-0.1, 0, 0, 3 / 7, 0, 0, -0.75, 0, 0, 1, 0], np.minimum(u, 1)),
    ),
    "fourth_order": (
        lambda u: 15 / 32 * (3 - 10 * u * u + 7 * (u * u) ** 2) * (abs(u) <= 1),
        lambda u: 15 / 32 * np.polyval([1.4, 0, -10 / 3, 0, 3, 0], np.minimum(u, 1)),
    ),
}


def simulate(n, seed=0, x=None):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 10, n) if x is None else x
    y = np.sin(x) + 0.3 * random.normal(size=n)
    return {"x": x, "z": random.uniform(0, 100, n), "y": y, "w": random.lognormal(0, 0.5, n)}


def local_rows(x, w, at, kernel="gaussian", bandwidth=None, degree=0, span=None):
    """Rows of S, for one column or several."""
    x, at = np.reshape(x, (len(x), -1)), np.reshape(at, (len(at), -1))
    offsets = x - at[:, None]
    if span:
        kernel, bandwidth = "tricube", np.sort(abs(offsets), axis=1)[:, [int(span * len(x)) - 1]]
    u = offsets / bandwidth
    weights = KERNELS[kernel][0](u).prod(axis=2) * w
    choices = (itertools.combinations_with_replacement(range(x.shape[1]), size) for size in range(degree + 1))
    design = np.stack([u[..., list(columns)].prod(axis=2) for columns in itertools.chain(*choices)], axis=2)
    weighted = design.mT * weights[:, None]
    return (np.linalg.inv(weighted @ design)[:, :1] @ weighted)[:, 0]


def gasser_mueller_rows(x, w, at, kernel, bandwidth):
    points, place = np.unique(x, return_inverse=True)
    u = (np.r_[-np.inf, (points[1:] + points[:-1]) / 2, np.inf] - at[:, None]) / bandwidth
    return np.diff(np.sign(u) * KERNELS[kernel][1](abs(u)))[:, place] * w / np.bincount(place, w)[place]


def spline_rows(x, w, at, penalty):
    points, place = np.unique(x, return_inverse=True)
    totals = np.bincount(place, w)
    curves = interpolate.make_smoothing_spline(points, np.eye(len(points)), totals, penalty)
    inside = np.clip(at, points[0], points[-1])
    return (curves(inside) + (at - inside)[:, None] * curves(inside, 1))[:, place] * w / totals[place]


def statistics(matrix, y, w):
    residuals, leverages, n = y - matrix @ y, np.diag(matrix), len(y)
    rss, df = w @ residuals**2, leverages.sum()
    df_residual = n - 2 * df + w @ matrix**2 @ (1 / w)
    loocv = np.average((residuals / (1 - leverages)) ** 2, weights=w)
    gcv = n * rss / (n - df) ** 2
    return {"df": df, "df_residual": df_residual, "sigma": np.sqrt(rss / df_residual), "loocv": loocv, "gcv": gcv}


def definition(estimator, params):
    if estimator == "smoothing_spline":
        return lambda x, w, at: spline_rows(x, w, at, **params)
    if params.get("method"):
        return lambda x, w, at: gasser_mueller_rows(x, w, at, params["kernel"], params["bandwidth"])
    return lambda x, w, at: local_rows(x, w, at, **params)


def block(table, name):
    return np.column_stack([table[column] for column in table if column.startswith(name)])


def assert_stats(version, expected, tolerance=1e-9):
    assert_allclose([version.stats[name] for name in expected], list(expected.values()), tolerance)


SMOOTHERS = [
    *(("kernel_smoother", {"kernel": kernel, "bandwidth": 2.4}) for kernel in KERNELS),
    *(("kernel_smoother", {"kernel": kernel, "bandwidth": 2.4, "method": "gasser_mueller"}) for kernel in KERNELS),
    ("local_polynomial", {"kernel": "gaussian", "bandwidth": 0.8, "degree": 3}),
    ("local_polynomial", {"kernel": "uniform", "bandwidth": 4.2, "degree": 1}),
    ("local_polynomial", {"kernel": "tricube", "bandwidth": 3, "degree": 2}),
    ("local_polynomial", {"kernel": "fourth_order", "bandwidth": 5, "degree": 1}),
    ("local_polynomial", {"span": 0.4, "degree": 2}),
    ("smoothing_spline", {"penalty": 0.7}),
]


@pytest.mark.parametrize(("estimator", "params"), SMOOTHERS, ids=str)
def test_every_report_follows_from_the_smoother_matrix(client, name, estimator, params):
    x, y, w, rows = ROWS["x"], ROWS["y"], ROWS["w"], definition(estimator, params)
    extras = {"equivalent_kernel": NEW["x"].tolist(), "eigenvalues": 6}
    version = client.fit(name, estimator, ROWS, "y ~ x", params=params | extras, weights="w")
    matrix, new = rows(x, w, x), rows(x, w, NEW["x"])
    assert_stats(version, expected := statistics(matrix, y, w))
    assert_allclose(block(version.tables["equivalent_kernel"], "weight"), new.T, atol=1e-9)
    assert_eigenpairs(version, matrix)
    for interval, own in (("confidence", 0), ("prediction", 1)):
        found, variance = client.predict(version.ref, NEW, interval=interval, level=0.9), new**2 @ (1 / w)
        margin = stats.t.ppf(0.95, expected["df_residual"]) * expected["sigma"] * np.sqrt(variance + own)
        assert_allclose(found["std_error"], expected["sigma"] * np.sqrt(variance), 1e-9)
        assert_allclose([found["lower"], found["upper"]], [new @ y - margin, new @ y + margin], 1e-9)


def assert_eigenpairs(version, matrix):
    table, vectors = version.tables["eigenvalues"], block(version.tables["eigenvectors"], "vector")
    values, real = table["value"] + 1j * table["imaginary"], table["imaginary"] == 0
    assert_allclose(abs(values), np.sort(abs(np.linalg.eigvals(matrix)))[::-1][: len(values)], atol=1e-7)
    assert_allclose(matrix @ vectors[:, real], vectors[:, real] * values[real].real, atol=1e-7)
    assert_allclose(np.linalg.norm(vectors[:, real], axis=0), 1)
    assert np.linalg.matrix_rank(vectors) == len(values)


@pytest.mark.parametrize(("estimator", "params"), [SMOOTHERS[12], ("smoothing_spline", {"penalty": 1e-4})], ids=str)
def test_eigenvalues_by_iteration(client, name, estimator, params):
    data = simulate(200, x=np.linspace(0, 3.2, 200) ** 2)
    version = client.fit(name, estimator, data, "y ~ x", params=params | {"eigenvalues": 7}, weights="w")
    assert_eigenpairs(version, definition(estimator, params)(data["x"], data["w"], data["x"]))


@pytest.mark.parametrize(("estimator", "params"), SMOOTHERS[:-1], ids=str)
def test_series_are_within_their_bound(client, name, estimator, params):
    """A large batch goes by series. The grid of x puts rows on the very edge of uniform windows."""
    data = simulate(3000, x=1e6 + np.random.default_rng(1).integers(1000, size=3000) / 100)
    version = client.fit(name, estimator, data, "y ~ x", params=params, weights="w")
    at, some = 1e6 + np.arange(-10, 1011) / 100, slice(None, None, 85)
    rows = definition(estimator, params)(data["x"], data["w"], at[some])
    assert_allclose(client.predict(version.ref, {"x": at})["mean"][some], rows @ data["y"], 0, 1e-8 * data["y"].std())
    errors = client.predict(version.ref, {"x": at}, interval="confidence")["std_error"][some]
    assert_allclose(errors, version.stats["sigma"] * np.sqrt(rows**2 @ (1 / data["w"])), 1e-8)


@pytest.mark.parametrize("params", [{"bandwidth": 0.5, "degree": 1}, {"span": 0.5, "degree": 2}], ids=str)
def test_statistics_by_series(client, name, params):
    data = simulate(500)
    version = client.fit(name, "local_polynomial", data, "y ~ x", params=params, weights="w")
    assert_stats(version, statistics(local_rows(data["x"], data["w"], data["x"], **params), data["y"], data["w"]))


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
@pytest.mark.parametrize("layout", ["clusters", "skewed"])
def test_series_give_way_where_they_would_lose_digits(client, name, kernel, layout):
    """A small batch goes pair by pair, with no normal equations."""
    random = np.random.default_rng(5)
    clusters = random.integers(5, size=1500) + 1e-4 * random.normal(size=1500)
    data = simulate(1500, x=clusters if layout == "clusters" else random.lognormal(0, 2, 1500))
    params = {"kernel": kernel, "bandwidth": 1.01 if layout == "clusters" else 500, "degree": 3}
    version = client.fit(name, "local_polynomial", data, "y ~ x", params=params, weights="w")
    large, small = (client.predict(version.ref, {"x": x}, interval="confidence") for x in (data["x"], data["x"][:30]))
    assert_allclose(large["mean"][:30], small["mean"], 0, 1e-8 * data["y"].std())
    assert_allclose(large["std_error"][:30], small["std_error"], 1e-8)


@pytest.mark.parametrize("case", R["loess"], ids=lambda case: f"{case['formula']}, {case['span']}")
def test_loess(client, name, case):
    params, weights = {key: case[key] for key in ("span", "degree")}, "w" if case["weighted"] else None
    version = client.fit(name, "local_polynomial", ROWS, case["formula"], params=params, weights=weights)
    found = client.predict(version.ref, NEW, interval="confidence")
    assert_allclose([version.stats["df"], *found["mean"]], [case["df"], *case["mean"]], 1e-9)
    if not weights:  # with them, R's residual degrees of freedom are those of unweighted rows
        assert_allclose([version.stats["sigma"], *found["std_error"]], [case["sigma"], *case["std_error"]], 1e-9)
    assert client.fit(name, "local_polynomial", ROWS, "y ~ x", params=version.params).params == version.params


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
def test_several_columns(client, name, kernel):
    data, params = simulate(150), {"kernel": kernel, "bandwidth": [4, 50], "degree": 2}
    x = np.column_stack([data["x"], data["z"]])
    version = client.fit(name, "local_polynomial", data, "y ~ x + z", params=params, weights="w")
    assert_stats(version, statistics(local_rows(x, data["w"], x, **params), data["y"], data["w"]))


def test_a_narrow_bandwidth_on_a_category_smooths_its_levels_apart(client, name):
    data = simulate(90) | {"site": ["a", "b", "c"] * 30}
    version = client.fit(name, "local_polynomial", data, "y ~ site + x", params={"bandwidth": [0.01, 1.0]})
    expected = local_rows(data["x"][1::3], 1, NEW["x"], bandwidth=1, degree=1) @ data["y"][1::3]
    assert_allclose(client.predict(version.ref, NEW | {"site": ["b"] * 4})["mean"], expected, 1e-9)


def test_sampled_statistics_are_within_their_standard_errors(monkeypatch):
    data = simulate(2500)
    pooled = pooling.Pooled.of(np.column_stack([data["x"], data["z"]]), data["y"], data["w"])
    smoother = local.LocalFit(pooled.points.T.copy(), pooled.weights, pooled.means, "tricube", np.array([0.6, 20]), 1)
    exact = summary.summarise(smoother, pooled)
    monkeypatch.setattr(summary, "pair_budget", lambda pooled: 0)
    sampled = summary.summarise(smoother, pooled)
    assert (exact.notes, "estimated" in sampled.notes[0]) == ([], True)
    for stat in ("df", "loocv", "sigma"):
        error = sampled.stats[f"{stat}_std_error"]
        assert 0 < abs(sampled.stats[stat] - exact.stats[stat]) < 3 * error < 0.2 * exact.stats[stat]


def test_many_rows_show_detail_that_a_few_thousand_do_not(client, name):
    random = np.random.default_rng(0)
    x, z = random.random((2, 9000))
    data = {"x": x, "z": z, "y": 0.4 * np.sin(60 * x) * np.sin(60 * z) + 0.5 * random.normal(size=len(x))}
    version = client.fit(name, "kernel_smoother", data, "y ~ x + z")
    assert "small cells" in version.notes[-1]
    at = {"x": x[:500] * 0.9, "z": z[:500] * 0.9}
    truth = 0.4 * np.sin(60 * at["x"]) * np.sin(60 * at["z"])
    assert np.mean((client.predict(version.ref, at)["mean"] - truth) ** 2) < 0.65 * truth.var()


@pytest.mark.parametrize(
    ("params", "over"), [({}, "bandwidth"), ({"method": "gasser_mueller"}, "bandwidth"), ({"span": "auto"}, "span")]
)
def test_a_scan_of_cells_ends_at_the_least_exact_score(client, name, params, over):
    data = simulate(4500, x=np.random.default_rng(6).uniform(-0.3, 10, 4500).round(3).clip(0))
    estimator = "local_polynomial" if over == "span" else "kernel_smoother"
    version = client.fit(name, estimator, data, "y ~ x", params=params, weights="w")
    grid = version.stats[over] * np.array([4, 1.2, 1 / 1.2, 1 / 4])
    path = client.path(estimator, data, "y ~ x", params=params, over=over, grid=grid.tolist(), weights="w")
    assert version.stats["loocv"] < np.nanmin(path.tables["path"]["loocv"])


@pytest.mark.parametrize(("bandwidth", "degree"), [(0.02, 0), (0.1, 1), (0.3, 2), (30, 3)])
def test_tiles_give_way_where_they_would_lose_digits(client, name, bandwidth, degree):
    """A small batch goes pair by pair."""
    data = simulate(400)
    data["z"] = 1e6 + np.random.default_rng(7).lognormal(0, 1, 400)
    params = {"bandwidth": bandwidth, "degree": degree}
    version = client.fit(name, "local_polynomial", data, "y ~ x + z", params=params, weights="w")
    new = np.array([data["x"] * 1.1, data["z"] + 0.05])
    large, small = (
        client.predict(version.ref, {"x": x, "z": z}, interval="confidence", on_invalid="skip")
        for x, z in (new, new[:, :32])
    )
    assert_allclose(large["mean"][:32], small["mean"], 0, 1e-8 * data["y"].std())
    assert_allclose(large["std_error"][:32], small["std_error"], 1e-8)


@pytest.mark.parametrize(
    ("estimator", "params", "over", "criterion"),
    [
        ("kernel_smoother", {"kernel": "epanechnikov"}, "bandwidth", "loocv"),
        ("kernel_smoother", {"method": "gasser_mueller"}, "bandwidth", "loocv"),
        ("local_polynomial", {"degree": 2}, "bandwidth", "loocv"),
        ("local_polynomial", {"span": "auto"}, "span", "loocv"),
        ("smoothing_spline", {}, "penalty", "gcv"),
    ],
)
def test_the_choice_is_as_good_as_any_on_the_path(client, name, estimator, params, over, criterion):
    data = simulate(120)
    version = client.fit(name, estimator, data, "y ~ x", params=params)
    path = client.path(estimator, data, "y ~ x", params=params, over=over).tables["path"]
    assert np.all(np.diff(path["value"]) < 0)
    assert version.stats[criterion] <= np.nanmin(path[criterion]) * 1.002
    again = client.fit(name, estimator, data, "y ~ x", params=params | {over: version.stats[over]})
    assert_allclose(again.stats["df"], version.stats["df"], 1e-9)


@pytest.mark.parametrize("estimator", ["kernel_smoother", "local_polynomial", "smoothing_spline"])
def test_one_far_row_does_not_flatten_the_rest(client, name, estimator):
    data = simulate(301, x=np.append(np.linspace(0, 10, 300), 1e4))
    version = client.fit(name, estimator, data, "y ~ x")
    assert_allclose(client.predict(version.ref, {"x": [1.5, 4.7]})["mean"], np.sin([1.5, 4.7]), atol=0.2)


@pytest.mark.parametrize(("estimator", "over"), [("kernel_smoother", "bandwidth"), ("smoothing_spline", "penalty")])
def test_groups_replace_the_criterion(client, name, estimator, over):
    """Each patient is measured five times at almost one dose, so leaving out one row leaves out almost nothing."""
    patients, random = simulate(40), np.random.default_rng(2)
    data = {key: np.repeat(patients[key], 5) + 1e-3 * random.normal(size=200) for key in "xy"}
    data["patient"] = np.repeat(np.arange(40), 5)
    grouped = client.fit(name, estimator, data, "y ~ x", groups="patient")
    path = grouped.tables["path"]
    assert grouped.stats[over] == path["value"][np.nanargmin(path["cv_loss"])]
    assert grouped.stats["df"] < 20 < client.fit(name, estimator, data, "y ~ x").stats["df"]


def test_a_path_is_its_fits_refitted_in_each_fold(client):
    x, y, w, fold = ROWS["x"], ROWS["y"], ROWS["w"], np.arange(47) % 3
    report = client.path("smoothing_spline", ROWS | {"f": fold}, "y ~ x", grid=[0.1, 5], folds="f", weights="w")
    for step, penalty in enumerate([0.1, 5]):
        held_out = np.empty(47)
        for out in fold == np.arange(3)[:, None]:
            held_out[out] = spline_rows(x[~out], w[~out], x[out], penalty) @ y[~out]
        losses = [np.average((y - mean) ** 2, weights=w) for mean in (held_out, spline_rows(x, w, x, penalty) @ y)]
        assert_allclose([report.tables["path"][column][step] for column in ("cv_loss", "train_loss")], losses, 1e-9)
    by_df = client.path("smoothing_spline", ROWS, "y ~ x", over="df").tables["path"]
    assert_allclose(by_df["df"], by_df["value"], 1e-9)


def exact_spline(x, y, penalty):
    """Reinsch's equations, solved with 80 digits."""
    with decimal.localcontext(prec=80):
        x, y = (np.array(list(map(decimal.Decimal, one.tolist()))) for one in (x, y))
        penalty, gaps = decimal.Decimal(penalty), np.diff(x)
        left, right = 1 / gaps[:-1], 1 / gaps[1:]
        middle = -left - right
        diagonal = [*((gaps[:-1] + gaps[1:]) / 3 + penalty * (left**2 + middle**2 + right**2)), 0, 0]
        first = [*(gaps[1:-1] / 6 + penalty * (middle[:-1] * left[1:] + right[:-1] * middle[1:])), 0, 0]
        second, bends = [*(penalty * right[:-2] * left[2:]), 0, 0], [*np.diff(np.diff(y) / gaps), 0, 0]
        for i in range(len(x) - 2):
            near, far = first[i] / diagonal[i], second[i] / diagonal[i]
            diagonal[i + 1] -= near * first[i]
            diagonal[i + 2] -= far * second[i]
            first[i + 1] -= near * second[i]
            bends[i + 1] -= near * bends[i]
            bends[i + 2] -= far * bends[i]
        for i in reversed(range(len(x) - 2)):
            bends[i] = (bends[i] - first[i] * bends[i + 1] - second[i] * bends[i + 2]) / diagonal[i]
        return (y - penalty * np.diff([0, *np.diff([0, *bends[:-1]]) / gaps, 0])).astype(float)


@pytest.mark.parametrize("penalty", [1e-9, 3.0, 1e7])
def test_near_ties_cost_the_spline_no_digits(client, name, penalty):
    x = np.sort(np.random.default_rng(3).uniform(0, 10, 5000))
    x[1::10] = np.nextafter(x[::10], 11)
    data = simulate(len(x), x=x)
    version = client.fit(name, "smoothing_spline", data, "y ~ x", params={"penalty": penalty})
    assert_allclose(client.predict(version.ref, data)["mean"], exact_spline(x, data["y"], penalty), 0, 1e-11)


def test_the_splines_extremes_are_the_line_and_the_interpolant(client, name):
    x, y, at = np.array(LINE["x"]), LINE["y"], np.array([1.5, 4.2])
    line = client.fit(name, "smoothing_spline", LINE, "y ~ x", params={"df": 2})
    ours, theirs = (
        client.predict(one.ref, {"x": at * 2}, interval="prediction")
        for one in (line, client.fit(name, "ols", LINE, "y ~ x"))
    )
    assert_allclose([ours["lower"], ours["upper"]], [theirs["lower"], theirs["upper"]], 1e-11)
    for params in ({"df": 5}, {"penalty": 0}):
        through = client.fit(name, "smoothing_spline", LINE, "y ~ x", params=params)
        expected = interpolate.CubicSpline(x, y, bc_type="natural")(at)
        assert_allclose(client.predict(through.ref, {"x": at})["mean"], expected, 1e-12)
        with refused("NO_INTERVAL", code="FAILED_PRECONDITION"):
            client.predict(through.ref, {"x": at}, interval="confidence")


@pytest.mark.parametrize("estimator", ["kernel_smoother", "local_polynomial", "smoothing_spline"])
def test_units_and_origins_do_not_matter(client, name, estimator):
    data, answers = simulate(100, x=np.random.default_rng(4).integers(640, size=100) / 64), []
    for scale, origin in ((1, 0), (2.0**-250, 0), (2.0**250, 0), (1, 2.0**40)):
        moved = {"x": data["x"] * scale + origin, "y": data["y"] * scale, "w": data["w"] / scale}
        version = client.fit(name, estimator, moved, "y ~ x", weights="w")
        found = client.predict(version.ref, moved, interval="confidence")
        answers.append([found["mean"] / scale, found["std_error"] / scale])
    assert_allclose(answers[1:], [answers[0]] * 3, atol=1e-7)


def test_windows_that_are_empty_or_hold_one_value(client, name):
    data = {"x": [1, 1, 2, 3, 9, 9], "y": [1, 2, 3, 5, 7, 10], "w": [1, 1, 1, 1, 2, 1]}
    params, at = {"kernel": "tricube", "bandwidth": 1.5, "degree": 2}, {"x": [9, 8.5, 6, 2]}
    version = client.fit(name, "local_polynomial", data, "y ~ x", params=params, weights="w")
    assert_allclose(client.predict(version.ref, at, on_invalid="skip")["mean"], [8, np.nan, np.nan, 3])
    with refused("NO_PREDICTION", "row 2", "window"):
        client.predict(version.ref, at)
    assert np.isnan(version.stats["loocv"])
    ties = client.fit(name, "local_polynomial", data, "y ~ x", params={"span": 0.34}, weights="w")
    assert_allclose(client.predict(ties.ref, {"x": [1, 9]})["mean"], [1.5, 8])
    gaussian = client.fit(name, "kernel_smoother", data, "y ~ x", params={"bandwidth": 0.01})
    assert_allclose(client.predict(gaussian.ref, {"x": [5, 7, 1e5]})["mean"], [5, 8.5, 8.5])


@pytest.mark.parametrize("kernel", KERNELS)
def test_densities(client, name, kernel):
    data, at = simulate(3000), np.linspace(-3, 13, 400)
    params = {"kernel": kernel, "bandwidth": 0.4}
    version = client.fit(name, "kernel_density", data, "~ x", params=params, weights="w")
    expected = np.average(KERNELS[kernel][0]((at[::7, None] - data["x"]) / 0.4), axis=1, weights=data["w"]) / 0.4
    assert_allclose(client.predict(version.ref, {"x": at})["density"][::7], expected, 1e-8)


def test_bayes_rule(client, name):
    data = ROWS | {"kind": np.array(["a", "b", "c"])[np.digitize(ROWS["y"], [2.5, 3.5])].tolist()}
    priors = {"a": 0.2, "b": 0.5, "c": 0.3}
    version = client.fit(name, "kernel_density", data, "kind ~ x + z", params={"priors": priors})
    assert_allclose([version.stats["bandwidth[x]"], version.stats["bandwidth[z]"]], R["nrd0"])
    new = {"x": np.append(NEW["x"], 200), "z": np.append(NEW["z"], 20)}
    logs = sum(stats.norm.logpdf(new[key][:, None], ROWS[key], h) for key, h in zip("xz", R["nrd0"], strict=True))
    members = np.array(data["kind"]) == np.array([*priors])[:, None]
    scores = [special.logsumexp(logs[:, rows], axis=1) - np.log(rows.sum()) for rows in members]
    expected = special.softmax(np.transpose(scores) + np.log([*priors.values()]), axis=1)
    assert_allclose(block(client.predict(version.ref, new), "probability"), expected, 1e-8, 1e-12)

    narrow = client.fit(name, "kernel_density", data, "kind ~ x", params={"kernel": "uniform", "bandwidth": 2})
    found = client.predict(narrow.ref, new, on_invalid="skip")
    assert list(found["status"][-2:]) == ["ok", "refused"]
    path = client.path("kernel_density", data, "kind ~ x", params={"kernel": "uniform"}, grid=[2], folds=3)
    assert_allclose(
        path.tables["path"]["train_loss"], np.mean(client.predict(narrow.ref, data)["label"] != data["kind"])
    )
    assert client.fit(name, "kernel_density", data, "kind ~ x", folds=3).stats["cv_loss"] < 0.6


@pytest.mark.parametrize(
    ("estimator", "formula", "params", "reason", "word"),
    [
        ("kernel_smoother", "y ~ x + z", {"bandwidth": [1, 2, 3]}, "INVALID_PARAMETER", "`z`"),
        ("kernel_smoother", "y ~ x", {"bandwidth": 0}, "INVALID_PARAMETER", "bandwidth"),
        ("kernel_smoother", "y ~ x + z", {"method": "gasser_mueller"}, "TOO_MANY_COLUMNS", "nadaraya_watson"),
        ("kernel_smoother", "y ~ 1", {}, "NO_PREDICTORS", "predictor"),
        ("kernel_smoother", "y ~ x", {"equivalent_kernel": [[1, 2]]}, "INVALID_PARAMETER", "`x`"),
        ("kernel_smoother", "y ~ x", {"kernel": "uniform", "equivalent_kernel": [99]}, "INVALID_PARAMETER", "window"),
        ("local_polynomial", "y ~ x", {"span": 0.5, "bandwidth": 1}, "INVALID_PARAMETER", "not both"),
        ("local_polynomial", "y ~ x", {"span": 0.5, "kernel": "uniform"}, "INVALID_PARAMETER", "tricube"),
        ("local_polynomial", "y ~ poly(x, 9)", {"degree": 3}, "TOO_MANY_COLUMNS", "220"),
        ("smoothing_spline", "y ~ x + z", {}, "TOO_MANY_COLUMNS", "gam"),
        ("smoothing_spline", "y ~ one", {}, "CONSTANT_COLUMN", "`one`"),
        ("smoothing_spline", "y ~ w", {"df": 4}, "INVALID_PARAMETER", "at most 3"),
        ("smoothing_spline", "y ~ w", {"eigenvalues": 4}, "INVALID_PARAMETER", "only 3"),
        ("smoothing_spline", "y ~ x", {"df": 4, "penalty": 1}, "INVALID_PARAMETER", "not both"),
        ("kernel_density", "ill ~ x", {"kernel": "fourth_order"}, "INVALID_PARAMETER", "negative"),
        ("kernel_density", "ill ~ x", {"priors": {"true": 1}}, "INVALID_PARAMETER", "`false`"),
    ],
)
def test_refusals(client, estimator, formula, params, reason, word):
    with refused(reason, word):
        client.fit("m", estimator, ROWS | {"one": np.ones(47), "ill": ROWS["y"] > 3}, formula, params=params)


def test_the_other_amount_of_smoothing_is_never_ignored(client, name):
    version = client.fit(name, "smoothing_spline", ROWS, "y ~ x", params={"df": 5}, folds=3)
    assert (version.stats["df"], version.stats["folds"]) == (pytest.approx(5), 3)
    chosen = client.fit(name, "local_polynomial", ROWS, "y ~ x", params={"span": "auto"}, folds=3)
    assert chosen.stats["span"] in chosen.tables["path"]["value"]
    with refused("INVALID_PARAMETER", "not both"):
        client.path("local_polynomial", ROWS, "y ~ x", params={"span": 0.5})


def test_the_other_windows_conform():
    for check in (
        *checks(
            "kernel_smoother",
            {"method": "gasser_mueller", "bandwidth": 1},
            terms="dose",
            held=["weights_against_repeated_rows"],
            exempt={"column_units": "the bandwidth is in the data's units"},
        ),
        *checks("local_polynomial", {"span": 0.5, "degree": 2}, terms="age + dose"),
    ):
        check()
