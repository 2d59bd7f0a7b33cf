"""Support vector machines, against e1071 and LIBSVM, and against the conditions that define the optimum."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.svm import SVC, SVR

from betahat_plugins.svm import gram, tiles
from betahat_plugins.svm.dual import Bounds
from betahat_plugins.svm.kernel import Kernel
from betahat_plugins.svm.machine import Machine
from betahat_plugins.svm.params import SvmParams
from betahat_plugins.svm.partners import partners_of
from betahat_plugins.svm.probability import probabilities
from conforming import checks
from support import ROOT, refused

E1071 = json.loads((ROOT / "tests/reference/svm.json").read_text())


def simulate(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    level = x[:, 0] + np.sin(2 * x[:, -1]) + 0.5 * random.normal(size=rows)
    return {"x": x, "level": level, "event": 1.0 * (level > 0.3), "w": random.choice([0.5, 1, 3], rows)}


def by_definition(kernel, left, right):
    if kernel.radial:
        return np.exp(-kernel.gamma * cdist(left, right, "sqeuclidean"))
    return (kernel.gamma * left @ right.T + kernel.coef0) ** kernel.degree


@pytest.fixture
def fitted(client, name):
    """The version, and its predictions of its own rows."""

    def fitted(data, formula, weights=None, **params):
        version = client.fit(name, "svm", data, formula, params=params, weights=weights)
        return version, client.predict(version.ref, data)

    return fitted


@pytest.mark.parametrize("case", E1071, ids=lambda case: case["formula"])
def test_agrees_with_e1071(fitted, trial, case):
    version, found = fitted(trial, case["formula"], **case["params"])
    assert version.stats["n_support"] == case["n_support"]
    assert version.stats["gap"] <= 1e-8
    for column in case.keys() & {"mean", "decision"}:
        assert_allclose(found[column][:8], case[column], atol=1e-4, rtol=0)  # LIBSVM keeps its kernel in 32 bits
    if "label" in case:
        # A tied vote goes to our first class, but to whichever of them LIBSVM met first in the rows.
        scores = np.array([found[column] for column in found if column.startswith("score")])
        tied = np.ptp(scores, axis=0) == 0
        assert_array_equal(found["label"], np.where(tied, min(case["label"].split()), case["label"].split()))


@pytest.mark.parametrize(
    "check",
    [
        *checks(
            "svm",
            {"kernel": "linear", "probability": True},
            exempt=dict.fromkeys(["renamed_classes", "reference_level"], "names decide the folds of Platt's scaling"),
        ),
        *checks("svm", {"kernel": "polynomial"})[::3],
    ],
    ids=str,
)
def test_conformance(check):
    check()


@pytest.mark.parametrize(
    ("rows", "columns", "kernel", "response"),
    [(3300, 4, "rbf", "event"), (2100, 6, "rbf", "level"), (40, 300, "linear", "event"), (400, 5, "linear", "level")],
)
def test_each_solver_agrees_with_libsvm_under_weights(fitted, rows, columns, kernel, response):
    data = simulate(rows, columns)
    version, found = fitted(data, f"{response} ~ x", "w", kernel=kernel, scale=False, tolerance=1e-6)
    peer = (SVC if response == "event" else SVR)(kernel=kernel, gamma=1 / columns, tol=1e-6)
    peer.fit(data["x"], data[response], data["w"])
    if response == "event":
        assert_allclose(found["decision"], peer.decision_function(data["x"]), atol=1e-3)
    else:
        assert_allclose(found["mean"], peer.predict(data["x"]), atol=1e-3)
    assert version.stats["n_support"] == len(peer.support_)


@pytest.mark.parametrize(
    ("columns", "params"),
    [
        (3, {"cost": 30}),
        (3, {"cost": 1e-40}),  # below single precision's range
        (2, {"gamma": 2000}),  # by differences
        (3, {"kernel": "polynomial", "coef0": 1}),
        (300, {"cost": 10}),  # with a cache
    ],
    ids=str,
)
def test_a_large_fit_is_optimal_in_double_precision(columns, params):
    data = simulate(3100 if columns < 100 else 2100, columns)
    x, target, cost = data["x"], 2 * data["event"] - 1, params.get("cost", 1)
    kernel = Kernel.of(SvmParams(**params), x)
    machine = Machine(kernel, x, target, 1e-7)
    bounds = Bounds(cost * np.minimum(target, 0), cost * np.maximum(target, 0), 0.0)
    found = machine.solve(bounds, machine.empty)
    used = np.flatnonzero(found.coefficients)
    residual = target - by_definition(kernel, x, x[used]) @ found.coefficients[used]
    assert_allclose(found.residual, residual, atol=1e-9, rtol=0)
    assert bounds.gap_and_intercept(found.coefficients, residual)[0] <= 1.01e-7
    assert abs(found.coefficients.sum()) <= 1e-10 * cost


@pytest.mark.parametrize("unit", [1, 1e5])
def test_a_huge_linear_cost_gives_the_least_hinge_loss(fitted, unit):
    data = simulate(300, 4)
    signs = 2 * data["event"] - 1
    signed = signs[:, None] * np.column_stack([np.ones(300), data["x"]])
    bounds = [(None, None)] * 5 + [(0, None)] * 300
    least = linprog(
        np.append(np.zeros(5), np.ones(300)), -np.hstack([signed, np.eye(300)]), -np.ones(300), bounds=bounds
    )
    version, found = fitted(data | {"x": data["x"] * unit}, "event ~ x", kernel="linear", cost=1e8, scale=False)
    assert_allclose(np.maximum(1 - signs * found["decision"], 0).sum(), least.fun, 1e-8)
    assert_allclose(version.tables["coefficients"]["estimate"], least.x[:5] / [1, *[unit] * 4], 1e-6)


def test_a_nearly_singular_kernel_at_a_large_cost_reaches_the_linear_solvers_optimum(fitted):
    """(uv + 1)² is the linear kernel of √2 x and x², and a constant that the intercept absorbs."""
    data = simulate(200, 1)
    data["features"] = np.hstack([2**0.5 * data["x"], data["x"] ** 2])
    _, found = fitted(data, "level ~ x", kernel="polynomial", degree=2, coef0=1, cost=1e5, scale=False)
    _, expected = fitted(data, "level ~ features", kernel="linear", cost=1e5, scale=False)
    assert_allclose(found["mean"], expected["mean"], atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_columns_far_from_zero_lose_nothing(fitted, kernel):
    data = simulate(150, 3)
    data["x"] = np.round(data["x"] * 64) / 64
    _, near = fitted(data, "event ~ x", kernel=kernel, scale=False)
    _, far = fitted(data | {"x": data["x"] + 2.0**40}, "event ~ x", kernel=kernel, scale=False)
    assert_allclose(far["decision"], near["decision"], atol=1e-6)


def test_clusters_far_apart_lose_nothing(fitted):
    data = simulate(150, 2)
    x, side = np.round(data["x"] * 64) / 64, np.arange(150)[:, None] % 2
    near, far = (fitted(data | {"x": x + side * gap}, "event ~ x", scale=False)[1] for gap in (64, 2.0**26))
    assert_allclose(far["decision"], near["decision"], atol=1e-6)


def test_a_response_in_any_unit_gets_the_same_fit(fitted):
    data = simulate(100, 2)
    _, expected = fitted(data, "level ~ x", scale=False)
    _, found = fitted(data | {"level": data["level"] * 1e-12}, "level ~ x", scale=False, cost=1e-12, epsilon=1e-13)
    assert_allclose(found["mean"] * 1e12, expected["mean"], atol=1e-6)


def test_with_no_free_row_the_intercept_is_the_middle_of_its_range(fitted):
    # The slope is 0.3, so the margins of the rows at -0.1 and 3 allow any intercept from 0.1 to 0.94.
    data = {"x": [-0.1, 0.2, 3.0], "y": [0, 1, 1]}
    version, _ = fitted(data, "y ~ x", kernel="linear", scale=False)
    assert version.stats["n_support"] == 2
    assert_allclose(version.tables["coefficients"]["estimate"], [0.52, 0.3])


def test_constants_are_ignored_or_predicted(fitted):
    data = simulate(50, 2) | {"same": np.full(50, 7.0)}
    version, found = fitted(data, "level ~ x + same", gamma=0.5)
    assert "`same`" in version.notes[0]
    assert_allclose(found["mean"], fitted(data, "level ~ x")[1]["mean"], atol=1e-6)
    version, found = fitted(data, "same ~ x")
    assert version.stats["n_support"] == 0
    assert_array_equal(found["mean"], 7)


def test_the_decision_needs_an_event_and_is_positive_for_it(fitted, trial):
    assert "decision" not in fitted(trial, "sex ~ age + dose")[1]
    for event in ("f", "m"):
        version, found = fitted(trial, "sex ~ age + sbp", kernel="linear", event=event, class_weights={"m": 1.1})
        assert_array_equal(found["decision"] > 0, found["label"] == event)
        estimate = version.tables["coefficients"]["estimate"]
        assert_allclose(found["decision"], estimate[0] + np.column_stack([trial["age"], trial["sbp"]]) @ estimate[1:])


@pytest.mark.parametrize(("response", "params", "total"), [("sbp", {}, "mean"), ("ill", {"event": "no"}, "decision")])
def test_a_linear_machines_contributions_add_up(client, fitted, trial, response, params, total):
    version, _ = fitted(trial, f"{response} ~ age + dose + site", kernel="linear", **params)
    found = client.predict(version.ref, trial, contributions=True)
    assert_allclose(sum(found[name] for name in found if name.startswith(("contribution", "baseline"))), found[total])


def test_probabilities_are_calibrated_on_held_out_rows(client, name):
    """The second machine fits its own rows perfectly, so a sigmoid fitted to those would be certain."""
    random = np.random.default_rng(1)
    x = random.normal(size=(1200, 2))
    truth = special.expit(1.5 * x[:, 0])
    data = {"x": x[:600], "y": random.random(600) < truth[:600]}
    logistic = client.fit(name, "glm", data, "y ~ x", params={"family": "binomial"})
    expected = client.predict(logistic.ref, {"x": x[600:]})["mean"]
    for params, error in (({"kernel": "linear"}, 0.02), ({"gamma": 300, "cost": 100}, 0.25)):
        version = client.fit(name, "svm", data, "y ~ x", params=params | {"probability": True})
        found = client.predict(version.ref, {"x": x[600:]})
        assert np.abs(found["mean"] - expected).mean() < error
        assert_array_equal(found["label"] == "true", found["mean"] > 0.5)
    assert client.predict(version.ref, data)["mean"].max() < 0.85


def test_probabilities_are_calibrated_on_held_out_groups(client, name):
    """The outcome is noise, but a patient's other visits would give it away."""
    random, patient = np.random.default_rng(6), np.arange(300) % 60
    x = random.normal(size=(60, 8))[patient] + 0.02 * random.normal(size=(300, 8))
    data, params = {"x": x, "y": patient % 2, "patient": patient}, {"probability": True, "cost": 10}

    def confidence(**options):
        version = client.fit(name, "svm", data, "y ~ x", params=params, **options)
        return np.abs(client.predict(version.ref, {"x": random.normal(size=(200, 8))})["mean"] - 0.5).mean()

    assert confidence(groups="patient") < 0.08 < 0.25 < confidence()


