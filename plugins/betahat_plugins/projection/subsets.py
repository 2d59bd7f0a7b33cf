"""Subsets of a cloud's rows, which folds fit without a copy of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.projection.cloud import Cloud


class Components(NamedTuple):
    """The cloud's factor × a direction is a score of unit length, and the response's part along it is its effect."""

    directions: Matrix  # a row for each component
    effects: Vector


class Subsets(NamedTuple):
    """Each has a row in every array, in the units of the cloud's factor."""

    kept: Matrix  # 1 for its rows, and 0 for the rest
    shifts: Matrix  # its centre, from the cloud's
    lengths: Matrix  # of its centred columns
    level_shifts: Vector

    @classmethod
    def whole(cls, cloud: Cloud) -> "Subsets":
        return cls(np.ones((1, len(cloud.factor))), np.zeros((1, len(cloud.scale))), cloud.lengths[None], np.zeros(1))

    @classmethod
    def without(cls, cloud: Cloud, folds: Sequence[Indices]) -> "Subsets | None":
        """None if the factor has no row for each row, or if the whole's centre is too far from a subset's to serve."""
        if (roots := cloud.roots) is None:
            return None
        kept = np.ones((len(folds), cloud.rows))
        for row, fold in zip(kept, folds, strict=True):
            row[fold] = 0.0
        totals = kept @ roots**2

        def centred(values: Matrix) -> tuple[Matrix, Matrix, bool]:
            shifts = (kept * roots) @ values / totals[:, None]
            squares = np.hstack(map_blocks(lambda run: kept @ values[:, run] ** 2, values.shape[1], cloud.rows))
            about_centre = squares - totals[:, None] * shifts**2
            lost = (about_centre <= 1e-4 * squares) & values.any(axis=0)
            return shifts, about_centre, not lost.any()

        shifts, squares, columns_safe = centred(cloud.factor)
        level_shifts, _, response_safe = centred(cloud.response[:, None])
        return cls(kept, shifts, np.sqrt(squares), level_shifts[:, 0]) if columns_safe and response_safe else None

    def multipliers(self, scale: bool) -> Matrix:
        """What gives each subset's columns their own scale."""
        return 1 / np.where(self.lengths > 0, self.lengths, np.inf) if scale else np.ones((len(self.kept), 1))

    def intercepts(self, cloud: Cloud) -> Matrix:
        """The direction, among the factor's rows, whose removal centres each subset. A triangle has none."""
        if cloud.roots is None:
            return np.zeros_like(self.kept)
        return np.asarray(self.kept * cloud.roots / np.sqrt(self.kept @ cloud.roots**2)[:, None])

    def centred(self, cloud: Cloud, values: Matrix) -> Matrix:
        """For one subset: zero outside its rows, and centred within them."""
        intercept = self.intercepts(cloud)
        return np.asarray(values * self.kept.T - intercept.T * (intercept @ values))

    def some(self, run: slice) -> "Subsets":
        return Subsets(*(values[run] for values in self))
