"""Weighted means and shares, with 95% intervals that take the rows as independent."""

from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.numerics.arrays import Mask, Vector

Z = float(special.ndtri(0.975))


class Estimate(NamedTuple):
    value: float = np.nan
    lower: float = np.nan
    upper: float = np.nan

    @classmethod
    def around(cls, value: float, reach: float) -> "Estimate":
        return cls(value, value - reach, value + reach)


def effective_rows(weights: Vector) -> float:
    """Kish's: as many equal rows would give a mean the same variance."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def t_quantile(weights: Vector) -> float:
    return float(special.stdtrit(effective_rows(weights) - 1, 0.975))


def spread(values: Vector, weights: Vector) -> float:
    """The sample standard deviation."""
    square = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    return float(np.sqrt(square / (1 - 1 / effective_rows(weights)))) if len(values) > 1 else np.nan


def standard_error(values: Vector, weights: Vector) -> float:
    """Of their mean."""
    terms = weights / weights.sum() * (values - np.average(values, weights=weights))
    return float(np.sqrt(terms @ terms / (1 - 1 / effective_rows(weights)))) if len(values) > 1 else np.nan


def mean(values: Vector, weights: Vector) -> Estimate:
    return Estimate.around(np.average(values, weights=weights), t_quantile(weights) * standard_error(values, weights))


def share(hits: Mask, weights: Vector) -> Estimate:
    """With Wilson's interval."""
    if not len(hits):
        return Estimate()
    value, pull = np.average(hits, weights=weights), Z**2 / effective_rows(weights)
    centre, reach = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return Estimate(value, (centre - reach) / (1 + pull), (centre + reach) / (1 + pull))
