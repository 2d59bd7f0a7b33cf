"""The columns as the kernel sees them."""

from typing import NamedTuple

import numpy as np

from betahat.numerics.columns import moments
from betahat.plugin import Matrix, Term, Training, Vector
from betahat_plugins.svm.params import SvmParams


class Scaling(NamedTuple):
    centre: Vector
    factor: Vector  # 0 for a column that `scale` found constant

    def of(self, matrix: Matrix) -> Matrix:
        scaled = np.subtract(matrix, self.centre, order="C")
        scaled *= self.factor
        return scaled


def centres_and_deviations(matrix: Matrix, weights: Vector) -> tuple[Vector, Vector]:
    """The divisor is n - 1, or with weights that of R's `cov.wt`."""
    centre, spread = moments(matrix, weights)
    shares = weights / weights.sum()
    freedom = shares @ (1 - shares)
    return centre, spread / np.sqrt(freedom if freedom > 0 else 1)


def learn_scaling(training: Training, params: SvmParams) -> Scaling:
    centre, deviation = centres_and_deviations(training.matrix, training.weights)
    scaled = np.full(len(centre), params.scale)
    for term in training.terms:
        if params.scale and _is_category(term, training.matrix):
            scaled[term.columns] = False
    factor = np.divide(1, deviation, out=1.0 - scaled, where=scaled & (deviation > 0))
    # Only a polynomial depends on the origin. The other kernels are centred so that their products do not cancel.
    keeps_origin = params.kernel == "polynomial" and params.degree > 1
    return Scaling(centre * scaled if keeps_origin else centre, factor)


def _is_category(term: Term, matrix: Matrix) -> bool:
    """Whether the columns are one category's indicators, which e1071 does not scale."""
    if len(term.variables) != 1 or len(term.columns) < 2:
        return False
    columns = matrix[:, term.columns.start : term.columns.stop]
    return all(np.all(rows.sum(axis=1) == 1) and np.isin(rows, (0, 1)).all() for rows in (columns[:1], columns))
