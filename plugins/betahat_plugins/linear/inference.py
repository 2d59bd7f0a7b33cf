"""What `ols` and `glm` both do around their fits: aliasing, covariances, tests and tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import linalg, special

from betahat.numerics.arrays import EPSILON
from betahat.numerics.least_squares import Basis, DenseDesign, find_basis
from betahat.plugin import (
    COVARIANCE_ROWS,
    Indices,
    Matrix,
    Refusal,
    Report,
    Table,
    Term,
    Training,
    Vector,
    listed,
    quoted,
)
from betahat_plugins.linear.designs import fastest

Covariance = Annotated[
    Literal["classical", "hc3"],
    Field(description="How standard errors are estimated. hc3 holds where the variance is not as modelled."),
]


def column_names(training: Training) -> list[str]:
    return ["(Intercept)"] * training.intercept + list(training.column_names)


def estimable_basis(training: Training, copies: int = 1, response: Vector | None = None) -> Basis:
    """`copies` is the number of coefficients that each column gets."""
    rows, columns = len(training.matrix), training.matrix.shape[1] + training.intercept
    if columns > rows:
        raise Refusal(
            "TOO_FEW_ROWS",
            f"the formula gives {columns:,} columns for {rows:,} rows, so the fit would be perfect and meaningless; "
            "use fewer terms, or a penalised or component method",
        )
    training.reserve(8 * (rows * (columns + 12 * copies) + 14 * (copies * columns) ** 2))
    basis = find_basis(
        training.matrix, training.intercept, training.weights, partial(fastest, terms=training.terms), response
    )
    if not len(basis.kept):
        raise Refusal("NOTHING_TO_FIT", f"{listed(training.column_names)} is zero in every row")
    return basis if basis.design is basis.columns else replace(basis, design=fastest(basis.design, []))


def alias_notes(training: Training, basis: Basis) -> list[str]:
    names = column_names(training)
    aliased = [names[column] for column in basis.aliased if column < len(names)]
    if not aliased:
        return []
    return [f"Not estimated, being constant or a combination of earlier columns (aliased): {listed(aliased, 50)}."]


def exactness_notes(training: Training, df: float, residual_squares: float, response_squares: float) -> list[str]:
    """For a model that estimates its dispersion from the residuals."""
    if not df:
        return ["There are as many coefficients as rows, so there are no errors, tests or intervals."]
    if residual_squares <= (16 * EPSILON) ** 2 * response_squares:
        return [f"{quoted(training.response_name)} is fitted exactly, so the errors and tests mean nothing."]
    return []


def leverages(values: Vector, weights: Vector) -> Vector:
    """The hat values, in place of the rows' `squared_norms`. One within rounding of 1 is exactly 1."""
    values *= weights
    values[values > 1 - 1e-9] = 1.0
    return values


def hc3_root(training: Training, design: DenseDesign, inverse: Matrix, leverage: Vector, scores: Vector) -> Matrix:
    """A root of the sandwich covariance. `inverse` is a root of the bread."""
    if leverage.max() == 1:
        raise Refusal(
            "LEVERAGE_ONE",
            f"row {training.row_numbers[int(leverage.argmax())]} alone decides a coefficient, so `hc3` errors do not "
            "exist; merge its rare level into another, or use the classical `covariance`",
        )
    return np.asarray(inverse @ (design.factor((scores / (1 - leverage)) ** 2) @ inverse).T)


def quantile(level: float, df: float) -> float:
    """The half-width, in standard errors, of an interval. An infinite df gives the normal one."""
    tail = (1 - level) / 2
    return -float(special.ndtri(tail) if df == np.inf else special.stdtrit(df, tail))


