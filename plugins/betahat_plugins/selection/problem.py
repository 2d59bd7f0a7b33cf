"""Weighted least squares with an intercept, restated as plain least squares on unit columns in few dimensions."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.columns import Moments, moments
from betahat.numerics.least_squares import ALIAS_TOLERANCE, DenseDesign
from betahat.plugin import Indices, Mask, Matrix, Training, Vector, listed
from betahat.plugin.linear import LinearSweep

# Two candidates this close are tied, and the earlier column wins.
TIE = 1e-12


@dataclass(frozen=True)
class Problem:
    """The columns and the target have the inner products of the centred, weighted data."""

    columns: Matrix  # a row for each column that is not constant
    target: Vector
    places: Indices  # in the training matrix
    floors: Vector  # a column with no more than this left after some others is a combination of them
    noise: float  # a residual no longer than this is rounding
    rows: int
    total_weight: float
    level: float
    moments: Moments

    @property
    def most(self) -> int:
        """No more columns than this are independent."""
        return min(len(self.columns), len(self.target))

    @property
    def wide(self) -> bool:
        """Whether there are columns enough to fit any response exactly."""
        return len(self.columns) >= self.rows - 1

    def only(self, kept: Mask) -> "Problem":
        return replace(self, columns=self.columns[kept], places=self.places[kept], floors=self.floors[kept])

    def residuals(self, used: Indices, slopes: Matrix) -> Matrix:
        """A row for each model."""
        return self.target - slopes @ self.columns[used]

    def sweep(self, used: Indices, slopes: Matrix, columns: dict[str, Vector]) -> LinearSweep:
        """The models in the data's units. `columns` must have `rss`."""
        places = self.places[used]
        slopes = slopes / (self.moments.spread[places] * np.sqrt(self.total_weight))
        return LinearSweep(self.moments, places, np.full(len(slopes), self.level), slopes, columns, rss=columns["rss"])

    def notes(self, training: Training) -> list[str]:
        left_out = np.setdiff1d(np.arange(len(training.column_names)), self.places).tolist()
        notes = []
        for constant, kind in ((True, "constant"), (False, "a copy of an earlier column")):
            if names := [training.column_names[j] for j in left_out if (self.moments.spread[j] == 0) == constant]:
                notes.append(f"Left out as {kind}: {listed(names)}.")
        return notes


def reduce(training: Training) -> Problem:
    matrix, weights = training.matrix, training.weights
    response = training.response if training.offset is None else training.response - training.offset
    training.reserve(2 * matrix.nbytes)
    found = moments(matrix, weights) if matrix.size else Moments(np.empty(0), np.empty(0))
    (level,), (spread,) = moments(response[:, None], weights)
    places, total = np.flatnonzero(found.spread), float(weights.sum())

    stacked = np.empty((len(places) + 1, len(matrix)))
    np.subtract((matrix if found.spread.all() else matrix[:, places]).T, found.centre[places, None], out=stacked[:-1])
    stacked[-1] = response - level if spread else 0.0
    reduced = _without_intercept(stacked, weights)
    return Problem(
        columns=np.divide(reduced[:-1], found.spread[places, None] * np.sqrt(total), out=reduced[:-1]),
        target=reduced[-1],
        places=places,
        floors=np.maximum(ALIAS_TOLERANCE, 4 * EPSILON * np.abs(found.centre[places]) / found.spread[places]),
        noise=float(EPSILON * np.sqrt(total) * (256 * spread + abs(level))),
        rows=len(matrix),
        total_weight=total,
        level=float(level),
        moments=found,
    )


def _without_intercept(stacked: Matrix, weights: Vector) -> Matrix:
    """Rotates the weighted rows so that the intercept takes the first, and the rest are as few as can be."""
    count, rows = stacked.shape
    if rows > count + 1:
        triangle = DenseDesign(stacked.T, np.zeros(count), intercept=True).factor(weights)
        return np.ascontiguousarray(triangle[1:, 1:].T)
    stacked *= np.sqrt(weights)
    unit = np.sqrt(weights / weights.sum())
    along = (stacked @ unit + stacked[:, 0]) / -(1 + unit[0])
    # The result is one number a column shorter, so each run of it lands on columns that were already read.
    reflected = stacked.ravel()[: count * (rows - 1)].reshape(count, rows - 1)
    for start in range(0, count, 256):
        run = slice(start, start + 256)
        reflected[run] = stacked[run, 1:] + np.outer(along[run], unit[1:])
    return reflected


def without_copies(problem: Problem) -> Problem:
    """Keeps the first of the columns that differ only in origin, unit or sign."""
    columns = problem.columns
    # Copies cast the same shadow on any direction, so only neighbours in that order need comparing.
    shadows = np.abs(columns @ np.random.default_rng(0).normal(size=columns.shape[1]))
    order = np.argsort(shadows)
    runs = np.cumsum(np.diff(shadows[order], prepend=-np.inf) > ALIAS_TOLERANCE)
    kept = np.ones(len(columns), bool)
    for run in np.flatnonzero(np.bincount(runs) > 1):
        group = np.sort(order[runs == run])
        while len(group) > 1:
            first, rest = columns[group[0]], group[1:]
            copy = np.linalg.norm(columns[rest] - np.outer(columns[rest] @ first, first), axis=1) <= ALIAS_TOLERANCE
            kept[rest[copy]] = False
            group = rest[~copy]
    return problem if kept.all() else problem.only(kept)
