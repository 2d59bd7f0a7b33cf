import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from support import refused

BINOMIAL, POISSON, MULTINOMIAL = ({"family": family} for family in ("binomial", "poisson", "multinomial"))
FIRTH = {"firth": True}


def estimates(version):
    return version.tables["coefficients"]["estimate"]


def is_separated(x, y):
    """By one linear programme over all rows."""
    sides = np.column_stack([np.ones(len(x)), x]) * (2 * y - 1)[:, None]
    return -optimize.linprog(-sides.sum(axis=0), A_ub=-sides, b_ub=np.zeros(len(x)), bounds=(-1, 1)).fun > 1e-6


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_is_refused_exactly_when_it_exists(client, link):
    random, verdicts = np.random.default_rng(0), []
    for _ in range(40):
        x = np.column_stack([random.normal(size=14), random.integers(4, size=14), np.arange(14) < 3])
        y = np.append(random.random(12) < special.expit(1.5 * x[:12, 0]), [0, 1])
        verdicts.append(is_separated(x, y))
        if verdicts[-1]:
            with refused("SEPARATION", "x[", "firth"):
                client.fit("glm", "glm", {"x": x, "y": y}, "y ~ x", params=BINOMIAL | {"link": link})
        version = client.fit(
            "glm", "glm", {"x": x, "y": y}, "y ~ x", params=BINOMIAL | {"link": link, "firth": verdicts[-1]}
        )
        assert np.abs(estimates(version)).max() < 100
    assert 10 < sum(verdicts) < 30


def test_separation_by_one_rare_level_among_many_rows_names_only_it(client):
    random = np.random.default_rng(1)
    data = {"x": random.normal(size=40_000), "y": random.random(40_000) < 0.3, "g": ["rare"] * 2 + ["a", "b"] * 19_999}
    data["y"][:2] = False
    with refused("SEPARATION", "separation: `g[rare]` predicts"):
        client.fit("glm", "glm", data, "y ~ x + g", params=BINOMIAL)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
def test_a_level_with_no_counts_is_separation(client, family):
    with refused("SEPARATION", "g[b]", "firth"):
        client.fit("glm", "glm", {"g": list("aaabbb"), "y": [1, 9, 2, 0, 0, 0]}, "y ~ g", params={"family": family})


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table(client):
    counts = client.fit("glm", "glm", {"g": ["a", "b"], "y": [4, 0]}, "y ~ g - 1", params=POISSON | FIRTH)
    assert_allclose(estimates(counts), np.log([4.5, 0.5]), 1e-7)
    table = {"g": list("aaabb"), "y": list("uvwuv"), "n": [3, 1, 2, 4, 2]}
    with refused("SEPARATION", "g[b]", "firth"):
        client.fit("glm", "glm", table, "y ~ g", params=MULTINOMIAL, weights="n")
    classes = client.fit("glm", "glm", table, "y ~ g - 1", params=MULTINOMIAL | FIRTH, weights="n")
    assert_allclose(estimates(classes), np.log([1.5 / 3.5, 2.5 / 4.5, 2.5 / 3.5, 0.5 / 4.5]), 1e-6)


def test_firth_maximises_the_likelihood_under_jeffreys_prior(client):
    x, y = np.column_stack([np.ones(8), np.arange(8.0)]), np.arange(8) > 3

    def penalised(b):
        p = special.expit(x @ b)
        return -np.log(np.where(y, p, 1 - p)).sum() - np.linalg.slogdet(x.T * (p * (1 - p)) @ x)[1] / 2

    expected = optimize.minimize(penalised, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}).x
    assert_allclose(
        estimates(client.fit("glm", "glm", {"x": x[:, 1], "y": y}, "y ~ x", params=BINOMIAL | FIRTH)), expected, 1e-6
    )


