"""The Gaussian likelihood, restricted or not, with the coefficients and sigma profiled out."""

from collections.abc import Sequence

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.least_squares import Basis, DenseDesign, invert, least_squares
from betahat.plugin import Indices, Matrix, Refusal, Training, Vector, quoted
from betahat_plugins.mixed import kernels
from betahat_plugins.mixed.cholesky import Factor
from betahat_plugins.mixed.covariance import Covariance
from betahat_plugins.mixed.effects import Effects, RandomTerm, design_rows, random_terms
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

        places, values = design_rows(terms, len(y))
        width = values.shape[1]
        matrix = np.empty((len(y), width + rank + 1))
        matrix[:, :width], matrix[:, -1] = values, residuals / self._length
        matrix[:, width:-1] = basis.design.block(slice(None)) @ self._to_design
        matrix *= np.sqrt(weights)[:, None]
        places, matrix = _condense(terms, places, matrix)
        self.effects = Effects(training, terms, places, np.ascontiguousarray(matrix[:, :width]))
        self._sides = np.ascontiguousarray(matrix[:, width:])
        self._projected = self.effects.transposed @ self._sides
        self._ones = np.ones(len(matrix))
        check_identifiable(self.effects, self._ones, self._sides[:, :-1], has_residual=True)

        self._restricted, self.df = restricted, len(y) - rank * restricted
        self.spreads = self.effects.unit_spreads(len(y))
        self._constant = self.df * (1 + np.log(2 * np.pi / self.df) + 2 * np.log(self._length)) - np.log(weights).sum()
        if restricted:
            # The restricted likelihood depends on the units of X, and R gives it in the data's own.
            self._constant -= 2 * np.linalg.slogdet(basis.to_columns[basis.kept] @ self._to_design).logabsdet

    def at(self, covariance: Covariance, extra: Vector) -> Evaluation | None:
        effects, loaded = self.effects, self.effects.values @ covariance.root
        factor = effects.factor(loaded, self._ones)
        if not np.isfinite(factor.log_determinant):
            return None
        # From residuals, not from differences of cross-products, which cancel where the groups differ greatly.
        modes, residuals = self._penalized_fit(covariance, factor)
        stacked = np.concatenate([residuals, modes])
        triangle = DenseDesign(stacked, np.zeros(stacked.shape[1]), intercept=False).factor(None)
        inverse = invert(triangle * np.sign(np.diag(triangle))[:, None])  # so that `root` changes smoothly
        combination = inverse[:, -1] / inverse[-1, -1]  # y less its fit on X
        squares = float(np.sum(np.square(stacked @ combination)))
        deviance = factor.log_determinant + self.df * np.log(squares)
        directions = np.sqrt(self.df / squares) * combination[:, None]
        if self._restricted:
            deviance += 2 * np.log(np.abs(np.diag(triangle)[:-1])).sum()
            directions = np.column_stack([inverse[:, :-1], directions])
        if not np.isfinite(deviance):
            return None
        solved = factor.solved_rows()
        pull = self._pull(covariance, residuals @ directions, modes @ directions)
        sigma = self._length * np.sqrt(squares / self.df)
        return Evaluation(
            deviance,
            covariance.gradient(2 * (effects.values.T @ solved - pull)),
            self.df * (1 + 1e-2 / np.sqrt(squares)) + factor.cancellation,
            covariance,
            factor,
            self._start - self._length * self._to_design @ combination[:-1],
            self._length * modes @ combination,
            float(np.vdot(loaded, solved)),
            squares * self._length**2,
            sigma,
            sigma * self._to_design @ inverse[:-1, :-1],
        )

    def log_likelihood(self, best: Evaluation) -> float:
        return float(-(best.deviance + self._constant) / 2)

    def coupling(self, best: Evaluation) -> Matrix:
        """How far u falls as each coefficient rises."""
        modes = self._penalized_fit(best.covariance, best.factor)[0]
        return np.asarray(modes[:, :-1] @ invert(self._to_design))

    def _pull(self, covariance: Covariance, residuals: Matrix, modes: Matrix) -> Matrix:
        """The derivative in `root` of the penalised squares, over -2."""
        effects, large = self.effects, np.abs(covariance.eigenvalues) > 1
        turned = covariance.axes.T @ effects.slope(effects.transposed @ residuals, modes)
        # Under a large variance a group's residuals sum to almost nothing, but Λ'Z'r = u gives that sum exactly.
        turned[large] = effects.slope(modes, modes)[large] / np.sinh(covariance.eigenvalues[large, None])
        return np.asarray(covariance.axes @ turned)

    def _penalized_fit(self, covariance: Covariance, factor: Factor) -> tuple[Matrix, Matrix]:
        """The u and the residuals of each column of X, and of y."""
        effects = self.effects
        modes = factor.solve(effects.each_group(covariance.root.T, self._projected))
        return modes, self._sides - effects.design @ effects.each_group(covariance.root, modes)


def _condense(terms: Sequence[RandomTerm], places: Indices, matrix: Matrix) -> tuple[Indices, Matrix]:
    """Fewer rows of [Z X y] with the same cross-products, where many rows share all their groups."""
    rows, width = places.shape
    if not terms:
        return places, matrix
    cells, count = places[:, 0] // terms[0].width, terms[0].groups
    for term in terms[1:]:
        distinct, cells = np.unique(cells * term.span.stop + places[:, term.columns.start], return_inverse=True)
        count = len(distinct)
    rest = matrix.shape[1] - width
    if count * width + rest > rows / 2:
        return places, matrix
    triangles, examples = np.zeros((count, width, width + rest)), np.empty(count, np.intp)
    kernels.rotate_into_cells(cells, matrix, triangles)
    examples[cells] = np.arange(rows)
    within = np.zeros((rest, width + rest))
    within[:, width:] = DenseDesign(matrix[:, width:], np.zeros(rest), intercept=False).householder(None)
    kept = np.append(np.repeat(examples, width), np.zeros(rest, np.intp))
    return places[kept], np.concatenate([triangles.reshape(-1, width + rest), within])
