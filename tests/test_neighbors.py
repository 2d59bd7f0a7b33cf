import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from betahat.design.frame import Frame
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import FitSpec
from betahat.modeling.problem import Workspace
from betahat_plugins.neighbors.knn import Knn
from betahat_plugins.neighbors.space import points_state
from conforming import CATALOGUE, checks
from support import refused

METRICS = ["euclidean", "manhattan"]
# Enough rows for the compiled search, and too few.
LARGE, SMALL = 4200, 300


def by_definition(x, y, new, k, scale=True, weighting="uniform", metric="euclidean", weights=1.0):
    """The mean of `y`, which may have a column for each class, and the radius."""
    units, means, radii = (x - x[0]).std(axis=0, ddof=1) if scale else 1.0, [], []
    for row in new:
        apart = np.abs(x - row) / units
        distances = (
            np.sqrt((weights * apart**2).sum(axis=1)) if metric == "euclidean" else (weights * apart).sum(axis=1)
        )
        radii.append(np.partition(distances, k - 1)[k - 1])
        votes = 1.0 * (distances <= radii[-1] * (1 + 1e-9))
        if weighting == "distance":
            votes = votes / distances if distances.all() else 1.0 * (distances == 0)
        means.append(votes @ y / votes.sum())
    return np.array(means), np.array(radii)


def with_outliers(random, shape):
    x = random.normal(size=shape)
    x[[0, 7, -1], 0] = 1e30, -1e12, 1e60
    return x


KINDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "sorted": lambda random, shape: np.sort(random.normal(size=shape), axis=0),
    "far from zero": lambda random, shape: 1.75e12 + random.integers(1000, size=shape),
    "tiny": lambda random, shape: 1e-90 * random.normal(size=shape),
    "huge": lambda random, shape: 1e90 * random.normal(size=shape),
    "mixed units": lambda random, shape: random.normal(size=shape) * np.geomspace(1e-6, 1e6, shape[1]),
    "tight clusters": lambda random, shape: random.normal(size=shape) + 1e4 * random.integers(3, size=(shape[0], 1)),
    "tighter clusters": lambda random, shape: random.normal(size=shape) + 1e13 * random.integers(3, size=(shape[0], 1)),
    "decimal lattice": lambda random, shape: 0.1 * random.integers(4, size=shape),
    "rare flags": lambda random, shape: 1.0 * (random.random(shape) < 0.1),
    "heavy tails": lambda random, shape: np.exp(4 * random.normal(size=shape)),
    "outliers": with_outliers,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "columns"), [(SMALL, 3), (SMALL, 12), (LARGE, 4), (LARGE, 11)])
def test_every_way_of_searching_is_exact(client, name, kind, size, columns):
    random, metric = np.random.default_rng([columns, *kind.encode()]), METRICS[(list(KINDS).index(kind) + columns) % 2]
    rows = KINDS[kind](random, (size + 50, columns))
    x, new, y = rows[:size], rows[size - 20 :], random.normal(size=size)
    weighting = str(random.choice(["uniform", "distance"]))
    params = {"k": int(random.integers(1, 20)), "scale": kind == "tiny", "metric": metric, "weighting": weighting}
    answers = client.predict(client.fit(name, "knn", {"x": x, "y": y}, "y ~ x", params=params).ref, {"x": new})
    mean, radius = by_definition(x, y, new, **params)
    assert_allclose(answers["mean"], mean, atol=1e-12)
    assert_allclose(answers["radius"], radius, rtol=1e-12)


@pytest.mark.parametrize(
    ("shape", "queries"),
    [((20_000, 9), 300), ((LARGE + 800, 4), 900), ((60, 1500), 20), ((251, 4001), 5), ((500, 9), 40), ((30, 1), 5)],
)
@pytest.mark.parametrize("metric", METRICS)
def test_many_classes_in_tall_wide_and_small_data(client, name, shape, queries, metric):
    random = np.random.default_rng(0)
    x, new = random.normal(size=shape).round(1), random.normal(size=(queries, shape[1])).round(1)
    y, params = np.resize(["a", "b", "c"], len(x)), {"k": 6, "metric": metric}
    ref = client.fit(name, "knn", {"x": x, "y": y}, "y ~ x", params=params).ref
    answers, (shares, _) = client.predict(ref, {"x": new}), by_definition(x, y[:, None] == y[:3], new[-30:], **params)
    assert_allclose(np.column_stack([answers[f"probability[{one}]"] for one in "abc"])[-30:], shares, atol=1e-15)
    assert_array_equal(answers["label"][-30:], y[shares.argmax(axis=1)])


