"""One decomposition of the pooled covariance S that serves aS + bD for every a and b, where D is diagonal."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.numerics.least_squares import ALIAS_TOLERANCE
from betahat.plugin import Mask, Matrix, Refusal, Vector
from betahat_plugins.discriminant.classes import named
from betahat_plugins.discriminant.scatter import Sample
from betahat_plugins.discriminant.span import Span, row_span

# Columns whose lengths differ by more than this need an SVD that keeps the small ones' digits.
_GRADED = 1e4


class Pooled:
    """Axes along which D is the identity and S is diagonal. D is diag(S) if `standardised`, and otherwise I."""

    def __init__(
        self, sample: Sample, names: Sequence[str], standardised: bool, reserve: Callable[[int], None]
    ) -> None:
        scatter = self._scatter = sample.scatter
        self._names = names
        scale = inverse(scatter.spread) if standardised else np.where(scatter.constant, 0.0, 1.0)
        noise = (ALIAS_TOLERANCE * scatter.spread + scatter.rounding) * scale
        if sample.products != "pooled":
            rows = np.flatnonzero(sample.weights)
            span, points, noise = row_span(sample.matrix, rows, scatter.centre, scale, noise, reserve)
            reduced = Sample(points, sample.codes[rows], sample.weights[rows], "squares")
            factor, means = reduced.factor(), reduced.scatter.centre + reduced.scatter.means
        else:
            used = scale > 0
            span, noise = Span(scatter.centre, scale, None, np.eye(len(scale))[:, used]), noise[used]
            factor, means = (sample.factor() * scale)[:, used], (scatter.means * scale)[:, used]
        deviations, axes = _singular_axes(factor)
        self.span, self.variances, self.means = span.turned(axes), deviations**2, means @ axes
        # Along each axis, a standard deviation that is as good as none.
        self._noise = np.sqrt(noise**2 @ axes**2)

    def whitening(self, kept: float, added: float) -> Vector:
        """What gives each axis unit variance under kept × S + added × D. 0 for an axis along which no row varies."""
        deviations = np.sqrt(kept * self.variances + added)
        return inverse(np.where(deviations > self._noise, deviations, 0.0))

    def fault(self, whitening: Vector, remedy: str) -> Refusal | None:
        """Leaving an axis out is harmless, unless the classes differ along it."""
        gaps = np.ptp(self.means, axis=0)
        separating = (whitening == 0) & (gaps > 100 * self._noise + 1e4 * EPSILON * gaps.max())
        if not separating.any():
            return None
        counts, columns = self._scatter.counts, np.count_nonzero(self.span.scale)
        if columns > counts.sum() - len(counts):
            cause = f"{counts.sum():,} rows in {len(counts)} classes cannot give one for {columns:,} columns"
        else:
            cause = f"a combination of {self.columns_in(separating)} differs between the classes and within none"
        return Refusal("SINGULAR", f"the pooled covariance is singular: {cause}; use fewer columns, or raise {remedy}")

    def columns_in(self, axes: Mask) -> str:
        """Names the columns that make up those axes."""
        sizes = np.maximum(self._scatter.spread, np.ptp(self._scatter.means, axis=0))
        return named(self._names, involved(self.span.slopes(np.eye(len(axes))[:, axes]) * sizes[:, None]))


def inverse(values: Vector) -> Vector:
    """1 over each, or 0 for 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def involved(combinations: Matrix) -> Mask:
    """The rows that have a part, beyond rounding, in any of these columns."""
    sizes = np.abs(combinations)
    return np.asarray((sizes > 1e-6 * sizes.max(axis=0)).any(axis=1))


def _singular_axes(factor: Matrix) -> tuple[Vector, Matrix]:
    lengths = np.linalg.norm(factor, axis=0)
    if lengths.max() > _GRADED * lengths.min():
        values, _, axes, _, _, failed = linalg.lapack.dgejsv(factor, joba=2)  # Jacobi's method, with full pivoting
        if not failed:
            return values, axes
    _, values, rows = np.linalg.svd(factor, full_matrices=False)
    return values, rows.T
