"""The short cuts that `ols` and `glm` take on many rows or many levels give the answers of the plain way."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from betahat.numerics import panels
from betahat.numerics.arrays import read_only
from betahat.numerics.families import make_family
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import DenseDesign, find_basis
from betahat.numerics.tall import TallDesign
from betahat.plugin import Term
from betahat_plugins.linear.designs import FactorDesign, fastest
from betahat_plugins.linear.logistic import LogisticPoint, quickest
from support import refused


def centred(matrix, intercept, far=False):
    return DenseDesign(np.asfortranarray(matrix), matrix.mean(axis=0) * intercept, intercept, far)


def assert_same_matrix(design, random):
    x, weights = design.block(slice(None)), random.lognormal(size=design.rows)
    lengths = np.linalg.norm(x, axis=0)
    b, full = random.normal(size=design.size) / lengths, random.normal(size=(design.size,) * 2) / lengths[:, None]
    assert_allclose(design.times(b), x @ b, atol=1e-12)
    assert_allclose(design.part(slice(5, 90)).times(b), x[5:90] @ b, atol=1e-12)
    assert_allclose(design.project(weights) / lengths, weights @ x / lengths, atol=1e-10)
    residuals, pull, _ = design.leftover_and_norms(b, weights, weights, np.triu(full))
    assert_allclose(residuals, weights - x @ b, atol=1e-12)
    assert_allclose(pull / lengths, (weights * residuals) @ x / lengths, atol=1e-10)
    assert_allclose(design.normal_equations(weights, weights)[1] / lengths, weights**2 @ x / lengths, atol=1e-9)
    for given, expected in ((None, x.T @ x), (weights, x.T * weights @ x)):
        assert_allclose((design.gram(given) - expected) / np.outer(lengths, lengths), 0, atol=1e-12)
    for root in (np.triu(full), full, full[:, :1]):
        assert_allclose(design.squared_norms(root), np.sum((x @ root) ** 2, axis=1), rtol=1e-10, atol=1e-16)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [(100, 1), (513, 2), (1024, 3), (70_001, 4), (3000, 13)])
def test_a_tall_design_is_its_matrix(rows, columns, intercept):
    random = np.random.default_rng(columns)
    matrix = (random.normal(size=(rows, columns)) + 1e9 * intercept) * 10.0 ** random.integers(-20, 20, columns)
    assert_same_matrix(TallDesign.of(centred(matrix, intercept, far=intercept)), random)


@pytest.mark.parametrize(("vectors", "rows", "columns"), [(1, 1, 1), (4, 241, 7), (12, 999, 13)])
def test_compiled_products_are_those_of_the_centred_columns(vectors, rows, columns):
    random = np.random.default_rng(rows)
    left, x = random.normal(size=(rows + 2, vectors)), random.normal(1e9, size=(rows + 2, columns))
    found = panels.products(read_only(left.T), read_only(x.T), x[0], 1, rows + 1)
    assert_allclose(found, left[1:-1].T @ (x[1:-1] - x[0]), atol=1e-11)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_the_compiled_logit_keeps_every_digit_of_its_tails(y, intercept):
    eta = np.append(np.geomspace(1e-300, 700, 2500), np.linspace(0, 40, 503)) * np.resize([1, -1], 3003)
    x = np.random.default_rng(0).normal(1e9 * intercept, size=(len(eta), 5))
    design = TallDesign.of(centred(x, intercept, far=intercept))
    problem = GlmProblem(design, make_family("binomial"), np.full(len(eta), y), np.linspace(1, 2, len(eta)), eta)
    plain, compiled = (one.at(np.zeros(design.size)) for one in (problem, quickest(problem)))
    general = replace(problem.family, compiled=True).working(problem.response, eta, problem.weights)
    assert isinstance(compiled, LogisticPoint)
    for *found, expected in zip(compiled.working, general, plain.working, strict=True):
        assert_allclose(found, [expected] * 2, 1e-14)
    assert_allclose(compiled.gradient, plain.gradient, atol=1e-11)


def test_no_columns_have_an_empty_basis():
    basis = find_basis(np.empty((5, 0)), False, np.ones(5))
    assert (len(basis.kept), len(basis.aliased), basis.triangle.shape) == (0, 0, (0, 0))


def test_only_a_large_matrix_in_fortran_order_is_tall():
    matrix = np.zeros((1 << 20, 8), order="F")
    kinds = [type(fastest(DenseDesign(one, np.zeros(8), True), [])) for one in (matrix, matrix[1:], matrix.copy("C"))]
    assert kinds == [TallDesign, DenseDesign, DenseDesign]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "before", "after"), [(900, 0, 0), (900, 2, 0), (900, 0, 1), (20_000, 9, 9)])
def test_a_factor_design_is_its_matrix(rows, before, after, intercept):
    random = np.random.default_rng(before + after)
    indicators = random.integers(41, size=(rows, 1)) == np.arange(1, 41)
    matrix = np.hstack([random.normal(5, size=(rows, before)), indicators, random.normal(size=(rows, after))])
    design = fastest(centred(matrix, intercept), [Term("g", ("g",), range(before, before + 40))])
    assert isinstance(design, FactorDesign)
    assert_same_matrix(design, random)


@pytest.mark.parametrize(("column", "value"), [(0, 2.0), (0, -1.0), (1, 1.0), (1, 1e-300)])
def test_columns_that_are_nearly_indicators_are_not_taken_for_them(column, value):
    matrix = np.eye(40)
    matrix[0, column] = value
    assert not isinstance(fastest(centred(matrix, True), [Term("g", ("g",), range(40))]), FactorDesign)


@pytest.mark.parametrize(("estimator", "params"), [("ols", {}), ("glm", {"family": "poisson"})])
@pytest.mark.parametrize("covariance", ["classical", "hc3"])
def test_a_factor_of_many_levels_fits_as_its_columns_do(client, estimator, params, covariance):
    random = np.random.default_rng(0)
    level, x = random.integers(40, size=900), random.normal(1e6, size=900)
    data = {"x": x, "g": [f"site {code:02}" for code in level], "w": random.lognormal(size=900)}
    data |= {f"g{code}": (level == code) * 1.0 for code in range(1, 40)} | {"y": random.poisson(3 + level % 4)}
    factored, plain = (
        client.fit("levels", estimator, data, formula, params=params | {"covariance": covariance}, weights="w")
        for formula in ("y ~ x + g", "y ~ x + g1..g39")
    )
    for column in ("estimate", "std_error"):
        assert_allclose(factored.tables["coefficients"][column], plain.tables["coefficients"][column], rtol=1e-9)
    assert factored.stats == pytest.approx(plain.stats, rel=1e-10)


@pytest.mark.parametrize(
    ("name", "link"), [("binomial", "logit"), ("binomial", "probit"), ("poisson", "log"), ("gamma", "inverse")]
)
@pytest.mark.parametrize("spread", [0.1, 3.0])
def test_a_start_from_a_subsample_leaves_no_trace(client, name, link, spread):
    random, family, rows = np.random.default_rng(0), make_family(name, link), 40_000
    x, offset, weights = random.random((rows, 3)), random.random(rows), random.lognormal(0, spread, rows)
    mean = family.link.mean(0.2 + x @ [0.5, 0.1, 0.3] + offset)
    y = {"binomial": random.random(rows) < mean, "poisson": random.poisson(mean), "gamma": random.gamma(5, mean / 5)}
    data, params = {"x": x, "y": y[name] * 1.0, "o": offset, "w": weights}, {"family": name, "link": link}
    version = client.fit("many", "glm", data, "y ~ x + offset(o)", params=params, weights="w")

    table, x = version.tables["coefficients"], np.column_stack([np.ones(rows), x])
    working = family.working(data["y"], x @ table["estimate"] + offset, weights)
    covariance = np.linalg.inv(x.T * working.information @ x)
    errors = np.sqrt(np.diag(covariance) * (version.stats["dispersion"] if name == "gamma" else 1))
    assert_allclose(covariance @ (working.score @ x) / errors, 0, atol=1e-5)
    assert_allclose(table["std_error"], errors, rtol=1e-6)


def test_an_empty_level_among_many_is_separation(client):
    level = np.arange(400) % 40
    data = {"g": [f"site {code:02}" for code in level], "y": (np.arange(400) // 40 % 2) * (level != 7)}
    with refused("SEPARATION", "g[site 07]"):
        client.fit("levels", "glm", data, "y ~ g", params={"family": "binomial"})
