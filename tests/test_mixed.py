import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from betahat.design.binding import LevelLookup
from betahat.design.frame import Frame
from betahat.design.levels import group_digest
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import FitSpec
from betahat.modeling.problem import Workspace
from conforming import CATALOGUE, checks
from support import ROOT, refused

REFERENCE = json.loads((ROOT / "tests/reference/mixed.json").read_text())
ROWS = {name: np.array(values) for name, values in REFERENCE["rows"].items()}
SLOPES = "score ~ week + treated + (1 + week | patient)"


def balanced(groups, size, spread, seed=0):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    x = np.tile(np.arange(size) - (size - 1) / 2, groups)
    return {"g": g, "x": x, "arm": g % 2, "y": x + spread * random.normal(size=groups)[g] + random.normal(size=len(g))}


@pytest.mark.parametrize("case", REFERENCE["fits"], ids=lambda case: case["formula"])
def test_against_lme4(client, case):
    version = client.fit("mixed", "mixed", ROWS, case["formula"], params=case["params"], weights=case["weights"])
    assert_allclose([version.stats[name] for name in case["stats"]], list(case["stats"].values()), atol=1e-5, rtol=0)
    for column in ("estimate", "std_error"):
        assert_allclose(version.tables["coefficients"][column], case[column], rtol=1e-4)
    assert_allclose(np.sort(version.tables["variances"]["std_dev"]), case["std_dev"], rtol=1e-4)
    correlations = version.tables["correlations"]["correlation"] if "correlations" in version.tables else []
    assert_allclose(correlations, case["correlation"], atol=1e-4)
    assert_allclose(client.predict(version.ref, ROWS)["mean"][:5], case["mean"], rtol=1e-4)


def test_intervals_do_not_depend_on_a_columns_zero(client):
    """In a balanced design, the mean at the centre has one degree of freedom fewer than there are groups."""
    rows = balanced(4, 9, 3)
    for origin in (0, 2020):
        moved = rows | {"x": rows["x"] + origin}
        ref = client.fit("mixed", "mixed", moved, "y ~ x + (1 | g)").ref
        found = client.predict(ref, {"x": [origin], "g": [99]}, interval="confidence")
        assert_allclose((found["upper"] - found["mean"]) / found["std_error"], stats.t.ppf(0.975, 3), rtol=1e-4)


@pytest.mark.parametrize("spread", [2, 1e4, 1e7])
def test_a_balanced_design_gives_the_analysis_of_variance(client, spread):
    data = balanced(8, 6, spread)
    version = client.fit("mixed", "mixed", data, "y ~ arm + x + (1 | g)")
    means = data["y"].reshape(8, 6).mean(axis=1)
    between = client.fit("mixed", "ols", {"y": means, "arm": np.arange(8) % 2}, "y ~ arm")
    within = client.fit("mixed", "ols", data, "y ~ x + factor(g)")
    for column in ("estimate", "std_error", "p_value", "lower", "upper"):
        exact = [*between.tables["coefficients"][column], within.tables["coefficients"][column][1]]
        assert_allclose(version.tables["coefficients"][column], exact, rtol=1e-4)
    assert_allclose(version.tables["coefficients"]["df"], [6, 6, 39], rtol=1e-4)
    assert_allclose(version.tables["terms"]["p_value"], version.tables["coefficients"]["p_value"][1:])
    variance = between.stats["sigma"] ** 2 - within.stats["sigma"] ** 2 / 6
    assert_allclose(version.tables["variances"]["variance"], variance, rtol=1e-6)


@pytest.mark.parametrize(("family", "response"), [("gaussian", "score"), ("poisson", "count")])
def test_a_variance_of_zero_gives_the_plain_fit(client, family, response):
    twice = {name: np.tile(values, 2) for name, values in ROWS.items()} | {"copy": np.repeat([0, 1], 140)}
    options = {"params": {"family": family}}
    plain = client.fit("mixed", "glm", twice, f"{response} ~ week", **options).tables["coefficients"]
    for terms, note in (("+ (1 + week | copy)", "is zero"), ("", "no random effects")):
        version = client.fit("mixed", "mixed", twice, f"{response} ~ week {terms}", **options)
        assert note in version.notes[0]
        assert not terms or not version.tables["variances"]["std_dev"].any()
        for column in ("estimate", "std_error"):
            assert_allclose(version.tables["coefficients"][column], plain[column], rtol=1e-5)


