"""Kernels as one matrix product and one function of its entries. Predictions use this, so it needs no compiler."""

import functools
from typing import NamedTuple

import numpy as np

from betahat.plugin import Matrix, Vector
from betahat_plugins.svm.params import SvmParams

# Past this gamma |x|², an exponent made from products would keep fewer than eleven decimal places.
_SAFE_EXPONENT = 1e4
_TABLE_CELLS, _STEPS, _DEPTH = 1 << 15, 1 << 13, 40
# Adding it rounds a number to a multiple of 1/_STEPS, which is then the last bits of the sum.
_ROUNDER = 1.5 * 2.0**52 / _STEPS


class Kernel(NamedTuple):
    """K(u, v) is exp(s) or s^degree, where s is the product of u's point and v's partner."""

    radial: bool
    gamma: float
    degree: int
    coef0: float
    by_differences: bool  # whether the rows spread so far that products would cancel

    @classmethod
    def of(cls, params: SvmParams, scaled: Matrix) -> "Kernel":
        if params.kernel == "linear":
            return cls(False, 1.0, 1, 0.0, False)
        gamma = params.gamma or 1 / scaled.shape[1]
        if params.kernel == "polynomial":
            return cls(False, gamma, params.degree, params.coef0, False)
        return cls(True, gamma, 1, 0.0, bool(gamma * np.vecdot(scaled, scaled).max() > _SAFE_EXPONENT))

    @property
    def is_linear(self) -> bool:
        return not self.radial and (self.gamma, self.degree, self.coef0) == (1, 1, 0)

    def points(self, scaled: Matrix) -> Matrix:
        """The rows, with two more columns that supply the kernel's constant terms."""
        points = np.empty((len(scaled), scaled.shape[1] + 2))
        body = np.multiply(scaled, (self.gamma * (1 + self.radial)) ** 0.5, out=points[:, :-2])
        points[:, -2] = np.vecdot(body, body) / -2 if self.radial else self.coef0 / 2
        points[:, -1] = 1.0
        return points

    def products(self, points: Matrix, partners: Matrix) -> Matrix:
        if not self.by_differences:
            return points @ partners.T
        from scipy.spatial.distance import cdist

        return np.asarray(cdist(points[:, :-2], partners[:, :-2], "sqeuclidean") / -2, float)

    def values(self, points: Matrix, partners: Matrix) -> Matrix:
        products = self.products(points, partners)
        return _exponentiate(products) if self.radial else _power(products, self.degree)

    def diagonal(self, points: Matrix) -> Vector:
        if self.radial:
            return np.ones(len(points))
        return _power(np.vecdot(points[:, :-2], points[:, :-2]) + self.coef0, self.degree)


def partners_of(points: Matrix) -> Matrix:
    partners = points.copy()
    partners[:, -2:] = points[:, :-3:-1]
    return partners


def _power(values: Matrix, degree: int) -> Matrix:
    """By squaring, which is many times faster than `pow`."""
    if degree == 1:
        return values
    even = _power(values * values, degree // 2)
    return np.multiply(even, values, out=even) if degree % 2 else even


def _exponentiate(values: Matrix) -> Matrix:
    """In place, for values up to 0. NumPy's `exp` takes one number at a time, so a large array goes by a table.

    A value is a multiple of 1/_STEPS plus a rest r, and exp(r) is ((1 + r)² + 1)/2 to within 4e-14.
    """
    if values.size < _TABLE_CELLS:
        return np.exp(values, out=values)
    rounded = np.maximum(values, -_DEPTH, out=values) + _ROUNDER
    places = rounded.view(np.int64) - np.float64(_ROUNDER - _DEPTH).view(np.int64)
    rounded -= _ROUNDER + 1
    values -= rounded
    np.square(values, out=values)
    values += 1
    values *= _halved_exponentials().take(places, out=rounded, mode="clip")
    return values


@functools.cache
def _halved_exponentials() -> Vector:
    return np.append(0.0, np.exp(np.arange(1 - _DEPTH * _STEPS, 1) / _STEPS) / 2)
