"""An `s()` or `te()` term on the training rows: its straight part, which is free, and its curves, which are not."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.blocks import map_blocks, sum_blocks
from betahat.plugin import Matrix, Refusal, Smooth, Vector, quoted
from betahat_plugins.additive.margins import Margin, choose_knots

MOST_VARIABLES = 4
_DEFAULT_K = {"s": 10, "te": 5}


def kronecker(factors: Iterable[Matrix]) -> Matrix:
    return functools.reduce(lambda left, right: np.asarray(np.kron(left, right)), factors)


def row_kronecker(factors: Iterable[Matrix]) -> Matrix:
    def product(left: Matrix, right: Matrix) -> Matrix:
        return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])

    return functools.reduce(product, factors)


def cardinal_products(margins: list[Margin], points: Matrix) -> Matrix:
    """For each point, the weights that turn a smooth's values at its grid of knots into its value there."""
    return row_kronecker([margin.cardinal(x) for margin, x in zip(margins, points.T, strict=True)])


def wanted_k(smooth: Smooth) -> int:
    return _DEFAULT_K[smooth.kind] if smooth.k is None else smooth.k


def knots_of(smooth: Smooth) -> list[Vector]:
    if wanted_k(smooth) < 3:
        raise Refusal("INVALID_FORMULA", f"{quoted(smooth.name)} needs a `k` of 3 or more; a plain term is straight")
    if len(smooth.variables) > MOST_VARIABLES:
        raise Refusal("LIMIT_EXCEEDED", f"{quoted(smooth.name)} has more than the limit of {MOST_VARIABLES} variables")
    return [choose_knots(x, wanted_k(smooth)) for x in smooth.values.T]


def term_name(smooth: Smooth) -> str:
    return smooth.name if smooth.by is None else f"{smooth.name}:{smooth.by_name}"


def level_names(smooth: Smooth) -> list[str]:
    return [f"{term_name(smooth)}[{level}]" for level in smooth.by_levels] or [term_name(smooth)]


class SmoothBasis:
    """Its functions are products of its margins' modes, so each margin's penalty is diagonal.

    Each level of a categorical `by` has a copy of them. They sum to zero over all rows, unless `by` is a number.
    """

    def __init__(self, smooth: Smooth, knots: list[Vector]) -> None:
        self.smooth, self.names = smooth, level_names(smooth)
        self.margins = [Margin(one) for one in knots]
        self.variables = list(np.ascontiguousarray(smooth.values.T))
        for variable in self.variables:
            variable.flags.writeable = False  # one type, so one compilation
        self.pieces = list(map(_pieces, knots, self.variables))
        self.runs = 4 ** (len(knots) - 1)
        self.b_splines = math.prod(len(one) + 2 for one in knots)

        modes, roughness = zip(*(margin.modes(len(knots) == 1) for margin in self.margins), strict=True)
        penalties = np.reshape(np.meshgrid(*roughness, indexing="ij"), (len(knots), -1))
        is_curved = penalties.any(axis=0)
        self.penalties = penalties[penalties.any(axis=1)][:, is_curved]
        to_b_splines, functions = kronecker(margin.to_b_splines for margin in self.margins), kronecker(modes)
        self._centred = smooth.by is None or bool(smooth.by_levels)
        means = self._b_spline_means() @ to_b_splines @ functions if self._centred else np.zeros(len(functions))
        # By their values at the knots. Centring leaves nothing of the first, which is flat.
        functions = functions - means
        self.straight, self.curved = functions[:, ~is_curved][:, self._centred :], functions[:, is_curved]
        self.curved_b_splines = to_b_splines @ self.curved
        self._straight_means = means[~is_curved]

    def straight_columns(self, rows: slice) -> Matrix:
        """Level by level."""
        smooth = self.smooth
        pairs = (margin.straight(x[rows]) for margin, x in zip(self.margins, self.variables, strict=True))
        columns = (row_kronecker(pairs) - self._straight_means)[:, self._centred :]
        if smooth.by is None:
            return columns
        by = smooth.by[rows, None]
        return row_kronecker([np.asarray(by == range(len(self.names)) if smooth.by_levels else by, float), columns])

    def expand(self, rows: slice, column: int, first: int, starts: NDArray[Any], values: Matrix) -> None:
        """Writes these rows' B-splines from the run `first` on, numbering them from `column`. See `kernels`."""
        self._expand_without_by(rows, column, first, starts, values)
        by, runs = self.smooth.by, slice(first, first + self.runs)
        if by is not None and self.smooth.by_levels:
            starts[:, runs] += (by[rows, None] * self.b_splines).astype(np.uint32)
        elif by is not None:
            values[:, runs] *= by[rows, None, None]

    def _expand_without_by(self, rows: slice, column: int, first: int, starts: NDArray[Any], values: Matrix) -> None:
        from betahat_plugins.additive import kernels

        stride, count = 1, 0
        for margin, x, piece in zip(self.margins[::-1], self.variables[::-1], self.pieces[::-1], strict=True):
            kernels.first_run(x[rows], piece[rows], margin.knots, margin.cubics, column, first + count, starts, values)
            if count:
                kernels.multiply_runs(first, count, stride, starts, values)
            column, stride, count = 0, stride * (len(margin.knots) + 2), max(4 * count, 1)

    def _b_spline_means(self) -> Vector:
        from betahat_plugins.additive import kernels

        def totals(rows: slice) -> Matrix:
            count, out = rows.stop - rows.start, np.zeros((1, self.b_splines))
            starts, values = np.empty((count, self.runs), np.uint32), np.empty((count, self.runs, 4))
            self._expand_without_by(rows, 0, 0, starts, values)
            kernels.project(starts, values, np.ones((1, count)), out)
            return out

        rows = len(self.smooth.values)
        return np.asarray(sum_blocks(totals, rows, 4 * self.runs)[0] / rows)


def _pieces(knots: Vector, x: Vector) -> NDArray[np.uint16]:
    pieces = np.zeros(len(x), np.uint16)

    def count(rows: slice) -> None:
        # Among so few knots, a binary search loses more to mispredicted branches than it saves.
        for knot in knots[1:-1]:
            pieces[rows] += x[rows] >= knot

    map_blocks(count, len(x), 1)
    return pieces
