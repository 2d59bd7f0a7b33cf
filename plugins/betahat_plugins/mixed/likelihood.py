"""What the search needs of a mixed model's likelihood, and what the report needs of its maximum."""

from typing import NamedTuple, Protocol

from betahat.plugin import Matrix, Vector
from betahat_plugins.mixed.cholesky import Factor
from betahat_plugins.mixed.covariance import Covariance
from betahat_plugins.mixed.effects import Effects


class Evaluation(NamedTuple):
    """A model at one point. The coefficients are those of the basis's design."""

    deviance: float  # -2 log likelihood, less a constant
    slope: Vector  # its gradient
    magnitude: float  # the size of the sums behind it, which scales its rounding errors
    covariance: Covariance
    factor: Factor
    coefficients: Vector
    modes: Vector  # u, in the response's units
    leverage: float  # the trace of the hat matrix, were the coefficients known
    squares: float  # of the Pearson residuals; for a Gaussian response, of u too
    # Only the Gaussian likelihood finds these on its way.
    sigma: float = 1.0
    root: Matrix | None = None  # of the coefficients' covariance


class Likelihood(Protocol):
    """Its coordinates are those of the covariances, then `extra` more. Each has a standard error of about 1."""

    effects: Effects
    extra: int
    spreads: Vector  # from `Effects.unit_spreads`

    def at(self, covariance: Covariance, extra: Vector) -> Evaluation | None:
        """None where the likelihood cannot be computed."""
