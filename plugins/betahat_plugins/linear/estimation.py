"""Finds a generalized linear model's estimate, or says why none exists."""

import dataclasses
from collections.abc import Callable

import numpy as np

from betahat.numerics.families import NegativeBinomial
from betahat.numerics.irls import GlmPoint, GlmProblem
from betahat.numerics.least_squares import Basis, DenseDesign
from betahat.numerics.scoring import P, Solution, maximize
from betahat.numerics.separation import separating_columns
from betahat.plugin import Indices, Refusal, Training, Vector, listed, quoted
from betahat_plugins.linear.inference import column_names

# Most fits are done well within the first number. Only those that are not pay for the test of separation.
_USUAL_ITERATIONS, _MOST_ITERATIONS = 25, 1000
_THETA_ROUNDS = 200
_SUBSAMPLE_STRIDE = 16


def climb(
    training: Training,
    evaluate: Callable[[Vector], P],
    start: P,
    separated: Callable[[], Indices | None] | None,
    way_out: str,
) -> Solution[P]:
    def progress(done: int) -> Callable[[int], None]:
        return lambda iteration: training.progress(f"iteration {done + iteration}", None)

    first = maximize(evaluate, start, _USUAL_ITERATIONS, progress(0))
    if first.converged:
        return first
    if separated and (columns := separated()) is not None:
        names = [column_names(training)[column] for column in columns] or ["(Intercept)"]
        raise Refusal(
            "SEPARATION",
            f"separation: {listed(names)} predicts {quoted(training.response_name)} perfectly for some rows, so its "
            f"estimate is infinite; drop or merge it, or {way_out}",
        )
    rest = maximize(evaluate, first.point, _MOST_ITERATIONS - first.iterations, progress(first.iterations))
    return dataclasses.replace(rest, iterations=first.iterations + rest.iterations)


def not_converged(training: Training, advice: str = "try another `link`, or fewer terms") -> Refusal:
    return Refusal("NOT_CONVERGED", f"the fit of {quoted(training.response_name)} did not converge; {advice}")


def estimate(training: Training, basis: Basis, problem: GlmProblem) -> Solution[GlmPoint]:
    """For the negative binomial, it takes turns between the coefficients and theta."""
    solution = _estimate_coefficients(training, basis, problem, _start(training, basis.design, problem))
    iterations = solution.iterations
    for _ in range(_THETA_ROUNDS):
        family = problem.family
        if not isinstance(family, NegativeBinomial):
            return solution
        refitted = family.refitted(problem.response, family.link.mean(solution.point.eta), problem.weights)
        if np.isclose(refitted.theta, family.theta, rtol=1e-9, atol=1e-13 * min(family.theta, 1e100) ** 2):
            return dataclasses.replace(solution, iterations=iterations)
        problem = dataclasses.replace(problem, family=refitted)
        solution = _estimate_coefficients(training, basis, problem, problem.at(solution.point.coefficients))
        iterations += solution.iterations
    raise not_converged(training, "theta does not settle, so try the `quasipoisson` family")


def null_deviance(problem: GlmProblem, intercept: bool) -> float:
    """The deviance of the model with only the intercept, if there is one, and the offset."""
    family, y, weights = problem.family, problem.response, problem.weights
    if not intercept:
        return family.working(y, problem.offset, weights).deviance
    if not problem.offset.any():
        mean = np.average(y, weights=weights, keepdims=True)
        return float(weights @ family.unit_deviance(y, mean))
    null = GlmProblem(DenseDesign(np.empty((len(y), 0)), np.empty(0), True), family, y, weights, problem.offset)
    start = null.start()
    solution = start and maximize(null.at, start, _MOST_ITERATIONS)
    return solution.point.working.deviance if solution and solution.converged else np.nan


def _start(training: Training, design: DenseDesign, problem: GlmProblem) -> GlmPoint:
    if design.rows >= _SUBSAMPLE_STRIDE * max(2000, 100 * design.size):
        # A fit to a subsample is cheap, and close enough to save most of the passes over all rows.
        rows = np.arange(0, design.rows, _SUBSAMPLE_STRIDE)
        small = GlmProblem(
            design.subsample(rows), problem.family, problem.response[rows], problem.weights[rows], problem.offset[rows]
        )
        if (start := small.start()) and (rough := maximize(small.at, start, 12)).converged:
            point = problem.at(rough.point.coefficients)
            if np.isfinite(point.objective):
                return point
    if start := problem.start():
        return start
    raise not_converged(training, f"the {quoted(problem.family.link.name)} `link` gives no valid start, so try another")


def _estimate_coefficients(
    training: Training, basis: Basis, problem: GlmProblem, start: GlmPoint
) -> Solution[GlmPoint]:
    family, y = problem.family, problem.response
    lowest, highest = family.predictor_range()

    def separated() -> Indices | None:
        # A response on a bound pulls η towards that side, without end if the link lets it.
        signs = (y == family.highest) * float(np.isinf(highest)) - (y == family.lowest)
        return separating_columns(basis.columns, basis.kept, signs)

    can_separate = family.discrete and family.link.logarithmic and not problem.firth
    way_out = "set the parameter `firth` to true"
    if family.nuisance or family.estimates_dispersion:
        way_out = f"use the {'binomial' if family.highest == 1 else 'poisson'} family and {way_out}"
    solution = climb(training, problem.at, start, separated if can_separate else None, way_out)

    eta = solution.point.eta
    margin = np.minimum(eta - lowest, highest - eta)
    if family.discrete and margin.min() < 1e-7 * np.abs(eta).mean():
        raise Refusal(
            "ON_THE_BOUNDARY",
            f"with the {quoted(family.link.name)} link, the fitted mean of row "
            f"{training.row_numbers[int(margin.argmin())]} is driven to the edge of its range, where errors and tests "
            f"do not hold; use the {quoted(family.default_link)} `link`",
        )
    if not solution.converged:
        raise not_converged(training)
    return solution
