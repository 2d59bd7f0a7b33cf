"""The estimator `smoothing_spline`: the natural cubic spline with a knot at every distinct x."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from betahat.plugin import Indices, Matrix, Refusal, Report, State, Training, Vector, listed, quoted
from betahat_plugins.smoothers.linear import Auto, LinearSmoother, SmootherParams
from betahat_plugins.smoothers.pooling import Pooled, pooled_rows
from betahat_plugins.smoothers.search import minimise
from betahat_plugins.smoothers.smoother import Curve, Estimates, Fitted, Smoother
from betahat_plugins.smoothers.summary import gcv

# Where x has range 1 and the weights sum to 1: a penalty that leaves a straight line, and one that interpolates.
_STRAIGHT, _SLACKEST = 10.0, 1e-80
_STIFFEST = 1e6
_GRID_POINTS = 40


class SmoothingSplineParams(SmootherParams):
    penalty: Annotated[float, Field(ge=0)] | Auto | None = Field(
        default=None, description="The weight of ∫g''² against the RSS, in x's own units. By default, chosen by GCV."
    )
    df: float | None = Field(default=None, ge=2, description="In place of `penalty`, the trace of the smoother.")

    @model_validator(mode="after")
    def _one_amount(self) -> Self:
        if self.penalty is not None and self.df is not None:
            raise ValueError("give `penalty` or `df`, not both")
        return self


@dataclass(frozen=True)
class Cubic(Curve):
    """Each piece is the cubic through the values and slopes at its ends. Slopes are per the whole range of x."""

    knots: Vector
    values: Vector
    slopes: Vector
    covariances: Matrix | None  # as `kernels.covariances` gives them

    def at(self, targets: Matrix, variance: bool) -> Estimates:
        knots, x = self.knots, targets[:, 0]
        after = knots[1:-1].searchsorted(x, side="right") + 1
        before, extent = after - 1, knots[-1] - knots[0]
        start, end = (x - knots[before]) / extent, (x - knots[after]) / extent
        share = np.minimum(np.maximum(start / ((knots[after] - knots[before]) / extent), 0.0), 1.0)
        # Hermite's basis, which goes straight on beyond the outer knots.
        v1 = share * share * (3 - 2 * share)
        v0, s0, s1 = 1 - v1, start * (1 - share) ** 2, end * share * share
        mean = v0 * self.values[before] + s0 * self.slopes[before] + v1 * self.values[after] + s1 * self.slopes[after]
        if not variance or self.covariances is None:
            return Estimates(mean, mean * np.nan)
        here, there = self.covariances[before].T, self.covariances[after].T
        across = v0 * (v1 * here[3] + s1 * here[4]) + s0 * (v1 * here[5] + s1 * here[6])
        ends = (v * (v * own[0] + 2 * s * own[1]) + s * s * own[2] for v, s, own in ((v0, s0, here), (v1, s1, there)))
        return Estimates(mean, sum(ends, 2 * across))

    def state(self) -> State:
        return dict(vars(self))


class Knots:
    """The pooled points, scaled so that x has range 1 and the weights sum to 1. Penalties here are on that scale."""

    def __init__(self, x: Vector, weights: Vector, means: Vector) -> None:
        self.x, self.means, self.extent, self.total = x, means, x[-1] - x[0], weights.sum()
        self.gaps, self.weights = np.diff(x) / self.extent, weights / self.total

    def scaled(self, penalty: float) -> float:
        return float(penalty / self.extent**3 / self.total)

    def unscaled(self, penalty: float) -> float:
        return float(penalty * self.total * self.extent**3)

    def smoothing(self, totals: Vector | None = None) -> Callable[[float], Matrix]:
        """From a penalty to the values, slopes and leverages. Each call overwrites the last one's."""
        from betahat_plugins.smoothers import kernels

        sums = self.weights * self.means if totals is None else totals
        sides, found = np.empty((len(self.x), 6)), np.empty((3, len(self.x)))

        def smooth(penalty: float) -> Matrix:
            kernels.smooth(self.gaps, self.weights, sums, 1 / max(penalty, _SLACKEST), sides, found)
            return found

        return smooth

    def covariances(self, penalty: float) -> Matrix:
        from betahat_plugins.smoothers import kernels

        found = np.empty((len(self.x), 7))
        kernels.covariances(self.gaps, self.weights, 1 / max(penalty, _SLACKEST), np.empty((len(self.x), 6)), found)
        found /= self.total
        return found

    def penalty_for(self, df: float) -> float:
        from scipy.optimize import brentq  # slow to import, and only fits need it

        smooth = self.smoothing()

        def excess(log_penalty: float) -> float:
            # The df beyond a straight line's go nearly as a power of the penalty.
            return math.log(max(smooth(math.exp(log_penalty))[2].sum() - 2, 1e-300) / (df - 2))

        low, high = math.log(_SLACKEST), math.log(_STIFFEST)
        if df == 2 or excess(high) >= 0:
            return math.inf
        if df >= len(self.x) or excess(low) <= 0:
            return 0.0
        return math.exp(brentq(excess, low, high, xtol=1e-11))

    def penalty_by_gcv(self, pooled: Pooled) -> float:
        among_ties = float(pooled.row_weights @ (pooled.response - pooled.means[pooled.place]) ** 2 / self.total)
        smooth = self.smoothing()

        def score(penalty: float) -> tuple[float, float]:
            values, _, leverages = smooth(penalty)
            values -= self.means
            df = leverages.sum()
            return gcv(among_ties + self.weights @ np.square(values, out=values), df, pooled.n), df

        return minimise(score, pooled, _STRAIGHT, 50.0)