@pytest.mark.parametrize(("seed", "raters"), [(0, 4), (1, 60), (2, 25)])
def test_sparse_algebra_agrees_with_dense(client, seed, raters):
    """Many raters leave a dense corner. The new rows pair patients with raters whom they never met."""
    random = np.random.default_rng(seed)
    g, h, x = random.integers(70, size=540), random.integers(raters, size=540), random.normal(size=540)
    g[:70], h[:raters] = np.arange(70), np.arange(raters)
    z = np.hstack([np.eye(70)[g], np.eye(70)[g] * x[:, None], np.eye(raters)[h]])
    fixed, y = np.column_stack([np.ones(540), x]), z @ random.normal(size=z.shape[1]) + random.normal(size=540)
    data = {"g": g, "h": h, "x": x, "y": y}
    old, new = ({name: values[rows] for name, values in data.items()} for rows in (slice(500), slice(500, None)))
    version = client.fit("mixed", "mixed", old, "y ~ x + (1 + x | g) + (1 | h)", params={"method": "ml"})

    sigma, (first, slope, rater) = version.stats["sigma"], version.tables["variances"]["std_dev"]
    both = first * slope * version.tables["correlations"]["correlation"][0]
    prior = linalg.block_diag(np.kron([[first**2, both], [both, slope**2]], np.eye(70)), rater**2 * np.eye(raters))
    mean = fixed[:500] @ version.tables["coefficients"]["estimate"]
    covariance = z[:500] @ prior @ z[:500].T + sigma**2 * np.eye(500)
    assert_allclose(version.stats["log_likelihood"], stats.multivariate_normal.logpdf(y[:500], mean, covariance))
    joint = np.hstack([fixed, z]) / sigma
    posterior = np.linalg.inv(joint[:500].T @ joint[:500] + linalg.block_diag(np.zeros((2, 2)), np.linalg.inv(prior)))
    prediction = client.predict(version.ref, new, interval="confidence")
    assert_allclose(prediction["mean"], joint[500:] @ posterior @ joint[:500].T @ y[:500], atol=1e-9)
    assert_allclose(prediction["std_error"], sigma * np.sqrt(np.diag(joint[500:] @ posterior @ joint[500:].T)))
    assert_allclose(version.stats["df"], np.trace(joint[:500] @ posterior @ joint[:500].T))


def test_a_new_group_gets_the_fixed_effects_and_a_wider_interval(client):
    version = client.fit("mixed", "mixed", balanced(300, 4, 2), "y ~ x + (1 | g)")
    rows = {"x": [0, 0], "g": ["7", "another"]}
    mean, single = (client.predict(version.ref, rows, interval=kind) for kind in ("confidence", "prediction"))
    assert (list(mean["status"]), "`g`" in mean["reason"][1]) == (["ok", "extrapolated"], True)
    for column, own in (("mean", "estimate"), ("std_error", "std_error"), ("upper", "upper")):
        assert_allclose(mean[column][1], version.tables["coefficients"][own][0], rtol=1e-6)
    variances = mean["std_error"] ** 2 + version.stats["sigma"] ** 2 + [0, *version.tables["variances"]["variance"]]
    assert_allclose(single["upper"] - single["mean"], 1.96 * np.sqrt(variances), rtol=5e-3)


def test_contributions_add_up_with_one_for_each_grouping(client):
    version = client.fit("mixed", "mixed", ROWS, "score ~ week + (1 | patient) + (0 + week | patient) + (1 | rater)")
    found = client.predict(version.ref, ROWS, contributions=True)
    parts = [found[f"contribution[{term}]"] for term in ("week", "patient", "rater")]
    assert_allclose(found["baseline"] + sum(parts), found["mean"])


def test_a_narrow_ridge_keeps_its_degrees_of_freedom(client):
    data = balanced(12, 6, 0)
    data["y"] += 1e5 * np.random.default_rng(1).normal(size=12)[data["g"]] * (1 + data["x"])
    version = client.fit("mixed", "mixed", data, "y ~ x + (1 + x | g)")
    assert_allclose(version.tables["coefficients"]["df"], 11, rtol=1e-3)


def test_huge_counts_give_the_errors_of_their_logarithms(client):
    data = balanced(12, 4, 0)
    levels = np.random.default_rng(1).normal(size=12)
    data["y"] = np.random.default_rng(2).poisson(1e9 * np.exp(levels[data["g"]]))
    version = client.fit("mixed", "mixed", data, "y ~ (1 | g)", params={"family": "poisson"})
    assert_allclose(version.tables["coefficients"]["std_error"], levels.std() / np.sqrt(12), rtol=1e-3)


