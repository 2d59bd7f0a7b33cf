"""A penalised fit in standardised coordinates, and the way back to the data's units."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.numerics.arrays import EPSILON, read_only
from betahat.numerics.blocks import map_blocks, sum_blocks
from betahat.numerics.columns import Moments
from betahat.plugin import Indices, Mask, Matrix, Refusal, Vector
from betahat.plugin.linear import LinearSweep

# The largest gap that a model may have: along a path, and as a stored fit.
PATH_GAP, FIT_GAP = 1e-7, 1e-10


@dataclass(frozen=True)
class Task:
    """What was asked, in the data's units."""

    matrix: Matrix
    names: Sequence[str]
    response: Vector  # for the Gaussian, less the offset
    weights: Vector
    offset: Vector
    family: str
    outputs: int  # the classes of a multinomial, otherwise 1
    unpenalized: Mask
    standardize: bool
    progress: Callable[[str, float | None], None]
    reserve: Callable[[int], None]

    @functools.cached_property
    def shares(self) -> Vector:
        return np.asarray(self.weights / self.weights.sum())


class Solution(NamedTuple):
    positions: Indices  # in order, from the intercept's
    coefficients: Matrix  # by output and position
    gap: float
    hat_trace: float | None = None  # for ridge, less the intercept
    mean_square: float = np.nan  # of a Gaussian response's residuals, where it is known accurately
    loss: float = np.nan  # the mean negative log-likelihood, less a constant


@dataclass(frozen=True)
class Problem:
    """Position 0 is the intercept. The unpenalised columns follow, then the rest. Constant ones have no position."""

    task: Task
    moments: Moments
    level: float  # taken out of a Gaussian response
    scale: float  # of the response, which the gap is relative to

    def __post_init__(self) -> None:
        if not np.isfinite(self.moments.spread).all() or not np.isfinite(self.scale):
            raise Refusal("NOT_FINITE", "the squares of some values overflow; rescale the largest columns")

    @functools.cached_property
    def columns(self) -> Indices:
        """The matrix's column at each position after the first."""
        varies, free = self.moments.spread > 0, self.task.unpenalized
        return np.concatenate([np.flatnonzero(varies & free), np.flatnonzero(varies & ~free)])

    @functools.cached_property
    def factors(self) -> Vector:
        """What turns each standardised coefficient into the one that is penalised."""
        units = 1.0 if self.task.standardize else self.moments.spread[self.columns]
        return np.append(0.0, ~self.task.unpenalized[self.columns] / units)

    @functools.cached_property
    def free(self) -> int:
        """How many positions have no penalty."""
        return int(np.count_nonzero(self.factors == 0))

    @functools.cached_property
    def _least_factor(self) -> float:
        return float(self.factors[self.free :].min(initial=np.inf))

    @property
    def size(self) -> int:
        return len(self.factors)

    @property
    def wide(self) -> bool:
        return self.size > len(self.task.matrix)

    def names(self, positions: Indices) -> list[str]:
        return [self.task.names[self.columns[one - 1]] if one else "(Intercept)" for one in positions.tolist()]

    def design(self, positions: Indices) -> Matrix:
        """The standardised columns, row by row in memory. The positions start with the intercept's."""
        rows = len(self.task.matrix)
        self.task.reserve(8 * rows * len(positions))
        design = np.empty((rows, len(positions)))
        map_blocks(lambda run: np.copyto(design[run], self.block(run, positions)), rows, len(positions), at_least=16)
        return design

    def block(self, rows: slice, positions: Indices) -> Matrix:
        """Some rows of `design`."""
        columns = self.columns[positions[1:] - 1]
        values = self.task.matrix[rows, columns]
        block = np.empty((len(values), len(positions)), order="F")
        block[:, 0] = 1.0
        np.subtract(values, self.moments.centre[columns], out=block[:, 1:])
        block[:, 1:] /= self.moments.spread[columns]
        return block

    @functools.cached_property
    def matrix(self) -> Matrix:
        """The task's, in the order that the compiled loops read."""
        return np.asfortranarray(self.task.matrix)

    def slopes(self, scores: Matrix) -> Matrix:
        """Each row of `scores` times every standardised column, in one pass over the matrix."""
        from betahat.numerics import panels

        vectors, columns, (centre, spread) = read_only(scores), read_only(self.matrix.T), self.moments
        rows, totals = len(self.task.matrix), scores.sum(axis=1, keepdims=True)

        def product(down: slice, across: slice) -> Matrix:
            return panels.products(vectors, columns[across], centre[across], down.start, down.stop)

        if self.wide:
            products = np.hstack(map_blocks(lambda run: product(slice(0, rows), run), len(centre), rows // 8, 16))
        else:
            products = sum_blocks(lambda run: product(run, slice(None)), rows, len(centre) // 8, 960)
        return np.hstack([totals, products.take(self.columns, axis=1) / spread[self.columns]])

    def aim(self, gap: float, penalty: float) -> float:
        """The violation to stop at. A tiny penalty asks for more, or it would be lost in the tolerance."""
        tight = gap * min(self.scale, 1e4 * penalty * self._least_factor) if penalty else 0.0
        return max(tight, 8 * EPSILON * self.scale)

    def sweep(self, solutions: Sequence[Solution]) -> LinearSweep:
        task, present = self.task, np.zeros(self.size, bool)
        for solution in solutions:
            present[solution.positions] |= solution.coefficients.any(axis=0)
        positions = 1 + np.flatnonzero(present[1:])
        positions = positions[np.argsort(self.columns[positions - 1])]
        used = self.columns[positions - 1]
        places = np.zeros(self.size, np.intp)
        places[positions] = np.arange(len(used))
        task.reserve(16 * len(solutions) * len(used) * task.outputs)
        slopes = np.zeros((len(solutions), len(used), task.outputs))
        present[0] = False
        for step, solution in enumerate(solutions):
            own = present[solution.positions]
            slopes[step, places[solution.positions[own]]] = solution.coefficients.T[own]
        slopes /= self.moments.spread[used, None]
        levels = self.level + np.array([solution.coefficients[:, 0] for solution in solutions])

        counts = slopes.any(axis=2).sum(axis=1)
        df = np.array([n if one.hat_trace is None else one.hat_trace for n, one in zip(counts, solutions, strict=True)])
        columns = {"df": df.astype(float), "gap": np.array([solution.gap for solution in solutions])}
        if task.family != "multinomial":
            levels, slopes = levels[:, 0], slopes[:, :, 0]
        sweep = LinearSweep(self.moments, used, levels, slopes, columns, task.family)
        rss, losses = task.weights.sum() * np.array([(one.mean_square, one.loss) for one in solutions]).T
        sweep.rss = None if np.isnan(rss).any() else rss
        # Only for classes is the deviance twice the loss, with no constant to cancel.
        if task.family == "multinomial" or (task.family == "binomial" and not task.response @ (1 - task.response)):
            sweep.deviance = 2 * losses
        return sweep

    def checked_gap(self, violation: float, allowed: float, penalty: float) -> float:
        if not violation <= allowed * self.scale:
            raise Refusal(
                "NOT_CONVERGED",
                f"at `penalty` {penalty:g} the fit stopped with a gap of {violation / self.scale:.1g}, above "
                f"{allowed:g}; use a larger `penalty`",
            )
        return violation / self.scale
