"""A fitted machine, ready to predict.

Pairs of classes are in the order (0, 1), (0, 2), ..., (1, 2), ..., and a decision is positive for the second.
"""

import itertools

import numpy as np

from betahat.numerics.blocks import map_blocks, row_products
from betahat.plugin import Contributions, Indices, Matrix, State
from betahat_plugins.svm.kernel import Kernel
from betahat_plugins.svm.partners import partners_of
from betahat_plugins.svm.probability import probabilities
from betahat_plugins.svm.scaling import Scaling

# Blocks can be longer where the kernel's values are summed as they are made, as they are for one machine.
_BLOCK_ROWS, _LONG_BLOCK_ROWS = 64, 256


class Model:
    """A linear kernel's state has `slopes`, a column for each pair. Any other's has `support`, sorted by class,
    `counts` of each class in it, and `coefficients`, with a column for each class but the row's own.
    """

    def __init__(self, state: State) -> None:
        self._scaling = Scaling(state["centre"], state["factor"])
        self._classes, self._event = state["classes"], state["event"]
        self._intercepts, self._sigmoids, self._slopes = state["intercepts"], state["sigmoids"], state.get("slopes")
        self._width = len(state["centre"]) + self._classes**2
        self._firsts, self._seconds = np.triu_indices(self._classes, 1)
        if self._slopes is None:
            self._kernel, self._coefficients = Kernel(**state["kernel"]), np.array(state["coefficients"], float)
            self._partners = partners_of(self._kernel, self._kernel.points(state["support"]))
            self._width += len(self._coefficients)
            edges = itertools.pairwise(itertools.accumulate(state["counts"], initial=0))
            self._groups = [(slice(*run), self._pairs_with(code)) for code, run in enumerate(edges)]

    def predict(self, matrix: Matrix) -> dict[str, Matrix]:
        if len(matrix) <= _BLOCK_ROWS:
            return self._answer(matrix)
        longer = min(len(matrix) // 8, _LONG_BLOCK_ROWS) if self._classes <= 2 else 0
        blocks = map_blocks(lambda run: self._answer(matrix[run]), len(matrix), self._width, max(longer, _BLOCK_ROWS))
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def contributions(self, matrix: Matrix) -> Contributions | None:
        """To a linear machine's mean or decision."""
        if self._slopes is None or (self._classes and self._event is None):
            return None
        sign = -1 if self._event == 0 else 1
        return Contributions(sign * float(self._intercepts[0]), self._scaling.of(matrix) * (sign * self._slopes[:, 0]))

    def _pairs_with(self, code: int) -> Indices:
        return np.flatnonzero((self._firsts == code) | (self._seconds == code))

    def _answer(self, matrix: Matrix) -> dict[str, Matrix]:
        decisions = self._sums(self._scaling.of(matrix)) + self._intercepts
        if not self._classes:
            return {"mean": decisions[:, 0]}
        if self._sigmoids is not None:
            answer = {"probability": probabilities(self._sigmoids[0] + self._sigmoids[1] * decisions, self._classes)}
        elif self._classes == 2:
            answer = {"class_score": decisions * [-1.0, 1.0]}
        else:
            answer = {"class_score": self._votes(decisions)}
        if self._event is not None:
            answer["decision"] = decisions[:, 0] if self._event else -decisions[:, 0]
        elif not np.isfinite(decisions).all():
            # The host refuses such a row, but votes and sigmoids would hide it.
            next(iter(answer.values()))[~np.isfinite(decisions).all(axis=1)] = np.nan
        return answer

    def _sums(self, scaled: Matrix) -> Matrix:
        if self._slopes is not None:
            return row_products(scaled, self._slopes)
        points = self._kernel.points(scaled)
        if self._classes <= 2:
            return self._partners.sums(points, self._coefficients[:, 0])[:, None]
        values, sums = self._partners.values(points), np.zeros((len(scaled), len(self._intercepts)))
        for run, pairs in self._groups:
            sums[:, pairs] += row_products(values[:, run], self._coefficients[run])
        return sums

    def _votes(self, decisions: Matrix) -> Matrix:
        rows, classes = len(decisions), self._classes
        winners = np.where(decisions > 0, self._seconds, self._firsts) + classes * np.arange(rows)[:, None]
        return np.bincount(winners.ravel(), minlength=rows * classes).reshape(rows, classes).astype(float)
