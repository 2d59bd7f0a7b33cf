"""Laplace's approximation to the likelihood of a binomial or Poisson response, with its exact gradient."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.families import Family, Working
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import Basis, invert
from betahat.plugin import Matrix, Training, Vector
from betahat_plugins.linear.estimation import estimate_from, valid_start
from betahat_plugins.linear.head_start import head_start
from betahat_plugins.mixed.cholesky import Factor
from betahat_plugins.mixed.covariance import Covariance, independent
from betahat_plugins.mixed.effects import Effects, design_rows, random_terms, triangle_of
from betahat_plugins.mixed.identification import check_groups_are_mixed, check_identifiable, check_rows
from betahat_plugins.mixed.likelihood import Evaluation

# Newton's method squares its error, so after a step that moves η by less than this, u is exact to rounding.
_LAST_STEP = 1e-6
_MOST_TRIALS = 200
# The mean of a count grows so fast that a longer step in η is seldom to be trusted.
_LONGEST_STEP = 10.0


class _Mode(NamedTuple):
    u: Vector
    eta: Vector
    working: Working
    factor: Factor


def _plain_fit(training: Training, basis: Basis, problem: GlmProblem) -> tuple[Vector, Vector]:
    """The coefficients without random effects, and each row's information. If they are infinite, so are those with."""
    start = head_start(basis, problem) or valid_start(training, problem)
    plain = estimate_from(training, basis, start, "leave out the rows that it decides").point
    return plain.coefficients, plain.working.information


class LaplaceLikelihood:
    """For a canonical link. The extra coordinates are the coefficients' distances from those without random effects."""

    def __init__(self, training: Training, basis: Basis, y: Vector, family: Family) -> None:
        weights = training.weights
        offset = np.zeros(len(y)) if training.offset is None else training.offset
        self._problem = GlmProblem(basis.design, replace(family, compiled=True), y, weights, offset)
        self._design, self.extra = basis.design, basis.design.size
        self._start, information = _plain_fit(training, basis, self._problem)

        # A row that the fixed effects all but decide may still be the only one to show a random slope.
        terms = random_terms(training, information + 1e-3 * information.mean())
        single_trials = family.highest == 1 and bool(np.all(weights == 1) and np.all(y == np.rint(y)))
        if single_trials:
            check_rows(terms, len(y))
        if family.highest == 1:
            check_groups_are_mixed(training, terms, y)
        self.effects = Effects(training, terms, *design_rows(terms, slice(None), len(y)))
        scale, to_unit = np.sqrt(weights), invert(basis.triangle)
        check_identifiable(self.effects, scale, basis.design.block(slice(None), scale) @ to_unit, single_trials)

        self.spreads = self.effects.unit_spreads(information.sum())
        self.to_design = self._conditional_root(Covariance(terms, independent(terms, self.spreads)), information)
        # The u of the best point so far, on axes that do not turn. Each search for the mode starts from it.
        self._least, self._guess = np.inf, np.zeros(self.effects.size)

    def at(self, covariance: Covariance, extra: Vector) -> Evaluation | None:
        effects, root = self.effects, covariance.root
        coefficients = self._start + self.to_design @ extra
        mode = self._mode(covariance, coefficients)
        if mode is None:
            return None
        u, eta, working, factor = mode
        deviance = working.deviance + float(u @ u) + factor.log_determinant
        if deviance < self._least:
            self._least, self._guess = deviance, effects.each_group(covariance.axes, u)

        # The determinant depends on η through the weights, and η on the coordinates through the mode.
        leverages, volume = effects.leverages(root, factor, working.information)
        in_eta = leverages * self._problem.family.link.bend(eta) - 2 * working.score
        # The deviance's own slope in u is zero but for rounding, which large counts would magnify.
        in_u = effects.each_group(root.T, effects.transposed @ in_eta) + 2 * u
        through_mode = factor.solve(in_u)
        in_eta -= working.information * (effects.design @ effects.each_group(root, through_mode))
        in_root = 2 * volume + effects.slope(effects.transposed @ in_eta, u)
        in_root += effects.slope(effects.transposed @ working.score, through_mode)
        slope = np.append(covariance.gradient(in_root), self._design.project(in_eta) @ self.to_design)
        magnitude = float(working.information @ np.square(1 + np.abs(eta))) + factor.cancellation
        return Evaluation(
            deviance, slope, magnitude, covariance, factor, coefficients, u, float(leverages.sum()), working.pearson
        )

    def log_likelihood(self, best: Evaluation) -> float:
        return self._problem.family.log_likelihood(self._problem.response, self._problem.weights, best.deviance)

    def eta(self, best: Evaluation) -> Vector:
        random = self.effects.design @ self.effects.each_group(best.covariance.root, best.modes)
        return np.asarray(self._design.times(best.coefficients) + self._problem.offset + random)

    def coupling(self, best: Evaluation) -> Matrix:
        """How far u falls as each coefficient rises."""
        problem = self._problem
        information = problem.family.working(problem.response, self.eta(best), problem.weights).information
        return self._coupling(best.covariance, best.factor, information)

    def _coupling(self, covariance: Covariance, factor: Factor, information: Vector) -> Matrix:
        projected = self.effects.transposed @ self._design.block(slice(None), information)
        return factor.solve(self.effects.each_group(covariance.root.T, projected))

    def _conditional_root(self, covariance: Covariance, information: Vector) -> Matrix:
        """A root of the coefficients' covariance, were these the effects' covariance and the rows' information."""
        effects = self.effects
        factor = effects.factor(covariance.root, information)
        coupling = self._coupling(covariance, factor, information)
        stacked = effects.stacked(covariance.root, coupling, self._design.block(slice(None)))
        stacked[: len(information)] *= np.sqrt(information)[:, None]
        return invert(triangle_of(stacked))

    def _mode(self, covariance: Covariance, coefficients: Vector) -> _Mode | None:
        """Minimises deviance + u'u, which is convex."""
        problem, effects, root = self._problem, self.effects, covariance.root
        u = effects.each_group(covariance.axes.T, self._guess)
        eta = self._design.times(coefficients) + problem.offset + effects.design @ effects.each_group(root, u)
        step, move, ceiling, last = np.zeros_like(u), np.zeros_like(eta), np.inf, False
        for _ in range(_MOST_TRIALS):
            trial_u, trial_eta = u + step, eta + move
            working = problem.family.working(problem.response, trial_eta, problem.weights)
            objective = working.deviance + trial_u @ trial_u
            if not objective < ceiling and not last:
                if np.isinf(ceiling):
                    break
                step, move = step / 2, move / 2
                continue
            u, eta, factor = trial_u, trial_eta, effects.factor(root, working.information)
            if not np.isfinite(factor.log_determinant):
                break
            if last:
                return _Mode(u, eta, working, factor)
            ceiling = objective + 1e3 * EPSILON * (abs(objective) + working.information @ (1 + np.abs(eta)))
            step = factor.solve(effects.each_group(root.T, effects.transposed @ working.score) - u)
            move = effects.design @ effects.each_group(root, step)
            longest = float(np.abs(move).max())
            last = longest < _LAST_STEP
            if longest > _LONGEST_STEP:
                step, move = step * (_LONGEST_STEP / longest), move * (_LONGEST_STEP / longest)
        return None