def test_many_rows_and_a_gross_outlier_still_solve_the_score_equations(client):
    random = np.random.default_rng(2)
    x = random.normal(size=(50_000, 3))
    y = random.random(len(x)) < special.expit(x @ [2, -1, 0.5])
    x[7, 0], y[7] = 999, False
    version = client.fit("glm", "glm", {"x": x, "y": y}, "y ~ x", params=BINOMIAL)
    design = np.column_stack([np.ones(len(x)), x])
    eta = design @ estimates(version)
    assert np.abs(design.T @ (y - special.expit(eta))).max() < 1e-6
    assert_allclose(version.stats["deviance"], 2 * np.sum(np.logaddexp(0, eta) - y * eta), 1e-12)


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), ("No", "YES"), ("negative", "Positive"), (False, True), (0, 1)])
def test_the_event_of_a_known_pair(client, no, yes):
    version = client.fit("glm", "glm", {"y": [yes, no, no, no]}, "y ~ 1", params=BINOMIAL)
    assert version.event.lower() == str(yes).lower()
    assert_allclose(client.predict(version.ref, {"any": [0]})["mean"], 0.25)
    other = client.fit("glm", "glm", {"y": [yes, no, no, no]}, "y ~ 1", params=BINOMIAL | {"event": no})
    prediction = client.predict(other.ref, {"any": [0]})
    assert_allclose([prediction["mean"], prediction[f"probability[{version.event}]"]], [[0.75], [0.25]])
    assert prediction["label"][0] == prediction.event == other.event


@pytest.mark.parametrize(
    ("y", "params", "reason", "words"),
    [
        (["case", "control", "case"], BINOMIAL, "EVENT_NEEDED", ["`case`", "event"]),
        (["case", "control", "case"], BINOMIAL | {"event": "Case"}, "INVALID_PARAMETER", ["did you mean `case`"]),
        (["a", "b", "c"], BINOMIAL, "WRONG_RESPONSE", ["multinomial"]),
        ([1, 2, 1], BINOMIAL, "WRONG_RESPONSE", ["row 2", "between 0 and 1"]),
        ([0, 0, 0], BINOMIAL, "ONE_CLASS", ["`y`"]),
        ([0, 0, 0], POISSON, "ONE_CLASS", ["`y`"]),
        ([1, None, -1], POISSON, "WRONG_RESPONSE", ["row 3", "`y`"]),
        ([1, 0, 2], {"family": "gamma"}, "WRONG_RESPONSE", ["row 2", "above 0"]),
        (["a", "b", "a"], {}, "WRONG_RESPONSE", ["binomial"]),
        ([1, 2, 3], {"event": "1"}, "INVALID_PARAMETER", ["event"]),
        ([1, 2, 3], {"link": "logit"}, "INVALID_PARAMETER", ["link", "logit"]),
        ([1, 2, 3], {"family": "gamma", "firth": True}, "INVALID_PARAMETER", ["firth"]),
        ([1, 2, 3], {"family": "Poisson"}, "INVALID_PARAMETER", ["family", "'poisson'"]),
        ([1, 2, 3], {"famly": "poisson"}, "UNKNOWN_PARAMETER", ["did you mean `family`"]),
    ],
)
def test_wrong_responses_and_parameters(client, y, params, reason, words):
    with refused(reason, *words):
        client.fit("glm", "glm", {"y": y}, "y ~ 1", params=params)


def test_odds_ratios(client):
    data = {"exposed": [True, True, False, False], "ill": [True, False] * 2, "n": [20, 10, 5, 15]}
    table = client.fit("glm", "glm", data, "ill ~ exposed", params=BINOMIAL, weights="n").tables["coefficients"]
    reach = special.ndtri(0.975) * np.sqrt(1 / 20 + 1 / 10 + 1 / 5 + 1 / 15)
    assert_allclose([table["odds_ratio"][1], table["odds_ratio_upper"][1]], [6, 6 * np.exp(reach)], 1e-6)


def test_overdispersion_is_noted_and_its_absence_gives_an_infinite_theta(client, trial):
    assert "dispersion" in client.fit("glm", "glm", trial, "visits ~ dose", params=POISSON).notes[0]
    steady = {"x": [1, 2, 3, 4, 5, 6], "y": [4, 5, 5, 6, 7, 7]}
    poisson = client.fit("glm", "glm", steady, "y ~ x", params=POISSON)
    limit = client.fit("glm", "glm", steady, "y ~ x", params={"family": "negative_binomial"})
    assert poisson.notes == []
    assert limit.stats["theta"] == np.inf
    assert_allclose(estimates(limit), estimates(poisson))


