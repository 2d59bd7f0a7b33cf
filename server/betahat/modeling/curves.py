"""The tables that plots of a model's performance are drawn from. Each row sums up several predictions."""

from collections.abc import Callable

import numpy as np

from betahat.modeling import estimates
from betahat.modeling.estimates import Estimate
from betahat.numerics.arrays import Indices, Mask, Vector
from betahat.plugin import Table

_BINS, _LEAST_IN_A_BIN = 10, 5


def roc(risks: Vector, events: Mask, weights: Vector, most_points: int) -> Table:
    distinct = np.unique(risks)
    cuts = np.append(np.inf, distinct[:: -(-len(distinct) // most_points)][::-1])
    return {
        "threshold": cuts,
        "sensitivity": _at_least(cuts, risks[events], weights[events]) / weights[events].sum(),
        "specificity": 1 - _at_least(cuts, risks[~events], weights[~events]) / weights[~events].sum(),
    }


def decision(risks: Vector, events: Mask, weights: Vector) -> Table:
    cuts, shares = np.arange(1, 100) / 100, weights / weights.sum()
    odds, prevalence = cuts / (1 - cuts), shares[events].sum()
    found, false_alarms = (_at_least(cuts, risks[side], shares[side]) for side in (events, ~events))
    return {
        "threshold": cuts,
        "net_benefit": found - odds * false_alarms,
        "treat_all": prevalence - odds * (1 - prevalence),
    }


def calibration(predicted: Vector, observed: Vector | Mask, weights: Vector) -> Table:
    """The mean observed, with its interval, by tenths of the prediction."""

    def seen(rows: Indices) -> Estimate:
        if observed.dtype == bool:
            return estimates.share(observed[rows].astype(bool), weights[rows])
        return estimates.mean(observed[rows].astype(float), weights[rows])

    return _binned(("predicted", "observed"), predicted, weights, seen)


def agreement(predicted: Vector, observed: Vector, weights: Vector) -> Table:
    """Bland and Altman's bias and limits, by tenths of the two values' average."""
    return _binned(("average", "bias"), (predicted + observed) / 2, weights, _limits(predicted - observed, weights))


def residuals(predicted: Vector, observed: Vector, weights: Vector) -> Table:
    """The mean residual and 1.96 standard deviations to each side, by tenths of the prediction."""
    return _binned(("predicted", "residual"), predicted, weights, _limits(observed - predicted, weights))


def _limits(values: Vector, weights: Vector) -> Callable[[Indices], Estimate]:
    return lambda rows: Estimate.around(
        np.average(values[rows], weights=weights[rows]), 1.96 * estimates.spread(values[rows], weights[rows])
    )


def _binned(
    headings: tuple[str, str], along: Vector, weights: Vector, estimate: Callable[[Indices], Estimate]
) -> Table:
    count = max(min(_BINS, len(along) // _LEAST_IN_A_BIN), 1)
    places = np.quantile(along, np.arange(1, count) / count).searchsorted(along)
    bins = [np.flatnonzero(places == place) for place in np.unique(places)]
    value, lower, upper = np.transpose([estimate(rows) for rows in bins])
    middles = [np.average(along[rows], weights=weights[rows]) for rows in bins]
    return {headings[0]: middles, headings[1]: value, "lower": lower, "upper": upper, "count": list(map(len, bins))}


def _at_least(cuts: Vector, risks: Vector, weights: Vector) -> Vector:
    order = np.argsort(risks)
    above = np.append(np.cumsum(weights[order][::-1])[::-1], 0.0)
    return np.asarray(above[risks[order].searchsorted(cuts)])
