"""Least angle regression, the lasso and LARS-EN, as exact paths."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from betahat.numerics.blocks import map_blocks
from betahat.numerics.least_squares import DenseDesign
from betahat.plugin import Fit, Indices, Matrix, Params, Refusal, Training, Traits, Vector
from betahat.plugin.linear import LinearEstimator, LinearSweep
from betahat_plugins.selection.problem import Problem, reduce, sweep_folds

# With a ridge every column enters, however few the rows, so the work grows as the cube of their number.
_MOST_RIDGED_COLUMNS = 2000
_LARGEST_GAP = 1e-6


class LarsParams(Params):
    method: Literal["lasso", "lar"] = Field(
        default="lasso", description="Under `lasso` a column leaves when its slope reaches zero; under `lar` it stays."
    )
    ridge: float = Field(default=0.0, ge=0, description="The penalty on ‖b‖², on unit-length columns (LARS-EN).")
    fraction: float | None = Field(
        default=None, ge=0, le=1, description="‖b‖₁ over its largest value. By default, chosen by cross-validation."
    )


class Lars(LinearEstimator[LarsParams]):
    """The exact paths of least angle regression, the lasso and the elastic net, as lars and enet."""

    name = "lars"
    Params = LarsParams
    traits = Traits(weights=True, offset=True)
    tunable: ClassVar = {"fraction": "smallest"}

    def grid(self, training: Training, params: LarsParams, over: str) -> list[float]:
        return list(dict.fromkeys(_path(training, params).fractions.tolist()))

    def fit_path(self, training: Training, params: LarsParams, over: str, grid: Sequence[float]) -> LinearSweep:
        return _path(training, params).sweep(np.asarray(grid, float))

    def fit_folds(
        self, training: Training, params: LarsParams, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[LinearSweep] | None:
        fractions = np.asarray(grid, float)
        return sweep_folds(training, folds, lambda problem: _Path(training, problem, params).sweep(fractions))

    def fit(self, training: Training, params: LarsParams) -> Fit:
        assert params.fraction is not None
        path = _path(training, params)
        fit = path.sweep(np.array([params.fraction])).fit(training)
        fit.report.stats["fraction"] = params.fraction
        fit.report.notes += path.notes
        return fit


class _Path:
    def __init__(self, training: Training, problem: Problem, params: LarsParams) -> None:
        from betahat_plugins.selection.knots import follow

        self.problem, self._ridge, self._lasso = problem, params.ridge, params.method == "lasso"
        solved = _augmented(training, self.problem, params.ridge) if params.ridge else self.problem
        self._used, self._knots, complete = follow(training, solved, self._lasso)
        self._norms = np.abs(self._knots).sum(axis=1)
        self.fractions: Vector = self._norms / (self._norms.max() or 1.0)
        self.notes = self.problem.notes(training)
        if not complete:
            self.notes.append("The columns are nearly collinear, so the path ends short of least squares.")
        if 0 < (end := float(self.fractions[-1])) < 1:
            self.notes.append(f"‖b‖₁ peaks before the path ends, so the end is at `fraction` {end!r}, not 1.")

    def sweep(self, fractions: Vector) -> LinearSweep:
        slopes = self._slopes_at(fractions)
        blocks = map_blocks(lambda run: self._measures(slopes[run]), len(slopes), len(self.problem.columns), 4)
        rss, penalty, gap = np.concatenate(blocks, axis=1)
        if not gap.max() <= _LARGEST_GAP:
            raise Refusal(
                "NOT_CONVERGED",
                f"the columns are so nearly collinear that `lars` misses the optimum by {gap.max():.1g}; "
                "raise `ridge`, or lower `fraction`",
            )
        df = np.count_nonzero(slopes, axis=1).astype(float)
        columns = {"df": df, "rss": rss, "l1_penalty": penalty, "gap": gap}
        return replace(self.problem.sweep(self._used, slopes, columns), notes=self.notes)

    def _slopes_at(self, fractions: Vector) -> Matrix:
        """The knot with that very fraction, or else the point where the path first reaches it."""
        knot_at = {fraction: knot for knot, fraction in enumerate(self.fractions.tolist())}
        after = np.searchsorted(np.maximum.accumulate(self.fractions), fractions).clip(max=len(self._knots) - 1)
        after = np.array([knot_at.get(one, knot) for one, knot in zip(fractions.tolist(), after, strict=True)])
        slopes: Matrix = self._knots[after]
        between = np.flatnonzero(self.fractions[after] > fractions)
        start, norms = self._knots[after[between] - 1], fractions[between] * self._norms.max()
        step = slopes[between] - start
        # ‖b‖₁ is convex along a step, and bends where a slope changes sign. Each round of Newton passes a bend.
        for _ in range(len(self._used)):
            signs = np.sign(np.where(slopes[between] == 0, start, slopes[between]))
            shares = (norms - np.vecdot(signs, start)) / np.vecdot(signs, step)
            slopes[between] = start + shares[:, None] * step
            if np.all(signs * slopes[between] >= 0):
                break
        return slopes

    def _measures(self, slopes: Matrix) -> Matrix:
        """Each model's RSS, λ₁, and largest breach of the optimality conditions, as a share of the first λ₁."""
        problem = self.problem
        residuals = problem.residuals(self._used, slopes)
        correlations = residuals @ problem.columns.T
        correlations[:, self._used] -= self._ridge * slopes
        own = correlations[:, self._used]
        level = np.abs(correlations, out=correlations).max(axis=1, initial=0.0)
        aligned = own * np.sign(slopes) if self._lasso else np.abs(own)
        breach = np.max(level[:, None] - aligned, axis=1, where=slopes != 0, initial=0.0)
        first = np.abs(problem.columns @ problem.target).max(initial=0.0)
        return np.array([np.vecdot(residuals, residuals), 2 * level, breach / (first or 1.0)])


def _path(training: Training, params: LarsParams) -> _Path:
    key = f"lars {params.method} {params.ridge}"
    if key not in training.scratch:
        training.scratch[key] = _Path(training, reduce(training), params)
    path: _Path = training.scratch[key]
    return path


def _augmented(training: Training, problem: Problem, ridge: float) -> Problem:
    """The problem with √ridge I below X."""
    count = len(problem.columns)
    if problem.wide and count > _MOST_RIDGED_COLUMNS:
        raise Refusal(
            "SEARCH_TOO_LARGE",
            f"with `ridge` above 0 all {count:,} columns enter the path, and `lars` follows at most "
            f"{_MOST_RIDGED_COLUMNS:,} that outnumber the rows; use `elastic_net`, which fits the same models",
        )
    training.reserve(48 * (count + 1) ** 2)
    rows = np.vstack([np.vstack([problem.columns, problem.target]).T, np.sqrt(ridge) * np.eye(count + 1)])
    rows[-1, -1] = 0.0
    reduced = np.ascontiguousarray(DenseDesign(rows, np.zeros(count + 1), intercept=False).factor(None).T)
    return replace(problem, columns=reduced[:-1], target=reduced[-1])