def test_coupling_recovers_probabilities_that_the_pairs_agree_on():
    shares = np.random.default_rng(2).dirichlet(np.ones(5), 20)
    firsts, seconds = np.triu_indices(5, 1)
    assert_allclose(probabilities(np.log(shares[:, seconds] / shares[:, firsts]), 5), shares, 1e-9)


@pytest.mark.parametrize("params", [{}, {"kernel": "linear"}, {"probability": True}])
def test_a_warm_path_is_the_separate_fits(client, fitted, trial, params):
    costs, formula = [10, 0.1, 1000, 10, 1], "stage ~ age + dose + sbp"
    loss = "deviance" if "probability" in params else None
    table = client.path("svm", trial, formula, params=params, grid=costs, loss=loss).tables["path"]
    stages = np.array(trial["stage"])
    for step, cost in enumerate(costs):
        version, found = fitted(trial, formula, cost=cost, **params)
        assert table["n_support"][step] == version.stats["n_support"]
        if loss:
            losses = [-2 * np.log(found[f"probability[{stage}]"][row]) for row, stage in enumerate(stages)]
        else:
            losses = found["label"] != stages
        assert_allclose(table["train_loss"][step], np.mean(losses), 1e-6)


def test_cost_and_gamma_are_swept_together_and_cost_is_chosen(client, name, trial):
    grid = {"cost": [0.5, 5], "gamma": [0.1, 2]}
    table = client.path("svm", trial, "sbp ~ age + dose", grid=grid, folds=3).tables["path"]
    assert_array_equal(table["gamma"], [0.1, 0.1, 2, 2])
    alone = client.fit(name, "svm", trial, "sbp ~ age + dose", params={"cost": 5, "gamma": 2}, folds=3)
    assert_allclose(table["cv_loss"][3], alone.stats["cv_loss"], 1e-6)
    chosen = client.fit(name, "svm", trial, "sbp ~ age + dose", params={"cost": "auto"}, folds=3)
    assert chosen.stats["cost"] == client.path("svm", trial, "sbp ~ age + dose", folds=3).stats["best"]