def test_a_risk_has_an_interval_on_the_link_scale(client):
    version = client.fit("mixed", "mixed", ROWS, "ill ~ week + (1 | patient)", params={"family": "binomial"})
    risk = client.predict(version.ref, {"week": [0], "patient": ["another"]}, interval="confidence")
    odds = version.tables["coefficients"]["odds_ratio_upper"][0]
    assert_allclose(risk["upper"], odds / (1 + odds))
    with refused("NO_INTERVAL", code="FAILED_PRECONDITION"):
        client.predict(version.ref, ROWS, interval="prediction")


def test_units_origins_and_aliased_columns_change_nothing(client):
    plain = client.fit("mixed", "mixed", ROWS, SLOPES)
    moved = ROWS | {"week": 1e-6 * ROWS["week"] + 1, "score": 1e40 * (ROWS["score"] + 1e6), "sham": 1 - ROWS["treated"]}
    version = client.fit("mixed", "mixed", moved, SLOPES + " + sham")
    assert "`sham`" in version.notes[0]
    assert_allclose(
        version.tables["coefficients"]["p_value"][1:], [*plain.tables["coefficients"]["p_value"][1:], np.nan], 1e-4
    )
    assert_allclose(version.tables["variances"]["std_dev"][1], 1e46 * plain.tables["variances"]["std_dev"][1], 1e-6)
    got, expected = (client.predict(*pair, interval="prediction") for pair in ((version.ref, moved), (plain.ref, ROWS)))
    assert_allclose(got["upper"] / 1e40 - 1e6, expected["upper"], atol=1e-5)


