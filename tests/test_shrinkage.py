import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from support import refused

FAMILIES = ["gaussian", "binomial", "poisson", "multinomial"]
BINOMIAL = {"family": "binomial"}


def estimates(version):
    return version.tables["coefficients"]["estimate"]


def simulate(rows, columns, family="gaussian"):
    """Neighbouring columns are correlated, as in a spectrum."""
    random = np.random.default_rng(rows + columns)
    x = random.normal(size=(rows, columns))
    x = (x + 0.9 * np.roll(x, 1, axis=1)) * random.uniform(0.5, 2, columns)
    eta = (x[:, 0] - x[:, 2]) / 2
    y = {
        "gaussian": eta + random.normal(size=rows),
        "binomial": (random.random(rows) < special.expit(eta)) * 1.0,
        "poisson": random.poisson(np.exp(eta / 2)) * 1.0,
        "multinomial": np.array(["a", "b", "c"])[
            np.argmax(np.outer(eta, [-1, 0, 1]) + random.gumbel(size=(rows, 3)), 1)
        ],
    }[family]
    return {"x": x, "y": y, "w": random.uniform(0.5, 2, rows), "fold": np.arange(rows) % 4}


def worst_violation(data, b, family, penalty, l1_ratio, standardize=True, unpenalized=0):
    """Of the optimality conditions. `b` has a row for the intercept and each column, and a column for each class."""
    x, y, shares = data["x"], data["y"], data["w"] / data["w"].sum()
    eta = b[0] + x @ b[1:]
    if family == "multinomial":
        residuals = (y[:, None] == np.unique(y)) - special.softmax(eta, axis=1)
    else:
        residuals = y[:, None] - {"gaussian": np.asarray, "binomial": special.expit, "poisson": np.exp}[family](eta)
    centred = x - shares @ x
    units = np.sqrt(shares @ centred**2)[:, None] if standardize else np.ones((x.shape[1], 1))
    units[:unpenalized] = 0
    slope = (centred.T * shares) @ residuals - penalty * (1 - l1_ratio) * units**2 * b[1:]
    bound = penalty * l1_ratio * units
    violations = np.where(b[1:] == 0, np.abs(slope) - bound, np.abs(slope - bound * np.sign(b[1:])))
    return max(violations.max(), np.abs(shares @ residuals).max())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [(120, 8), (40, 1200)], ids=["tall", "wide"])
@pytest.mark.parametrize(("l1_ratio", "standardize"), [(1, True), (0.5, False), (0.005, True), (0, True), (0, False)])
def test_a_fit_meets_the_optimality_conditions(client, name, family, shape, l1_ratio, standardize):
    data = simulate(*shape, family)
    params = {"family": family, "penalty": 0.03, "l1_ratio": l1_ratio, "standardize": standardize}
    version = client.fit(name, "elastic_net", data, "y ~ x", params=params | {"unpenalized": ["x[1]"]}, weights="w")
    b = estimates(version).reshape(-1, 1 + shape[1]).T
    assert worst_violation(data, b, unpenalized=1, **params) < 1e-8
    assert version.stats["gap"] <= 1e-10
    if l1_ratio:
        assert version.stats["df"] == np.count_nonzero(b[1:].any(axis=1))


