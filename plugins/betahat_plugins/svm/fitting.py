"""Fits a machine for each pair of classes, or one for a regression, along some costs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from betahat.plugin import Fit, Indices, Matrix, Report, State, Table, Training, Vector, listed
from betahat_plugins.svm.dual import Bounds, Solution
from betahat_plugins.svm.folds import calibration_folds
from betahat_plugins.svm.kernel import Kernel
from betahat_plugins.svm.machine import Machine, memory_needed
from betahat_plugins.svm.params import SvmParams
from betahat_plugins.svm.probability import fit_sigmoid
from betahat_plugins.svm.scaling import centres_and_deviations, learn_scaling


class Part(NamedTuple):
    """What is kept of one machine's solution."""

    support: Indices  # of the training rows
    coefficients: Vector
    slopes: Vector | None
    intercept: float
    sigmoid: tuple[float, float] | None
    gap: float
    objective: float


class Fitter:
    def __init__(self, training: Training, params: SvmParams) -> None:
        self._training, self._params = training, params
        training.reserve(training.matrix.nbytes)
        self._scaling = learn_scaling(training, params)
        self._scaled = self._scaling.of(training.matrix)
        self._kernel = Kernel.of(params, self._scaled)
        self._classes = len(training.classes)
        self._support_rows: dict[bytes, Matrix] = {}
        self._folds = calibration_folds(training, self._scaled) if params.probability else None
        # A response is always solved in its own standard deviations, so that the tolerance suits any unit.
        self._level, self._unit = 0.0, 1.0
        if not self._classes:
            (self._level,), (deviation,) = centres_and_deviations(training.response[:, None], training.weights)
            self._unit = deviation or 1.0
        self._unscaled_unit = 1.0 if params.scale else self._unit

    def fits(self, costs: Sequence[float]) -> list[Fit]:
        training, (rows, columns) = self._training, self._scaled.shape
        pairs = max(self._classes * (self._classes - 1) // 2, 1)
        kept = 24 * rows * max(self._classes - 1, 1) + 16 * columns * (pairs if self._kernel.is_linear else rows)
        training.reserve(self._scaled.nbytes + memory_needed(self._kernel, rows, columns) + len(costs) * kept)
        parts: dict[float, list[Part]] = {cost: [] for cost in sorted(costs)}
        for number, (members, target, unit) in enumerate(self._problems()):
            scaled = self._scaled if len(members) == rows else self._scaled[members]
            machine = Machine(self._kernel, scaled, target, self._params.tolerance)
            for step, (found, solved) in enumerate(zip(parts.values(), machine.along(unit, [*parts]), strict=True), 1):
                found.append(self._part(members, machine, *solved))
                training.progress("fitting", (number + step / len(parts)) / pairs)
        return [self._fit(cost, parts[cost]) for cost in costs]

    def _problems(self) -> Iterator[tuple[Indices, Vector, Bounds]]:
        """Each machine's rows, their targets, and their bounds at a cost of 1."""
        y, weights, params = self._training.response, self._training.weights, self._params
        if not self._classes:
            high = weights / self._unscaled_unit
            bounds = Bounds(-high, high, params.epsilon / self._unscaled_unit)
            yield np.arange(len(y)), (y - self._level) / self._unit, bounds
            return
        weights = weights * np.array([params.class_weights.get(name, 1.0) for name in self._training.classes])[y]
        for first, second in itertools.combinations(range(self._classes), 2):
            members = np.flatnonzero((y == first) | (y == second))
            target = np.where(y[members] == second, 1.0, -1.0)
            signed = target * weights[members]
            yield members, target, Bounds(np.minimum(signed, 0), np.maximum(signed, 0), 0.0)

    def _part(self, members: Indices, machine: Machine, bounds: Bounds, solution: Solution) -> Part:
        gap, intercept = bounds.gap_and_intercept(solution.coefficients, solution.residual)
        objective = solution.squared_norm / 2 + bounds.loss(solution.residual - intercept)
        used = np.flatnonzero(bounds.rounded(solution.coefficients))
        support, coefficients, slopes = members[used], solution.coefficients[used], solution.slopes
        if slopes is None and self._kernel.is_linear:
            slopes = coefficients @ self._scaled[support]
        return Part(
            support,
            self._unit * coefficients,
            None if slopes is None else self._unit * slopes,
            self._level + self._unit * intercept,
            self._sigmoid(members, machine, bounds, solution),
            gap,
            objective * self._unscaled_unit**2,
        )

    def _sigmoid(
        self, members: Indices, machine: Machine, bounds: Bounds, full: Solution
    ) -> tuple[float, float] | None:
        """A row is held out by closing its bounds. Its residual then tells its decision."""
        if self._folds is None:
            return None
        folds, decisions = self._folds[members], np.empty(len(members))
        for fold in np.unique(folds):
            held = folds == fold
            without = bounds.times(~held)
            found = machine.solve(without, full)
            _, intercept = without.gap_and_intercept(found.coefficients, found.residual)
            decisions[held] = (machine.target - found.residual)[held] + intercept
        return fit_sigmoid(decisions, machine.target > 0, self._training.weights[members])

    def _fit(self, cost: float, parts: Sequence[Part]) -> Fit:
        training, params = self._training, self._params
        support = np.unique(np.concatenate([part.support for part in parts]))
        codes = training.response[support] if self._classes else np.zeros(len(support), int)
        counts = np.bincount(codes, minlength=self._classes)
        state: State = self._scaling._asdict() | {
            "classes": self._classes,
            "event": training.event,
            "intercepts": np.array([part.intercept for part in parts]),
            "sigmoids": np.array([part.sigmoid for part in parts]).T.copy() if params.probability else None,
        }
        report = Report({"n_support": len(support), "cost": cost})
        if params.kernel != "linear":
            report.stats["gamma"] = self._kernel.gamma
        report.stats |= {"objective": sum(part.objective for part in parts), "gap": max(part.gap for part in parts)}
        if self._kernel.is_linear:
            state["slopes"] = np.column_stack([part.slopes for part in parts if part.slopes is not None])
            if not self._classes or training.event is not None:
                report.tables["coefficients"] = self._coefficients(state)
        else:
            state |= self._expansion(support[np.argsort(codes, kind="stable")], parts) | {"counts": counts.tolist()}
        if self._classes:
            report.tables["support"] = {"class": training.classes, "n_support": counts.astype(float)}
        if constant := list(itertools.compress(training.column_names, self._scaling.factor == 0)):
            report.notes.append(f"Constant, and so ignored: {listed(constant)}.")
        return Fit(state, report)

    def _expansion(self, support: Indices, parts: Sequence[Part]) -> State:
        y, place = self._training.response, np.empty(len(self._scaled), np.intp)
        place[support] = np.arange(len(support))
        coefficients = np.zeros((len(support), max(self._classes - 1, 1)))
        for (first, second), part in zip(itertools.combinations(range(max(self._classes, 2)), 2), parts, strict=True):
            coefficients[place[part.support], np.where(y[part.support] == first, second - 1, first)] = part.coefficients
        # Along a path on wide data, most costs have the same support vectors, which are most of the rows.
        rows = self._support_rows.setdefault(support.tobytes(), self._scaled[support])
        return {"kernel": self._kernel._asdict(), "support": rows, "coefficients": coefficients}

    def _coefficients(self, state: State) -> Table:
        slopes = state["slopes"][:, 0] * self._scaling.factor
        estimates = np.append(state["intercepts"] - self._scaling.centre @ slopes, slopes)
        return {
            "term": ["(Intercept)", *self._training.column_names],
            "estimate": -estimates if self._training.event == 0 else estimates,
        }
