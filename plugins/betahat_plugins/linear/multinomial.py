"""The multinomial family of `glm`: each class's log odds against the first class."""

import numpy as np

from betahat.numerics.least_squares import invert
from betahat.numerics.multinomial import MultinomialProblem
from betahat.numerics.separation import separating_columns_of_classes
from betahat.plugin import Fit, Refusal, Report, Table, Training, quoted
from betahat_plugins.linear.estimation import climb, not_converged
from betahat_plugins.linear.inference import (
    add_covariance,
    add_ratios,
    alias_notes,
    coefficient_table,
    column_names,
    estimable_basis,
)
from betahat_plugins.linear.predictor import predictor_state


def fit_multinomial(training: Training, firth: bool) -> Fit:
    if training.offset is not None:
        raise Refusal("UNSUPPORTED", "the `multinomial` family does not take offset()")
    classes, y, weights = len(training.classes), training.response, training.weights
    basis = estimable_basis(training, copies=classes - 1)
    design = basis.design
    problem = MultinomialProblem(design, classes, y, weights, firth)
    solution = climb(
        training,
        problem.at,
        problem.start(),
        None if firth else lambda: separating_columns_of_classes(basis.columns, basis.kept, y, classes),
        "set the parameter `firth` to true",
    )
    if not solution.converged:
        raise not_converged(training, "use fewer terms, or merge rare classes")

    coefficients = solution.point.coefficients.reshape(classes - 1, design.size).T
    roots = invert(solution.triangle).reshape(classes - 1, design.size, -1)
    root = np.vstack([basis.in_data_units(one) for one in roots])
    names = column_names(training)
    aliased = np.ravel(basis.aliased + len(names) * np.arange(classes - 1)[:, None])
    terms = names * (classes - 1)
    labels: Table = {"class": [name for name in training.classes[1:] for _ in names], "term": terms}
    table = coefficient_table(terms, basis.in_data_units(coefficients).T.ravel(), root, aliased, np.inf, np.inf)
    add_ratios(table, "odds_ratio")

    totals, deviance, count = np.bincount(y, weights), solution.point.deviance, coefficients.size
    shares = (totals + firth / 2) / (totals + firth / 2).sum() if training.intercept else np.full(classes, 1 / classes)
    stats = {
        "deviance": deviance,
        "null_deviance": -2 * totals @ np.log(shares),
        "df_residual": len(y) * (classes - 1) - count,
        "log_likelihood": -deviance / 2,
        "aic": deviance + 2 * count,
        "iterations": solution.iterations,
    }
    report = Report(stats, {"coefficients": labels | table}, alias_notes(training, basis))
    add_covariance(report, labels, root, aliased)
    report.notes.append(f"The coefficients are log odds against the class {quoted(training.classes[0])}.")
    return Fit(predictor_state(basis, names, coefficients, None) | {"family": "multinomial"}, report)
