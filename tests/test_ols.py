from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import LINE, refused


def exact_least_squares(x, y):
    """By Gauss-Jordan elimination on fractions, with an intercept."""
    rows = [
        [Fraction(1), *map(Fraction, row), Fraction(value)] for row, value in zip(x.tolist(), y.tolist(), strict=True)
    ]
    size = len(rows[0]) - 1
    system = [[sum(row[i] * row[j] for row in rows) for j in range(size + 1)] for i in range(size)]
    for i in range(size):
        system[i] = [value / system[i][i] for value in system[i]]
        for k in set(range(size)) - {i}:
            system[k] = [a - system[k][i] * b for a, b in zip(system[k], system[i], strict=True)]
    return [float(row[-1]) for row in system]


@pytest.mark.parametrize(
    ("make", "rtol"),
    [
        (lambda t, z: z + 1.75e9, 1e-11),
        (lambda t, z: z * [1e-12, 1, 1e12], 1e-11),
        (lambda t, z: z[:, :1] + 1e-6 * z, 1e-8),
        (lambda t, z: (t[:, None] + 3) ** np.arange(1, 7), 1e-6),
    ],
    ids=["far from zero", "mixed units", "nearly collinear", "raw powers"],
)
def test_hard_columns_against_exact_arithmetic(client, make, rtol):
    random = np.random.default_rng(0)
    t, z = random.uniform(0, 2, 40), random.normal(size=(40, 3))
    x, y = make(t, z), np.sin(3 * t) + z @ [1, 2, 3]
    version = client.fit("ols", "ols", {"x": x, "y": y}, "y ~ x")
    assert_allclose(version.tables["coefficients"]["estimate"], exact_least_squares(x, y), rtol)


def test_prediction_far_from_zero_keeps_its_digits(client):
    shifted = client.fit("ols", "ols", {"x": np.add(LINE["x"], 1e13), "y": LINE["y"]}, "y ~ x")
    plain = client.fit("ols", "ols", LINE, "y ~ x")
    far = client.predict(shifted.ref, {"x": [1e13 + 2.5]}, interval="prediction")
    near = client.predict(plain.ref, {"x": [2.5]}, interval="prediction")
    assert_allclose([far["mean"], far["upper"]], [near["mean"], near["upper"]], 1e-13)


def test_many_rows_agree_with_lapack(client):
    random = np.random.default_rng(1)
    x, w = random.normal(3, 2, (60_000, 12)), random.uniform(0.5, 2, 60_000)
    y = x @ random.normal(size=12) + random.normal(size=len(x))
    table = client.fit("ols", "ols", {"x": x, "y": y, "w": w}, "y ~ .", weights="w").tables["coefficients"]
    design = np.sqrt(w)[:, None] * np.column_stack([np.ones(len(x)), x])
    estimates, (rss,), *_ = np.linalg.lstsq(design, np.sqrt(w) * y)
    assert_allclose(table["estimate"], estimates, 1e-9)
    assert_allclose(table["std_error"], np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / (60_000 - 13)), 1e-9)


def test_press_and_vif_by_their_definitions(client, trial):
    version = client.fit("ols", "ols", trial, "sbp ~ age + dose + days")
    x, y = np.column_stack([np.ones(90), trial["age"], trial["dose"], trial["days"]]), trial["sbp"]
    errors = [y[i] - x[i] @ np.linalg.lstsq(np.delete(x, i, 0), np.delete(y, i))[0] for i in range(90)]
    assert_allclose(version.stats["press"], np.sum(np.square(errors)), 1e-10)
    vif = np.diag(np.linalg.inv(np.corrcoef(x[:, 1:].T)))
    assert_allclose(version.tables["coefficients"]["vif"], [np.nan, *vif], 1e-10)
    errors = version.tables["coefficients"]["std_error"]
    assert_allclose(np.diag(version.tables["covariance"]["covariance"]), errors**2, 1e-12)


