"""Finds a generalized linear model's estimate, or says why none exists."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.numerics.families import NegativeBinomial
from betahat.numerics.irls import GlmPoint, GlmProblem
from betahat.numerics.least_squares import Basis, DenseDesign, invert
from betahat.numerics.scoring import P, Solution, maximize
from betahat.numerics.separation import separating_columns
from betahat.plugin import Indices, Mask, Refusal, Training, Vector, listed, quoted
from betahat_plugins.linear.head_start import head_start
from betahat_plugins.linear.inference import column_names

# Most fits are done well within the first number. Only those that are not pay for the test of separation.
_USUAL_ITERATIONS, _MOST_ITERATIONS = 25, 1000
_THETA_ROUNDS = 500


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
        names = list(dict.fromkeys(column_names(training)[column] for column in columns)) or ["(Intercept)"]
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
    if not isinstance(problem.family, NegativeBinomial):
        return _estimate_coefficients(training, basis, problem)
    # In a small sample the likelihood can peak twice: at a modest theta, and at or near the Poisson limit.
    best = _estimate_with_theta(training, basis, _estimate_coefficients(training, basis, _with_theta(problem, 1.0)))
    with contextlib.suppress(Refusal):
        poisson = _estimate_coefficients(training, basis, _with_theta(problem, np.inf))
        if _log_likelihood(poisson) > _log_likelihood(best):
            return max(poisson, _estimate_with_theta(training, basis, poisson), key=_log_likelihood)
    return best


def _with_theta(problem: GlmProblem, theta: float) -> GlmProblem:
    return dataclasses.replace(problem, family=NegativeBinomial(problem.family.link, theta))


def _log_likelihood(solution: Solution[GlmPoint]) -> float:
    problem = solution.point.problem
    return problem.family.log_likelihood(problem.response, problem.weights, solution.point.working.deviance)


def _estimate_with_theta(training: Training, basis: Basis, solution: Solution[GlmPoint]) -> Solution[GlmPoint]:
    """Takes turns between theta and the coefficients."""
    iterations = solution.iterations
    for _ in range(_THETA_ROUNDS):
        problem, family = solution.point.problem, solution.point.problem.family
        assert isinstance(family, NegativeBinomial)
        theta = family.best_theta(problem.response, family.link.mean(solution.point.eta), problem.weights)
        # The larger theta is, the less the likelihood says about it.
        if np.isclose(theta, family.theta, rtol=1e-8, atol=1e-13 * min(family.theta, 1e100) ** 2):
            return dataclasses.replace(solution, iterations=iterations)
        problem = _with_theta(problem, theta)
        solution = _estimate_coefficients(training, basis, problem, problem.at(solution.point.coefficients))
        iterations += solution.iterations
    raise not_converged(training, "theta does not settle, so try the `quasipoisson` family")


def null_deviance(problem: GlmProblem, intercept: bool) -> float:
    """The deviance of the model with only the intercept, if there is one, and the offset."""
    family, y, weights = problem.family, problem.response, problem.weights
    if not intercept:
        return float(weights @ family.unit_deviance(y, family.link.mean(problem.offset)))
    if not problem.offset.any() and not problem.firth:
        mean = np.average(y, weights=weights, keepdims=True)
        if family.highest == 1 and not y @ (1 - y):
            y, weights = np.array([0.0, 1.0]), np.array([weights @ (1 - y), weights @ y])
        return float(sum(map_blocks(lambda rows: weights[rows] @ family.unit_deviance(y[rows], mean), len(y), 2)))
    design = DenseDesign(np.empty((len(y), 0)), np.empty(0), intercept=True)
    null = GlmProblem(design, family, y, weights, problem.offset, problem.firth)
    start = null.start()
    solution = start and maximize(null.at, start, _MOST_ITERATIONS)
    return solution.point.working.deviance if solution and solution.converged else np.nan


def valid_start(training: Training, problem: GlmProblem) -> GlmPoint:
    if start := problem.start():
        return start
    raise not_converged(training, f"the {quoted(problem.family.link.name)} `link` gives no valid start, so try another")


def _estimate_coefficients(
    training: Training, basis: Basis, problem: GlmProblem, start: GlmPoint | None = None
) -> Solution[GlmPoint]:
    family, way_out = problem.family, "set the parameter `firth` to true"
    if family.nuisance or family.estimates_dispersion:
        way_out = f"use the {'binomial' if family.highest == 1 else 'poisson'} family and {way_out}"
    start = start or head_start(basis, problem) or valid_start(training, problem)
    return estimate_from(training, basis, start, way_out)


def estimate_from(training: Training, basis: Basis, start: GlmPoint, way_out: str) -> Solution[GlmPoint]:
    """`basis` has the columns that are free of any penalty. `way_out` is the advice if they separate the rows."""
    problem = start.problem
    family, y = problem.family, problem.response
    _, highest = family.predictor_range()

    def separated() -> Indices | None:
        # A response on a bound pulls η towards that side, without end if the link lets it.
        signs = (y == family.highest) * float(np.isinf(highest)) - (y == family.lowest)
        return separating_columns(basis.columns, basis.kept, signs)

    can_separate = family.discrete and family.link.logarithmic and not problem.firth
    solution = climb(training, problem.at, start, separated if can_separate else None, way_out)
    check_edges(training, basis, solution.point)
    if not solution.converged:
        raise not_converged(training)
    return solution


def check_edges(training: Training, basis: Basis, point: GlmPoint) -> None:
    family = point.problem.family
    if (on_edge := _rows_on_the_edge(basis, point)).any():
        raise Refusal(
            "ON_THE_BOUNDARY",
            f"with the {quoted(family.link.name)} link, the fitted mean of row "
            f"{training.row_numbers[int(on_edge.argmax())]} is driven to the edge of its range, where errors and tests "
            f"do not hold; use the {quoted(family.default_link)} `link`",
        )


def _rows_on_the_edge(basis: Basis, point: GlmPoint) -> Mask:
    """The rows whose mean has run into a limit that the link, and not the family, sets."""
    family, y, weights = point.problem.family, point.problem.response, point.problem.weights
    edge = np.zeros(len(y), bool)
    if family.discrete:
        if not family.link.logarithmic:
            edge |= (y == 0) & (family.link.mean(point.eta) < 1e-7 * y[y > 0].min())
        if family.highest == 1 and np.isfinite(family.predictor_range()[1]):
            edge |= (y == 1) & (family.link.mean(point.eta) > 1 - 1e-7)
    elif family.lowest < 0 and family.link.name != "identity":
        # The mean cannot reach 0. That is harmless in a curve's tail, so long as other rows fix the coefficients.
        mean = family.link.mean(point.eta)
        edge = (np.abs(mean) < 1e-5 * np.abs(mean).max()) & (y * mean <= 0)
        if (
            edge.any()
            and np.abs(np.diag(basis.design.householder(weights * ~edge) @ invert(basis.triangle))).min() > 1e-7
        ):
            edge[:] = False
    return edge