def coefficient_table(
    names: Sequence[str], estimates: Vector, root: Matrix, aliased: Indices, test_df: float, interval_df: float
) -> Table:
    """`root` × `root`' is the estimates' covariance."""
    estimates, errors = estimates.copy(), np.linalg.norm(root, axis=1)
    estimates[aliased] = errors[aliased] = np.nan
    statistics = estimates / errors
    tails = special.ndtr(-np.abs(statistics)) if test_df == np.inf else special.stdtr(test_df, -np.abs(statistics))
    reach = quantile(0.95, interval_df) * errors
    return {
        "term": list(names),
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "p_value": 2 * tails,
        "lower": estimates - reach,
        "upper": estimates + reach,
    }


def add_ratios(table: Table, name: str) -> None:
    for source, target in (("estimate", name), ("lower", f"{name}_lower"), ("upper", f"{name}_upper")):
        table[target] = np.exp(table[source])


def add_covariance(report: Report, labels: Table, root: Matrix, aliased: Indices) -> None:
    if len(root) > COVARIANCE_ROWS:
        report.notes.append(f"The `covariance` table is left out beyond {COVARIANCE_ROWS:,} coefficients.")
        return
    covariance = root @ root.T
    covariance[aliased] = covariance[:, aliased] = np.nan
    report.tables["covariance"] = labels | {"covariance": covariance}


class Inference:
    """The estimates of one linear predictor. `root` × `root`' is the covariance of the design's `coefficients`.

    If the basis has further columns after those of `training`, they are not reported.
    """

    def __init__(self, training: Training, basis: Basis, coefficients: Vector, root: Matrix, test_df: float) -> None:
        self._training, self._basis, self._df = training, basis, test_df
        count = len(training.column_names) + training.intercept
        self._estimates, self._root = basis.in_data_units(coefficients)[:count], basis.in_data_units(root)[:count]
        self._is_kept = np.isin(np.arange(count), basis.kept)

    def report(self, interval_df: float) -> Report:
        names, aliased = column_names(self._training), np.flatnonzero(~self._is_kept)
        report = Report(notes=alias_notes(self._training, self._basis))
        report.tables["coefficients"] = coefficient_table(
            names, self._estimates, self._root, aliased, self._df, interval_df
        )
        if self._training.terms:
            report.tables["terms"] = self._term_tests()
        add_covariance(report, {"term": names}, self._root, aliased)
        return report

    def wald(self, columns: Sequence[int], allowing_for: Sequence[int] = ()) -> float:
        """The Wald chi-square of these columns, in the model that lacks those that it allows for."""
        both = [*allowing_for, *columns]
        if len(both) == 1:
            return float(self._estimates[both[0]] ** 2 / (self._root[both[0]] @ self._root[both[0]]))
        triangle = np.linalg.qr(self._root[both].T, mode="r")
        if not columns or not np.all(np.abs(np.diag(triangle)) > 0):
            return np.nan
        whitened = linalg.solve_triangular(triangle, self._estimates[both], trans="T", check_finite=False)
        return float(np.sum(whitened[len(allowing_for) :] ** 2))

    def _term_tests(self) -> Table:
        """Type II: a term is tested against the model without it and without the interactions that hold it."""
        terms = self._training.terms
        interactions: dict[str, list[Term]] = {}
        for term in terms:
            for variable in term.variables if len(term.variables) > 1 else ():
                interactions.setdefault(variable, []).append(term)

        def columns(term: Term) -> list[int]:
            shift = self._training.intercept
            return [column + shift for column in term.columns if self._is_kept[column + shift]]

        def relatives(term: Term) -> list[int]:
            holding = (one for one in interactions.get(term.variables[0], []) if {*one.variables} > {*term.variables})
            return [column for one in holding for column in columns(one)]

        df = np.array([len(columns(term)) for term in terms], float)
        statistics = np.array(
            [self.wald(columns(term), relatives(term)) if columns(term) else np.nan for term in terms]
        )
        if self._df == np.inf:
            p_values = special.chdtrc(df, statistics)
        else:
            statistics /= df
            p_values = special.fdtrc(df, self._df, statistics)
        return {"term": [term.name for term in terms], "df": df, "statistic": statistics, "p_value": p_values}
