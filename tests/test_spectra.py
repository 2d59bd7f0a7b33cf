"""The spectral transforms, against SciPy and their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from conforming import checks
from support import refused

WIDTH = 25
POSITIONS = np.arange(WIDTH)
RANDOM = np.random.default_rng(0)
SPECTRA = RANDOM.uniform(0.5, 2, (60, 1)) * np.sin(POSITIONS / 4) + RANDOM.normal(3, 0.3, (60, WIDTH))
NEW = 2 * np.sin(POSITIONS / 4) + RANDOM.normal(1, 0.3, (5, WIDTH))
Y = RANDOM.normal(size=60)


def msc(spectra, reference):
    gains, offsets = np.polyfit(reference, spectra.T, 1)
    return (spectra - offsets[:, None]) / gains[:, None]


def detrend(spectra):
    return spectra - np.array([np.polyval(np.polyfit(POSITIONS, row, 2), POSITIONS) for row in spectra])


def assert_same_model(client, name, term, expected, shift=0.0, weights=None, tolerance=1e-9):
    """Every column of the term bears on a PLS model's coefficients and predictions."""
    options = {"params": {"components": 3}, "weights": "w"}
    rest = {"y": Y, "w": np.ones(len(Y)) if weights is None else weights}
    got = client.fit(name, "pls", rest | {"x": SPECTRA + shift}, f"y ~ {term}", **options)
    want = client.fit(name, "pls", rest | {"x": expected(SPECTRA)}, "y ~ x", **options)
    estimates = [version.tables["coefficients"]["estimate"] for version in (got, want)]
    assert_allclose(*estimates, atol=tolerance * np.abs(estimates[1]).max(), rtol=0)
    ours, theirs = client.predict(got.ref, {"x": NEW + shift}), client.predict(want.ref, {"x": expected(NEW)})
    for column in ("mean", "t_squared", "q_residual"):
        assert_allclose(ours[column], theirs[column], tolerance, tolerance)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("snv(x)", lambda x: stats.zscore(x, axis=1, ddof=1)),
        ("msc(x)", lambda x: msc(x, SPECTRA.mean(axis=0))),
        ("savgol(x, 7)", lambda x: signal.savgol_filter(x, 7, 2)),
        ("savgol(x, 11, 3, 1)", lambda x: signal.savgol_filter(x, 11, 3, 1)),
        ("savgol(x, window=25, order=4, derivative=2)", lambda x: signal.savgol_filter(x, 25, 4, 2)),
        ("detrend(x, 1)", signal.detrend),
        ("detrend(snv(x))", lambda x: detrend(stats.zscore(x, axis=1, ddof=1))),
    ],
)
def test_each_transform_matches_its_definition(client, name, term, expected):
    assert_same_model(client, name, term, expected)


def test_mscs_reference_is_the_weighted_mean(client, name):
    weights = np.arange(60.0) % 4
    reference = np.average(SPECTRA, axis=0, weights=weights)
    assert_same_model(client, name, "msc(x)", lambda x: msc(x, reference), weights=weights)


def test_a_spectrum_far_from_zero_keeps_its_digits(client, name):
    assert_same_model(client, name, "snv(x)", lambda x: stats.zscore(x, axis=1, ddof=1), 1e8, tolerance=1e-5)


@pytest.mark.parametrize("term", ["snv(x)", "msc(x)", "snv(savgol(x, 5, 2, 1))", "snv(detrend(x))"])
def test_a_flat_spectrum_is_refused_at_any_level(client, name, term):
    version = client.fit(name, "pls", {"x": SPECTRA, "y": Y}, f"y ~ {term}", params={"components": 2})
    flat = np.outer([0, 0.1, 1e9], np.ones(WIDTH))
    flat[:, ::2] *= 1 + 2**-52
    answers = client.predict(version.ref, {"x": np.vstack([flat, 1e-20 * NEW[:1]])}, on_invalid="skip")
    assert list(answers["status"] == "refused") == [True, True, True, False]
    with refused("UNDEFINED_TERM", "row 61", term):
        client.fit(name, "pls", {"x": np.vstack([SPECTRA, flat[1]]), "y": [*Y, 0]}, f"y ~ {term}")


@pytest.mark.parametrize(
    ("term", "reason", "word"),
    [
        ("snv(age)", "WRONG_WIDTH", "at least 2 columns"),
        ("savgol(x, 27)", "WRONG_WIDTH", "at least 27 columns"),
        ("savgol(x, 6)", "INVALID_PARAMETER", "odd"),
        ("savgol(x, 5, 1, 2)", "INVALID_PARAMETER", "derivative"),
        ("msc(opposed)", "FLAT_SPECTRUM", "mean spectrum"),
    ],
)
def test_what_makes_no_sense_is_refused(client, name, term, reason, word):
    data = {"x": SPECTRA, "opposed": np.vstack([SPECTRA[:30], -SPECTRA[:30]]), "age": Y**2, "y": Y}
    with refused(reason, word):
        client.fit(name, "pls", data, f"y ~ {term}")


def test_the_transforms_conform():
    block = "poly(dose, 6, raw=true)"
    terms = f"snv({block}) + msc({block}) + savgol({block}, 5, 2, 1) + detrend({block}, 1) + pca({block}, 2)"
    for check in checks(
        "pls",
        {"components": 2, "scale": True},
        terms=terms,
        exempt=dict.fromkeys(["columns_far_from_zero", "column_units"], "they reshape a spectrum of powers"),
    ):
        check()
