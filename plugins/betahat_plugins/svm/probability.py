"""From decision values to class probabilities."""

import numpy as np
from scipy import special

from betahat.numerics.families import make_family
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import DenseDesign
from betahat.numerics.scoring import maximize
from betahat.plugin import Mask, Matrix, Refusal, Vector

# As in LIBSVM, no pair's verdict is certain, so that no class's probability is zero.
_LEAST = 1e-7


def fit_sigmoid(decisions: Vector, positive: Mask, weights: Vector) -> tuple[float, float]:
    """The intercept and slope of the log odds, fitted to Platt's targets, which stop short of 0 and 1."""
    count = np.count_nonzero(positive)
    targets = np.where(positive, (count + 1) / (count + 2), 1 / (len(positive) - count + 2))
    centre, spread = decisions.mean(), decisions.std()
    if not spread > 1e-12 * abs(centre):
        return float(special.logit(np.average(targets, weights=weights))), 0.0
    design = DenseDesign((decisions[:, None] - centre) / spread, np.zeros(1), intercept=True)
    problem = GlmProblem(design, make_family("binomial"), targets, weights / weights.mean(), np.zeros(len(targets)))
    found = maximize(problem.at, problem.at(np.zeros(2)), 200)
    if not found.converged:
        raise Refusal("NOT_CONVERGED", "the sigmoid for `probability` did not converge; try another `cost`")
    level, slope = found.point.coefficients
    return level - slope * centre / spread, slope / spread


def probabilities(log_odds: Matrix, classes: int) -> Matrix:
    """Couples each pair's odds of its second class by the second method of Wu, Lin and Weng (2004)."""
    second = np.clip(special.expit(log_odds), _LEAST, 1 - _LEAST)
    if classes == 2:
        return np.hstack([1 - second, second])
    # The probabilities minimise Σ (r[j, i] p[i] - r[i, j] p[j])², where r[i, j] is the chance of i against j.
    (firsts, seconds), each = np.triu_indices(classes, 1), np.arange(classes)
    chances = np.zeros((len(second), classes, classes))
    chances[:, firsts, seconds], chances[:, seconds, firsts] = 1 - second, second
    form = -chances * chances.swapaxes(1, 2)
    form[:, each, each] = np.square(chances).sum(axis=1)
    # On Σp = 1, adding ones moves no minimum, and makes the form definite even where the pairs agree exactly.
    shares = np.maximum(np.linalg.solve(form + 1, np.ones(classes)), np.finfo(float).tiny)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
