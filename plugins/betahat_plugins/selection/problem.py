"""Weighted least squares with an intercept, restated as plain least squares on unit columns in few dimensions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import map_blocks
from betahat.numerics.columns import Moments, moments
from betahat.numerics.least_squares import ALIAS_TOLERANCE
from betahat.numerics.summaries import Fold, Summary, folds_are_tall, summarize, summarize_folds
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
    matrix = training.matrix
    training.reserve(2 * matrix.nbytes)
    if len(matrix) > matrix.shape[1] + 2:
        return _of_summary(summarize(matrix, _response(training), training.weights))
    return _of_few_rows(training, slice(None))


def sweep_folds(
    training: Training, folds: Sequence[Indices], sweep: Callable[[Problem], LinearSweep]
) -> Iterator[LinearSweep] | None:
    """The sweep of the problem without each fold, where that needs no copy of the other rows."""
    rows, columns = training.matrix.shape
    if rows < columns:
        return (sweep(_of_few_rows(training, np.delete(np.arange(rows), fold))) for fold in folds)
    if not folds_are_tall(training.matrix, folds):
        return None
    parts = summarize_folds(training.matrix, _response(training), training.weights, folds)
    return (_held_out(sweep(_of_summary(rest)), fold) for rest, fold in parts)


def _held_out(sweep: LinearSweep, fold: Fold) -> LinearSweep:
    sweep.held_out_rss = fold.rss(sweep)
    return sweep


def _response(training: Training) -> Vector:
    return training.response if training.offset is None else training.response - training.offset


def _of_summary(summary: Summary) -> Problem:
    return _problem(summary.rows, summary.total_weight, summary.moments, np.ascontiguousarray(summary.factor.T))


def _problem(rows: int, total: float, found: Moments, reduced: Matrix) -> Problem:
    """`found` and `reduced` have the columns, and last the response."""
    level, spread = found.centre[-1], found.spread[-1]
    places = np.flatnonzero(found.spread[:-1])
    columns = reduced[:-1] if len(places) == len(reduced) - 1 else reduced[places]
    columns /= found.spread[places, None] * np.sqrt(total)
    return Problem(
        columns=columns,
        target=reduced[-1] * (spread > 0),
        places=places,
        floors=np.maximum(ALIAS_TOLERANCE, 4 * EPSILON * np.abs(found.centre[places]) / found.spread[places]),
        noise=float(EPSILON * np.sqrt(total) * (256 * spread + abs(level))),
        rows=rows,
        total_weight=total,
        level=float(level),
        moments=Moments(found.centre[:-1], found.spread[:-1]),
    )


def _of_few_rows(training: Training, rows: slice | Indices) -> Problem:
    """Reflects the weighted rows so that the intercept takes the first, which is dropped."""
    weights, count = training.weights[rows], training.matrix.shape[1] + 1
    roots, unit = np.sqrt(weights), np.sqrt(weights / weights.sum())
    found, reflected = np.empty((2, count)), np.empty((count, len(weights) - 1))

    def reflect(values: Matrix, places: slice) -> None:
        found[:, places] = moments(values, weights)
        block = (values - found[0, places]).T * roots
        along = (block @ unit + block[:, 0]) / -(1 + unit[0])
        np.add(block[:, 1:], np.outer(along, unit[1:]), out=reflected[places])

    map_blocks(lambda run: reflect(training.matrix[rows, run], run), count - 1, 2 * len(weights))
    reflect(_response(training)[rows, None], slice(-1, None))
    return _problem(len(weights), float(weights.sum()), Moments(*found), reflected)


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
