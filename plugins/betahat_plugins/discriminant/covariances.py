"""Each class's own covariance, decomposed once for every pooling or for every shrinkage."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.numerics.least_squares import ALIAS_TOLERANCE
from betahat.plugin import Matrix, Refusal, Training, Vector, listed, quoted
from betahat_plugins.discriminant.classes import check_varying, named, separation
from betahat_plugins.discriminant.densities import Ellipsoid
from betahat_plugins.discriminant.pooled import inverse, involved
from betahat_plugins.discriminant.residuals import Products
from betahat_plugins.discriminant.scatter import Sample


class Shapes(NamedTuple):
    """A class's models, and for each why it is singular, or None."""

    ellipsoid: Ellipsoid | None
    causes: Sequence[str | None]


class Covariances:
    """Every class's, as a factor: a triangle, or its centred rows if it has no more of them than columns."""

    def __init__(self, training: Training) -> None:
        self._names, self._class_names = training.column_names, training.classes
        (rows, columns), classes = training.matrix.shape, len(training.classes)
        training.reserve(8 * columns * (rows + (3 * classes + 12) * min(rows, columns)))
        # Where every class's products would be large beside the data, each is gathered only when it is wanted.
        products: Products = "each" if rows >= 16 * classes * columns else "squares"
        sample = Sample(training.matrix, training.response, training.weights / training.weights.max(), products)
        self.scatter = scatter = sample.scatter
        self._classes, self._factors = list(map(scatter.of_class, range(classes))), list(sample.class_factors())
        check_varying(scatter)
        if scatter.separating.any():
            raise separation(training.column_names, scatter.separating, "use `fda` with a `penalty`")
        self._used = ~scatter.constant
        self._columns = np.count_nonzero(self._used)

    @functools.cached_property
    def _pooled(self) -> Matrix:
        shares = np.sqrt(self.scatter.freedom / self.scatter.freedom.sum())
        stacked = np.vstack([share * factor for share, factor in zip(shares, self._factors, strict=True)])
        return np.asarray(np.linalg.qr(stacked, mode="r")) if len(stacked) > stacked.shape[1] else stacked

    @property
    def is_wide(self) -> bool:
        return bool(self._columns > len(self._pooled))

    def along_shrinkage(self, code: int, pooling: float, grid: Vector) -> Shapes:
        own, names, count = self._classes[code], self._names, self.scatter.counts[code]
        if count == 1 and pooling < 1:
            return Shapes(None, ["it has one row; merge it into another class, or set `pooling` to 1"] * len(grid))
        factor, rounding = self._factors[code], own.rounding
        if pooling:
            factor = np.vstack([np.sqrt(1 - pooling) * factor, np.sqrt(pooling) * self._pooled])
            rounding = rounding + np.sqrt(pooling) * self.scatter.rounding
        spread = np.linalg.norm(factor, axis=0) * self._used
        if (flat := self._used & (spread == 0)).any():
            return Shapes(None, [f"it never varies in {named(names, flat)}; raise `pooling`"] * len(grid))

        scale = inverse(spread)
        used_axes, deviations, _ = np.linalg.svd((factor * scale)[:, self._used].T, full_matrices=False)
        axes = np.zeros((len(scale), len(deviations)))
        axes[self._used] = used_axes
        variances = np.outer(deviations**2, 1 - grid) + grid
        flat_axes = variances <= ((ALIAS_TOLERANCE + rounding * scale) ** 2 @ axes**2)[:, None]
        others = self._columns - len(deviations)
        singular = flat_axes.any(axis=0) | (others > 0) & (grid <= ALIAS_TOLERANCE**2)

        remedy = "raise `shrinkage`" if pooling else "raise `pooling` or `shrinkage`"
        if self._columns > (np.sum(self.scatter.counts - 1) if pooling else count - 1):
            rows = "the rows" if pooling else f"its {count:,} rows"
            cause = f"{rows} are too few for {self._columns:,} columns; {remedy}"
        else:
            cause = f"{named(names, involved(axes[:, flat_axes.any(axis=1)]))} are collinear in it; {remedy}"
        variances[:, singular] = np.nan
        levels = np.log(scale[self._used]).sum() - np.log(variances).sum(axis=0) / 2
        across = np.zeros(len(grid))
        if others:
            across = 1 / np.where(singular, np.nan, grid)
            levels += others * np.log(across) / 2
        ellipsoid = Ellipsoid(scale, axes, 1 / variances, across, levels)
        return Shapes(ellipsoid, [cause if one else None for one in singular])

    def along_pooling(self, shrinkage: float, grid: Vector) -> list[Shapes]:
        """Shrinking commutes with pooling, so where the shrunken pooled covariance is I, a class's axes stay put."""
        shrinkages = np.array([shrinkage])
        pooled, (cause,) = self.along_shrinkage(0, 1.0, shrinkages)
        if pooled is None or cause:
            return [Shapes(None, [cause] * len(grid))] * len(self._classes)
        whitening, found = pooled.axes * np.sqrt(pooled.precisions.T), []
        for code, (own, factor) in enumerate(zip(self._classes, self._factors, strict=True)):
            shrunken = np.vstack([np.sqrt(1 - shrinkage) * factor, np.diag(np.sqrt(shrinkage) * own.spread)])
            _, deviations, turn = np.linalg.svd(shrunken * pooled.scale @ whitening, full_matrices=False)
            variances = np.outer(deviations**2, 1 - grid) + grid
            (cause,) = self.along_shrinkage(code, 0.0, shrinkages).causes
            singular = (grid < 1 if own.counts[0] == 1 else grid <= ALIAS_TOLERANCE**2) & bool(cause)
            variances[:, singular] = np.nan
            levels = pooled.levels - np.log(variances).sum(axis=0) / 2
            ellipsoid = Ellipsoid(pooled.scale, whitening @ turn.T, 1 / variances, np.zeros(len(grid)), levels)
            found.append(Shapes(ellipsoid, [cause if one else None for one in singular]))
        return found

    def faults(self, shapes: Sequence[Shapes]) -> list[Refusal | None]:
        """For each model, a refusal that names every singular class, and the first one's cause."""

        def fault(causes: Sequence[str | None]) -> Refusal | None:
            singular = {name: cause for name, cause in zip(self._class_names, causes, strict=True) if cause}
            if not singular:
                return None
            first, *others = singular
            also = f" (as have {listed(others)})" if others else ""
            return Refusal("SINGULAR", f"the class {quoted(first)} has a singular covariance{also}: {singular[first]}")

        return list(map(fault, zip(*(one.causes for one in shapes), strict=True)))
