"""Chooses a bandwidth or a span by leave-one-out. Every row has a part in it, however many there are."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.numerics.blocks import some_rows
from betahat.plugin import Indices, Mask, Training, Vector
from betahat_plugins.smoothers.cells import Cells, CellTree
from betahat_plugins.smoothers.pooling import Pooled, pooled_rows
from betahat_plugins.smoothers.search import MOST_STEPS, is_lower, minimise, polish
from betahat_plugins.smoothers.smoother import OverBudget
from betahat_plugins.smoothers.summary import RowFits
from betahat_plugins.smoothers.windowed import Windowed

# Up to this many distinct points, every step of the search is exact.
FEW_POINTS = 2500
# A choice that leaves `loocv` undefined must win by more than this many rows' errors.
_HANDICAP = 10
# For one step of the scan, and for one near the best: the pairs to visit, and the least targets.
_SCANNING, _SETTLING = (2_000_000, 512), (20_000_000, 1024)
_MOST_TARGETS = 1 << 15


@dataclass(frozen=True)
class Choice:
    name: str
    make: Callable[[Pooled, float], Windowed]
    widest: float
    ratio: float  # between the steps of a scan
    scales: Vector  # by column
    # Given the value, it is a `cells.TooLarge`.
    too_large: Callable[[float, Vector, Vector], Mask]

    def best(self, training: Training) -> tuple[float, list[str]]:
        """The value, and notes."""
        pooled, note = pooled_rows(training), f"`{self.name}` was chosen by leave-one-out"
        notes = [f"{note}, which takes the rows as independent."]

        def exact(value: float) -> tuple[float, float]:
            training.progress(f"choosing the {self.name}", None)
            rows = RowFits.of(self.make(pooled, value), pooled, False, FEW_POINTS**2 + 600 * pooled.n)
            return _score(rows, pooled, slice(None), 1.0)

        if len(pooled.points) <= FEW_POINTS:
            return minimise(exact, pooled, self.widest, 2.0), notes
        value = _Scan(training, self).best()
        with contextlib.suppress(OverBudget):
            return polish(lambda value: exact(value)[0], value, 1.07, self.widest), notes
        return value, [*notes, f"To keep the time linear in the rows, {note} of small cells of them, or of a sample."]


def _score(rows: RowFits, pooled: Pooled, which: slice | Indices, shares: Vector | float) -> tuple[float, float]:
    """The loss and the df, from rows that each stand for their `shares` of the pooled ones."""
    errors = rows.left_out()
    # One far-off row must not force wide windows on all the rest. It is predicted by the overall mean.
    isolated = np.isnan(errors)
    loss = (shares * rows.weights) @ np.where(isolated, pooled.response[which], errors) ** 2
    return loss * (1 + isolated.any() * _HANDICAP / pooled.n), np.sum(shares * rows.leverages)


class _Scan:
    """Wide windows are judged on cells of many rows, and narrow ones on a sample, each predicted from all the rest.

    Scores on other cells or another sample cannot be compared, so each comparison has a `_Judge` for both sides.
    """

    def __init__(self, training: Training, choice: Choice) -> None:
        self._training, self._choice, self._pooled = training, choice, pooled_rows(training)
        self._tree = CellTree(self._pooled, choice.scales)
        self._last: _Judge | None = None

    def best(self) -> float:
        choice, most_df = self._choice, min(self._pooled.n / 2, 0.8 * len(self._pooled.points))
        best = value = choice.widest
        for _ in range(MOST_STEPS):
            wider, value = value, value / choice.ratio
            judge = self._judge(value, wider, _SCANNING)
            loss, df = judge.score(value)
            if is_lower(loss, judge.loss(wider)):
                judge = self._judge(value, best, _SCANNING)
                best = value if is_lower(judge.loss(value), judge.loss(best)) else best
            elif df > most_df:
                break
        step = math.sqrt(choice.ratio)
        return polish(self._judge(best / step, best * step, _SETTLING).loss, best, step, choice.widest)

    def _judge(self, narrowest: float, widest: float, effort: tuple[int, int]) -> "_Judge":
        cells, (pairs, least) = self._tree.cells(functools.partial(self._choice.too_large, narrowest)), effort
        affordable = pairs / self._choice.make(cells.pooled, widest).mean_window()
        # With few different counts, one step's score can often serve the next.
        count = min(max(least, 1 << int(affordable).bit_length()), _MOST_TARGETS, cells.pooled.n)
        if not (self._last and self._last.cells is cells and self._last.count == count):
            self._last = _Judge(self._training, self._choice, cells, count)
        return self._last


class _Judge:
    def __init__(self, training: Training, choice: Choice, cells: Cells, count: int) -> None:
        self._training, self._choice, self.cells, self.count = training, choice, cells, count
        self._scores: dict[float, tuple[float, float]] = {}
        # A few lonely rows can make most of the loss, so they are all in the sample.
        is_lonely = np.zeros(cells.pooled.n, bool)
        is_lonely[np.argpartition(-cells.gaps, count // 4)[: count // 4]] = True
        others = np.flatnonzero(~is_lonely)
        sample = others[some_rows(len(others), count - count // 4)]
        self._rows = np.append(np.flatnonzero(is_lonely), sample)
        self._shares = np.where(is_lonely[self._rows], 1.0, len(others) / len(sample))

    def score(self, value: float) -> tuple[float, float]:
        if value not in self._scores:
            self._training.progress(f"choosing the {self._choice.name}", None)
            pooled = self.cells.pooled
            rows = RowFits.at(self._choice.make(pooled, value), pooled, self._rows, False)
            self._scores[value] = _score(rows, pooled, self._rows, self._shares)
        return self._scores[value]

    def loss(self, value: float) -> float:
        return self.score(value)[0]
