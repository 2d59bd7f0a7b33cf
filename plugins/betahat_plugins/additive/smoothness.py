"""Chooses the smoothing parameters, and the negative binomial's theta."""

from collections.abc import Iterator

import numpy as np

from betahat.numerics.families import Family, NegativeBinomial
from betahat.numerics.irls import PenalizedProblem
from betahat.plugin import Refusal, Training, Vector
from betahat_plugins.additive.criteria import Criterion, Gcv
from betahat_plugins.additive.descent import TOLERANCE, descend, minimize, refit
from betahat_plugins.additive.design import AdditiveDesign
from betahat_plugins.additive.region import Region
from betahat_plugins.additive.separation import check_separation, reaches_a_bound
from betahat_plugins.linear.estimation import check_edges, estimate_from, not_converged, valid_start

_WAY_OUT = "use `glm` with the parameter `firth`"
_MOST_VIEWPOINTS = 4
# With more coefficients than this, the smoothing parameters are scanned only all together.
_FEW_COEFFICIENTS = 200
# In a region's freedom.
_SAME_DIP = 0.1
# In log-likelihood: how far the stand-in may misjudge a distant dip.
_MISJUDGED = 2.0


def choose_smoothness(
    training: Training, design: AdditiveDesign, family: Family, y: Vector, kind: type[Criterion]
) -> tuple[Criterion, int]:
    """The criterion at the best fit, and the number of rounds."""
    if isinstance(family, NegativeBinomial):
        family = NegativeBinomial(family.link, 1.0)
    offset = np.zeros(len(y)) if training.offset is None else training.offset
    begins, logs, ceases = _ranges(design, family, y, training.weights)
    problem = PenalizedProblem(design, family, y, training.weights, offset, penalty=np.exp(logs) @ design.penalties)
    free, region = design.free_training, Region(begins, ceases)
    first = kind(design, logs, estimate_from(free, design.basis, valid_start(free, problem), _WAY_OUT).point)
    best, rounds, converged = descend(training, first, region)
    check_edges(free, design.basis, best.point)
    check_separation(training, design, best.point, unbounded=not converged or bool(np.any(best.logs <= region.lowest)))
    if not converged:
        raise not_converged(training, "try another `family`, `link` or `method`, a smaller `k` or fewer terms")
    if kind is Gcv and len(logs):
        best = _deepest(training, best, region)
    return best, rounds


def _ranges(design: AdditiveDesign, family: Family, y: Vector, weights: Vector) -> tuple[Vector, Vector, Vector]:
    """The log smoothing parameters that halve the roughest, the middle and the smoothest of a smooth's curves."""
    information = family.working(y, family.link.predictor(family.first_guess(y, weights)), weights).information
    squares = np.diag(design.gram(information))
    ranges = np.zeros((3, len(design.penalties)))
    for place, penalty in enumerate(design.penalties):
        if (used := (penalty > 0) & (squares > 0)).any():
            ranges[:, place] = np.quantile(np.log(squares[used]) - np.log(penalty[used]), [0, 0.5, 1])
    return ranges[0], ranges[1], ranges[2]


def _deepest(training: Training, best: Criterion, region: Region) -> Criterion:
    """GCV often has several minima. This goes down into those that the stand-in shows, and takes the lowest."""
    seen, viewpoints = [best.logs], [best]
    # Where the weights depend on the fit, a smooth one says little about rough ones.
    if best.family.power or not best.family.canonical:
        viewpoints += filter(None, [refit(best, best.family, region.scan[1])])
    for _ in range(_MOST_VIEWPOINTS):
        if not viewpoints:
            break
        here = viewpoints.pop()
        for logs, value in _dips(here, region):
            if value > best.value + _MISJUDGED or any(region.distance(one, logs) < _SAME_DIP for one in seen):
                continue
            seen.append(logs)
            if start := refit(here, here.family, logs):
                found, _, converged = descend(training, start, region)
                seen.append(found.logs)
                if converged and found.value < best.value - best.noise - 100 * TOLERANCE and _is_sound(found):
                    best = found
                    viewpoints.append(found)
    return best


def _dips(here: Criterion, region: Region) -> Iterator[tuple[Vector, float]]:
    """The stand-in's minima and their values, found from a scan of each smoothing parameter, and of all together."""
    count, level = len(here.logs), here.value - here.nearby(here.logs).value
    lines = [np.ones(count, bool)]
    if count > 1 and here.design.size <= _FEW_COEFFICIENTS:
        lines += list(np.eye(count, dtype=bool))
    for line in lines:
        places = np.where(line, region.scan, here.logs)
        values = np.array([np.inf, *(here.nearby(logs).value for logs in places), np.inf])
        for place in np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])):
            logs, gain = minimize(here.nearby, places[place], region.lowest, region.highest)
            yield logs, level + values[place + 1] - gain


def _is_sound(found: Criterion) -> bool:
    """GCV can fall again on the way to a curve that passes through the rows, or separates them."""
    try:
        check_edges(found.design.free_training, found.design.basis, found.point)
    except Refusal:
        return False
    return found.edf < found.design.rows / 2 and not reaches_a_bound(found.point)