@pytest.mark.parametrize("estimator", ["ols", "glm"])
def test_aliased_columns_are_left_out_and_rows_that_need_them_are_marked(client, trial, estimator):
    data = trial | {"total": trial["age"] + trial["dose"], "same": np.where(trial["w"] > 2, 0.1 + 0.2, 0.3)}
    version = client.fit("ols", estimator, data, "sbp ~ same + age + dose + total + days")
    without = client.fit("ols", estimator, data, "sbp ~ age + dose + days").tables["coefficients"]
    for column in ("estimate", "std_error"):
        assert_allclose(version.tables["coefficients"][column], np.insert(without[column], [1, 3], np.nan), 1e-9)
    assert "`same`, `total`" in version.notes[0]
    rows = {"same": [0.3, 0.3], "age": [50, 50], "dose": [4, 4], "total": [54, 55], "days": [40, 40]}
    prediction = client.predict(version.ref, rows)
    assert list(prediction["status"]) == ["ok", "extrapolated"]
    assert "`total`" in prediction["reason"][1]


def test_a_combination_of_levels_never_seen_is_extrapolated(client):
    data = {"a": list("ppqqpp"), "b": list("uuuuvv"), "y": [1, 2, 3, 4, 5, 6]}
    version = client.fit("ols", "ols", data, "y ~ a * b")
    assert list(client.predict(version.ref, {"a": ["p", "q"], "b": ["v", "v"]})["status"]) == ["ok", "extrapolated"]


def test_as_many_columns_as_rows_has_no_inference_and_more_is_refused(client):
    version = client.fit("ols", "ols", {"x": [1, 2], "y": [3, 5]}, "y ~ x")
    assert_allclose(version.tables["coefficients"]["estimate"], [1, 2])
    assert np.isnan(version.tables["coefficients"]["p_value"]).all()
    with refused("NO_INTERVAL", "confidence", code="FAILED_PRECONDITION"):
        client.predict(version.ref, {"x": [1]}, interval="confidence")
    with refused("TOO_FEW_ROWS", "3 columns for 2 rows"):
        client.fit("ols", "ols", {"x": [1, 2], "z": [4, 1], "y": [3, 5]}, "y ~ .")


def test_an_intercept_alone_is_the_mean(client):
    version = client.fit("ols", "ols", LINE, "y ~ 1")
    prediction = client.predict(version.ref, {"anything": ["a", "b"]}, interval="confidence")
    assert_allclose(prediction["mean"], np.mean(LINE["y"]))
    assert_allclose(prediction["std_error"], np.std(LINE["y"], ddof=1) / np.sqrt(5))


def test_hc3_is_refused_where_it_does_not_exist(client):
    with refused("LEVERAGE_ONE", "row 4", "hc3"):
        client.fit("ols", "ols", LINE | {"g": list("aaaba")}, "y ~ g", params={"covariance": "hc3"})


def test_classes_are_regressed_as_indicators(client, trial):
    version = client.fit("ols", "ols", trial, "stage ~ age + dose")
    prediction = client.predict(version.ref, trial)
    x = np.column_stack([np.ones(90), trial["age"], trial["dose"]])
    scores = x @ np.linalg.lstsq(x, 1.0 * (trial["stage"][:, None] == ["I", "II", "III"]))[0]
    assert list(prediction) == ["label", "score[I]", "score[II]", "score[III]", "status", "reason"]
    assert_allclose(prediction["score[II]"], scores[:, 1], 1e-10)
    assert list(prediction["label"]) == [version.classes[best] for best in scores.argmax(axis=1)]
    with refused("UNSUPPORTED", "probabilities"):
        client.predict(version.ref, trial, costs={"I": {"II": 2}})


def test_a_response_far_from_zero_keeps_its_digits(client):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(30, 2)), 1e12 + random.normal(size=30)
    version = client.fit("ols", "ols", {"x": x, "y": y}, "y ~ x")
    assert_allclose(version.tables["coefficients"]["estimate"], exact_least_squares(x, y), 1e-11)