@pytest.mark.parametrize("shape", [(150, 3), (3000, 3), (3000, 12), (2 * LARGE, 6), (LARGE, 12)])
def test_a_row_gets_the_same_bits_alone_as_among_others(client, name, shape):
    random = np.random.default_rng(1)
    data = {"x": random.integers(6, size=shape) / 3, "y": random.normal(size=shape[0])}
    ref = client.fit(name, "knn", data, "y ~ x", params={"k": 9, "weighting": "distance"}).ref
    new = random.integers(12, size=(500, shape[1])) / 6
    alone = [client.predict(ref, {"x": row[None]})["mean"].item() for row in new[:15]]
    assert_array_equal(client.predict(ref, {"x": new})["mean"][:15], alone)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(3, 3, 3, 3, 64), (2,) * 13])
def test_ties_by_the_hundred_in_a_large_version(client, name, shape, metric):
    x = np.indices(shape, float).reshape(len(shape), -1).T
    y, params = np.random.default_rng(7).normal(size=len(x)), {"k": 100, "scale": False, "metric": metric}
    new = np.vstack([x[::500], x[::700] + 0.5, np.full(len(shape), 0.5), np.full(len(shape), 1e12)])
    answers = client.predict(client.fit(name, "knn", {"x": x, "y": y}, "y ~ x", params=params).ref, {"x": new})
    assert_allclose([answers["mean"], answers["radius"]], by_definition(x, y, new, **params), 1e-12, 1e-12)


