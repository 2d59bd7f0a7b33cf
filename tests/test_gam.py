import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from conforming import checks
from support import ROOT, refused

MGCV = json.loads((ROOT / "tests/reference/additive.json").read_text())
BINOMIAL = {"family": "binomial"}
X, Z, U = np.random.default_rng(0).random((3, 300))
Y = np.sin(6 * X) + 0.3 * special.ndtri(U)


def uniforms(seed, shape):
    """The generator of reference/additive.R."""
    states = itertools.accumulate(range(np.prod(shape)), lambda state, _: state * 48271 % 2147483647, initial=seed)
    return np.reshape(list(states)[1:], shape) / 2147483647


@pytest.fixture(scope="module")
def rows():
    a, b, z, u = uniforms(1, (4, 240))
    a, b, g, w = a.round(2), np.exp(special.ndtri(b) / 2), np.array([*"pqr"] * 80), np.tile([1, 2, 3, 4], 60)
    eta = 0.7 * np.sin(5 * a) + 0.4 * np.log(b) + 0.2 * (g == "q")
    mean = np.exp(1 + eta)
    return {"a": a, "b": b, "z": special.ndtri(z), "g": g, "w": w} | {
        "level": mean + special.ndtri(u),
        "share": stats.binom.ppf(u, w, special.expit(1.5 * eta)) / w,
        "count": stats.nbinom.ppf(u, 3, 3 / (3 + mean)),
        "time": stats.gamma.ppf(u, 5, scale=mean / 5),
    }


def fit(client, formula, params=None, **columns):
    return client.fit("gam", "gam", {"x": X, "z": Z, "y": Y} | columns, formula, params=params)


def noted(version, *words):
    return any(all(word in note for word in words) for note in version.notes)


@pytest.mark.parametrize("case", MGCV["cases"], ids=lambda case: "-".join(case["params"].values()))
def test_against_mgcv(client, rows, case):
    version = client.fit("gam", "gam", rows, case["formula"], params=case["params"], weights="w")
    new = {name: values[:4] for name, values in rows.items()} | {"a": [-0.2, 0.3, 0.8, 1.1]}
    found = version.tables | {
        "stats": version.stats,
        "ends": {name: values[[0, 99]] for name, values in version.tables["partial_effects"].items()},
        "predicted": client.predict(version.ref, new, interval="confidence"),
    }
    for part in ("stats", "coefficients", "smooths", "ends", "predicted"):
        for name, expected in case[part].items():
            assert_allclose(found[part][name], expected, rtol=2e-3, atol=1e-4, err_msg=f"{part} {name}")


def test_gcv_takes_the_lower_of_two_minima(client):
    """mgcv stops in the other, at 0.385559 with an edf of 11.5."""
    x, z, u = np.random.default_rng(18).random((3, 80))
    version = fit(client, "y ~ s(x) + s(z)", {"method": "gcv"}, x=x, z=z, y=np.sin(6 * x) + 2 * u)
    assert_allclose([version.stats["gcv"], version.stats["edf"]], [0.379623, 7.5083], 1e-4)


def test_noise_is_significant_as_often_as_in_mgcv_and_bands_cover(client):
    p_values, means_covered, effects_covered, complaints = [], [], [], 0
    for a, b, c, d, u in uniforms(2, (60, 5, 150)):
        data = {"a": a, "b": b, "c": c, "d": d, "y": np.sin(6 * a) + special.ndtri(u) / 2}
        version = client.fit("gam", "gam", data, "y ~ s(a) + s(b) + s(c) + s(d)")
        p_values += version.tables["smooths"]["p_value"][1:].tolist()
        complaints += bool(version.notes)
        band, truth = client.predict(version.ref, data, interval="confidence"), np.sin(6 * a)
        means_covered.append((band["lower"] < truth) & (truth < band["upper"]))
        band = {name: values[:100] for name, values in version.tables["partial_effects"].items()}
        truth = np.sin(6 * band["x"]) - truth.mean()
        effects_covered.append((band["lower"] < truth) & (truth < band["upper"]))
    ours, theirs = np.array(p_values), np.array(MGCV["noise_p_values"])
    assert np.mean(np.abs(ours - theirs) < 0.01) > 0.95  # the criterion may have two minima
    assert abs(np.sum(ours < 0.05) - np.sum(theirs < 0.05)) <= 1
    assert 0.02 < np.mean(ours < 0.05) < 0.09
    assert 0.93 < np.mean(means_covered) < 0.98
    assert 0.93 < np.mean(effects_covered) < 0.98
    assert complaints <= 2


