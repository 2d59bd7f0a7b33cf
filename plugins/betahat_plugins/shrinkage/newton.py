"""Proximal Newton steps on some of a problem's columns, for any family."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from betahat.numerics.blocks import sum_blocks
from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.shrinkage.problem import Problem, Solution
from betahat_plugins.shrinkage.quadratic import Penalty, Quadratic, minimize_wide

_MOST_STEPS, _HALVINGS = 300, 60
# Even a new Hessian takes this many steps. Any more are charged to its age.
_USUAL_STEPS = 3
# A Hessian of m coefficients costs about as much as m / this many steps.
_STEPS_PER_HESSIAN = 16
_ALWAYS_SQUARE = 500


class Point(NamedTuple):
    b: Vector  # output by output
    loss: float
    slope: Vector
    scores: Matrix  # by row and output
    curvatures: Matrix


class Newton:
    """Keeps its point and its Hessian from one penalty to the next."""

    def __init__(self, problem: Problem, positions: Indices, start: Matrix) -> None:
        from betahat.numerics.likelihood import Likelihood

        task, columns = problem.task, problem.columns[positions[1:] - 1]
        self._problem, self._positions, self._rows = problem, positions, len(task.matrix)
        centre, y = problem.moments.centre[columns], task.response - problem.level
        self._likelihood = Likelihood(task.family, problem.matrix, columns, centre, y, task.shares, task.offset)
        self._spread = np.append(1.0, problem.moments.spread[columns])
        self._factors = np.tile(problem.factors[positions], task.outputs)
        self._live = np.empty(0, np.intp)  # the coefficients that the Hessian covers
        self._model: Quadratic | None = None
        self._wasted = 0
        self.point = self._at(start.ravel())

    def solve(self, value: float, l1_ratio: float, allowed: float) -> Solution:
        problem, penalty = self._problem, Penalty.of(value, l1_ratio, self._factors)
        aim, violation = problem.aim(allowed, value), penalty.violation(self.point.slope, self.point.b)
        for step in range(_MOST_STEPS):
            if violation <= aim:
                break
            self._wasted += step >= _USUAL_STEPS
            if problem.task.family != "gaussian" and self._wasted >= len(self._live) // _STEPS_PER_HESSIAN:
                self._model = None
            exact = self._model is None or problem.task.family == "gaussian"
            self._move(self._target(penalty, aim / 16), penalty)
            before, violation = violation, penalty.violation(self.point.slope, self.point.b)
            if exact and step >= _USUAL_STEPS and before <= violation <= allowed * problem.scale:
                break  # only rounding is left
        gap = problem.checked_gap(violation, allowed, value)
        coefficients = self.point.b.reshape(problem.task.outputs, -1)
        if problem.task.outputs > 1:
            # Nothing else fixes the level that the classes share.
            coefficients = coefficients - coefficients.mean(axis=0) * penalty.free[: len(self._positions)]
        mean_square = 2 * self.point.loss if problem.task.family == "gaussian" else np.nan
        hat_trace = None if l1_ratio else self._hat_trace(penalty)
        return Solution(self._positions, coefficients, gap, hat_trace, mean_square, self.point.loss)

    def _at(self, b: Vector) -> Point:
        loss, slope, _, scores, curvatures = self._likelihood.at(b.reshape(-1, len(self._spread)) / self._spread)
        return Point(b, loss, (slope / self._spread).ravel(), scores.T, curvatures.T)

    def _target(self, penalty: Penalty, tolerance: float) -> Vector:
        """The minimum of the penalised quadratic model."""
        point, target = self.point, self.point.b.copy()
        if self._model is None or not self._covers(self._candidates(penalty, 1.0)):
            # Where a Hessian is dear and lasts long, it had better cover every coefficient that may come to need it.
            lasting = self._problem.task.outputs == 1 and len(target) <= max(self._rows, _ALWAYS_SQUARE)
            live = self._candidates(penalty, 0.0 if lasting else 0.8)
            if penalty.l2.any() and penalty.l1.any() and len(live) > max(2 * point.scores.size, _ALWAYS_SQUARE):
                self._problem.task.reserve(32 * point.scores.size * len(live))
                root, self._model = self._root(slice(None), live), None
                target[live] = minimize_wide(root, point.slope[live], point.b[live], penalty.take(live))
                return target
            self._renew(live)
        assert self._model is not None
        live = self._live
        target[live] = self._model.minimize(point.slope[live], point.b[live], penalty.take(live), tolerance)
        return target

    def _candidates(self, penalty: Penalty, share: float) -> Indices:
        """The coefficients that are not zero, or whose slope is within this share of moving them."""
        chosen = (self.point.b != 0) | (np.abs(self.point.slope) >= share * penalty.l1)
        if self._problem.task.outputs > 1:
            # The first class is the reference for whatever has no penalty.
            chosen[: len(self._positions)] &= ~penalty.free[: len(self._positions)]
        return np.flatnonzero(chosen)

    def _covers(self, needed: Indices) -> bool:
        return len(self._live) == len(self.point.b) or bool(np.isin(needed, self._live, kind="table").all())

    def _root(self, rows: slice, live: Indices) -> Matrix:
        """These rows' part of a matrix A with A'A the Hessian."""
        curvatures, design = self.point.curvatures[rows], self._problem.block(rows, self._positions)
        roots = np.sqrt(curvatures * self._problem.task.shares[rows, None])
        if curvatures.shape[1] == 1:
            design *= roots
            return design if len(live) == design.shape[1] else design[:, live]
        classes, columns = np.divmod(live, design.shape[1])
        root = np.eye(curvatures.shape[1])[:, classes] - curvatures[:, None, classes]
        root *= roots[:, :, None]
        root *= design[:, None, columns]
        return np.reshape(root, (-1, len(live)))

    def _renew(self, live: Indices) -> Matrix:
        def product(rows: slice) -> Matrix:
            root = self._root(rows, live)
            return root.T @ root

        task = self._problem.task
        task.reserve(96 * len(live) ** 2)
        hessian = sum_blocks(product, self._rows, len(live), at_least=512 // task.outputs + 1)
        self._model, self._live, self._wasted = Quadratic(hessian), live, 0
        return hessian

    def _move(self, target: Vector, penalty: Penalty) -> None:
        """Goes towards the target, as far as lowers the objective."""
        old = self.point
        objective = old.loss + penalty.at(old.b)
        for _ in range(_HALVINGS):
            new = self._at(target)
            if new.loss + penalty.at(target) <= objective + 1e-13 * (abs(objective) + self._rounding):
                self.point = new
                break
            target, self._model = (old.b + target) / 2, None
        if self._model is not None and self._problem.task.family != "gaussian":
            self._update(self._model, old)

    @property
    def _rounding(self) -> float:
        """The size of the terms whose rounding the loss carries."""
        return self._problem.scale ** (2 if self._problem.task.family == "gaussian" else 1)

    def _update(self, model: Quadratic, old: Point) -> None:
        """Follows the rows' mean curvature, then corrects along the step just taken, as BFGS does."""
        new, shares, hessian = self.point, self._problem.task.shares, model.hessian
        if self._problem.task.outputs == 1:
            hessian *= (shares @ new.curvatures) / (shares @ old.curvatures)
        step, fall = (new.b - old.b)[self._live], (old.slope - new.slope)[self._live]
        expected = hessian @ step
        if min(step @ fall, step @ expected) > 1e-22 * self._problem.scale:
            pair = np.array([fall / np.sqrt(step @ fall), expected / np.sqrt(step @ expected)])
            hessian += (pair.T * [1.0, -1.0]) @ pair
        model.change(hessian)

    def _hat_trace(self, penalty: Penalty) -> float:
        """Of the weighted least squares problem at the solution, less the intercepts."""
        live = self._candidates(penalty, 0.0)
        hessian, l2 = self._renew(live), penalty.l2[live]
        triangle, failed = linalg.lapack.dpotrf(hessian + np.diag(l2))
        if failed:
            return np.nan
        inverse = linalg.lapack.dpotri(triangle)[0]
        return float(len(live) - np.diag(inverse) @ l2 - max(self._problem.task.outputs - 1, 1))