def test_a_full_cache_gives_the_same_products(monkeypatch):
    monkeypatch.setattr(gram, "CACHE_BYTES", 8 * 100 * 40)
    random, kernel = np.random.default_rng(3), Kernel(True, 0.01, 1, 0.0, False)
    x = random.normal(size=(100, 300))
    matrix, cached = by_definition(kernel, x, x), gram.Gram(kernel, kernel.points(x))
    for _ in range(30):
        rows, coefficients = np.sort(random.choice(100, 25, replace=False)), np.zeros(100)
        coefficients[rows] = random.normal(size=25)
        assert_allclose(cached.times(coefficients, np.arange(100)), matrix @ coefficients, atol=1e-13)
        assert_allclose(cached.subset(rows).whole, matrix[np.ix_(rows, rows)], atol=1e-13)


@pytest.mark.parametrize(("precision", "error"), [(np.float64, 1e-14), (np.float32, 1e-5)])
@pytest.mark.parametrize(
    "kernel",
    [Kernel(True, 0.3, 1, 0.0, False), Kernel(True, 3.0, 1, 0.0, True), Kernel(False, 0.1, 4, 1.0, False)],
    ids=["products", "differences", "polynomial"],
)
def test_kernel_values_are_right_for_any_shape(kernel, precision, error):
    random = np.random.default_rng(7)
    for rows, count, columns in [(1, 256, 1), (6, 257, 5), (7, 519, 2), (40, 30, 3)]:
        left, right, weights = (random.normal(size=size) for size in ((rows, columns), (count, columns), count))
        partners = partners_of(kernel, kernel.points(right).astype(precision))
        points, expected = kernel.points(left).astype(precision), by_definition(kernel, left, right)
        assert_allclose(partners.values(points), expected, atol=error, rtol=error)
        assert_allclose(
            partners.sums(points, weights.astype(precision)), expected @ weights, atol=10 * error, rtol=error
        )


