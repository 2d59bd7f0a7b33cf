import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from betahat.numerics.splines import cubic_regression_spline, evaluate_pieces, quantile_knots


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