class Spline(Smoother):
    degree = 1

    def __init__(self, knots: Knots, penalty: float) -> None:
        self._knots, self._penalty = knots, penalty

    @cached_property
    def _smoothed(self) -> Matrix:
        return self._knots.smoothing()(self._penalty)

    @cached_property
    def _covariances(self) -> Matrix:
        return self._knots.covariances(self._penalty)

    def fitted(self, which: slice | Indices, variance: bool, budget: float = math.inf) -> Fitted:
        values, _, leverages = self._smoothed
        return Fitted(values[which], self._covariances[which, 0], leverages[which])

    def times(self, values: Vector, budget: float) -> Vector:
        return np.asarray(self._knots.smoothing(self._knots.weights * values)(self._penalty)[0])

    def row(self, target: Vector) -> Vector:
        """By symmetry, it is the weights times the spline through a unit impulse at the target."""
        old, place = self._knots, self._knots.x.searchsorted(target[0])
        x, weights = np.insert(old.x, place, target[0]), np.insert(old.weights, place, 0.0)
        impulse = (np.arange(len(x)) == place) * 1.0
        knots = Knots(x, weights, impulse)
        values = knots.smoothing(impulse)(self._penalty * (old.extent / knots.extent) ** 3)[0]
        return np.asarray(np.delete(values, place) * old.weights)

    def curve(self, variance: bool) -> Cubic:
        values, slopes, _ = self._smoothed
        return Cubic(self._knots.x, values, slopes, self._covariances if variance else None)

    def with_same_eigenvectors(self, count: int) -> "Spline":
        """They are the Demmler-Reinsch basis, whatever the penalty."""
        return Spline(self._knots, self._knots.penalty_for(min(count + 2, len(self._knots.x) / 2 + 1)))


class SmoothingSpline(LinearSmoother[SmoothingSplineParams]):
    """The cubic smoothing spline of one column, with a knot at every distinct value."""

    name = "smoothing_spline"
    Params = SmoothingSplineParams
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"penalty": "largest", "df": "smallest"}

    def smoother(self, training: Training, params: SmoothingSplineParams) -> tuple[Spline, Report]:
        knots, notes = _knots(training), []
        if isinstance(params.penalty, float):
            return Spline(knots, knots.scaled(params.penalty)), Report({"penalty": params.penalty})
        if params.df is None:
            penalty = knots.penalty_by_gcv(pooled_rows(training))
            notes.append("`penalty` was chosen by GCV, which takes the rows as independent.")
        elif params.df > len(knots.x):
            raise Refusal(
                "INVALID_PARAMETER",
                f"`df` is {params.df:g}, but can be at most {len(knots.x):,}, the number of distinct values of "
                f"{quoted(training.column_names[0])}",
            )
        else:
            known = training.scratch.setdefault("penalties", {})
            penalty = known[params.df] = known.get(params.df) or knots.penalty_for(params.df)
        return Spline(knots, penalty), Report({"penalty": knots.unscaled(penalty)}, notes=notes)

    def grid(self, training: Training, params: SmoothingSplineParams, over: str) -> Sequence[float]:
        knots = _knots(training)
        size = len(knots.x)
        most = max(min(0.8 * size, 10 * math.sqrt(size)), min(size - 0.1, 4))
        if over == "df":
            return list(np.unique(np.geomspace(2, max(most, 2), _GRID_POINTS)))
        ends = [knots.penalty_for(df) for df in (2.01, most)] if size > 2 else [_STRAIGHT] * 2
        # One wild value or weight can put a df out of reach of any finite penalty above 0.
        ends = np.clip(ends, _SLACKEST, _STIFFEST).tolist()
        return [knots.unscaled(one) for one in np.unique(np.geomspace(ends[0], ends[1], _GRID_POINTS))[::-1]]

    def restore(self, state: State) -> Cubic:
        return Cubic(**state)


def _knots(training: Training) -> Knots:
    if "knots" not in training.scratch:
        names = training.column_names
        if len(names) > 1:
            raise Refusal(
                "TOO_MANY_COLUMNS",
                f"a smoothing spline takes one numeric column, not {listed(names)}; use `gam` or `local_polynomial`",
            )
        pooled = pooled_rows(training)
        if len(pooled.points) < 2:
            raise Refusal("CONSTANT_COLUMN", f"{quoted(names[0])} has one value, and a spline needs at least two")
        training.scratch["knots"] = Knots(pooled.points[:, 0], pooled.weights, pooled.means)
    knots: Knots = training.scratch["knots"]
    return knots
