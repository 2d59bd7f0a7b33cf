"""The columns of a formula's smooths, which `fda` sets beside the plain ones."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.numerics.blocks import row_products
from betahat.numerics.splines import cubic_regression_spline, evaluate_pieces, quantile_knots
from betahat.plugin import Matrix, Refusal, Rows, Smooth, State, Training, quoted

_DEFAULT_KNOTS = {"s": 10, "te": 5}
_MOST_FUNCTIONS = 2000


class Basis(NamedTuple):
    # For each smooth, the `knots` and `pieces` of each variable, and `centred`: combinations that sum to 0 in training.
    smooths: Sequence[State]

    def columns(self, rows: Rows | Training) -> Matrix:
        if not self.smooths:
            return rows.matrix
        parts = [rows.matrix]
        for state, smooth in zip(self.smooths, rows.smooths, strict=True):
            values = row_products(_functions(state, smooth), state["centred"])
            if smooth.by is None:
                parts.append(values)
            elif smooth.by_levels:
                parts += [values * (smooth.by == level)[:, None] for level in range(len(smooth.by_levels))]
            else:
                parts.append(values * smooth.by[:, None])
        return np.concatenate([part.T for part in parts]).T

    def names(self, training: Training) -> Sequence[str]:
        names = list(training.column_names)
        for state, smooth in zip(self.smooths, training.smooths, strict=True):
            by = "" if smooth.by is None else f":{smooth.by_name}"
            for suffix in [f"{by}[{level}]" for level in smooth.by_levels] or [by]:
                names += [f"{smooth.name}[{place + 1}]{suffix}" for place in range(state["centred"].shape[1])]
        return names

    def notes(self, training: Training) -> list[str]:
        return [
            f"In {quoted(smooth.name)}, {quoted(variable)} has only {len(knots)} distinct values to be knots."
            for state, smooth in zip(self.smooths, training.smooths, strict=True)
            for variable, knots in zip(smooth.variables, state["knots"], strict=True)
            if len(knots) < _knot_count(smooth)
        ]


def learn_basis(training: Training) -> Basis:
    states, rows, width = [], *training.matrix.shape
    for smooth in training.smooths:
        if _knot_count(smooth) < 3:
            raise Refusal("INVALID_FORMULA", f"`k` of {quoted(smooth.name)} is {smooth.k}, but must be at least 3")
        knots = [quantile_knots(values, min(_knot_count(smooth), rows)) for values in smooth.values.T]
        functions = 1
        for variable, places in zip(smooth.variables, knots, strict=True):
            if len(places) < 2:
                raise Refusal("CONSTANT_COLUMNS", f"{quoted(variable)} is constant; take {quoted(smooth.name)} out")
            functions *= len(places)
        if functions > _MOST_FUNCTIONS:
            raise Refusal(
                "LIMIT_EXCEEDED",
                f"{quoted(smooth.name)} has {functions:,} functions, over the limit of {_MOST_FUNCTIONS:,}; lower `k`",
            )
        width += functions * max(len(smooth.by_levels), 1)
        training.reserve(8 * 3 * rows * width)
        state: State = {"knots": knots, "pieces": [cubic_regression_spline(places)[0] for places in knots]}
        if smooth.by is None or smooth.by_levels:
            # The functions sum to 1, which the intercept has already.
            sums = _functions(state, smooth).sum(axis=0)
            state["centred"] = np.linalg.qr(sums[:, None], mode="complete").Q[:, 1:]
        else:
            state["centred"] = np.eye(functions)
        states.append(state)
    return Basis(states)


def _knot_count(smooth: Smooth) -> int:
    return _DEFAULT_KNOTS[smooth.kind] if smooth.k is None else smooth.k


def _functions(state: State, smooth: Smooth) -> Matrix:
    def tensor(left: Matrix, right: Matrix) -> Matrix:
        return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])

    return functools.reduce(tensor, map(evaluate_pieces, state["knots"], state["pieces"], smooth.values.T))
