"""Curves that separate the rows. The straight parts are checked as `glm` checks its columns."""

import numpy as np

from betahat.numerics.irls import GlmPoint
from betahat.plugin import Refusal, Training, listed, quoted
from betahat_plugins.additive.design import AdditiveDesign


def reaches_a_bound(point: GlmPoint) -> bool:
    """Whether η runs so far that some row's mean is all but 0, or 1, and the row no longer informs the fit."""
    family, information = point.problem.family, point.working.information / point.problem.weights
    return family.discrete and family.link.logarithmic and information.min() < 1e-10 * min(information.max(), 1.0)


def check_separation(training: Training, design: AdditiveDesign, point: GlmPoint, unbounded: bool) -> None:
    """A penalty keeps a curve finite, unless the search for the best penalty drives it to nothing."""
    if not len(design.penalties) or not reaches_a_bound(point):
        return
    family, y = point.problem.family, point.problem.response
    # With the classes in perfect order, a steeper curve always fits better.
    is_binary = family.highest == 1 and np.all((y == 0) | (y == 1))
    if unbounded or (is_binary and point.eta[y == 0].max() < point.eta[y == 1].min()):
        heights = np.array([np.ptp(one.basis.curved @ point.coefficients[one.curved]) for one in design.components])
        names = [one.name for one, tall in zip(design.components, heights >= heights.max() / 4, strict=True) if tall]
        raise Refusal(
            "SEPARATION",
            f"separation: {listed(names)} predicts {quoted(training.response_name)} perfectly for some rows, so its "
            "curve grows without end; drop it, give it a smaller `k`, or use `glm` with ns() and the parameter `firth`",
        )
