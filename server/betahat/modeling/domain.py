"""Where the training rows lay, and so which new rows are extrapolations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from operator import le

import numpy as np
from numpy.typing import NDArray
from scipy import special

from betahat import limits
from betahat.design.frame import take_cells
from betahat.design.sample import Gathered
from betahat.design.verdicts import EXTRAPOLATED, REFUSED, Verdicts
from betahat.errors import quoted
from betahat.numerics.arrays import Indices, Matrix, Vector
from betahat.numerics.blocks import map_blocks, some_rows, sum_blocks
from betahat.numerics.columns import moments

# With more numeric predictors than this, most ordinary rows are outside some column's range.
MOST_COLUMNS_BY_RANGE = 10
# The shares of ordinary new rows that each of the two tests may then mark.
_FENCE_RATE, _DISTANCE_RATE = 0.003, 0.007
_SAMPLE_ROWS, _SAMPLE_CELLS = 3000, 1 << 20
_TAIL_ROWS, _ENOUGH_DISTANCES, _ENOUGH_GROUPS = 10, 600, 6
_MOST_COMPONENTS = 50
# Keeps the limit clear of the training row that set it, whose rounding must not decide its status.
_CLEARANCE = 1.001


@dataclass(frozen=True)
class Distance:
    """Hotelling's T² on the leading components of the standardised columns, plus Q over its expected size."""

    centre: Vector
    axes: Matrix  # from the centred columns to scores of unit variance
    # Q is the standardised row's squared length less what the components hold. Empty if they hold it all.
    inverse_scales: Vector
    variances: Vector
    leftover_variance: float

    @cached_property
    def _projection(self) -> NDArray[np.floating]:
        """Single precision is twice as fast, and ample for a threshold, unless Q would cancel or units are extreme."""
        sizes = np.abs(self.axes).max(axis=1)
        ample = not len(self.inverse_scales) and np.all((sizes == 0) | ((sizes > 1e-15) & (sizes < 1e15)))
        return self.axes.T.astype(np.float32 if ample else np.float64)

    def of(self, numbers: Matrix) -> Vector:
        centred = np.subtract(numbers, self.centre, out=np.empty_like(numbers, self._projection.dtype))
        scores = self._projection @ centred.T
        distances: Vector = np.einsum("ij,ij->j", scores, scores)
        if len(self.inverse_scales):
            centred *= self.inverse_scales
            leftover = np.einsum("ij,ij->i", centred, centred) - self.variances @ scores**2
            distances += np.maximum(leftover, 0) / self.leftover_variance
        return distances