@pytest.mark.parametrize(
    "check",
    checks(
        "gam",
        {"family": "poisson"},
        terms="site + s(age, by=site, k=5) + te(dose, marker, k=4) + s(dose, by=age)",
        exempt={"columns_far_from_zero": "`by` multiplies a curve, so its zero matters"},
    ),
    ids=str,
)
def test_conformance(check):
    check()


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-90), (0, 1e90)])
def test_units_do_not_matter(client, shift, scale):
    plain = fit(client, "y ~ s(x) + z")
    moved = fit(client, "y ~ s(x) + z", x=X * scale + shift, z=Z + shift, y=Y * scale + shift)
    for name in ("edf", "statistic", "concurvity"):
        assert_allclose(moved.tables["smooths"][name], plain.tables["smooths"][name], 1e-5)
    assert_allclose(moved.tables["partial_effects"]["upper"] / scale, plain.tables["partial_effects"]["upper"], 0, 1e-5)


def test_outliers_far_beyond_the_other_knots_leave_the_curve_alone(client):
    near, far = (
        fit(client, "y ~ s(x)", x=np.append(X[3:], np.array([1, 2, 3]) * size), y=np.roll(Y, -3)) for size in (1e4, 1e9)
    )
    assert far.stats["edf"] == pytest.approx(near.stats["edf"], rel=1e-3)
    assert far.stats["deviance_explained"] > 0.8


def test_many_rows_and_large_batches_agree_with_the_fit(client):
    x, z, v, u = np.random.default_rng(1).random((4, 40_000))
    data = {"x": x, "z": z, "v": v, "g": v > 0.5, "y": np.sin(6 * x) * z + v + special.ndtri(u)}
    version = client.fit("gam", "gam", data, "y ~ g + te(x, z, v, k=3, by=g) + s(x)")
    many = client.predict(version.ref, data, interval="confidence")
    assert np.sum((many["mean"] - data["y"]) ** 2) == pytest.approx(version.stats["deviance"], rel=1e-9)
    assert np.sum(many["std_error"] ** 2) == pytest.approx(version.stats["edf"] * version.stats["dispersion"], rel=1e-7)
    assert set(many["status"]) == {"ok"}


def test_without_smooths_it_is_glm(client, rows):
    ours, theirs = (
        client.fit("gam", one, rows, "share ~ a * g", params=BINOMIAL, weights="w") for one in ("gam", "glm")
    )
    for name in ("estimate", "std_error", "odds_ratio"):
        assert_allclose(ours.tables["coefficients"][name], theirs.tables["coefficients"][name], 1e-6)
    assert ours.stats["aic"] == pytest.approx(theirs.stats["aic"])


def test_k_shrinks_to_the_distinct_values(client):
    thirds = np.round(3 * X)
    version = fit(client, "y ~ s(x)", x=np.where(Z > 0.5, thirds * 0.1, thirds / 10))  # 3 * 0.1 is not 3 / 10
    assert noted(version, "`x`", "k = 4")
    assert fit(client, "y ~ s(x)", x=np.round(X)).stats["edf"] == pytest.approx(2)
    constant = fit(client, "y ~ s(x)", x=0 * X)
    assert constant.stats["edf"] == pytest.approx(1)
    assert noted(constant, "`s(x)`", "aliased")


def test_a_note_says_where_k_is_too_small(client):
    wiggly = Y + np.sin(40 * X)
    assert noted(fit(client, "y ~ s(x) + s(z)", y=wiggly), "too small for `s(x)`:")
    assert fit(client, "y ~ s(x, k=40) + s(z)", y=wiggly).notes == []


def test_a_repeated_straight_part_is_aliased_and_changes_no_prediction(client):
    new = {"x": [0.2, 0.7], "z": [0.4, 0.2]}
    expected = client.predict(fit(client, "y ~ s(x)").ref, new, interval="confidence")
    for formula, status in (("y ~ x + s(x)", "ok"), ("y ~ z + s(x)", "extrapolated")):
        version = fit(client, formula, z=2 * X)
        assert noted(version, "`s(x)`", "aliased")
        found = client.predict(version.ref, new, interval="confidence")
        assert found["status"].tolist() == ["ok", status]
        assert found["upper"][0] == pytest.approx(expected["upper"][0])


def test_concurvity_is_noted(client):
    assert noted(fit(client, "y ~ s(x) + s(z)", z=X**2 + Z / 100), "Concurvity", "`s(x)`")


