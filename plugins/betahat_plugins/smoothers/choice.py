"""Chooses a bandwidth or a span by leave-one-out. Every row has a part in it, however many there are."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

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
# For one score: the pairs to visit, and the least targets.
_GLANCE, _CLOSE_LOOK = (1_000_000, 512), (20_000_000, 1024)
_MOST_TARGETS = 1 << 15
# In standard errors.
_SURE = 3.0

Maker = Callable[[Pooled, float], Windowed]


@dataclass(frozen=True)
class Choice:
    name: str
    make: Maker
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
            return _losses(rows, pooled, slice(None)).sum(), rows.leverages.sum()

        if len(pooled.points) <= FEW_POINTS:
            return minimise(exact, pooled, self.widest, 2.0), notes
        value = _Scan(training, self).best()
        with contextlib.suppress(OverBudget):
            return polish(lambda value: exact(value)[0], value, 1.07, self.widest), notes
        return value, [*notes, f"To keep the time linear in the rows, {note} of small cells of them, or of a sample."]


def _losses(rows: RowFits, pooled: Pooled, which: slice | Indices) -> Vector:
    errors = rows.left_out()
    # One far-off row must not force wide windows on all the rest. It is predicted by the overall mean.
    isolated = np.isnan(errors)
    losses = rows.weights * np.where(isolated, pooled.response[which], errors) ** 2
    return np.asarray(losses * (1 + isolated.any() * _HANDICAP / pooled.n))


class _Judge:
    """Scores values on the same cells and the same sample of them. Scores from two judges cannot be compared."""

    def __init__(self, make: Maker, cells: Cells, count: int) -> None:
        self._make, self.cells = make, cells
        self._fits: dict[float, RowFits] = {}
        # A few heavy or lonely rows can make most of the loss, so they are sure to be in the sample.
        weights, lonely = cells.pooled.row_weights, count // 4
        chances = np.minimum((count - lonely) * (weights / weights.sum() + 1 / len(weights)) / 2, 1.0)
        chances[np.argpartition(-cells.gaps, lonely)[: lonely if count < len(weights) else None]] = 1.0
        self._rows = np.flatnonzero(np.random.default_rng(0).random(len(weights)) < chances)
        self._chances = chances[self._rows]

    def _fitted(self, value: float) -> RowFits:
        if value not in self._fits:
            self._fits[value] = RowFits.at(self._make(self.cells.pooled, value), self.cells.pooled, self._rows, False)
        return self._fits[value]

    def _terms(self, rows: RowFits) -> Vector:
        return np.asarray(_losses(rows, self.cells.pooled, self._rows) / self._chances)

    def loss(self, value: float) -> float:
        return float(self._terms(self._fitted(value)).sum())

    def df(self, value: float) -> float:
        return float(np.sum(self._fitted(value).leverages / self._chances))

    def is_unsure(self, value: float, other: float) -> bool:
        gaps = self._terms(self._fitted(value)) - self._terms(self._fitted(other))
        return bool(abs(gaps.sum()) < _SURE * linalg.norm(gaps * np.sqrt(1 - self._chances), check_finite=False))

    def loss_of(self, smoother: Windowed) -> float:
        """It was made from larger cells, which are quicker to pass over."""
        pooled, weights = self.cells.pooled, self.cells.pooled.row_weights[self._rows]
        found = smoother.answers(pooled.points[pooled.place[self._rows]], False)
        leverages = np.nan_to_num(found.pull) * weights
        return float(
            self._terms(RowFits(weights, pooled.response[self._rows] - found.mean, leverages, found.variance)).sum()
        )


class _Scan:
    """Wide windows are judged on cells of many rows, and narrow ones on a sample, each predicted from all the rest."""

    def __init__(self, training: Training, choice: Choice) -> None:
        self._training, self._choice, self._pooled = training, choice, pooled_rows(training)
        self._tree = CellTree(self._pooled, choice.scales)
        self._judges: dict[int, _Judge] = {}

    def best(self) -> float:
        choice = self._choice
        best = value = choice.widest
        leader = choice.make(self._cells(best).pooled, best)
        for _ in range(MOST_STEPS):
            self._training.progress(f"choosing the {choice.name}", None)
            wider, value = value, value / choice.ratio
            cells = self._cells(value)
            window = choice.make(cells.pooled, wider).mean_window()
            judge = self._judge(cells, window, _GLANCE)
            if not is_lower(judge.loss(value), judge.loss(wider)):
                if judge.df(value) > len(self._pooled.points) / 2:
                    break
                if judge.is_unsure(value, wider):
                    judge = self._judge(cells, window, _CLOSE_LOOK)
            if is_lower(judge.loss(value), judge.loss(wider)):
                if best != wider:  # so this is another dip
                    judge = self._judge(cells, max(window, leader.mean_window()), _CLOSE_LOOK)
                if best == wider or is_lower(judge.loss(value), judge.loss_of(leader)):
                    best, leader = value, choice.make(cells.pooled, value)
        cells = self._cells(best / (step := math.sqrt(choice.ratio)))
        judge = self._judge(cells, choice.make(cells.pooled, best * step).mean_window(), _CLOSE_LOOK)
        return polish(judge.loss, best, step, choice.widest)

    def _cells(self, value: float) -> Cells:
        return self._tree.cells(functools.partial(self._choice.too_large, value))

    def _judge(self, cells: Cells, window: float, effort: tuple[int, int]) -> _Judge:
        pairs, least = effort
        # With few different counts, one step's score can often serve the next.
        count = min(max(least, 1 << int(pairs / window).bit_length()), _MOST_TARGETS, cells.pooled.n)
        if any(judge.cells is not cells for judge in self._judges.values()):
            self._judges = {}
        if count not in self._judges:
            self._judges[count] = _Judge(self._choice.make, cells, count)
        return self._judges[count]
