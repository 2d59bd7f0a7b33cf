"""The linear predictor of a fitted additive model, with its standard error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.numerics.blocks import EXACT_BATCH_ROWS, row_products
from betahat.plugin import Contributions, Matrix, Rows, Smooth, State, Vector
from betahat_plugins.additive.margins import Margin
from betahat_plugins.additive.smooths import cardinal_products, term_name
from betahat_plugins.linear.predictor import LinearPredictor

_BLOCK_CELLS = 1 << 18


class FittedSmooth:
    """Its state has `knots`, and by level and knot, its `coefficients` (its values there), `root` and `null_space`."""

    def __init__(self, state: State) -> None:
        self.margins = [Margin(knots) for knots in state["knots"]]
        self.values, self.root, self.null_space = state["coefficients"], state["root"], state["null_space"]

    def times(self, weights: Matrix, smooth: Smooth) -> Matrix:
        """Its rows of the model matrix, times `weights` by level and knot."""
        cardinal, by = cardinal_products(self.margins, smooth.values), smooth.by
        if by is None:
            return row_products(cardinal, weights[0])
        if not smooth.by_levels:
            return row_products(cardinal * by[:, None], weights[0])
        product = np.empty((len(by), *weights.shape[2:]))
        for level in set(by.tolist()):
            chosen = by == level
            product[chosen] = row_products(cardinal[chosen], weights[level])
        return product


class _Curves:
    """All the smooths of one variable, as one table of cubics."""

    def __init__(self, smooths: Sequence[FittedSmooth]) -> None:
        tables = []
        for smooth in smooths:
            (margin,) = smooth.margins
            origins = np.append(margin.knots[0], margin.knots)
            for values in smooth.values:
                tables.append(np.vstack([origins, np.full_like(origins, margin.scale), margin.pieces @ values]))
        self._table = np.hstack(tables)
        self._knots = [smooth.margins[0].knots for smooth in smooths]
        self._firsts = np.cumsum([0, *(len(one.values) * (one.values.shape[1] + 1) for one in smooths[:-1])])[:, None]

    def of(self, smooths: Sequence[Smooth]) -> Matrix:
        """A row for each smooth."""
        x = np.concatenate([smooth.values.T for smooth in smooths])
        piece = np.array([knots.searchsorted(values, "right") for knots, values in zip(self._knots, x, strict=True)])
        piece += self._firsts
        factors: list[tuple[int, Any]] = []
        for place, smooth in enumerate(smooths):
            if smooth.by is not None and smooth.by_levels:
                piece[place] += smooth.by * (len(self._knots[place]) + 1)
            elif smooth.by is not None:
                factors.append((place, smooth.by))
        origin, scale, constant, linear, square, cube = self._table.take(piece, axis=1)
        t = (x - origin) * scale
        values: Matrix = constant + t * (linear + t * (square + t * cube))
        for place, factor in factors:
            values[place] *= factor
        return values


class AdditivePredictor(LinearPredictor):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._smooths = [FittedSmooth(one) for one in state["smooths"]]
        self._single = [place for place, smooth in enumerate(self._smooths) if len(smooth.margins) == 1]
        self._tensors = [place for place, smooth in enumerate(self._smooths) if len(smooth.margins) > 1]
        self._curves = _Curves([self._smooths[place] for place in self._single]) if self._single else None
        self._entangled = [place for place, smooth in enumerate(self._smooths) if smooth.null_space.any()]
        size = len(state["coefficients"]) + sum(smooth.values.size for smooth in self._smooths)
        self._block_rows = max(_BLOCK_CELLS // size, EXACT_BATCH_ROWS)

    def smooth_parts(self, rows: Rows) -> Matrix:
        """Each smooth's part of η: a row for each, in the formula's order, and a column for each row asked."""
        if self._curves and not self._tensors:
            return self._curves.of(rows.smooths)
        parts = np.empty((len(self._smooths), len(rows.matrix)))
        if self._curves:
            parts[self._single] = self._curves.of([rows.smooths[place] for place in self._single])
        for place in self._tensors:
            fitted = self._smooths[place]
            blocks = self._blocks(rows)
            parts[place] = np.concatenate([fitted.times(fitted.values, block.smooths[place]) for block in blocks])
        return parts

    def eta(self, rows: Rows) -> Vector:
        eta = super().eta(rows)
        if self._smooths:
            # A plain sum would add in another order for one row than for many.
            eta += np.add.accumulate(self.smooth_parts(rows))[-1]
        return eta

    def contributions(self, rows: Rows) -> Contributions | None:
        parts: dict[str, Vector] = {}
        for name, part in zip(map(term_name, rows.smooths), self.smooth_parts(rows), strict=True):
            parts[name] = parts.get(name, 0.0) + part
        plain = super().contributions(rows)
        return plain and plain._replace(others=parts)

    def std_error(self, rows: Rows) -> Vector:
        return np.concatenate(list(map(super().std_error, self._blocks(rows))))

    def _turned(self, rows: Rows) -> Matrix:
        turned = super()._turned(rows)
        for fitted, smooth in zip(self._smooths, rows.smooths, strict=True):
            turned += fitted.times(fitted.root, smooth)
        return turned

    def _departures(self, rows: Rows) -> Matrix:
        departures = super()._departures(rows)
        for place in self._entangled:
            fitted = self._smooths[place]
            departures += np.concatenate(
                [fitted.times(fitted.null_space, one.smooths[place]) for one in self._blocks(rows)]
            )
        return departures

    def _blocks(self, rows: Rows) -> list[Rows]:
        """Runs of rows whose model matrix is small."""
        if len(rows.matrix) <= self._block_rows:
            return [rows]
        runs = [slice(start, start + self._block_rows) for start in range(0, len(rows.matrix), self._block_rows)]
        return [Rows(rows.matrix[run], smooths=[_part(smooth, run) for smooth in rows.smooths]) for run in runs]


def _part(smooth: Smooth, rows: slice) -> Smooth:
    return smooth._replace(values=smooth.values[rows], by=None if smooth.by is None else smooth.by[rows])
