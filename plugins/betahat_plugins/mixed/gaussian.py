"""The Gaussian likelihood, restricted or not, with the coefficients and sigma profiled out."""

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import sum_blocks
from betahat.numerics.least_squares import Basis, invert, least_squares
from betahat.plugin import Indices, Matrix, Refusal, Training, Vector, quoted
from betahat_plugins.mixed.arrangement import arranged
from betahat_plugins.mixed.cholesky import Factor
from betahat_plugins.mixed.covariance import Covariance
from betahat_plugins.mixed.effects import Effects, design_rows, random_terms, triangle_of
from betahat_plugins.mixed.identification import check_identifiable, check_rows
from betahat_plugins.mixed.likelihood import Evaluation


def exact_fit(training: Training) -> Refusal:
    return Refusal(
        "EXACT_FIT",
        f"the model fits {quoted(training.response_name)} exactly, or so nearly that no residual variance can be "
        "found. If it is measured once for each group, keep one row a group and use `ols`; otherwise use fewer terms",
    )


class GaussianLikelihood:
    """It works on weighted rows, with X orthonormal and y replaced by its least-squares residual, of unit length."""

    extra = 0

    def __init__(self, training: Training, basis: Basis, y: Vector, restricted: bool) -> None:
        weights, rank = training.weights, basis.design.size
        terms = random_terms(training, weights)
        check_rows(terms, len(y))
        target = y if training.offset is None else y - training.offset
        self._start, residuals = least_squares(basis.design, basis.triangle, target, weights)
        self._length = float(np.sqrt(weights @ residuals**2))
        if len(y) == rank or self._length <= 16 * EPSILON * np.sqrt(weights @ y**2):
            raise exact_fit(training)
        self._to_design = invert(basis.triangle)

        def weighted(rows: slice | Indices) -> tuple[Indices, Matrix]:
            places, values = design_rows(terms, rows, len(scale := np.sqrt(weights[rows])))
            fixed = basis.design.block(rows) @ self._to_design
            matrix = np.column_stack([values, fixed, residuals[rows] / self._length])
            return places, np.multiply(matrix, scale[:, None], order="C")

        places, values, self._sides = arranged(terms, weighted, len(y), rank + 1)
        self.effects = Effects(training, terms, places, values)
        self._projected = self.effects.transposed @ self._sides
        check_identifiable(self.effects, np.broadcast_to(1.0, len(places)), self._sides[:, :-1], has_residual=True)

        self._restricted, self.df = restricted, len(y) - rank * restricted
        self.spreads = self.effects.unit_spreads(len(y))
        self._constant = self.df * (1 + np.log(2 * np.pi / self.df) + 2 * np.log(self._length)) - np.log(weights).sum()
        if restricted:
            # The restricted likelihood depends on the units of X, and R gives it in the data's own.
            self._constant -= 2 * np.linalg.slogdet(basis.to_columns[basis.kept] @ self._to_design).logabsdet

    def at(self, covariance: Covariance, extra: Vector) -> Evaluation | None:
        effects, factor = self.effects, self.effects.factor(covariance.root)
        if not np.isfinite(factor.log_determinant):
            return None
        # From residuals, not from differences of cross-products, which cancel where the groups differ greatly.
        modes = self._modes(covariance, factor)
        stacked = effects.stacked(covariance.root, modes, self._sides)
        triangle = triangle_of(stacked)
        inverse = invert(triangle * np.sign(np.diag(triangle))[:, None])  # so that `root` changes smoothly
        combination = inverse[:, -1] / inverse[-1, -1]  # y less its fit on X
        squares = float(sum_blocks(lambda rows: np.square(stacked[rows] @ combination).sum(), *stacked.shape))
        deviance = factor.log_determinant + self.df * np.log(squares)
        directions = np.sqrt(self.df / squares) * combination[:, None]
        if self._restricted:
            deviance += 2 * np.log(np.abs(np.diag(triangle)[:-1])).sum()
            directions = np.column_stack([inverse[:, :-1], directions])
        if not np.isfinite(deviance):
            return None
        sums = effects.transposed @ stacked[: len(self._sides)]
        pull = self._pull(covariance, sums @ directions, modes @ directions)
        leverages, volume = effects.leverages(covariance.root, factor)
        sigma = self._length * np.sqrt(squares / self.df)
        return Evaluation(
            deviance,
            covariance.gradient(2 * (volume - pull)),
            self.df * (1 + 1e-2 / np.sqrt(squares)) + factor.cancellation,
            covariance,
            factor,
            self._start - self._length * self._to_design @ combination[:-1],
            self._length * modes @ combination,
            float(leverages.sum()),
            squares * self._length**2,
            sigma,
            sigma * self._to_design @ inverse[:-1, :-1],
        )

    def log_likelihood(self, best: Evaluation) -> float:
        return float(-(best.deviance + self._constant) / 2)

    def coupling(self, best: Evaluation) -> Matrix:
        """How far u falls as each coefficient rises."""
        return np.asarray(self._modes(best.covariance, best.factor)[:, :-1] @ invert(self._to_design))

    def _pull(self, covariance: Covariance, sums: Matrix, modes: Matrix) -> Matrix:
        """The derivative in `root` of the penalised squares, over -2. `sums` is Z' times the residuals."""
        effects, large = self.effects, np.abs(covariance.eigenvalues) > 1
        turned = covariance.axes.T @ effects.slope(sums, modes)
        # Under a large variance a group's residuals sum to almost nothing, but Λ'Z'r = u gives that sum exactly.
        turned[large] = effects.slope(modes, modes)[large] / np.sinh(covariance.eigenvalues[large, None])
        return np.asarray(covariance.axes @ turned)

    def _modes(self, covariance: Covariance, factor: Factor) -> Matrix:
        """The u of each column of X, and of y."""
        return factor.solve(self.effects.each_group(covariance.root.T, self._projected))