@dataclass(frozen=True)
class Domain:
    """Each vector has an entry for every numeric input. The predictors come first."""

    minimum: Vector
    maximum: Vector
    lower_fence: Vector
    upper_fence: Vector
    distance: Distance | None
    farthest: float
    plausible: Matrix | None = None  # the least and the greatest that the fit declared, as two rows

    def __getstate__(self) -> dict[str, object]:
        """A worker gets the fields, without the closures that predicting has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def screen(self, numbers: Matrix, names: Sequence[str], verdicts: Verdicts) -> Matrix:
        """Marks the rows that are unusable or unusual, and returns the numbers with unusable ones replaced."""
        if len(numbers) == 1 and self._surely_holds(numbers):
            return numbers
        inside = numbers >= self.lower_fence
        inside &= numbers <= self.upper_fence
        if np.count_nonzero(inside) < inside.size:
            places = np.flatnonzero(~np.logical_and.reduce(inside, axis=1))
            if not np.abs(numbers[places]).max() <= limits.MAGNITUDE:
                numbers = np.where(verdicts.refuse_unusable(numbers, names), self.minimum, numbers)
            if self.plausible is not None:
                refuse_implausible(numbers[places], places, self.plausible, names, verdicts)
            verdicts.mark_places(
                EXTRAPOLATED,
                places,
                "",
                inside[places].argmin(axis=1),
                lambda column: quoted(names[column]) + self._outside(column),
            )
        if self.distance:
            far = self.distance.of(numbers[:, : len(self.distance.centre)]) > self.farthest
            verdicts.mark(EXTRAPOLATED, far, "", "taken together, the values are unlike those of the training rows")
        return numbers

    @cached_property
    def _outside(self) -> Callable[[int], str]:
        low, high = self.minimum, self.maximum
        return lru_cache(100)(
            lambda column: f" is outside the training range, {low.item(column):.6g} to {high.item(column):.6g}"
        )

    @cached_property
    def _surely_holds(self) -> Callable[[Matrix], bool]:
        """Passes one ordinary row with next to no calls into NumPy, each of which costs more than its arithmetic."""
        distance = self.distance
        if len(self.minimum) > _MOST_COMPONENTS or (distance and len(distance.inverse_scales)):
            return lambda row: False
        lower, upper = self.lower_fence.tolist(), self.upper_fence.tolist()
        axes, middle, radius = np.empty((0, 0)), [], 0.999 * math.sqrt(self.farthest)
        if distance:
            axes = np.pad(distance.axes, [(0, len(lower) - len(distance.axes)), (0, 0)])
            middle = (distance.centre @ distance.axes).tolist()

        def holds(row: Matrix) -> bool:
            values = row.tolist()[0]
            inside = all(map(le, lower, values)) and all(map(le, values, upper))
            return inside and (not middle or math.dist(row.dot(axes).tolist()[0], middle) < radius)

        return holds


def refuse_implausible(
    numbers: Matrix, places: Indices, plausible: Matrix, names: Sequence[str], verdicts: Verdicts
) -> None:
    """`places` are the rows that the numbers belong to."""
    beyond = (numbers < plausible[0]) | (numbers > plausible[1])
    if (rows := beyond.any(axis=1)).any():
        verdicts.mark_places(
            REFUSED,
            places[rows],
            "IMPLAUSIBLE_VALUE",
            beyond[rows].argmax(axis=1),
            lambda column: (
                f"{quoted(names[column])} is outside its plausible range, {plausible.item(0, column):.6g} to "
                f"{plausible.item(1, column):.6g}; check its unit"
            ),
        )


def learn_domain(inputs: Gathered, predictors: int, groups: Indices | None, plausible: Matrix | None) -> Domain:
    # An exposure in an offset may be any size, since the model does not estimate its effect.
    lower, upper = np.full((2, len(inputs.minimum)), [[-limits.MAGNITUDE], [limits.MAGNITUDE]])
    low, high = inputs.minimum[:predictors], inputs.maximum[:predictors]
    distance, farthest = None, 0.0
    if predictors > MOST_COLUMNS_BY_RANGE:
        rows = len(inputs.values)
        wanted = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // predictors, 100))
        chosen = some_rows(rows, wanted)
        sample = take_cells(inputs.values, chosen, np.arange(predictors))
        low, high = _fences(sample, rows if groups is None else int(groups.max()) + 1, low, high)
        distance, farthest = _learn_distance(sample, None if groups is None else groups[chosen])
    lower[:predictors], upper[:predictors] = np.clip([low, high], -limits.MAGNITUDE, limits.MAGNITUDE)
    if plausible is not None:
        # So a row within the fences needs no second look.
        lower, upper = np.maximum(lower, plausible[0]), np.minimum(upper, plausible[1])
    return Domain(inputs.minimum, inputs.maximum, lower, upper, distance, farthest, plausible)


def _fences(sample: Matrix, rows: int, low: Vector, high: Vector) -> tuple[Vector, Vector]:
    """Widens each range as if its tails were exponential. One value in the wrong unit hardly moves a distance."""
    excess_rate = 2 * sample.shape[1] / (rows + 1) / _FENCE_RATE
    tail = min(_TAIL_ROWS, len(sample) // 2)
    if excess_rate <= 1 or tail < 1:
        return low, high
    reach = tail * (excess_rate ** (1 / tail) - 1)
    ends = np.r_[: tail + 1, -tail - 1 : 0]
    tails = map_blocks(lambda run: np.sort(sample.T[run], axis=1)[:, ends], sample.shape[1], len(sample))
    bottom, top = np.hsplit(np.concatenate(tails), 2)
    lower = low - reach * (bottom[:, -1] - bottom[:, :-1].mean(axis=1))
    # A positive measurement falls short by a factor, not by a difference.
    positive = low > 0
    logs = np.log(bottom[positive])
    lower[positive] = low[positive] * np.exp(-reach * (logs[:, -1] - logs[:, :-1].mean(axis=1)))
    return lower, high + reach * (top[:, 1:].mean(axis=1) - top[:, 0])


def _learn_distance(sample: Matrix, groups: Indices | None) -> tuple[Distance | None, float]:
    """Learns on two thirds of the rows and measures the rest, which are then as good as new, in turns."""
    if len(sample) < 15:
        return None, 0.0
    centre, overall = moments(sample, np.ones(len(sample)))
    varying = overall > 1e-12 * np.abs(sample[0])
    if not varying.any():
        return None, 0.0
    # Sorting on the values makes the split independent of the order of rows and columns.
    factors = np.divide(1, overall, where=varying, out=np.zeros_like(overall))
    sums = sum_blocks(lambda run: (sample[:, run] - centre[run]) @ factors[run], len(centre), len(sample))
    units = np.argsort(np.argsort(np.sin(1e3 * sums)))
    if groups is not None and len(distinct := np.unique(groups)) >= _ENOUGH_GROUPS:
        # A new patient is farther from the others than a patient's samples are from each other.
        units = distinct.searchsorted(groups)
    distances, columns = list[Vector](), np.arange(len(centre))
    for third in range(3):
        held, distance = units % 3 == third, None  # the last third's axes may be a good share of the data
        distance = _fit_distance(
            take_cells(sample, np.flatnonzero(~held), columns), np.where(varying, 1e-3 * overall, np.inf)
        )
        # A group counts once, by its farthest row.
        farthest = np.zeros(units[held].max() // 3 + 1)
        np.maximum.at(farthest, units[held] // 3, distance.of(sample[held]))
        distances.append(farthest)
        if sum(map(len, distances)) >= _ENOUGH_DISTANCES:
            break
    return distance, _upper_limit(np.sort(np.concatenate(distances)))


def _fit_distance(learning: Matrix, least_scales: Vector) -> Distance:
    centre = learning.mean(axis=0)
    learning -= centre
    scales = np.sqrt(np.einsum("ij,ij->j", learning, learning) / len(learning))
    inverse_scales = np.divide(1, scales, where=scales > least_scales, out=np.zeros_like(scales))
    learning *= inverse_scales / np.sqrt(len(learning))
    rows, columns = learning.shape
    variances, vectors = np.linalg.eigh(learning.T @ learning if columns <= rows else learning @ learning.T)
    count = min(columns, max(rows // 3, 1), _MOST_COMPONENTS)
    # The floor keeps a column that is the sum of others from turning its rounding into distance.
    leading, vectors = np.maximum(variances[-count:], 1e-8), vectors[:, -count:]
    axes = vectors / np.sqrt(leading) if columns <= rows else learning.T @ (vectors / leading)
    leftover = max(float(variances[:-count].sum()) / max(columns - count, 1), 1e-8)
    axes *= inverse_scales[:, None]
    return Distance(centre, axes, inverse_scales if count < columns else np.empty(0), leading, leftover)


def _upper_limit(distances: Vector) -> float:
    rank = round((len(distances) + 1) * (1 - _DISTANCE_RATE))
    if rank <= len(distances):
        return float(distances[rank - 1]) * _CLEARANCE
    # Too few rows to see that far into the tail. The cube root of a chi-square is close to normal.
    roots = np.cbrt(distances)
    reach = special.stdtrit(len(roots) - 1, 1 - _DISTANCE_RATE) * np.sqrt(1 + 1 / len(roots))
    return float(max(roots.mean() + reach * roots.std(ddof=1), roots[-1]) ** 3) * _CLEARANCE
