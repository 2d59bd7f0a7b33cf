"""PCA, sparse PCA, PCR and PLS, against the SVD, R and their optimality conditions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import refused

SHAPES = [(400, 8), (30, 70)]
# pls 2.9.0 on trial.csv, scaled: two components' slopes, then three rows' answers, then the loss with `w` as folds.
FROM_R = {
    "pcr": {
        "estimate": [0.0865198878029, 0.611233309214, 0.0295160589504, 0.598247776168, 0.29080344193],
        "mean": [143.935881594, 129.968918265, 130.892484801],
        "t_squared": [12.5226759378, 1.67180527123, 0.686608751804],
        "q_residual": [1.12698178357, 2.39331476195, 1.40318326486],
        "cv_loss": [82.0386503058, 82.9339077072, 84.6612964272],
    },
    "pls": {
        "estimate": [0.125386896589, 1.65077475217, -0.0350891292142, 0.456775601021, -0.0642261883404],
        "mean": [145.50098158, 125.947435217, 128.610894362],
        "t_squared": [11.4553623283, 2.70819438854, 1.35256944129],
        "q_residual": [2.32660628001, 2.36185349549, 1.52671468403],
        "cv_loss": [85.6675135703, 89.7746343828, 89.7696706686],
    },
}


def simulate(rows, columns, seed=0):
    """Multiples of 2⁻²⁰, so that a shift of 2³⁰ is exact."""
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(rows, 3)) * [4, 2, 1]
    x = hidden @ random.normal(size=(3, columns)) + random.normal(size=(rows, columns))
    y = hidden.sum(axis=1) + random.normal(size=rows)
    return {"x": np.round(x * 2**20) / 2**20, "y": y, "w": random.uniform(0.2, 3, rows), "fold": np.arange(rows) % 3}


def columns_of(table, name, count):
    return np.column_stack([table[f"{name}[{number}]"] for number in range(1, count + 1)])


def estimates(version):
    return version.tables["coefficients"]["estimate"]


def by_definition(estimator, x, y, w, count, scale):
    """Least squares within the leading eigenvectors, or within the Krylov space. It returns a predicting function."""
    centre, level = np.average(x, axis=0, weights=w), np.average(y, weights=w)
    spread = np.sqrt(w @ (x - centre) ** 2) if scale else np.ones(len(centre))
    spread[np.ptp(x, axis=0) == 0] = np.inf
    z, target = np.sqrt(w)[:, None] * (x - centre) / spread, np.sqrt(w) * (y - level)
    if estimator == "pcr":
        basis = np.linalg.svd(z).Vh[:count].T
    else:
        krylov = [np.linalg.matrix_power(z.T @ z, power) @ z.T @ target for power in range(count)]
        basis = np.linalg.qr(np.transpose(krylov)).Q
    slopes = basis @ np.linalg.lstsq(z @ basis, target)[0] / spread
    return lambda new: level + (new - centre) @ slopes


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [False, True])
def test_pca_is_the_eigendecomposition_of_the_weighted_covariance(client, name, shape, scale):
    data, new = simulate(*shape), simulate(6, shape[1], seed=1)["x"]
    version = client.fit(name, "pca", data, "~ x", params={"components": 3, "scale": scale}, weights="w")
    covariance = np.cov(data["x"].T, aweights=data["w"])
    spread = np.sqrt(np.diag(covariance)) if scale else 1.0
    vectors, variances, _ = np.linalg.svd(covariance / np.outer(spread, spread))
    loadings = vectors[:, :3] * np.sign(vectors[np.abs(vectors[:, :3]).argmax(axis=0), range(3)])
    assert_allclose(version.tables["components"]["variance"], variances[:3], 1e-10)
    assert_allclose(version.tables["components"]["proportion"], variances[:3] / variances.sum(), 1e-10)
    assert_allclose(columns_of(version.tables["loadings"], "loading", 3), loadings, atol=1e-10)

    answers = client.predict(version.ref, {"x": new})
    z = (new - np.average(data["x"], axis=0, weights=data["w"])) / spread
    assert_allclose(columns_of(answers, "score", 3), z @ loadings, atol=1e-9)
    assert_allclose(answers["t_squared"], (z @ loadings) ** 2 @ (1 / variances[:3]), 1e-9)
    assert_allclose(answers["q_residual"], ((z @ vectors[:, 3:]) ** 2).sum(axis=1), 1e-9)


@pytest.mark.parametrize("copies", [1, 40])
def test_a_tiny_component_keeps_its_digits(client, name, copies):
    random = np.random.default_rng(2)
    a = random.normal(100, 5, 20)
    b = 2 * a + 1e-7 * random.normal(size=20)
    exact = np.array([list(map(Fraction, a)), list(map(Fraction, b))])
    exact -= exact.mean(axis=1, keepdims=True)
    (aa, ab), (_, bb) = exact @ exact.T / 19
    version = client.fit(name, "pca", {"x": np.tile(np.column_stack([a, b]), copies)}, "~ x")
    expected = [copies * float(aa + bb), copies * float((aa * bb - ab**2) / (aa + bb))]
    assert_allclose(version.tables["components"]["variance"], expected, 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_columns_far_from_zero_lose_nothing(client, name, shape):
    near = simulate(*shape)
    far, params = near | {"x": near["x"] + 2**30}, {"components": 4, "scale": True}
    variances = [client.fit(name, "pca", one, "~ x").tables["components"]["variance"] for one in (near, far)]
    assert_allclose(*variances, 1e-9)
    for estimator in ("pcr", "pls"):
        slopes = [estimates(client.fit(name, estimator, one, "y ~ x", params=params))[1:] for one in (near, far)]
        assert_allclose(*slopes, atol=1e-10)


def test_rounding_is_never_a_component(client, name):
    a, b, y = np.random.default_rng(3).normal(1e6, 1, (3, 50))
    data = {"a": a, "b": b, "total": a + b, "same": np.full(50, 0.1), "y": y}
    version = client.fit(name, "pca", data, "~ . - y", params={"scale": True})
    assert version.stats["components"] == 2
    assert "`same`" in version.notes[0]
    assert "only 2 directions" in version.notes[1]
    with refused("TOO_MANY_COMPONENTS", "only 2 directions"):
        client.fit(name, "pca", data, "~ . - y", params={"components": 3})

    least_norm = np.linalg.lstsq(np.column_stack([a, b, a + b]) - np.mean([a, b, a + b], axis=1), y - y.mean(), 1e-8)[0]
    for estimator in ("pcr", "pls"):
        version = client.fit(name, estimator, data, "y ~ .", params={"components": 4})
        assert_allclose(estimates(version)[1:], [*least_norm, 0], 1e-6)
        assert "the first 2 already" in version.notes[-1]


@pytest.mark.parametrize("estimator", FROM_R)
def test_regressions_match_r(client, name, trial, estimator):
    formula, expected = "sbp ~ age + dose + days + cost + visits", FROM_R[estimator]
    version = client.fit(name, estimator, trial, formula, params={"components": 2, "scale": True})
    assert_allclose(estimates(version)[1:], expected["estimate"], 1e-9)
    answers = client.predict(version.ref, trial)
    for column in ("mean", "t_squared", "q_residual"):
        assert_allclose(answers[column][:3], expected[column], 1e-9)
    path = client.path(estimator, trial, formula, params={"scale": True}, grid=[3, 1, 2], folds="w")
    assert_allclose(path.tables["path"]["cv_loss"], np.roll(expected["cv_loss"], 1), 1e-9)


@pytest.mark.parametrize("estimator", FROM_R)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("oddity", ["none", "tall", "a column that varies in one fold"])
def test_a_fold_learns_nothing_from_its_own_rows(client, estimator, scale, oddity):
    data = simulate(*SHAPES[oddity != "tall"])
    x, y, w, fold = data.values()
    if oddity.startswith("a column"):
        x[:, 0] = np.arange(len(x)) == 4
    squares = np.zeros(3)
    for count in (1, 2, 3):
        for held in (fold == label for label in range(3)):
            predict = by_definition(estimator, x[~held], y[~held], w[~held], count, scale)
            squares[count - 1] += w[held] @ (y[held] - predict(x[held])) ** 2
    path = client.path(estimator, data, "y ~ x", params={"scale": scale}, grid=[1, 2, 3], folds="fold", weights="w")
    assert_allclose(path.tables["path"]["cv_loss"], squares / w.sum(), 1e-9)


@pytest.mark.parametrize("estimator", FROM_R)
def test_all_the_components_give_least_squares_whatever_the_units(client, name, estimator):
    data = simulate(200, 6)
    units = 10.0 ** np.array([5, 3, 0, 0, -2, -3])
    version = client.fit(name, estimator, data | {"x": data["x"] * units}, "y ~ x", params={"components": 6})
    expected = np.linalg.lstsq(np.column_stack([np.ones(200), data["x"]]), data["y"])[0]
    assert_allclose(estimates(version), expected / [1, *units], 1e-7)


@pytest.mark.parametrize("estimator", FROM_R)
def test_the_default_grid_leaves_room_for_two_folds(client, name, estimator):
    data = simulate(21, 70)
    path = client.path(estimator, data, "y ~ x", folds=2)
    assert list(path.tables["path"]["value"]) == list(range(1, 10))
    assert client.fit(name, estimator, data, "y ~ x", folds=2).stats["components"] == path.stats["best"]
    with refused("TOO_MANY_COMPONENTS", "10 rows", "at most 9"):
        client.path(estimator, data, "y ~ x", grid=[10], folds=2)


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_pls_works_in_extreme_units(client, name, unit):
    data = simulate(30, 70)
    extreme = {"x": data["x"] * unit, "y": data["y"] * unit}
    slopes = [estimates(client.fit(name, "pls", one, "y ~ x", params={"components": 3}))[1:] for one in (data, extreme)]
    assert_allclose(*slopes, atol=1e-12)


def test_pls_of_a_constant_response_is_that_constant(client, name):
    data = simulate(30, 70) | {"y": np.full(30, 0.1)}
    version = client.fit(name, "pls", data, "y ~ x")
    assert_allclose(client.predict(version.ref, data)["mean"], 0.1, 1e-14)


def test_pca_in_a_formula_is_learned_again_in_each_fold(client):
    data = simulate(30, 70)
    stepped = client.path("ols", data, "y ~ pca(x, 3, scale=true)", folds="fold", weights="w")
    whole = client.path("pcr", data, "y ~ x", params={"scale": True}, grid=[3], folds="fold", weights="w")
    assert_allclose(stepped.stats["cv_loss"], whole.stats["cv_loss"], 1e-9)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sparsity", [{"nonzero": [4, 3]}, {"penalty": 300}])
def test_sparse_loadings_meet_the_optimality_conditions(client, name, shape, sparsity):
    data = simulate(*shape)
    version = client.fit(name, "sparse_pca", data, "~ x", params={"components": 2, "tolerance": 1e-11} | sparsity)
    table, loadings = version.tables["components"], columns_of(version.tables["loadings"], "loading", 2)
    assert version.stats["change"] <= 1e-11
    assert version.notes == []
    assert list(table["nonzero"]) == sparsity.get("nonzero", list(np.count_nonzero(loadings, axis=0)))

    z = data["x"] - data["x"].mean(axis=0)
    gram, coefficients = z.T @ z, loadings
    # Only the loadings' directions are reported. Their lengths follow from the conditions along them.
    for _ in range(2000):
        left, _, right = np.linalg.svd(gram @ coefficients, full_matrices=False)
        pulls = gram @ left @ right
        gains = np.vecdot(loadings.T, pulls.T) - table["penalty"] / 2 * np.abs(loadings).sum(axis=0)
        coefficients = loadings * gains / (np.diag(loadings.T @ gram @ loadings) + 1e-6)
    gradients = 2 * (pulls - gram @ coefficients - 1e-6 * coefficients) / table["penalty"]
    assert_allclose(gradients[loadings != 0], np.sign(loadings[loadings != 0]), 1e-6)
    nearest = np.abs(gradients * (loadings == 0)).max(axis=0)
    assert np.all(nearest < 1 + 1e-6)
    if "nonzero" in sparsity:
        assert_allclose(nearest, 1, 1e-6)  # one more column is about to enter

    answers, scores = client.predict(version.ref, data), z @ loadings
    covariance = np.cov(scores.T)
    assert_allclose(table["variance"], np.diag(np.linalg.cholesky(covariance)) ** 2, 1e-9)
    assert_allclose(answers["t_squared"], np.vecdot(scores, np.linalg.solve(covariance, scores.T).T), 1e-9)
    assert_allclose(answers["q_residual"], np.linalg.lstsq(loadings, z.T)[1], 1e-9)


@pytest.mark.parametrize("sparsity", [{"nonzero": 4}, {"penalty": 20}])
def test_sparse_pca_misses_no_column_among_many(client, name, sparsity):
    x = np.random.default_rng(0).normal(size=(15, 900))
    version = client.fit(name, "sparse_pca", {"x": x}, "~ x", params={"tolerance": 1e-11} | sparsity)
    z, loading = x - x.mean(axis=0), version.tables["loadings"]["loading[1]"]
    target = z.T @ (z @ loading)
    pulls, falls = z.T @ (z @ target) / np.linalg.norm(target), target + 1e-6 * loading
    half = version.tables["components"]["penalty"][0] / 2
    length = (pulls @ loading - half * np.abs(loading).sum()) / (falls @ loading)
    assert_allclose(np.abs(pulls - length * falls).max(), half, 1e-7)


def test_sparse_pca_without_a_penalty_is_pca(client, name):
    data = simulate(100, 8)
    plain = client.fit(name, "pca", data, "~ x", params={"components": 3})
    sparse = client.fit(name, "sparse_pca", data, "~ x", params={"components": 3, "penalty": 0})
    assert_allclose(*(columns_of(one.tables["loadings"], "loading", 3) for one in (sparse, plain)), atol=1e-7)


def test_columns_that_never_settle_are_fixed_with_a_note(client, name):
    version = client.fit(name, "sparse_pca", simulate(100, 10, seed=9), "~ x", params={"components": 2, "nonzero": 6})
    assert "had not settled" in version.notes[0]
    assert list(version.tables["components"]["nonzero"]) == [6, 6]
    assert version.stats["change"] <= 1e-7


@pytest.mark.parametrize(
    ("estimator", "formula", "params", "reason", "word"),
    [
        ("pca", "~ x", {"components": 9}, "TOO_MANY_COMPONENTS", "at most 8"),
        ("pca", "~ same", {}, "CONSTANT_COLUMNS", "constant"),
        ("pls", "y ~ 1", {}, "NO_PREDICTORS", "column"),
        ("ols", "y ~ pca(x, 9)", {}, "TOO_MANY_COMPONENTS", "pca(x, 9)"),
        ("sparse_pca", "~ x", {"penalty": 1e9}, "EMPTY_COMPONENT", "`penalty`"),
        ("sparse_pca", "~ x", {"nonzero": 9}, "INVALID_PARAMETER", "only 8 columns"),
        ("sparse_pca", "~ x", {"nonzero": 2, "penalty": 1}, "INVALID_PARAMETER", "not both"),
        ("sparse_pca", "~ x", {"nonzero": [2, 2]}, "INVALID_PARAMETER", "2 values"),
    ],
)
def test_refusals_name_the_fault(client, name, estimator, formula, params, reason, word):
    with refused(reason, word):
        client.fit(name, estimator, simulate(40, 8) | {"same": np.full(40, 0.1)}, formula, params=params)
