"""The kernels."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from betahat.plugin import Matrix, Vector

KernelName = Literal["gaussian", "uniform", "epanechnikov", "tricube", "fourth_order"]
# A weight is kept above the exponential of this, since arithmetic on subnormal numbers is slow.
LEAST_EXPONENT = -300.0


@dataclass(frozen=True)
class Kernel:
    """K(u) is `height` × a polynomial in |u| within `reach`, or for the Gaussian `height` × exp(-u² / 2)."""

    height: float
    reach: float
    # The polynomial is the product of (1 - a |u|^power) for each a. In that form it keeps its digits at the edge.
    factors: tuple[float, ...] = ()
    power: int = 2
    gaussian: bool = False
    order: int = 2  # of its first moment that is not zero

    def shape(self, u: Matrix) -> Matrix:
        """The polynomial, and 0 beyond the reach."""
        size = np.abs(u)
        values = (size <= self.reach).astype(float)
        if self.factors:
            np.minimum(size, 1.0, out=size)
            size *= size * size if self.power == 3 else size
            for factor in self.factors:
                values *= 1 - factor * size
        return values

    def integral(self, u: Matrix) -> Matrix:
        """Of K, up to u."""
        if self.gaussian:
            return np.asarray(special.ndtr(u))
        u = np.clip(u, -self.reach, self.reach)
        raised, values = np.abs(u * u * u) if self.power == 3 else u * u, np.zeros_like(u)
        for coefficient in self.half_integral[1 :: self.power][::-1]:
            values *= raised
            values += coefficient
        return 0.5 + u * values

    @cached_property
    def coefficients(self) -> Vector:
        """Of the polynomial, from the constant up."""
        product = np.ones(1)
        for factor in self.factors:
            product = np.convolve(product, [1, *[0] * (self.power - 1), -factor])
        return product

    @cached_property
    def half_integral(self) -> Vector:
        """The coefficients of K's integral from 0 to |u|."""
        return np.asarray(self.height * polynomial.polyint(self.coefficients), float)


KERNELS: dict[str, Kernel] = {
    # Ten bandwidths out, a row has 2e-22 of the weight that it would have at the centre.
    "gaussian": Kernel(1 / math.sqrt(2 * math.pi), 10.0, gaussian=True),
    "uniform": Kernel(1.0, 0.5),
    "epanechnikov": Kernel(3 / 4, 1.0, (1.0,)),
    "tricube": Kernel(70 / 81, 1.0, (1.0, 1.0, 1.0), power=3),
    "fourth_order": Kernel(45 / 32, 1.0, (1.0, 7 / 3), order=4),
}
