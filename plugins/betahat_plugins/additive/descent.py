"""Goes down from one fit to the criterion's nearest minimum, in the smoothing parameters and any theta."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.numerics.families import Family, NegativeBinomial
from betahat.numerics.irls import PenalizedProblem
from betahat.numerics.scoring import maximize
from betahat.plugin import Training, Vector
from betahat_plugins.additive.criteria import Criterion, Jet, Reml
from betahat_plugins.additive.region import Region

_USUAL_ROUNDS, _ROUNDS, _RESTARTS, _SCORING_STEPS, _NEWTON_STEPS = 3, 200, 2, 200, 50
# In units of log-likelihood.
TOLERANCE = 1e-8
_LONGEST_STEP = 5.0


class Descent(NamedTuple):
    best: Criterion
    rounds: int
    converged: bool


def descend(training: Training, now: Criterion, region: Region) -> Descent:
    """A trust-region search. Each round minimises the criterion's stand-in, and then fits the rows there."""
    restarts = 0
    region.reset()
    for rounds in range(1, _ROUNDS + 1):
        training.progress(f"smoothing, round {rounds}", None)
        logs, gain = minimize(functools.partial(region.stand_in, now), now.logs, *region.box(now.logs))
        family, theta_gain, theta_move = _next_theta(now, region.radius)
        gain += theta_gain

        if gain <= TOLERANCE + (rounds > 1) * now.blur:
            if region.is_fresh or restarts == _RESTARTS:
                return Descent(now, rounds, True)
            # One parameter may have shrunk the region while another still had far to go.
            region.reset()
            restarts += 1
            continue
        trial = refit(now, family, logs)
        gained = now.value - trial.value + now.noise if trial else np.nan
        length = max(region.distance(now.logs, logs), theta_move)
        region.radius = max(region.radius, 2 * length) if gained > gain / 4 else length / 4
        if trial and rounds > _USUAL_ROUNDS and gain < 1:
            region.learn(now, trial)
        if trial and gained > 0:
            now = trial
            if rounds > _USUAL_ROUNDS and now.is_collapsing:
                break
    return Descent(now, rounds, False)


def refit(now: Criterion, family: Family, logs: Vector) -> Criterion | None:
    assert isinstance(now.problem, PenalizedProblem)
    problem = dataclasses.replace(now.problem, family=family, penalty=np.exp(logs) @ now.design.penalties)
    now.free_rows()
    for guess in (now.coefficients(logs), now.estimates):
        start = problem.at(guess)
        if np.isfinite(start.objective) and (solution := maximize(problem.at, start, _SCORING_STEPS)).converged:
            return type(now)(now.design, logs, solution.point)
    return None


def _next_theta(now: Criterion, radius: float) -> tuple[Family, float, float]:
    """The family to try next, what it should gain, and how far it moves log(1 + mean/theta)."""
    family, y, weights = now.family, now.problem.response, now.problem.weights
    if not isinstance(family, NegativeBinomial):
        return family, 0.0, 0.0
    assert isinstance(now, Reml)
    mu = family.link.mean(now.point.eta)
    mean = np.average(mu, weights=weights)
    # With more credit than the counts above zero can outweigh, theta would fall without end.
    credit = min(now.theta_credit(), 0.9 * float(weights @ (y > 0)))
    here, best = np.log1p(mean / np.array([family.theta, family.best_theta(y, mu, weights, credit)]))
    move = np.clip(best - here, -radius, radius)
    other = NegativeBinomial(family.link, mean / np.expm1(here + move) if here + move > 0 else np.inf)
    before, after = (
        one.log_likelihood(y, weights, float(weights @ one.unit_deviance(y, mu))) for one in (family, other)
    )
    return other, after - before + credit * move, abs(move)


def minimize(function: Callable[[Vector], Jet], logs: Vector, low: Vector, high: Vector) -> tuple[Vector, float]:
    """Newton's method within a box. Returns the place, and how much lower the function is there."""
    first = here = function(logs)
    for _ in range(_NEWTON_STEPS):
        gradient, bends = here.gradient, np.diag(here.hessian)
        # Towards a straight line the criterion levels off. Stop there, unless it slopes back, however slightly.
        matters = (np.abs(gradient) > TOLERANCE) | (bends > 1e-4) | ((gradient > 1e-12) & (bends < -gradient / 2))
        moving = matters & np.where(gradient > 0, logs > low, logs < high)
        if not moving.any() or not np.isfinite(here.hessian).all():
            break
        sizes, axes = np.linalg.eigh(here.hessian[np.ix_(moving, moving)])
        step = np.zeros(len(logs))
        step[moving] = -axes @ (gradient[moving] @ axes / np.maximum(np.abs(sizes), 1e-12))
        # On that plateau it decays exponentially, and Newton's steps would creep along at 1 each.
        creeping = moving & (np.abs(gradient) < 0.01) & (np.abs(bends + gradient) < -gradient / 20)
        np.maximum(step, _LONGEST_STEP, out=step, where=creeping)
        step *= _LONGEST_STEP / np.abs(step).max(initial=_LONGEST_STEP)
        while -gradient @ step > 1e-13:
            trial = np.clip(logs + step, low, high)
            if (there := function(trial)).value <= here.value + 1e-14 * abs(here.value) + 1e-11:
                break
            step /= 4
        else:
            break
        logs, here = trial, there
    return logs, first.value - here.value
