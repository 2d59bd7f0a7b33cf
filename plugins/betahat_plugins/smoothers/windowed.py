"""What the kernel smoothers share: each target is answered from the window of training points around it."""

import dataclasses
import functools
import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.numerics.blocks import EXACT_BATCH_ROWS, map_blocks, some_rows
from betahat.plugin import Indices, Matrix, State, Vector
from betahat_plugins.smoothers.series import Run, Windows, find_runs
from betahat_plugins.smoothers.shapes import KERNELS, Kernel
from betahat_plugins.smoothers.smoother import Curve, Estimates, OverBudget, Smoother

_MOST_BLOCKS = 16
# Too few to repay setting up a series.
_FEW_PAIRS = 100_000


class Answers(NamedTuple):
    """By target."""

    mean: Vector
    variance: Vector
    pull: Vector  # the share in the mean of a row of weight 1 that lay at the target
    # The window's kernel-weighted total weight is mass × exp(-fading), which may be too small for one number.
    mass: Vector
    fading: Vector


class Stretch(NamedTuple):
    """The same number of consecutive training points for each of some targets."""

    starts: Indices
    length: int

    def of(self, values: Vector) -> Matrix:
        """A row for each target, or one for them all. It must not be changed."""
        if len(self.starts) == 1 or self.length == len(values):
            return values[None, self.starts[0] : self.starts[0] + self.length]
        return np.lib.stride_tricks.sliding_window_view(values, self.length)[self.starts]


@dataclass(frozen=True)
class Windowed(Smoother, Curve):
    columns: Matrix  # a row for each column, with the distinct points in order
    weights: Vector
    values: Vector
    kernel_name: str
    bandwidth: Vector  # by column

    @cached_property
    def kernel(self) -> Kernel:
        return KERNELS[self.kernel_name]

    @abstractmethod
    def _windows(self, targets: Matrix) -> Windows:
        """Along the first column."""

    @abstractmethod
    def _weigh(self, targets: Matrix, widths: Vector, stretch: Stretch) -> tuple[Matrix, Vector, Vector, Vector]:
        """The targets' rows of S over the stretch, then their `pull`, `mass` and `fading`."""

    @abstractmethod
    def _expand(self, windows: Windows, runs: list[Run], variance: bool) -> Matrix:
        """The `Answers` that series give accurately. The mean of any other target is NaN."""

    def _tile(self, targets: Matrix, windows: Windows, variance: bool) -> Matrix:
        """The same by matrix products, for several columns or few points."""
        return np.full((len(Answers._fields), len(targets)), np.nan)

    def answers(self, targets: Matrix, variance: bool, budget: float = math.inf) -> Answers:
        found, order = np.full((len(Answers._fields), len(targets)), np.nan), np.argsort(targets[:, 0])

        def expand(block: slice) -> None:
            windows = self._windows(targets[order[block]])
            if runs := find_runs(windows, self.kernel):
                found[:, order[block]] = self._expand(windows, runs, variance)

        is_batch = len(targets) > EXACT_BATCH_ROWS
        if by_series := is_batch and len(self.columns) == 1 and len(targets) * len(self.values) > _FEW_PAIRS:
            # Each block may pass over all the points, so their number is bounded.
            map_blocks(expand, len(targets), 4, at_least=-(-len(targets) // _MOST_BLOCKS))
            order = order[np.isnan(found[0, order])]
        windows = self._windows(targets[order])
        sizes = np.maximum(windows.high - windows.low, 1)
        if sizes.sum() > budget:
            raise OverBudget
        if is_batch and not by_series:
            found[:, order] = self._tile(targets[order], windows, variance)
            sizes[~np.isnan(found[0, order])] = 0
        # A stretch's length depends on its own window alone, so a row gets the same bits in any small batch.
        grain = 1 << np.maximum(np.frexp(sizes)[1] - 3, 2)
        lengths = np.minimum(-(-sizes // grain) * grain, len(self.values))

        def visit(places: Indices, length: int, block: slice) -> None:
            places = places[block]
            stretch = Stretch(np.minimum(windows.low[places], len(self.values) - length), length)
            rows, *rest = self._weigh(targets[order[places]], windows.widths[places], stretch)
            mean = np.vecdot(rows, stretch.of(self.values))
            spread = np.vecdot(rows, rows / stretch.of(self.weights)) if variance else mean * np.nan
            found[:, order[places]] = mean, spread, *rest

        for length in set(lengths.tolist()) - {0}:
            places = np.flatnonzero(lengths == length)
            map_blocks(functools.partial(visit, places, length), len(places), length * (1 + len(self.columns)))
        return Answers(*found)

    def mean_window(self) -> float:
        """About how many points a training point's fit visits, pair by pair."""
        windows = self._windows(self.columns.T[some_rows(len(self.values), 200)])
        return float(np.mean(windows.high - windows.low))

    def at(self, targets: Matrix, variance: bool) -> Estimates:
        return Estimates(*self.answers(targets, variance)[:2])

    def times(self, values: Vector, budget: float) -> Vector:
        return dataclasses.replace(self, values=values).answers(self.columns.T, False, budget).mean

    def row(self, target: Vector) -> Vector:
        everything = Stretch(np.zeros(1, np.intp), len(self.values))
        return np.asarray(self._weigh(target[None], self._windows(target[None]).widths, everything)[0][0])

    def curve(self, variance: bool) -> Curve:
        return self

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def within(x: Vector, targets: Vector, widths: Vector, reach: float | Vector) -> Windows:
    """The points with |x - target| / width ≤ reach, rounded as the kernel rounds it: a uniform one jumps there."""
    # The search is a little generous, and each end then steps back over any point that is outside.
    radius = reach * widths * (1 + 1e-15)
    low, high = x.searchsorted(targets - radius), x.searchsorted(targets + radius, side="right")
    while (outside := (low < high) & ((targets - x.take(low, mode="clip")) / widths > reach)).any():
        low += outside
    while (outside := (low < high) & ((x[high - 1] - targets) / widths > reach)).any():
        high -= outside
    return Windows(targets, widths, low, high)