@pytest.mark.parametrize("columns", [2, 9])
def test_a_large_path_is_each_k_where_near_rows_come_together(client, columns):
    random, grid = np.random.default_rng(8), [300, 30, 2, 1]
    x = random.normal(size=(LARGE // 100, columns)).repeat(100, axis=0) + random.normal(0, 0.1, (LARGE, columns))
    x[1:9], y = x[0], random.normal(size=LARGE)
    test = {"x": x[::100] + random.normal(0, 0.1, x[::100].shape), "y": y[::100]}
    test["x"][0] = x[0]
    losses = client.path("knn", {"x": x, "y": y}, "y ~ x", grid=grid, test=test).tables["path"]["test_loss"]
    assert_allclose(losses, [np.mean((by_definition(x, y, test["x"], k)[0] - test["y"]) ** 2) for k in grid], 1e-12)


@pytest.mark.parametrize(
    "spoil", [{"classes": 1}, {"counts": np.ones(9)}, {"columns": np.arange(1)}, {"response": -np.ones(LARGE, int)}]
)
def test_the_compiled_loops_get_no_state_whose_arrays_disagree(spoil):
    x, y = np.random.default_rng(9).normal(size=(LARGE, 2)), np.arange(LARGE) % 2
    state = points_state(x, np.ones(2), y, is_class=True)
    state |= {"metric": "euclidean", "weighting": "uniform", "classes": 2, "columns": np.arange(2), "k": 1}
    Knn().prepare(state)
    with pytest.raises(ValueError, match="do not agree"):
        Knn().prepare(state | spoil)


def test_a_large_state_is_no_copy_of_the_rows():
    table = np.random.default_rng(10).normal(size=(9, LARGE)).T
    table[1] = table[0]
    manifest = fit(FitSpec("knn", "y ~ x", {"k": 5}), Frame(("x", "y"), (8, 1), table, {}), Workspace(CATALOGUE))
    assert np.shares_memory(manifest.fitted.state["points"], table)


def test_a_wide_fit_holds_few_copies_of_the_rows():
    table, spec = np.random.default_rng(11).normal(size=(5001, 300)).T, FitSpec("knn", "y ~ x", {"k": 5})
    fit(spec, Frame(("x", "y"), (5000, 1), table, {}), Workspace(CATALOGUE))  # which loads numba
    tracemalloc.start()
    fit(spec, Frame(("x", "y"), (5000, 1), table, {}), Workspace(CATALOGUE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * table.nbytes


def test_all_that_tie_for_last_are_neighbours(client, name):
    # Every corner is as far from the centre as every other.
    corners, y = np.vstack([np.eye(200), np.eye(200)[:50]]), np.arange(250.0)
    ref = client.fit(name, "knn", {"x": corners, "y": y}, "y ~ x", params={"k": 1, "scale": False}).ref
    answers = client.predict(ref, {"x": np.vstack([np.zeros(200), corners[3], corners[60]])})
    assert_array_equal(answers["mean"], [y.mean(), (3 + 203) / 2, 60])
    assert_array_equal(answers["radius"], [1, 0, 0])


@pytest.mark.parametrize("metric", METRICS)
def test_feature_weights_go_by_term_or_column(client, name, metric):
    random = np.random.default_rng(2)
    site = random.choice(["east", "north", "west"], 90)
    data = {"age": random.normal(50, 9, 90), "site": site, "panel": random.normal(size=(90, 3))}
    x = np.column_stack([data["age"], site[:, None] == np.unique(site), data["panel"]])
    y, given = random.normal(size=70), {"panel[2]": 0, "panel": 3, "site": 0.1}
    training = {column: values[:70] for column, values in data.items()} | {"y": y}
    version = client.fit(name, "knn", training, "y ~ .", params={"k": 4, "metric": metric, "feature_weights": given})
    mean, radius = by_definition(x[:70], y, x, 4, metric=metric, weights=np.array([1, 0.1, 0.1, 0.1, 3, 0, 3]))
    answers = client.predict(version.ref, data)
    assert_allclose([answers["mean"], answers["radius"]], [mean, radius], atol=1e-12)


@pytest.mark.parametrize("columns", [2, 10])
@pytest.mark.parametrize("weighting", ["uniform", "distance"])
def test_a_path_is_each_k_with_scales_learned_in_each_fold(client, columns, weighting):
    random, grid = np.random.default_rng(3), [7, 1, 40, 2, 7]
    x, y, fold = random.poisson(2, (200, columns)) * 1.0, random.integers(2, size=200), np.arange(200) % 3

    def losses(k):
        predicted = np.empty(len(y))
        for out in fold == np.arange(3)[:, None]:
            predicted[out] = by_definition(x[~out], y[~out], x[out], k, weighting=weighting)[0]
        return [np.mean((one - y) ** 2) for one in (by_definition(x, y, x, k, weighting=weighting)[0], predicted)]

    expected, options = np.transpose([losses(k) for k in grid]), {"params": {"weighting": weighting}, "folds": "fold"}
    for response, loss in ((y, "brier"), (y + 5, "mse")):
        data = {"x": x, "y": response, "fold": fold}
        table = client.path("knn", data, "y ~ x", grid=grid, loss=loss, **options).tables["path"]
        assert_allclose([table["train_loss"], table["cv_loss"]], expected, atol=1e-12)
        assert_allclose(table["df"], 200 / np.array(grid))


def test_k_is_chosen_when_it_is_left_out(client, name):
    random = np.random.default_rng(4)
    x = random.uniform(0, 10, 400)
    data = {"x": x, "y": np.sin(x) + random.normal(0, 0.5, 400)}
    stats = client.fit(name, "knn", data, "y ~ x").stats
    assert 10 < stats["k"] < 70
    assert stats["k"] == client.path("knn", data, "y ~ x", folds=10).stats["best"]
    assert stats["df"] == 400 / stats["k"]


@pytest.mark.parametrize(("columns", "noted"), [(2, False), (40, True)])
def test_a_neighbourhood_that_is_not_local_is_noted(client, name, columns, noted):
    x, y = np.random.default_rng(5).normal(size=(500, columns)), np.arange(500.0)
    version = client.fit(name, "knn", {"x": x, "y": y}, "y ~ x", params={"k": 10})
    assert any("no longer local" in note for note in version.notes) == noted
    assert version.stats["radius"] == pytest.approx(np.median(by_definition(x, y, x, 11)[1]), rel=0.15)


def test_a_constant_column_is_left_out(client, name):
    data = {"x": [1, 2, 4, 8], "same": [0.1] * 4, "y": [10, 20, 40, 90]}
    version = client.fit(name, "knn", data, "y ~ .", params={"k": 1})
    assert "`same`" in version.notes[0]
    assert client.predict(version.ref, {"x": [3.5], "same": [1e9]})["mean"] == 40
    version = client.fit(name, "knn", data, "y ~ same", params={"k": 1})
    assert client.predict(version.ref, {"same": [5]})["mean"] == 40


def test_a_distance_that_overflows_is_refused(client, name):
    data = {"x": 1e-95 * np.random.default_rng(6).normal(size=(900, 8)), "y": np.arange(900.0)}
    ref = client.fit(name, "knn", data, "y ~ x", params={"k": 3}).ref
    answers = client.predict(ref, {"x": np.outer([1e95, 1, 0], np.ones(8))}, on_invalid="skip")
    assert_array_equal(answers["status"], ["refused", "extrapolated", "ok"])
    assert answers["mean"][1] == data["y"].mean()


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"k": 5}, "only 4 rows"),
        ({"k": 0}, "`k`"),
        ({"k": 1.5}, "`k`"),
        ({"k": 1, "feature_weights": {"z": 1}}, "`z`"),
        ({"k": 1, "feature_weights": {"x": -1}}, "`feature_weights`"),
        ({"k": 1, "feature_weights": {"x": 0}}, "needs a predictor"),
    ],
)
def test_bad_parameters_are_refused(client, name, params, words):
    with refused("INVALID_PARAMETER", words):
        client.fit(name, "knn", {"x": [1, 2, 4, 8], "y": [1, 3, 2, 5]}, "y ~ x", params=params)


@pytest.mark.parametrize("check", checks("knn", {"k": 4, "weighting": "distance", "metric": "manhattan"}), ids=str)
def test_conformance(check):
    check()
