"""The parts of a report that only mixed models have."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from betahat.numerics.families import Family
from betahat.numerics.least_squares import Basis
from betahat.plugin import Matrix, Report, Training, Vector, listed, quoted
from betahat_plugins.linear.generalized import count_notes
from betahat_plugins.mixed.curvature import Curvature
from betahat_plugins.mixed.effects import RandomTerm
from betahat_plugins.mixed.likelihood import Evaluation

# The search makes an eigenvalue of T exactly zero, but turning it to its axes and back does not leave it so.
_ROUNDING = 1e-10


def add_variances(report: Report, terms: Sequence[RandomTerm], best: Evaluation) -> None:
    if not terms:
        report.notes.append("The formula has no random effects, such as (1 | g), so the rows are taken as independent.")
        return
    names, groups, spreads, pairs = [], [], [], []
    for term in terms:
        present = np.abs(best.covariance.eigenvalues[term.columns]) > _ROUNDING
        root = term.basis.in_data_units(term.scaling @ best.covariance.root[term.columns, term.columns]) * present
        own = [f"{term.grouping.name}:{column}" for column in term.grouping.column_names]
        lengths = np.linalg.norm(root, axis=1)
        correlations = np.clip(root @ root.T / np.outer(lengths, lengths), -1, 1)
        pairs += [(own[a], own[b], correlations[a, b]) for a in range(term.width) for b in range(a + 1, term.width)]
        names += own
        groups += [term.groups] * term.width
        spreads += list(best.sigma * lengths)
        if not present.any():
            report.notes.append(f"The variance of {listed(own)} is zero: the groups differ no more than by chance.")
        elif not present.all():
            report.notes.append(f"The covariance of {listed(own)} is singular: fewer effects would fit as well.")
    report.tables["variances"] = {"term": names, "groups": groups, "variance": np.square(spreads), "std_dev": spreads}
    if pairs:
        first, second, values = zip(*pairs, strict=True)
        report.tables["correlations"] = {"term": first, "other": second, "correlation": values}


def satterthwaite(basis: Basis, root: Matrix, curvature: Curvature, residual_df: int) -> Vector:
    """Each coefficient's degrees of freedom, from how uncertain sigma and the other variances leave its own."""
    df = _df_of(basis.in_data_units, root, curvature, residual_df)
    df[basis.aliased] = np.nan
    return df


def least_df(basis: Basis, root: Matrix, curvature: Curvature, residual_df: int) -> float:
    """Of the slopes and the average row's mean. The intercept's would depend on where the columns have their zero."""
    average = basis.design.project(np.full(basis.design.rows, 1 / basis.design.rows))[None]
    of_mean = _df_of(lambda values: average @ values, root, curvature, residual_df)
    of_slopes = satterthwaite(basis, root, curvature, residual_df)[basis.columns.intercept :]
    return float(np.nanmin(np.append(of_slopes, of_mean)))


def _df_of(combine: Callable[[Matrix], Matrix], root: Matrix, curvature: Curvature, residual_df: int) -> Vector:
    """For some combinations of the design's coefficients."""
    own = combine(root)
    errors = np.linalg.norm(own, axis=1, keepdims=True)
    inverse_df = np.full(len(own), 1 / residual_df)
    for drift in curvature.drifts:
        inverse_df += 2 * np.vecdot(own / errors, combine(drift) / errors) ** 2
    return np.asarray(1 / inverse_df)


def use_t(report: Report, training: Training, df: Vector) -> None:
    """Turns the normal tests into t tests, and a term's chi-square into an F on the least df of its columns."""
    table = report.tables["coefficients"]
    estimates, errors = np.asarray(table["estimate"]), np.asarray(table["std_error"])
    reach = special.stdtrit(df, 0.975) * errors
    table["p_value"] = 2 * special.stdtr(df, -np.abs(estimates / errors))
    table |= {"lower": estimates - reach, "upper": estimates + reach, "df": df}
    if tests := report.tables.get("terms"):
        least = np.array([np.fmin.reduce(df[training.intercept :][term.columns]) for term in training.terms])
        statistics = np.divide(tests["statistic"], tests["df"])
        p_values = special.fdtrc(np.asarray(tests["df"]), least, statistics)
        tests |= {"statistic": statistics, "p_value": p_values, "df_denominator": least}


def dispersion_notes(training: Training, family: Family, y: Vector, pearson: float, df: float) -> list[str]:
    """As for `glm`, but with the remedy that a mixed model has."""
    notes = count_notes(training, family, y, pearson / df, df, robust=True)
    if not training.classes and special.chdtrc(df, pearson) < 0.01:
        notes.append(
            f"Overdispersion: the Pearson dispersion of {quoted(training.response_name)} is {pearson / df:.3g}, so the "
            "standard errors are too small. Consider an effect for each row, as (1 | row)."
        )
    return notes