@pytest.mark.parametrize("method", ["reml", "gcv"])
def test_separation_is_refused_by_name(client, method):
    params = BINOMIAL | {"method": method}
    for y in (X > 0.5, np.abs(X - 0.5) > 0.2):
        with refused("SEPARATION", "separation: `s(x)` predicts"):
            fit(client, "y ~ s(x) + s(z)", params, y=y)
    with refused("SEPARATION", "separation: `g[true]` predicts"):
        fit(client, "y ~ s(x) + g", params, g=Z > 0.9, y=(U > 0.5) & (Z <= 0.9))
    counts = stats.poisson.ppf(U, 5) * (X > 0.4)
    assert noted(fit(client, "y ~ s(x)", params | {"family": "poisson"}, y=counts), "Near separation", "`s(x)`")


def test_an_exact_fit_is_straight_and_noted(client):
    for params, y in (({}, 2 * X), ({"family": "gamma", "link": "log"}, np.exp(X))):
        version = fit(client, "y ~ s(x) + s(z)", params, y=y)
        assert version.stats["edf"] == pytest.approx(3, abs=1e-4)
        assert noted(version, "fitted exactly")


def test_a_curve_through_every_row_has_no_intervals(client):
    version = client.fit(
        "gam", "gam", {"x": np.arange(8), "y": np.arange(8) ** 3}, "y ~ s(x)", params={"method": "gcv"}
    )
    assert noted(version, "no errors")
    assert np.isnan(version.tables["partial_effects"]["lower"]).all()


def test_counts_that_are_not_overdispersed_have_infinite_theta(client):
    version = fit(client, "y ~ s(x)", {"family": "negative_binomial", "method": "gcv"}, y=stats.binom.ppf(U, 10, X))
    assert version.stats["theta"] == np.inf
    assert noted(version, "REML")


def test_path_cross_validates_it(client):
    data = {"x": X, "y": Y, "fold": np.arange(300) % 3}
    errors = []
    for fold in range(3):
        train, test = (
            {name: values[(data["fold"] == fold) == held] for name, values in data.items()} for held in (0, 1)
        )
        errors.append(client.predict(client.fit("gam", "gam", train, "y ~ s(x)").ref, test)["mean"] - test["y"])
    assert_allclose(
        client.path("gam", data, "y ~ s(x)", folds="fold").tables["path"]["cv_loss"], np.mean(np.square(errors))
    )


def test_what_cannot_be_fitted_is_refused(client):
    with refused("INVALID_FORMULA", "`s(x)`", "3 or more"):
        fit(client, "y ~ s(x, k=2)")
    with refused("LIMIT_EXCEEDED", "2,500", "`k`"):
        fit(client, "y ~ te(x, z, k=50)")
    with refused("LIMIT_EXCEEDED", "4 variables"):
        fit(client, "y ~ te(x, z, log(x), log(z), sqrt(x), k=3)")
    with refused("TOO_FEW_ROWS", "fewer terms"):
        client.fit("gam", "gam", {"x": X[:2], "y": Y[:2]}, "y ~ s(x)")
    with refused("INVALID_PARAMETER", "`logit`"):
        fit(client, "y ~ s(x)", {"link": "logit"})


@pytest.mark.parametrize(
    ("estimator", "terms"), [("ols", ["a"]), ("glm", ["a"]), ("gam", ["s(a)", "s(a):g", "te(b, z)"])]
)
def test_contributions_add_up(client, rows, estimator, terms):
    formula = f"level ~ g + offset(w) + {' + '.join(terms)}".replace("s(a):g", "s(a, by=g)")
    found = client.predict(client.fit("gam", estimator, rows, formula).ref, rows, contributions=True)
    parts = [found[f"contribution[{term}]"] for term in ["g", *terms]]
    assert_allclose(found["baseline"] + found["contribution[offset()]"] + sum(parts), found["mean"])
    assert_allclose([parts[0].mean(), parts[1].mean()], 0, atol=1e-9)


def test_the_search_settles_where_the_weights_swing_with_the_fit(client):
    """The wrong family, in a small sample. Without learning the curvature, it zigzags for hundreds of rounds."""
    random = np.random.default_rng(5)
    count = random.choice([50, 100, 300])
    x, _, z = random.random(count), random.normal(size=count), random.lognormal(size=count)
    y, g = random.gamma(4, np.exp(1 + 0.7 * np.sin(5 * x)) * z**0.4 / 4), random.choice([*"abc"], count)
    params = {"family": "inverse_gaussian", "link": "log"}
    assert fit(client, "y ~ g + te(x, z, by=g, k=4)", params, x=x, z=z, y=y, g=g).stats["iterations"] < 60
