"""Finds the amount of smoothing with the least criterion."""

import functools
import math
from collections.abc import Callable

import numpy as np

from betahat_plugins.smoothers.pooling import Pooled

# From an amount of smoothing to its criterion and its df.
Score = Callable[[float], tuple[float, float]]
MOST_STEPS = 400
# With no more points than this, a step is so cheap that the scan takes three times as many.
_FEW_POINTS = 600
_ROUNDING = 1e-12


def is_lower(one: float, other: float) -> bool:
    return one * (1 + _ROUNDING) < other


def minimise(score: Score, pooled: Pooled, smoothest: float, ratio: float) -> float:
    """Scans downwards by that ratio, since a criterion may have several dips, and then refines the deepest."""
    from scipy.optimize import minimize_scalar  # slow to import, and only fits need it

    def criterion(place: float) -> tuple[float, float]:
        value, df = score(smoothest * math.exp(-place))
        return value if math.isfinite(value) else math.inf, df

    size, scanned = len(pooled.points), list[float]()
    step = math.log(ratio) / (3 if size <= _FEW_POINTS else 1)
    while len(scanned) < MOST_STEPS:
        value, df = criterion(len(scanned) * step)
        # Close to interpolation, a criterion rests on a few near ties, and can dip again by chance.
        rising = bool(scanned) and value >= scanned[-1] and df > pooled.n / 2
        scanned.append(value)
        if rising or abs(df - size) < 1e-3:
            break
    # Of values that differ only by rounding, the smoothest wins.
    best = int(np.argmax(np.array(scanned) <= min(scanned) * (1 + _ROUNDING)))
    if not 0 < best < len(scanned) - 1:
        return smoothest * math.exp(-best * step)
    bounds, ceiling = ((best - 1) * step, (best + 1) * step), 2 * scanned[best]
    found = minimize_scalar(
        lambda place: min(criterion(place)[0], ceiling), bounds=bounds, options={"xatol": step / 100}
    )
    return smoothest * math.exp(-(found.x if found.fun < scanned[best] else best * step))


def polish(criterion: Callable[[float], float], value: float, ratio: float, smoothest: float) -> float:
    """Walks downhill by that ratio, and then tries the bottom of the parabola through the last three steps."""

    @functools.cache
    def at(place: float) -> float:
        return criterion(value * ratio**place) if value * ratio**place <= smoothest else math.inf

    best = 0
    for way in (1, -1):
        while abs(best) < MOST_STEPS and is_lower(at(best + way), at(best)):
            best += way
    below, above = at(best - 1) - at(best), at(best + 1) - at(best)
    if 0 < below + above < math.inf and is_lower(
        at(bottom := best + (below - above) / (2 * (below + above))), at(best)
    ):
        return float(value * ratio**bottom)
    return value * ratio**best
