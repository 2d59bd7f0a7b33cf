"""Kernels as one matrix product and one function of its entries."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.plugin import Matrix, Vector
from betahat_plugins.svm.params import SvmParams

Numbers = NDArray[Any]  # in double or single precision

# Past this gamma |x|², an exponent made from products would keep fewer than eleven decimal places.
_SAFE_EXPONENT = 1e4


class Kernel(NamedTuple):
    """K(u, v) is 2^s or s^degree, where s is the product of u's point and v's, with its last two columns swapped."""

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
        body = np.multiply(scaled, (self.gamma * (2 / math.log(2) if self.radial else 1)) ** 0.5, out=points[:, :-2])
        points[:, -2] = np.vecdot(body, body) / -2 if self.radial else self.coef0 / 2
        points[:, -1] = 1.0
        return points

    def of_products(self, products: Matrix) -> Matrix:
        """It may overwrite them."""
        return np.exp2(products, out=products) if self.radial else _power(products, self.degree)

    def diagonal(self, points: Matrix) -> Vector:
        if self.radial:
            return np.ones(len(points))
        return _power(np.vecdot(points[:, :-2], points[:, :-2]) + self.coef0, self.degree)


def _power(values: Matrix, degree: int) -> Matrix:
    """By squaring, which is many times faster than `pow`."""
    if degree == 1:
        return values
    even = _power(values * values, degree // 2)
    return np.multiply(even, values, out=even) if degree % 2 else even
