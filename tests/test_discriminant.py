"""The discriminants, against R and against their definitions computed directly."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from betahat.design.frame import Frame
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import FitSpec
from betahat.modeling.path import path
from betahat.modeling.problem import Workspace
from conforming import CATALOGUE, checks
from support import refused

# From tests/reference/discriminant.R.
FROM_R = {
    "lda": [
        [0.0500980008404, 0.29895975226, 0.650942246899],
        [0.789005687365, 0.0903013742845, 0.12069293835],
        [0.497023355913, 0.123469372992, 0.379507271095],
    ],
    "scores": [[3.64098367945, -1.11708876571], [-1.57187773184, 0.820053007325], [0.114143912859, 1.88312073457]],
    "qda": [
        [0.000150274826865, 0.157161219831, 0.842688505342],
        [0.84052687057, 0.0623819842733, 0.0970911451566],
        [0.382944278305, 0.0967541261369, 0.520301595558],
    ],
    "fda": [
        [0.046690663349, 0.137484989416, 0.815824347235],
        [0.570173395901, 0.186638026888, 0.243188577211],
        [0.511975115012, 0.141036833347, 0.346988051641],
    ],
}
TALL, WIDE = (150, 6), (24, 40)
MODELS = [
    ("lda", {}, TALL),
    ("lda", {"shrinkage": 0.3}, TALL),
    ("lda", {"shrinkage": 0.3}, WIDE),
    ("qda", {}, TALL),
    ("qda", {"pooling": 0.4, "shrinkage": 0.2}, TALL),
    ("qda", {"shrinkage": 0.6}, WIDE),
    ("qda", {"pooling": 0.4, "shrinkage": 0.6}, WIDE),
    ("fda", {}, TALL),
    ("fda", {"penalty": 30}, TALL),
    ("fda", {"penalty": 30}, WIDE),
    ("shrunken_centroids", {"threshold": 0.4}, TALL),
    ("shrunken_centroids", {"threshold": 0.4}, WIDE),
]
PLAIN = [("lda", {}), ("qda", {}), ("fda", {}), ("shrunken_centroids", {"threshold": 0.4})]
each_model = pytest.mark.parametrize(("estimator", "params", "shape"), MODELS, ids=str)
each_estimator = pytest.mark.parametrize(("estimator", "params"), PLAIN, ids=str)


def simulate(rows, columns, classes=3, seed=0):
    """Multiples of 2⁻²⁰, so that a shift of 2³⁰ is exact."""
    random = np.random.default_rng(seed)
    codes = np.arange(rows) % (classes + 1) % classes
    x = random.normal(size=(rows, columns)) * (1 + codes[:, None] % 3 / 4) + 0.5 * random.normal(size=(rows, 1))
    x = (x + 0.4 * random.normal(size=(classes, columns))[codes]) * random.uniform(0.5, 2, columns)
    labels = np.array([f"c{code:02}" for code in codes])
    return {
        "x": np.round(x * 2**20) / 2**20,
        "y": labels,
        "w": random.uniform(0.2, 3, rows),
        "fold": np.arange(rows) % 3,
    }


def between(x):
    """New rows, among which the classes are hard to tell apart."""
    return (x[:8] + x[1:9] + x[2:10] + x[3:11]) / 4


def stacked(table, name):
    return np.column_stack([table[column] for column in table if column.startswith(f"{name}[")])


@pytest.fixture
def answer(client, name):
    def answer(estimator, params, data, new, weights=None):
        version = client.fit(name, estimator, data, "y ~ x", params=params, weights=weights)
        return stacked(client.predict(version.ref, {"x": new}), "probability")

    return answer


def by_definition(estimator, params, data, new, weights=None):
    x, members = data["x"], data["y"] == np.unique(data["y"])[:, None]
    w = members * (np.ones(len(x)) if weights is None else weights / weights.mean())
    totals = w.sum(axis=1)
    if estimator == "fda":
        scores, centroids, _ = optimal_scoring(x, w, params.get("penalty", 0), new)
        return special.softmax(np.log(totals) - np.square(scores[:, None] - centroids).sum(axis=2) / 2, axis=1)
    means, freedom = w @ x / totals[:, None], totals - np.square(w).sum(axis=1) / totals
    sums = [(x - mean).T * one @ (x - mean) for mean, one in zip(means, w, strict=True)]
    pooled = sum(sums) / freedom.sum()
    if estimator == "shrunken_centroids":
        spread = np.sqrt(np.diag(pooled)) + np.median(np.sqrt(np.diag(pooled)))
        errors = np.sqrt(1 / totals - 1 / len(x))[:, None] * spread
        gaps = (means - x.mean(axis=0)) / errors
        means = x.mean(axis=0) + errors * np.sign(gaps) * np.maximum(np.abs(gaps) - params["threshold"], 0)
        pooled = np.diag(spread**2)
    pooling, shrinkage = params.get("pooling", estimator != "qda"), params.get("shrinkage", 0)
    densities = []
    for mean, own, divisor in zip(means, sums, freedom, strict=True):
        mixed = pooled if pooling == 1 else (1 - pooling) * own / divisor + pooling * pooled
        covariance = (1 - shrinkage) * mixed + shrinkage * np.diag(np.diag(mixed))
        densities.append(stats.multivariate_normal(mean, covariance).logpdf(new))
    return special.softmax(np.log(totals) + np.transpose(densities), axis=1)


def optimal_scoring(x, w, penalty, new):
    """Ridge regression of the classes' scores: the new rows' variates, the classes', and the hat matrix's trace."""
    weights, shares = w.sum(axis=0), w.sum(axis=1) / len(x)
    centre = weights @ x / len(x)
    centred, indicators = x - centre, (w > 0).T / np.sqrt(shares)
    solver = np.linalg.solve(centred.T * weights @ centred + penalty * np.eye(len(centre)), centred.T * weights)
    values, vectors = np.linalg.eigh(indicators.T * weights @ centred @ solver @ indicators / len(x))
    values, vectors = values[:0:-1], vectors[:, :0:-1]
    scores = (new - centre) @ solver @ indicators @ vectors / np.sqrt(values * (1 - values))
    return scores, vectors / np.sqrt(shares)[:, None] * np.sqrt(values / (1 - values)), np.trace(solver @ centred)


def test_against_r(client, name, trial):
    new = {column: values[:3] for column, values in trial.items()}
    priors = {"priors": {"III": 0.3, "I": 0.5, "II": 0.2}}
    for estimator, terms, params in (
        ("qda", "age + dose + site + sbp", priors),
        ("fda", "s(age, k=5) + ns(dose, 3) + poly(sbp, 2)", {}),
        ("lda", "age + dose + site + sbp", priors),
    ):
        answers = client.predict(client.fit(name, estimator, trial, f"stage ~ {terms}", params=params).ref, new)
        assert_allclose(stacked(answers, "probability"), FROM_R[estimator], 1e-9)
    scores = stacked(answers, "score")
    assert_allclose(scores * np.sign(scores[0] * FROM_R["scores"][0]), FROM_R["scores"], 1e-9)


@each_model
def test_probabilities_follow_the_definition_even_far_from_zero(answer, estimator, params, shape):
    data = simulate(*shape)
    new = between(data["x"])
    expected = by_definition(estimator, params, data, new)
    assert_allclose(answer(estimator, params, data, new), expected, 1e-9)
    assert_allclose(answer(estimator, params, data | {"x": data["x"] + 2**30}, new + 2**30), expected, 1e-8)


@pytest.mark.parametrize(("estimator", "params", "shape"), MODELS[:-2], ids=str)
def test_weights_and_units(answer, estimator, params, shape):
    data = simulate(*shape, seed=1)
    new = between(data["x"])
    expected = by_definition(estimator, params, data, new, data["w"])
    assert_allclose(answer(estimator, params, data | {"w": data["w"] * 1e80}, new, "w"), expected, 1e-9)
    if "penalty" not in params:
        units = np.geomspace(1e-80, 1e80, shape[1])
        assert_allclose(answer(estimator, params, data | {"x": data["x"] * units}, new * units, "w"), expected, 1e-9)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_a_penalty_on_columns_of_very_different_sizes(answer, shape):
    data = simulate(*shape)
    data["x"] *= np.resize([1, 1, 1e12, 1, 1e-9, 1e6] + [1] * 40, shape[1])
    new = between(data["x"])
    expected = by_definition("fda", {"penalty": 30}, data, new)
    assert_allclose(answer("fda", {"penalty": 30}, data, new), expected, 1e-8)


@each_estimator
def test_many_rows_and_classes(answer, estimator, params):
    data = simulate(3000, 40, classes=35)
    data["x"][-40:] += 50  # where the classes' first anchors are
    new = between(data["x"])
    expected = by_definition(estimator, params, data, new)
    assert_allclose(answer(estimator, params, data, new), expected, 1e-7, 1e-200)


@pytest.mark.parametrize("weights", [None, "w"])
def test_classes_of_very_different_sizes_and_conditions_from_one_pass(answer, weights):
    data = simulate(9000, 8)
    data["y"][data["y"] == "c02"], data["y"][:5], data["y"][-30:] = "c01", "c02", "c03"
    data["x"][-30:, 1] = data["x"][-30:, 0] + np.round(data["x"][-30:, 1] * 2**6) / 2**20
    new, params = np.vstack([between(data["x"]), data["x"][:2], data["x"][-2:]]), {"shrinkage": 1e-4}
    expected = by_definition("qda", params, data, new, data.get(weights))
    assert_allclose(
        answer("qda", params, data | {"x": data["x"] + 2**30}, new + 2**30, weights), expected, 1e-6, 1e-200
    )


def test_merged_folds_know_nothing_of_the_one_left_out(client):
    data = simulate(900, 5)
    data["fold"][(data["y"] == "c02") & (data["fold"] == 2)] = 0
    data["x"][0, 0] = 1e12
    grid, mistakes = [2, 0.5, 0], 0
    for held in data["fold"] == np.arange(3)[:, None]:
        test, rest = ({column: values[rows] for column, values in data.items()} for rows in (held, ~held))
        report = client.path("shrunken_centroids", rest, "y ~ x", grid=grid, test=test)
        mistakes += held.sum() * report.tables["path"]["test_loss"]
    report = client.path("shrunken_centroids", data, "y ~ x", grid=grid, folds="fold")
    assert_allclose(900 * report.tables["path"]["cv_loss"], mistakes)


def test_one_row_with_nearly_all_the_weight(answer):
    data = simulate(3000, 3)
    data["w"][7:10] = 1e8
    new = between(data["x"])
    assert_allclose(answer("lda", {}, data, new, "w"), by_definition("lda", {}, data, new, data["w"]), 1e-6)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_fishers_scores_and_the_report(client, name, shape):
    data, priors = simulate(*shape), np.array([0.2, 0.5, 0.3])
    params = {"shrinkage": 0.3, "priors": dict(zip(["c00", "c01", "c02"], priors.tolist(), strict=True))}
    version = client.fit(name, "lda", data, "y ~ x", params=params)
    codes, tables = np.unique(data["y"], return_inverse=True)[1], version.tables
    means, scalings = stacked(tables["means"], "mean").T, stacked(tables["scalings"], "scaling")
    assert_allclose(means, [data["x"][codes == code].mean(axis=0) for code in range(3)], atol=1e-14)
    pooled = np.cov((data["x"] - means[codes]).T, ddof=3)
    covariance = 0.7 * pooled + 0.3 * np.diag(np.diag(pooled))
    assert_allclose(scalings.T @ covariance @ scalings, np.eye(2), atol=1e-12)
    centroids = stacked(client.predict(version.ref, {"x": means}), "score")
    assert_allclose(centroids, (means - priors @ means) @ scalings, atol=1e-12)
    assert_allclose(centroids, stacked(tables["classes"], "score"), atol=1e-12)
    assert_allclose(centroids.T * priors @ centroids, np.diag(tables["discriminants"]["ratio"]), atol=1e-11)
    assert np.all(centroids[0] < 0)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_fdas_scores_ignore_the_priors(client, name, shape):
    data = simulate(*shape)
    params = {"penalty": 30, "priors": {"c00": 0.1, "c01": 0.9, "c02": 0}}
    version = client.fit(name, "fda", data, "y ~ x", params=params)
    answers = client.predict(version.ref, data)
    scores, _, df = optimal_scoring(data["x"], 1.0 * (data["y"] == np.unique(data["y"])[:, None]), 30, data["x"])
    assert_allclose(np.abs(stacked(answers, "score")), np.abs(scores), atol=1e-10)
    assert version.stats["df"] == pytest.approx(df)
    assert not answers["probability[c02]"].any()


def test_shrunken_centroids_report_the_columns_that_they_use(client, name):
    data = simulate(*WIDE)
    data["x"][:, [30, 4]] += np.outer(data["y"] == "c01", [30, 15])
    version = client.fit(name, "shrunken_centroids", data, "y ~ x", params={"threshold": 4})
    assert (version.stats["n_features"], list(version.tables["features"]["term"])) == (2, ["x[31]", "x[5]"])
    empty = client.fit(name, "shrunken_centroids", data, "y ~ x", params={"threshold": 1000})
    assert_allclose(client.predict(empty.ref, data)["probability[c00]"], 0.5)


@pytest.mark.parametrize("shape", [TALL, WIDE, (600, 6)])
@pytest.mark.parametrize(
    ("estimator", "params", "over", "grid"),
    [
        ("lda", {}, "shrinkage", [0.1, 1, 0.5]),
        ("qda", {"shrinkage": 0.5}, "pooling", [0.3, 1, 0]),
        ("qda", {"pooling": 0.5}, "shrinkage", [0.3, 1]),
        ("fda", {}, "penalty", [300, 30]),
        ("shrunken_centroids", {}, "threshold", [1, 9, 0]),
    ],
    ids=str,
)
def test_a_path_is_the_model_refitted_in_each_fold(client, estimator, params, over, grid, shape):
    data = simulate(*shape, seed=2)
    codes = np.unique(data["y"], return_inverse=True)[1]

    def deviance(value, fold):
        held = data["fold"] == fold
        rest = {column: values[~held] for column, values in data.items()}
        probabilities = by_definition(estimator, params | {over: value}, rest, data["x"][held])
        return -2 * np.log(probabilities[np.arange(held.sum()), codes[held]]).mean()

    report = client.path(estimator, data, "y ~ x", params=params, over=over, grid=grid, folds="fold", loss="deviance")
    expected = [np.mean([deviance(value, fold) for fold in range(3)]) for value in grid]
    assert_allclose(report.tables["path"]["cv_loss"], expected, 1e-9)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize(
    ("estimator", "params"),
    [("lda", {}), ("fda", {}), ("qda", {"shrinkage": 0.5}), ("shrunken_centroids", {})],
    ids=str,
)
def test_auto_chooses_from_a_grid_that_starts_simplest(client, name, estimator, params, shape):
    tuned = next(iter(CATALOGUE.estimator(estimator).tunable))
    version = client.fit(name, estimator, simulate(*shape), "y ~ x", params=params | {tuned: "auto"}, folds=3)
    table = version.tables["path"]
    assert np.all(np.diff(table["value"]) < 0)
    assert version.stats[tuned] == table["value"][np.argmin(table["cv_loss"])]


def test_a_singular_value_in_a_grid_has_no_loss(client):
    for estimator, data, over in (("lda", simulate(*WIDE), "shrinkage"), ("qda", simulate(24, 8), "pooling")):
        report = client.path(estimator, data, "y ~ x", grid=[0.5, 0], folds="fold")
        assert list(np.isnan(report.tables["path"]["cv_loss"])) == [False, True]
        assert f"no model where `{over}` is 0" in report.notes[-1]
        with refused("SINGULAR", f"`{over}`"):
            client.path(estimator, data, "y ~ x", grid=[0])


@each_estimator
def test_a_row_far_from_every_class(answer, estimator, params):
    data = simulate(*TALL)
    units = np.full(6, 1e-90)
    directions = np.random.default_rng(0).normal(size=(20, 6))
    near = answer(estimator, params, data, 1e6 * directions)
    assert np.all(near.max(axis=1) == 1)
    assert_allclose(answer(estimator, params, data | {"x": data["x"] * units}, 1e99 * directions), near, atol=1e-12)
    if estimator == "qda":
        assert_allclose(
            answer("qda", {"pooling": 1}, data, 1e30 * directions), answer("lda", {}, data, 1e30 * directions)
        )


def test_a_distant_class_does_not_blur_the_others(answer):
    data = simulate(*TALL)
    new = between(data["x"])
    near = by_definition("lda", {}, data, new)[:, :2]
    data["x"][data["y"] == "c02", 0] += 2**24
    assert_allclose(answer("lda", {}, data, new)[:, :2], near / near.sum(axis=1, keepdims=True), 1e-6)


@pytest.mark.parametrize(("estimator", "params", "shape"), MODELS[:-2], ids=str)
def test_a_constant_column_is_left_out(client, name, estimator, params, shape):
    data = simulate(*shape) | {"level": np.resize([0.3, 0.1 + 0.2], shape[0])}
    new = between(data["x"])
    version = client.fit(name, estimator, data, "y ~ level + x", params=params)
    assert version.notes == ["Constant, and so left out: `level`."]
    answers = client.predict(version.ref, {"x": new, "level": np.arange(8.0)})
    assert_allclose(stacked(answers, "probability"), by_definition(estimator, params, data, new), 1e-9)


def test_collinear_columns(client, name):
    data = simulate(*TALL)
    data["total"] = 0.1 * data["x"][:, 0] + data["x"][:, 2] + 1e6
    for estimator in ("lda", "fda"):
        version = client.fit(name, estimator, data, "y ~ x + total")
        assert version.notes[0].endswith(": `x[1]`, `x[3]`, `total`.")
        expected = by_definition(estimator, {}, data, data["x"])
        assert_allclose(stacked(client.predict(version.ref, data), "probability"), expected, 1e-7)
    with refused("SINGULAR", "`c00`", "`c02`", "`x[1]`, `x[3]`, `total` are collinear", "`shrinkage`"):
        client.fit(name, "qda", data, "y ~ x + total")
    data["total"] += data["y"] == "c01"
    with refused("SINGULAR", "`x[1]`, `x[3]`, `total` differs", "`shrinkage`"):
        client.fit(name, "lda", data, "y ~ x + total")


def test_repeated_rows_among_many_columns(answer):
    data = {column: np.concatenate([values, values[:5]]) for column, values in simulate(*WIDE).items()}
    new, params = between(data["x"]), {"shrinkage": 0.2}
    assert_allclose(answer("lda", params, data, new), by_definition("lda", params, data, new), 1e-9)


def test_a_column_that_is_constant_within_classes(client, name, answer):
    data = simulate(*TALL)
    data["x"][:, 1] = np.where(data["y"] == "c01", 0.1, 0.7)
    for estimator, params in (("lda", {"shrinkage": 0.5}), ("qda", {"pooling": 1}), ("fda", {})):
        with refused("SINGULAR", "constant within each: `x[2]`"):
            client.fit(name, estimator, data, "y ~ x", params=params)
    new = between(data["x"])
    for estimator, params in (("fda", {"penalty": 30}), PLAIN[-1]):
        assert_allclose(answer(estimator, params, data, new), by_definition(estimator, params, data, new), 1e-9)
    data["x"][data["y"] != "c01", 1] = data["w"][data["y"] != "c01"]
    with refused("SINGULAR", "`c01`", "never varies in `x[2]`", "`pooling`"):
        client.fit(name, "qda", data, "y ~ x", params={"shrinkage": 0.5})


def test_a_class_of_one_row(answer):
    data = simulate(*TALL)
    data["y"][5] = "one"
    new = between(data["x"])
    for estimator, params in (PLAIN[0], ("qda", {"pooling": 1}), *PLAIN[2:]):
        assert_allclose(answer(estimator, params, data, new), by_definition(estimator, params, data, new), 1e-9)
    with refused("SINGULAR", "`one`", "one row"):
        answer("qda", {"pooling": 0.5}, data, new)


def test_classes_with_the_same_means_get_the_priors(client, name):
    version = client.fit(name, "lda", {"x": [1, 3, 0, 2, 4], "y": list("aabbb")}, "y ~ x")
    assert version.stats["discriminants"] == 0
    assert_allclose(client.predict(version.ref, {"x": [0, 9]})["probability[a]"], 0.4)


@each_estimator
def test_what_cannot_be_fitted_is_refused(client, name, estimator, params):
    data = {"x": [1, 2, 4, 7], "same": [5, 5, 5, 5], "y": list("aabb"), "each": list("abcd")}
    for formula, reason in (("y ~ 1", "NO_PREDICTORS"), ("y ~ same", "CONSTANT_COLUMNS")):
        with refused(reason):
            client.fit(name, estimator, data, formula, params=params)
    with refused("TOO_FEW_ROWS"):
        client.fit(name, estimator, data, "each ~ x", params=params)
    for priors, words in (({"a": 1}, "leaves out `b`"), ({"a": 0.5, "B": 0.5}, "`B`"), ({"a": 0.5, "b": 0.6}, "1.1")):
        with refused("INVALID_PARAMETER", words):
            client.fit(name, estimator, data, "y ~ x", params=params | {"priors": priors})


def test_smooths_by_a_level_and_with_few_values(client, name, trial):
    def probabilities(terms):
        version = client.fit(name, "fda", trial, f"stage ~ {terms}")
        return stacked(client.predict(version.ref, trial), "probability"), version.notes

    smooth, notes = probabilities("sex + s(w, by=sex)")
    assert "`w` has only 4 distinct values" in notes[0]
    assert_allclose(smooth, probabilities("sex * factor(w)")[0], 1e-9)
    assert_allclose(probabilities("te(w, grade)")[0], probabilities("factor(w) * factor(grade)")[0], 1e-9)
    assert_allclose(probabilities("s(w, by=age)")[0], probabilities("age + age:poly(w, 3)")[0], 1e-9)


@each_estimator
def test_a_version_keeps_no_training_value(estimator, params):
    x, codes = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60, dtype=np.int32) % 2
    frame = Frame.of({"x": x, "y": (list("ab"), codes)})
    state = fit(FitSpec(estimator, "y ~ x", params, None), frame, Workspace(CATALOGUE)).fitted.state
    assert [name for name, values in state.items() if isinstance(values, np.ndarray) and np.isin(values, x).any()] == []


def test_a_wide_path_holds_no_copies_of_the_data():
    random, codes = np.random.default_rng(0), np.arange(60, dtype=np.int32) % 3
    frame = Frame.of({"x": random.normal(size=(60, 20_000)), "y": (list("abc"), codes)})
    frame = frame._replace(numbers=np.asfortranarray(frame.numbers))  # as in a worker
    tracemalloc.start()
    path(FitSpec("lda", "y ~ x", {}, None, folds=10), {"shrinkage": [1, 0.5]}, None, [frame], Workspace(CATALOGUE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * frame.numbers.nbytes


@pytest.mark.parametrize(
    "check",
    checks(
        "fda",
        {"penalty": 2},
        terms="s(age, by=site) + te(dose, marker, k=3) + site",
        exempt=dict.fromkeys(
            ["column_units", "reference_level", "weights_against_repeated_rows"],
            "the penalty is not rescaled with them",
        ),
    ),
    ids=str,
)
def test_smooths_conform(check):
    check()
