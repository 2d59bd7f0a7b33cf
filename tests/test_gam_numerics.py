import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.interpolate import CubicSpline

from betahat.numerics.families import FAMILIES, NegativeBinomial, make_family
from betahat.numerics.splines import cubic_regression_spline, evaluate_pieces, quantile_knots
from betahat_plugins.additive.significance import smooth_test


def test_knots_are_quantiles_of_the_distinct_values():
    x = np.random.default_rng(0).poisson(20, 500) / 3
    assert quantile_knots(x, 7) == pytest.approx(np.quantile(np.unique(x), np.linspace(0, 1, 7)))
    assert quantile_knots(np.array([3.0, 1, 3, 2]), 7).tolist() == [1, 2, 3]


@pytest.mark.parametrize("count", [2, 3, 4, 10])
def test_the_basis_is_the_natural_spline_through_the_knots(count):
    rng = np.random.default_rng(count)
    knots, values = np.sort(rng.uniform(0, 5, count)), rng.normal(size=count)
    pieces, roughness = cubic_regression_spline(knots)
    spline = CubicSpline(knots, values, bc_type="natural")
    x = np.linspace(-2, 7, 200)
    inside = x.clip(knots[0], knots[-1])
    assert evaluate_pieces(knots, pieces, x) @ values == pytest.approx(
        spline(inside) + spline(inside, 1) * (x - inside)
    )
    fine = np.linspace(knots[0], knots[-1], 100_001)
    assert np.sum((roughness @ values) ** 2) == pytest.approx(np.trapezoid(spline(fine, 2) ** 2, fine), rel=1e-4)


@pytest.mark.parametrize(("name", "link"), [(name, link) for name, kind in FAMILIES.items() for link in kind.links])
def test_curvature_is_the_slope_of_the_score(name, link):
    family = make_family(name, link)
    if name == "negative_binomial":
        family = NegativeBinomial(family.link, 2.0)
    y, weights, eta = np.array([0.2, 0.5, 0.9]), np.array([1.0, 2, 3]), family.link.predictor(np.array([0.6, 0.3, 0.8]))
    low, here, high = (family.working(y, eta + step, weights) for step in (-1e-4, 0, 1e-4))
    curvature = family.curvature(eta, here)
    assert_allclose(curvature.observed, (low.score - high.score) / 2e-4, 1e-5, 1e-6)
    assert_allclose(curvature.observed_slope, (2 * here.score - low.score - high.score) / 1e-8, 1e-4, 1e-5)
    assert_allclose(curvature.expected_slope, (high.information - low.information) / 2e-4, 1e-5, 1e-6)


@pytest.mark.parametrize("rank", [1.0, 1.3, 2.01, 4.5, 30.9])
@pytest.mark.parametrize("df", [12, np.inf])
def test_the_null_distribution_of_fractional_rank_has_that_mean(rank, df):
    """The integral of its tail is its mean."""
    root = np.diag(np.linspace(2, 1, 40))
    sizes = np.linspace(0, 4 + 3 * np.sqrt(rank + 4), 41)
    tails = np.array([smooth_test(size * root[0], root, rank, df)[1] for size in sizes])
    assert integrate.simpson(2 * sizes * tails, x=sizes) == pytest.approx(
        rank * stats.f.mean(1, min(df, 1e12)), rel=0.01
    )
