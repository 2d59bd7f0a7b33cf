"""The linear predictor of a fitted model, with its standard error."""

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import some_rows
from betahat.numerics.columns import Affine
from betahat.numerics.least_squares import Basis
from betahat.plugin import Contributions, Flag, Matrix, Rows, State, Vector, listed


def predictor_state(basis: Basis, names: list[str], coefficients: Matrix, root: Matrix | None) -> State:
    """`coefficients` and `root`, with root × root' their covariance, are those of the basis's design."""
    columns = basis.columns

    def with_intercept(values: Matrix) -> Matrix:
        return values if columns.intercept else np.insert(values, 0, 0.0, axis=0)

    sample = columns.block(some_rows(columns.rows, 1000))
    sizes = np.abs(sample).max(axis=0) @ np.abs(basis.null_space)
    rounding = EPSILON * np.abs(columns.centre) @ np.abs(basis.null_space[columns.intercept :])
    return {
        "centre": columns.centre,
        "far": columns.far,
        "coefficients": with_intercept(basis.to_columns @ coefficients),
        "root": None if root is None else with_intercept(basis.to_columns @ root),
        "aliased": [names[column] for column in basis.aliased],
        "null_space": with_intercept(basis.null_space),
        "null_tolerance": 1e-6 * sizes + 1e3 * rounding,
    }


def _affine(weights: Matrix, state: State) -> Affine:
    return Affine(weights[0], state["centre"], weights[1:], state["far"])


class LinearPredictor:
    def __init__(self, state: State) -> None:
        self._eta = _affine(state["coefficients"], state)
        self._root = None if state["root"] is None else _affine(state["root"], state)
        self._null = _affine(state["null_space"], state) if state["aliased"] else None
        self._null_tolerance = state["null_tolerance"]
        self._unestimable = (
            f"the effect of {listed(state['aliased'], 3)} could not be estimated, and this row depends on it"
        )

    def eta(self, rows: Rows) -> Matrix:
        """A vector, or a column for each class."""
        eta = self._eta.of(rows.matrix)
        if rows.offset is not None:
            eta += rows.offset
        return eta

    def contributions(self, rows: Rows) -> Contributions | None:
        """None where each class has a predictor of its own."""
        if self._eta.slopes.ndim > 1:
            return None
        return Contributions(float(self._eta.level), self._eta.parts(rows.matrix))

    def std_error(self, rows: Rows) -> Vector:
        turned = self._turned(rows)
        return np.asarray(np.sqrt(np.vecdot(turned, turned)))

    def flags(self, rows: Rows) -> list[Flag]:
        """Dropping an aliased column is harmless only for rows that keep the training rows' relation."""
        if self._null is None:
            return []
        departs = (np.abs(self._departures(rows)) > self._null_tolerance).any(axis=1)
        return [Flag("extrapolated", self._unestimable, departs)]

    def _turned(self, rows: Rows) -> Matrix:
        assert self._root is not None
        return self._root.of(rows.matrix)

    def _departures(self, rows: Rows) -> Matrix:
        assert self._null is not None
        return self._null.of(rows.matrix)
