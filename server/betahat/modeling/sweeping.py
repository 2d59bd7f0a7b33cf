"""Fits a model for each point of a grid, through the estimator's shortcuts where it has them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.design.encoding import Encoder
from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.modeling.problem import Problem
from betahat.numerics.arrays import Indices
from betahat.plugin import Estimator, Fit, Params, Rows, Sweep, Table, Training

# The values of each parameter to sweep. None asks for the estimator's own, and the name "" for its default parameter.
Grids = Mapping[str, Sequence[float] | None]


class Grid:
    """Every combination of up to two parameters' values, the first varying fastest. With none, the one model."""

    def __init__(self, problem: Problem, asked: Grids) -> None:
        self._problem, estimator = problem, problem.estimator
        default = next(iter(estimator.tunable), None)
        if len(asked) > 2:
            raise Refusal("INVALID_OPTION", f"`grid` sweeps at most two parameters, not {listed(asked)}")
        self.values: dict[str, list[float]] = {}
        for name, values in asked.items():
            name = name or default or ""
            if name not in estimator.tunable:
                raise Refusal(
                    "INVALID_OPTION",
                    f"{quoted(estimator.name)} cannot sweep {quoted(name) if name else 'a grid'}"
                    f"{suggestion(name, estimator.tunable)}; it can sweep {listed(estimator.tunable) or 'nothing'}",
                )
            if values is None:
                values = estimator.grid(problem.training, problem.params, name)
            else:
                limits.check(len(values), limits.GRID_POINTS, "points in the grid")
                for value in values:
                    problem.with_values({name: value})
            if values is None or not len(values):
                raise Refusal("INVALID_OPTION", f"give the values of {quoted(name)} in `grid`")
            self.values[name] = list(map(float, values))
        self.names = list(self.values)
        if default and default not in self.values and estimator.wants_tuning(problem.params):
            raise Refusal("INVALID_OPTION", f"to sweep {listed(self.names)}, set the parameter {quoted(default)} too")
        self._rest = [
            dict(zip(self.names[1:], one, strict=True)) for one in itertools.product(*[*self.values.values()][1:])
        ]
        self.line = len(self.values[self.names[0]]) if self.names else 1
        limits.check(self.line * len(self._rest), limits.GRID_POINTS, "points in the grid")
        firsts = [{self.names[0]: value} for value in self.values[self.names[0]]] if self.names else [{}]
        self.points = [first | rest for rest in self._rest for first in firsts]

    def complexity(self, point: int) -> tuple[float, ...]:
        """Sorts the simplest model first."""
        tunable = self._problem.estimator.tunable
        return tuple(-value if tunable[name] == "largest" else value for name, value in self.points[point].items())

    def sweeps(self, training: Training) -> list[Sweep]:
        """One for each value of the second parameter."""
        estimator, found = self._problem.estimator, []
        for place, rest in enumerate(self._rest):
            shared = None
            if self.names:
                over = self.names[0]
                shared = estimator.fit_path(training, self._problem.with_values(rest), over, self.values[over])
            points = self.points[place * self.line : (place + 1) * self.line]
            found.append(shared or EachFit(estimator, training, list(map(self._problem.with_values, points))))
        return found

    def shortcut(self, folds: Sequence[Indices]) -> Iterator[Sequence[Sweep]] | None:
        """The sweeps that know nothing of each fold's rows in turn, if the estimator can share work among them."""
        problem = self._problem
        if not self.names or problem.learns_transforms:
            return None
        over = self.names[0]
        shortcuts = [
            problem.estimator.fit_folds(problem.training, problem.with_values(rest), over, self.values[over], folds)
            for rest in self._rest
        ]
        if None in shortcuts:
            return None
        # Not `zip`, which keeps one fold's sweeps while it makes the next's.
        iterators = [iter(one or ()) for one in shortcuts]
        return ([next(one) for one in iterators] for _ in folds)

    def without(self, fold: Indices) -> tuple[Sequence[Sweep], Encoder]:
        """The sweeps that know nothing of a fold's rows, and the encoder to go with them."""
        part = self._problem.without(fold)
        return self.sweeps(part.training), part.encoder


class EachFit(Sweep):
    """The models that plain fits give. A row that one refuses gets NaN."""

    def __init__(self, estimator: Estimator[Any], training: Training, settings: Sequence[Params]) -> None:
        self._estimator, self._fits = estimator, list[Fit]()
        for params in settings:
            training.progress("fitting", len(self._fits) / len(settings))
            self._fits.append(estimator.fit(training, params))
        self._models = [estimator.prepare(fit.state) for fit in self._fits]
        stats = [fit.report.stats for fit in self._fits]
        self.columns = {"df": np.array([one.get("df", one.get("edf", np.nan)) for one in stats])}

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        predictions = [self._estimator.predict(model, rows) for model in self._models]
        wanted = predictions[0].columns.keys() & {"mean", "probability", "class_score"}
        arrays = {name: np.array([one.columns[name] for one in predictions]) for name in wanted}
        for model, prediction in enumerate(predictions):
            for flag, values in itertools.product(prediction.flags, arrays.values()):
                if flag.status == "refused":
                    values[model, flag.rows] = np.nan
        return arrays

    def coefficients(self, training: Training) -> Table | None:
        tables = [fit.report.tables.get("coefficients", {}) for fit in self._fits]
        if not all("estimate" in table for table in tables):
            return None
        joined = {
            name: np.concatenate([table[name] for table in tables])
            for name in ("class", "term", "estimate")
            if name in tables[0]
        }
        steps = np.repeat(np.arange(1.0, len(tables) + 1), [len(table["estimate"]) for table in tables])
        return {name: values[joined["estimate"] != 0] for name, values in ({"step": steps} | joined).items()}