@pytest.mark.parametrize("family", FAMILIES[:3])
@pytest.mark.parametrize("shape", [(300, 30), (50, 3000)], ids=["tall", "wide"])
def test_the_default_path_starts_empty_and_is_optimal_throughout(client, family, shape):
    data = simulate(*shape, family)
    report = client.path("lasso", data, "y ~ x", params={"family": family}, weights="w")
    path, table = report.tables["path"], report.tables["coefficients"]
    assert path["df"][0] == 0 < path["df"][1]
    b = np.zeros((100, 1 + shape[1], 1))
    places = [0 if term == "(Intercept)" else int(term[2:-1]) for term in table["term"]]
    b[table["step"].astype(int) - 1, places, 0] = table["estimate"]
    assert max(worst_violation(data, one, family, value, 1) for one, value in zip(b, path["value"], strict=True)) < 1e-6
    assert path["gap"].max() <= 1e-7


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        (
            "ill ~ age + dose + site",
            {"params": BINOMIAL | {"penalty": 0.03, "l1_ratio": 1}, "weights": "w"},
            [-0.4104439, -0.001083334, 0.08225549, -0.39995, 0.3202496],
        ),
        (
            "visits ~ age + dose + site + offset(log(days))",
            {"params": {"family": "poisson", "penalty": 0.2}},
            [-3.708775, 0.02152888, 0.06415203, 0, 0.004897471],
        ),
        (
            "stage ~ age + dose + site",
            {"params": {"family": "multinomial", "penalty": 0.02}},
            [
                [2.265092, -0.04460193, -0.1055978, 0, -0.6607187],
                [-0.9044944, 0, 0.004382494, -0.02395637, 0],
                [-1.360598, 0.00747775, 0, 0.02441277, 0.7070804],
            ],
        ),
    ],
    ids=["binomial", "poisson", "multinomial"],
)
def test_coefficients_are_glmnets(client, name, trial, formula, options, expected):
    """The numbers are glmnet 5.0's, at thresh = 1e-20."""
    assert_allclose(estimates(client.fit(name, "elastic_net", trial, formula, **options)), np.ravel(expected), 1e-5)


@pytest.mark.parametrize("shape", [(60, 5), (20, 50)], ids=["tall", "wide"])
def test_ridge_has_its_closed_form(client, name, shape):
    data, rows = simulate(*shape), shape[0]
    z, y = (data["x"] - data["x"].mean(axis=0)) / data["x"].std(axis=0), data["y"] - data["y"].mean()
    solver = np.linalg.solve(z.T @ z + 2.4 * np.eye(shape[1]), z.T)
    df, rss = np.trace(z @ solver), np.sum((y - z @ solver @ y) ** 2)
    version = client.fit(name, "ridge", data, "y ~ x", params={"penalty": 2.4 / rows})
    assert_allclose(estimates(version)[1:], solver @ y / data["x"].std(axis=0), rtol=1e-9)
    assert_allclose([version.stats["df"], version.stats["gcv"]], [df, rows * rss / (rows - 1 - df) ** 2], rtol=1e-9)


@pytest.mark.parametrize("shape", [(60, 5), (20, 50)], ids=["tall", "wide"])
def test_logistic_ridge_counts_df_at_its_final_weights(client, name, shape):
    data = simulate(*shape, "binomial")
    version = client.fit(name, "ridge", data, "y ~ x", params=BINOMIAL | {"penalty": 0.1})
    p = client.predict(version.ref, data)["mean"]
    z = np.column_stack([np.ones(len(p)), data["x"] / data["x"].std(axis=0)])
    information = (z.T * p * (1 - p)) @ z / len(p)
    hat = np.linalg.solve(information + np.diag([0] + [0.1] * shape[1]), information)
    assert_allclose(version.stats["df"], np.trace(hat) - 1, rtol=1e-8)


@pytest.mark.parametrize("estimator", ["ridge", "lasso"])
@pytest.mark.parametrize("family", FAMILIES)
def test_no_penalty_gives_the_glm(client, name, estimator, family):
    data = simulate(150, 4, family)
    ours = client.fit(name, estimator, data, "y ~ x", params={"family": family, "penalty": 0})
    glm = client.fit(name, "glm", data, "y ~ x", params={"family": family})
    column = "probability[b]" if family == "multinomial" else "mean"
    assert_allclose(client.predict(ours.ref, data)[column], client.predict(glm.ref, data)[column], atol=1e-7)


@pytest.mark.parametrize("estimator", ["ridge", "lasso"])
@pytest.mark.parametrize("family", FAMILIES[:2])
@pytest.mark.parametrize("shape", [(80, 6), (30, 500)], ids=["tall", "wide"])
def test_columns_far_from_zero_lose_nothing(client, name, estimator, family, shape):
    data, params = simulate(*shape, family), {"family": family, "penalty": 0.05}
    data["x"] = np.round(data["x"] * 1024) / 1024  # so that the shift is exact
    near = client.fit(name, estimator, data, "y ~ x", params=params)
    far = client.fit(name, estimator, data | {"x": data["x"] + 2.0**30}, "y ~ x", params=params)
    assert_allclose(estimates(far)[1:], estimates(near)[1:], atol=1e-8)