def test_many_nested_groups_stay_sparse(client):
    """A dense matrix of the 20,000 outer groups alone would take 3 GB."""
    random, rows = np.random.default_rng(0), np.arange(80_000)
    y = random.normal(size=20_000)[rows // 4] + 2 * random.normal(size=40_000)[rows // 2] + random.normal(size=80_000)
    version = client.fit("mixed", "mixed", {"y": y, "g": rows // 4, "h": rows // 2 % 2}, "y ~ (1 | g/h)")
    assert_allclose(version.tables["variances"]["std_dev"], [1, 2], atol=0.05)
    assert client.predict(version.ref, {"g": [0], "h": [1]}, interval="confidence")["std_error"] < 1


@pytest.mark.parametrize(
    ("formula", "family", "reason", "words"),
    [
        ("score ~ (1 | one)", "gaussian", "ONE_LEVEL", "`one`"),
        ("score ~ (1 | row)", "gaussian", "NOT_IDENTIFIABLE", "`row` has only one row"),
        ("ill ~ (1 | row)", "binomial", "NOT_IDENTIFIABLE", "`row` has only one row"),
        ("score ~ (1 + week | pair)", "gaussian", "NOT_IDENTIFIABLE", "140 effects"),
        ("score ~ factor(rater) + (1 | rater)", "gaussian", "NOT_IDENTIFIABLE", "`rater`"),
        ("count ~ factor(rater) + (1 | patient) + (1 | rater)", "poisson", "NOT_IDENTIFIABLE", "`rater`"),
        ("score ~ (1 | patient/treated)", "gaussian", "NOT_IDENTIFIABLE", "`patient:treated`"),
        ("score ~ treated + (1 + treated | patient)", "gaussian", "NOT_IDENTIFIABLE", "`treated`"),
        ("score ~ (1 + one | patient)", "gaussian", "NOT_IDENTIFIABLE", "`one`"),
        ("one ~ week + (1 | patient)", "gaussian", "EXACT_FIT", "`one`"),
        ("treated ~ week + (1 | patient)", "gaussian", "EXACT_FIT", "`treated`"),
        ("treated ~ week + (1 | patient)", "binomial", "SEPARATION", "`patient`"),
        ("ill ~ week + marker + (1 | patient)", "binomial", "SEPARATION", "`marker`"),
        ("late ~ week + (1 | patient)", "binomial", "SEPARATION", "within each group of `patient`"),
        ("score ~ 0 + (1 | patient)", "gaussian", "NOTHING_TO_FIT", "intercept"),
        ("score ~ (factor(week) | eye)", "gaussian", "LIMIT_EXCEEDED", "`eye`"),
    ],
)
def test_what_cannot_be_estimated_is_refused_by_name(client, formula, family, reason, words):
    rows = np.arange(140)
    data = ROWS | {"one": np.full(140, 3), "row": rows, "pair": rows // 2, "marker": ROWS["ill"] * (rows < 30)}
    data["late"] = ROWS["week"] > 1 + 2 * ROWS["treated"]
    with refused(reason, words):
        client.fit("mixed", "mixed", data, formula, params={"family": family})


def test_two_groups_have_a_peak_for_each_column(client):
    random, g = np.random.default_rng(5), np.arange(36) % 2
    x, z, noise = random.normal(size=(3, 36))
    level, slope, v = random.normal(size=(3, 2))[:, g]
    data = {"g": g, "x": x, "z": z, "v": v, "y": 30 * level + slope * x / 2 + noise}
    version = client.fit("mixed", "mixed", data, "y ~ x + v - 1 + (1 + x + z | g)", params={"method": "ml"})
    assert version.stats["log_likelihood"] == pytest.approx(-53.71632, abs=1e-5)  # lme4's


def test_a_finite_peak_stands_if_infinity_is_hardly_likelier(client):
    x = [-2.2, -2.0, -0.8, -1.1, 1.8, 1.5, 0.9, 0.4, 0.8, 1.0, 0.3, 0.8, -0.5, -1.8]
    data = {"y": [*map(int, "00009802041000")], "x": x, "f": [*"baabaaaccaaccc"], "g": [*"rrrqrpqrrrqqpp"]}
    version = client.fit("mixed", "mixed", data, "y ~ x + (0 + f | g)", params={"family": "poisson"})
    plain = client.fit("mixed", "glm", data, "y ~ x", params={"family": "poisson"})
    assert version.stats["log_likelihood"] == pytest.approx(plain.stats["log_likelihood"])
    assert "no upper limit" in version.notes[-1]


def test_overdispersion_is_noted_and_an_effect_for_each_row_absorbs_it(client):
    counts = balanced(10, 12, 0.5)
    counts |= {"y": np.random.default_rng(1).poisson(20 * np.exp(counts["y"] - counts["x"])), "row": np.arange(120)}
    for terms, noted in (("(1 | g)", True), ("(1 | g) + (1 | row)", False)):
        notes = client.fit("mixed", "mixed", counts, f"y ~ {terms}", params={"family": "poisson"}).notes
        assert any("dispersion" in note for note in notes) == noted
    with refused("INVALID_PARAMETER", "`method`"):
        client.fit("mixed", "mixed", counts, "y ~ (1 | g)", params={"family": "poisson", "method": "reml"})


def test_cross_validation_by_group_judges_new_groups(client):
    data = balanced(60, 8, 2)
    known, new = (client.path("mixed", data, "y ~ x + (1 | g)", folds=4, groups=one) for one in (None, "g"))
    assert 0.9 < known.stats["cv_loss"] < 1.4
    assert_allclose(new.stats["cv_loss"], np.var(data["y"] - data["x"]), rtol=0.1)


def test_ids_are_stored_under_a_key_that_the_same_fit_repeats(server):
    first, again = (server.client.fit("mixed", "mixed", ROWS, SLOPES) for _ in range(2))
    assert first.digest == again.digest
    stored = server.stored_bytes()
    assert b"MRN-" not in stored
    assert group_digest("patient", "MRN-1").encode() not in stored


def test_versions_share_no_digest_and_one_without_a_key_still_finds_its_groups():
    def stored(seed):
        spec, frame = FitSpec("mixed", "y ~ (1 | g)", {}), Frame.of(balanced(5, 3, 1, seed))
        return fit(spec, frame, Workspace(CATALOGUE)).fitted.recipe.inputs.categories[0]

    first, second = stored(0), stored(1)
    assert not {*first.levels} & {*second.levels}
    unkeyed = dataclasses.replace(first, levels=[group_digest("g", level) for level in "ab"], key="")
    assert LevelLookup(unkeyed).codes(["b", "a"], were_numbers=False) == [1, 0]


@pytest.mark.parametrize(
    "check",
    [
        *checks("mixed", terms="age + dose + (1 + marker | site)"),
        *checks("mixed", {"family": "poisson"}, terms="age + (1 | site)"),
    ],
    ids=str,
)
def test_conformance(check):
    check()
