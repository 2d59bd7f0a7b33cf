"""Ranks of one group's scores among another's."""

import numpy as np

from betahat.numerics.arrays import Mask, Vector


def placements(scores: Vector, members: Mask, weights: Vector) -> Vector:
    """For each member, the weighted share of other rows that score lower, ties as half. Their mean is the AUC."""
    if np.isnan(scores).any():
        return np.full(np.count_nonzero(members), np.nan)
    order = np.argsort(scores[~members])
    others = scores[~members][order]
    below = np.concatenate([[0.0], np.cumsum(weights[~members][order])])
    under, up_to = below[others.searchsorted(scores[members])], below[others.searchsorted(scores[members], "right")]
    return np.asarray((under + up_to) / (2 * below[-1]))
