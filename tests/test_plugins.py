import functools
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from betahat import conformance
from conforming import CATALOGUE, checks
from support import LINE, PLUGINS, ROOT, refused

FAMILIES = "binomial poisson gamma inverse_gaussian quasibinomial quasipoisson negative_binomial multinomial"
VARIANTS = [
    *((name, {}, "dose" if name == "smoothing_spline" else ".") for name in CATALOGUE.estimators),
    *(("glm", {"family": family}, ".") for family in FAMILIES.split()),
    ("glm", {"family": "multinomial", "firth": True}, "."),
    ("glm", {"family": "poisson", "covariance": "hc3"}, "site * age + offset(sqrt(marker))"),
    ("gam", {}, "s(age) + dose + site"),
]
CURVES = checks(
    "glm",
    {"family": "binomial", "link": "probit", "firth": True},
    "poly(age, 2) + ns(dose, 3) + site:log(marker)",
    exempt={"weights_against_repeated_rows": "knots are quantiles of the rows, as in R"},
)


@pytest.mark.parametrize("check", [*(one for variant in VARIANTS for one in checks(*variant)), *CURVES], ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize(
    ("fault", "caught_by"),
    [
        ("order", "row_order"),
        ("batch", "one_row_against_a_batch"),
        ("random", "repeatable_fits"),
        ("write", "inputs_left_untouched"),
        ("cancel", "columns_far_from_zero"),
        ("epsilon", "column_units"),
        ("few", "awkward_rows"),
    ],
)
def test_the_checks_catch_faults(monkeypatch, fault, caught_by):
    monkeypatch.syspath_prepend(PLUGINS)
    sound, faulty = (
        [c for c in conformance.checks("puppet", {"fault": one}) if c.name.endswith(caught_by)] for one in (None, fault)
    )
    sound[0]()
    with pytest.raises((AssertionError, ValueError)):
        faulty[0]()


def errors_of_a_million(fit, training, params):
    found = fit(training, params.model_copy(update={"firth": True}))
    found.report.tables["coefficients"]["std_error"] *= 1e6
    return found


def standardised(fit, training, params):
    found = fit(training, params)
    found.report.tables["coefficients"]["estimate"][1:] *= training.matrix.std(axis=0)
    return found


def first_of_ties(fit, training, params):
    kept = np.unique(training.matrix, axis=0, return_index=True)[1]
    weights = np.full(len(training.weights), 0.5)
    weights[kept] = 1
    return fit(replace(training, weights=weights), params)


def inside_out(predict, model, rows):
    found = predict(model, rows)
    if rows.interval:
        found.columns["lower"] = np.where(rows.matrix[:, 0] > 1e3, np.inf, found.columns["lower"])
    return found


@pytest.mark.parametrize(
    ("family", "method", "tamper", "caught_by"),
    [
        ("binomial", "fit", errors_of_a_million, "infinite_estimates"),
        ("gaussian", "fit", standardised, "raw_units"),
        ("gaussian", "fit", first_of_ties, "with_ties"),
        ("gaussian", "predict", inside_out, "wild_rows_in_a_batch"),
        (
            "poisson",
            "fit",
            lambda fit, t, params: fit(replace(t, response=abs(t.response)), params),
            "impossible_response",
        ),
        ("poisson", "predict", lambda predict, model, rows: predict(model, replace(rows, offset=None)), "predictions"),
    ],
)
def test_the_checks_catch_a_glm_that_is_tampered_with(monkeypatch, family, method, tamper, caught_by):
    glm = CATALOGUE.estimator("glm")
    monkeypatch.setattr(glm, method, functools.partial(tamper, getattr(glm, method)))
    check = next(one for one in checks("glm", {"family": family}) if one.name.endswith(caught_by))
    with pytest.raises(AssertionError):
        check()


@pytest.mark.parametrize("exempt", [{"row_order": "it is hard"}, {"column_units": ""}])
def test_an_exemption_needs_a_reason_and_a_check_that_allows_one(exempt):
    with pytest.raises(ValueError, match="`exempt` has"):
        checks("ols", exempt=exempt)


def test_broken_plugins_are_logged_counted_and_skipped(server):
    why = {event["plugin"].removeprefix("awkward:"): event["why"] for event in server.events("plugin_skipped")}
    assert why.keys() == {"absent", "duplicate", "half_good", "misspelt", "raising", "unmarked"}
    assert "'ols' is taken" in why["duplicate"]
    assert server.metric("betahat_plugins", state="skipped") == 6
    providers = {method.name: method.provider.split()[0] for method in server.client.estimators()}
    assert {name for name in providers if providers[name] != "betahat"} == {"mirror", "puppet"}


def test_the_catalogue_gives_each_parameters_schema(client):
    glm = next(method for method in client.estimators() if method.name == "glm")
    family = glm.params_schema["properties"]["family"]
    assert (family["default"], set(family["enum"])) == ("gaussian", {"gaussian", *FAMILIES.split()})
    assert {"weights", "offset"} <= set(glm.traits)
    assert {"log", "ns", "poly", "sqrt"} <= {method.name for method in client.transforms()}
    with refused("UNKNOWN_ESTIMATOR", "did you mean `ols`", code="NOT_FOUND"):
        client.fit("m", "OLS", LINE, "y ~ x")


def test_what_an_estimator_does_not_support_is_refused(client):
    for formula, weights in (("y ~ x", "x"), ("y ~ offset(x)", None), ("y ~ x - 1", None)):
        with refused("UNSUPPORTED", "`puppet`"):
            client.fit("m", "puppet", LINE, formula, weights=weights)


def test_the_example_installs_conforms_and_fits(start, tmp_path, trial):
    site = tmp_path / "site"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
    ]
    subprocess.run([*install, ROOT / "plugins/example"], check=True, capture_output=True)
    own_tests = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", ROOT / "plugins/example/tests"]
    subprocess.run(own_tests, check=True, capture_output=True, env=os.environ | {"PYTHONPATH": str(site)})

    client = start(PYTHONPATH=str(site)).client
    version = client.fit("nb", "naive_bayes", trial, "ill ~ age", params={"smoothing": 1e-12}, promote=True)
    assert version.libraries["betahat-naive-bayes"] == "1.0.0"
    ages = [trial["age"][trial["ill"] == label] for label in ("no", "yes")]
    no, yes = (len(age) * stats.norm.pdf([40, 70], age.mean(), age.std()) for age in ages)
    assert_allclose(client.predict("nb", {"age": np.array([40, 70])})["mean"], yes / (no + yes), 1e-9)