@pytest.mark.parametrize("estimator", ["ridge", "elastic_net"])
@pytest.mark.parametrize("oddity", [0, 1, 1e9], ids=["constant", "varies in one fold", "wild in one fold"])
def test_folds_from_cross_products_equal_refits(client, name, estimator, oddity):
    data, grid = simulate(80, 5), [0.01, 0.3]
    data["x"][:, 4] = 3.7 + (data["x"][:, 4] if oddity > 1 else 0)
    data["x"][0, 4] += oddity
    losses = np.empty((2, 80))
    for fold in range(4):
        held = data["fold"] == fold
        rest = {column: values[~held] for column, values in data.items()}
        for step, penalty in enumerate(grid):
            version = client.fit(name, estimator, rest, "y ~ x", params={"penalty": penalty}, weights="w")
            losses[step, held] = (client.predict(version.ref, data)["mean"] - data["y"])[held] ** 2
    path = client.path(estimator, data, "y ~ x", grid=grid, folds="fold", weights="w").tables["path"]
    assert_allclose(path["cv_loss"], np.average(losses, axis=1, weights=data["w"]), rtol=1e-7)


def test_a_repeated_column_shares_one_effect_and_a_constant_one_has_none(client, name):
    data = simulate(50, 3)
    alone = estimates(client.fit(name, "lasso", data, "y ~ x", params={"penalty": 0.01}))
    more = data | {"copy": data["x"][:, 0], "flat": np.full(50, 0.1)}
    version = client.fit(name, "lasso", more, "y ~ x + copy + flat", params={"penalty": 0.01})
    assert_allclose(estimates(version)[1] + estimates(version)[4], alone[1], rtol=1e-9)
    assert estimates(version)[5] == 0
    assert any("flat" in note for note in version.notes)


def test_a_term_without_penalty_keeps_all_its_levels(client, name, trial):
    version = client.fit(name, "lasso", trial, "sbp ~ age + site", params={"penalty": 1e6, "unpenalized": ["site"]})
    assert_allclose(np.delete(estimates(version), 1), estimates(client.fit(name, "ols", trial, "sbp ~ site")))
    assert_array_equal(estimates(version)[1], 0)


def test_a_fit_with_no_estimate_is_refused(client, name):
    split = {"a": [1, 2, 3, 4, 5, 6], "twice": [2, 4, 6, 8, 10, 12], "b": [3, 1, 4, 1, 5, 2], "y": [0, 0, 0, 1, 1, 1]}
    assert client.fit(name, "lasso", split, "y ~ a + b", params=BINOMIAL | {"penalty": 1e-6}).stats["gap"] <= 1e-10
    with refused("SEPARATION", "`a`", "`penalty`"):
        client.fit(name, "ridge", split, "y ~ a + b", params=BINOMIAL | {"penalty": 0})
    with refused("SEPARATION", "`a`", "`unpenalized`"):
        client.fit(name, "lasso", split, "y ~ a + b", params=BINOMIAL | {"penalty": 1, "unpenalized": ["a"]})
    with refused("COLLINEAR", "`a`", "`twice`"):
        client.fit(name, "lasso", split, "b ~ a + twice", params={"penalty": 0})
    with refused("TOO_MANY_COLUMNS", "10 rows", "`penalty`"):
        client.fit(name, "ridge", simulate(10, 20), "y ~ x", params={"penalty": 0})
    with refused("INVALID_PARAMETER", "`unpenalized`", "`age`"):
        client.fit(name, "lasso", split, "y ~ a", params={"penalty": 1, "unpenalized": ["age"]})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("l1_ratio", "shape"), [(1, (120, 8)), (1, (40, 300)), (0, (40, 300))])
def test_the_training_loss_is_that_of_predicting_the_training_rows(client, family, l1_ratio, shape):
    data, params = simulate(*shape, family), {"family": family, "l1_ratio": l1_ratio}
    path = client.path("elastic_net", data, "y ~ x", params=params, grid=[0.03, 0.3], weights="w", test=data)
    assert_allclose(path.tables["path"]["train_loss"], path.tables["path"]["test_loss"], 1e-9)