def test_the_compiled_kernel_has_one_form_in_double_precision_and_checks_its_widths():
    kernel = Kernel(True, 1.0, 1, 0.0, False)
    partners = partners_of(kernel, kernel.points(np.ones((300, 2))))
    for rows in (1, 50):
        points = kernel.points(np.ones((2, rows)).T)
        partners.values(points), partners.sums(points, np.ones(300))
    assert sum(form[0].dtype.bitwidth == 64 for form in tiles.evaluate.signatures) == 1
    with pytest.raises(ValueError, match="width"):
        partners.values(np.ones((1, 3)))


@pytest.mark.parametrize("rows", [100, 600])
def test_a_large_batch_gets_the_answers_of_small_ones(client, fitted, rows):
    version, _ = fitted(simulate(rows, 3), "level ~ x")
    x = np.random.default_rng(4).normal(size=(400, 3)) * np.logspace(-1, 12, 400)[:, None]
    small = np.concatenate([client.predict(version.ref, {"x": part})["mean"] for part in np.split(x, 16)])
    assert_array_equal([client.predict(version.ref, {"x": row[None]})["mean"][0] for row in x[:7]], small[:7])
    assert_allclose(client.predict(version.ref, {"x": x})["mean"], small, atol=1e-13, rtol=0)


def test_many_support_vectors_of_several_classes_vote_as_in_libsvm(fitted):
    data = simulate(500, 4)
    data["stage"] = np.array(list("abcd"))[np.digitize(data["level"], [-1, 0, 1])]
    version, found = fitted(data, "stage ~ x", scale=False)
    assert version.stats["n_support"] > 256
    assert_array_equal(found["label"], SVC(gamma=0.25, tol=1e-6).fit(data["x"], data["stage"]).predict(data["x"]))


@pytest.mark.parametrize(
    ("formula", "params", "reason", "words"),
    [
        ("ill ~ 1", {}, "NO_PREDICTORS", ["column"]),
        ("ill ~ age", {"class_weights": {"maybe": 2}}, "INVALID_PARAMETER", ["`maybe`", "`yes`"]),
        ("ill ~ age", {"cost": 0}, "INVALID_PARAMETER", ["`cost`"]),
        ("ill ~ age", {"coef0": -1}, "INVALID_PARAMETER", ["`coef0`"]),
        ("sbp ~ age", {"probability": True}, "WRONG_RESPONSE", ["`sbp`"]),
        ("ill ~ age + sbp", {"kernel": "polynomial", "degree": 9, "scale": False, "cost": 1e9}, "NOT_CONVERGED", []),
        ("ill ~ age + sbp", {"kernel": "polynomial", "degree": 99, "scale": False}, "NOT_CONVERGED", ["`scale`"]),
    ],
)
def test_refusals(fitted, trial, formula, params, reason, words):
    with refused(reason, *words):
        fitted(trial, formula, **params)


@pytest.mark.parametrize(
    ("classes", "groups", "words"), [("aaaaab", None, "one row"), ("aaabbb", "patient", "one group")]
)
def test_probabilities_need_each_class_in_two_folds(client, name, classes, groups, words):
    data = {"x": [1, 2, 3, 4, 5, 6], "y": list(classes), "patient": [1, 2, 3, 4, 5, 5]}
    with refused("RARE_CLASS", "`b`", "`probability`", words):
        client.fit(name, "svm", data, "y ~ x", params={"probability": True}, groups=groups)
