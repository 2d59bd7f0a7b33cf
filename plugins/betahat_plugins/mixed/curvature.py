"""The likelihood's second derivatives, by differences of its exact gradient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Matrix, Vector
from betahat_plugins.mixed.likelihood import Evaluation

# Both are in the coordinates, whose standard errors are about 1.
_DISTANCE, _FLAT = 1e-5, 1e-6
# Past this eigenvalue of T, the likelihood can be a narrow ridge.
_NARROW = 4.0


class Curvature(NamedTuple):
    information: Matrix  # made positive
    root: Matrix  # of its inverse, the covariance of the coordinates
    downhill: Vector | None  # a direction in which the deviance bends down
    # The derivatives of the coefficients' covariance root along each column of `root`, if the likelihood gives it.
    drifts: Matrix


def measure(at: Callable[[Vector], Evaluation | None], coordinates: Vector, here: Evaluation) -> Curvature | None:
    """None if the likelihood cannot be computed all round."""
    directions = np.eye(len(coordinates))
    distance = max(_DISTANCE, float(np.sqrt(EPSILON * here.factor.cancellation)))
    # One-sided differences, or any that slant across a ridge, would mistake its steep sides for its length.
    if narrow := np.abs(here.covariance.eigenvalues).max(initial=0) > _NARROW:
        own = here.covariance.directions()
        directions[: len(own), : len(own)] = own
    changes = np.empty_like(directions)
    drifts = np.zeros((len(directions), *(() if here.root is None else here.root.shape)))
    for row, shift in enumerate(distance * directions.T):
        ahead, behind = at(coordinates + shift), at(coordinates - shift) if narrow else here
        if ahead is None or behind is None:
            return None
        changes[row] = (ahead.slope - behind.slope) @ directions / 2
        if ahead.root is not None and behind.root is not None:
            drifts[row] = ahead.root - behind.root
    span = distance * (1 + narrow)
    curvatures, turn = np.linalg.eigh((changes + changes.T) / (2 * span))
    axes, sizes = directions @ turn, np.maximum(np.abs(curvatures), _FLAT)
    return Curvature(
        (axes * sizes) @ axes.T,
        axes / np.sqrt(sizes),
        axes[:, 0] if np.any(curvatures < -_FLAT) else None,
        np.tensordot(turn / np.sqrt(sizes), drifts, (0, 0)) / span,
    )
