"""What every linear smoother reports about its fit."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from betahat.numerics.blocks import some_rows
from betahat.plugin import Indices, Report, Vector
from betahat_plugins.smoothers.pooling import Pooled
from betahat_plugins.smoothers.smoother import Fitted, OverBudget, Smoother

SAMPLED_ROWS = 1000
# A row whose leverage is this near 1 cannot be predicted from the others.
_ISOLATED = 1e-9


def pair_budget(pooled: Pooled) -> int:
    """How many pairs of points one exact pass may visit. It keeps a fit's time linear in its rows."""
    return 100_000_000 + SAMPLED_ROWS * pooled.n


class RowFits(NamedTuple):
    """For every row, or a sample of them."""

    weights: Vector
    residuals: Vector
    leverages: Vector
    variances: Vector

    @classmethod
    def of(cls, smoother: Smoother, pooled: Pooled, variance: bool, budget: float) -> "RowFits":
        fitted = smoother.fitted(slice(None), variance, budget)
        if len(pooled.points) == pooled.n:  # which spares copies
            return cls(pooled.weights, pooled.response - fitted.mean, fitted.leverage, fitted.variance)
        return cls._from(pooled, slice(None), Fitted(*(part[pooled.place] for part in fitted)))

    @classmethod
    def at(cls, smoother: Smoother, pooled: Pooled, rows: slice | Indices, variance: bool) -> "RowFits":
        return cls._from(pooled, rows, smoother.fitted(pooled.place[rows], variance))

    @classmethod
    def _from(cls, pooled: Pooled, rows: slice | Indices, fitted: Fitted) -> "RowFits":
        weights = pooled.row_weights[rows]
        leverages = fitted.leverage * (weights / pooled.weights[pooled.place[rows]])
        return cls(weights, pooled.response[rows] - fitted.mean, leverages, fitted.variance)

    def left_out(self) -> Vector:
        """Each row's residual from the fit without it. NaN if there is no such fit."""
        room = 1 - self.leverages
        room[np.abs(room) <= _ISOLATED] = np.nan
        return np.divide(self.residuals, room, out=room)


class _Total(NamedTuple):
    value: float
    std_error: float

    @classmethod
    def of(cls, terms: Vector, n: int) -> "_Total":
        """The sum over all n rows, from the terms of all or some of them."""
        sampled = len(terms) < n
        return cls(n * terms.mean(), n * terms.std(ddof=1) / math.sqrt(len(terms)) if sampled else 0.0)


def gcv(rss: float, df: float, n: int) -> float:
    return n * rss / (n - df) ** 2 if n - df > _ISOLATED * n else math.nan


def summarise(smoother: Smoother, pooled: Pooled) -> Report:
    n, report = pooled.n, Report()
    try:
        rows = with_variances = RowFits.of(smoother, pooled, True, pair_budget(pooled))
    except OverBudget:
        rows = with_variances = RowFits.at(smoother, pooled, some_rows(n, SAMPLED_ROWS), True)
        with contextlib.suppress(OverBudget):
            rows = RowFits.of(smoother, pooled, False, pair_budget(pooled))
    df, rss = _Total.of(rows.leverages, n), _Total.of(rows.weights * rows.residuals**2, n)
    loocv = _Total.of(rows.weights * rows.left_out() ** 2 / pooled.weights.sum(), n)
    spread = _Total.of(with_variances.weights * with_variances.variances, n)
    df_residual = n - 2 * df.value + spread.value
    sigma = math.sqrt(rss.value / df_residual) if df_residual > _ISOLATED * n else math.nan
    report.stats = {
        "df": df.value,
        "df_residual": max(df_residual, 0.0),
        "rss": rss.value,
        "sigma": sigma,
        "loocv": loocv.value,
        "gcv": gcv(rss.value, df.value, n),
    }
    if len(with_variances.weights) < n:
        relative = rss.std_error / (rss.value or 1) + (2 * df.std_error + spread.std_error) / df_residual
        errors = {"df": df.std_error, "loocv": loocv.std_error, "sigma": sigma * relative / 2}
        report.stats |= {f"{name}_std_error": error for name, error in errors.items()}
        which = "`sigma` is" if len(rows.weights) == n else "`df`, `rss`, `sigma`, `loocv` and `gcv` are"
        report.notes.append(
            f"To keep the time linear in the rows, {which} estimated from the fits at {SAMPLED_ROWS:,} of them. "
            "Predicted means still use every row."
        )
    if math.isnan(sigma):
        report.notes.append("The fit leaves nothing to estimate `sigma` from, so there is no `std_error`; smooth more.")
    elif math.isnan(loocv.value):
        report.notes.append("`loocv` does not exist, since some rows have too few neighbours to be predicted by them.")
    return report