def test_a_maximum_on_the_edge_of_a_links_range_is_refused(client):
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 1, 0, 1, 1, 1]}
    with refused("ON_THE_BOUNDARY", "row 6", "logit"):
        client.fit("glm", "glm", data, "y ~ x", params=BINOMIAL | {"link": "log"})


def test_an_impossible_mean_is_never_served(client, trial):
    version = client.fit("glm", "glm", trial, "share ~ dose", params=BINOMIAL | {"link": "log"}, weights="trials")
    prediction = client.predict(version.ref, {"dose": [5, 500]}, interval="confidence", on_invalid="skip")
    assert list(prediction["status"]) == ["ok", "refused"]
    assert np.isnan([prediction[column][1] for column in ("mean", "lower", "upper")]).all()
    with refused("NO_INTERVAL", "prediction", code="FAILED_PRECONDITION"):
        client.predict(version.ref, {"dose": [5]}, interval="prediction")


def test_an_interval_that_reaches_the_pole_of_the_inverse_link_is_open(client):
    version = client.fit("glm", "glm", {"y": [0.1, 9.0]}, "y ~ 1", params={"family": "gamma"})
    prediction = client.predict(version.ref, {"any": [0]}, interval="confidence")
    assert 0 < prediction["lower"][0] < prediction["mean"][0] < prediction["upper"][0] == np.inf


@pytest.mark.parametrize(
    ("x", "y", "theta", "slope"),
    [
        ([2.1, -0.6, -0.3, -0.9, -1, 2.6], [16, 0, 0, 0, 1, 338], 1.2591, 2.029),
        ([-1.4, -0.8, -0.3, 0.5, -0.5, 1.3, 0.1, -0.7], [1, 2, 4, 15, 4, 166, 2, 2], 6.2545, 2.126),
        (
            [-0.6, -0.4, -0.06, -0.62, -0.77, 1.81, 3.43, 0.81],
            [8909, 7917, 25901, 1685, 3012, 1144448, 141767398, 243301],
            4.7857,
            2.4971,
        ),
    ],
    ids=["a second peak at the Poisson limit", "another", "huge counts"],
)
def test_the_negative_binomial_finds_the_highest_peak(client, x, y, theta, slope):
    version = client.fit("glm", "glm", {"x": x, "y": y}, "y ~ x", params={"family": "negative_binomial"})
    # From MASS::glm.nb with init.theta = 1.
    assert_allclose([version.stats["theta"], estimates(version)[1]], [theta, slope], 3e-4)


@pytest.mark.parametrize("levels", ["aaabbb", "bbbaaa"])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", "log"),
        ("gaussian", "inverse"),
        ("gaussian", "sqrt"),
        ("poisson", "identity"),
        ("poisson", "inverse"),
    ],
)
def test_a_mean_of_zero_that_the_link_cannot_reach_is_refused(client, family, link, levels):
    with refused("ON_THE_BOUNDARY", link):
        client.fit(
            "glm", "glm", {"g": list(levels), "y": [0, 0, 0, 3, 4, 5]}, "y ~ g", params={"family": family, "link": link}
        )


def test_means_that_are_merely_small_are_fitted(client):
    t = np.arange(40.0)
    decay = client.fit("glm", "glm", {"t": t, "y": np.round(1000 * np.exp(-t / 2))}, "y ~ t", params={"link": "log"})
    assert_allclose(estimates(decay), [np.log(1000), -0.5], 1e-3)
    counts = {"g": list("aaabbb"), "y": [0, 2, 1, 3e8, 3e8, 3e8]}
    assert_allclose(
        estimates(client.fit("glm", "glm", counts, "y ~ g", params=POISSON | {"link": "identity"}))[0], 1, 1e-6
    )


@pytest.mark.parametrize("estimator", ["ols", "glm"])
def test_an_exact_fit_is_noted(client, estimator):
    assert "exactly" in client.fit("glm", estimator, {"x": [1, 2, 3, 4], "y": [0.3, 0.5, 0.7, 0.9]}, "y ~ x").notes[0]
