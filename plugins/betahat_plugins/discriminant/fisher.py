"""Fisher's coordinates: the few directions that hold all the differences between the classes' means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import map_blocks
from betahat.plugin import Matrix, Rows, Vector
from betahat_plugins.discriminant.basis import Basis
from betahat_plugins.discriminant.classes import Spheres, SphereSweep, blank_scores
from betahat_plugins.discriminant.span import Span

# Means that are closer than this, in standard deviations, differ only by rounding.
_SAME = 1e-11


class Coordinates(NamedTuple):
    """A point's scores are point × directions + level. They have unit covariance within a class."""

    directions: Matrix
    level: Vector
    means: Matrix  # each class's scores
    ratios: Vector  # each score's variance between the classes


def fisher_coordinates(means: Matrix, whitening: Vector, shares: Vector) -> Coordinates:
    """`shares` weigh the classes, for the origin and for the order of the scores."""
    origin = shares @ means
    white = (means - origin) * whitening
    # The space is found without the shares, so that it holds a class however rare.
    _, sizes, space = np.linalg.svd(white[1:] - white[0], full_matrices=False)
    space = space[sizes > _SAME + 64 * EPSILON * sizes[0]].T
    _, deviations, turn = np.linalg.svd(np.sqrt(shares)[:, None] * white @ space, full_matrices=False)
    space = space @ turn.T
    scores = white @ space
    # The first class that is not at the origin lies on the negative side.
    first = (np.abs(scores) > 1e-6 * np.abs(scores).max(axis=0)).argmax(axis=0)
    signs = -np.sign(scores[first, np.arange(len(first))])
    directions = whitening[:, None] * space * signs
    return Coordinates(directions, -origin @ directions, scores * signs, deviations**2)


@dataclass
class FisherSweep(SphereSweep):
    basis: Basis
    priors: Vector
    steps: int
    models: Mapping[int, tuple[Span, Coordinates]]  # by step, less those whose covariance is singular
    columns: dict[str, Vector]
    notes: Sequence[str]

    def class_scores(self, rows: Rows) -> NDArray[Any]:
        matrix = self.basis.columns(rows)
        logits = blank_scores(self.steps, len(matrix), len(self.priors))
        spheres = {step: Spheres(model.means, self.priors) for step, (_, model) in self.models.items()}

        def fill(run: slice) -> None:
            points = {span: span.coordinates(matrix[run]) for span in {span for span, _ in self.models.values()}}
            for step, (span, model) in self.models.items():
                scores = (model.directions.T @ points[span].T).T + model.level
                logits[step, run] = spheres[step].logits(scores)

        map_blocks(fill, len(matrix), matrix.shape[1], at_least=2048)
        return logits
