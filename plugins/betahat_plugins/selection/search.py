"""Runs one of `subset`'s searches for given sizes, or for the size that a criterion prefers."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from betahat.plugin import Indices, Refusal, Training, listed, quoted
from betahat.plugin.linear import LinearSweep
from betahat_plugins.selection.active import ActiveSet, slopes_of
from betahat_plugins.selection.criteria import Criterion, CriterionName
from betahat_plugins.selection.exhaustive import exhaustive
from betahat_plugins.selection.problem import Problem, reduce, sweep_folds, without_copies
from betahat_plugins.selection.stepwise import Model, backward, both_ways, forward, independent


class Search:
    def __init__(self, training: Training, problem: Problem, method: str) -> None:
        self._training, self._problem, self._method = training, problem, method
        if method == "backward" and len(problem.columns) >= problem.rows:
            raise Refusal(
                "TOO_FEW_ROWS",
                f"a backward search starts from all {len(problem.columns):,} columns, which {problem.rows:,} rows "
                "cannot fit; set `method` to `forward` or `hybrid`, or use `lasso`",
            )

    @classmethod
    def of(cls, training: Training, method: str) -> "Search":
        if "subset" not in training.scratch:
            training.scratch["subset"] = without_copies(reduce(training))
        return cls(training, training.scratch["subset"], method)

    def without_each(self, folds: Sequence[Indices], sizes: Sequence[int]) -> Iterator[LinearSweep] | None:
        def sweep(problem: Problem) -> LinearSweep:
            search = Search(self._training, without_copies(problem), self._method)
            return search.sweep(search.of_sizes(sizes))

        return sweep_folds(self._training, folds, sweep)

    @functools.cached_property
    def _full(self) -> Model:
        return independent(self._problem)

    @property
    def saturates(self) -> bool:
        """Whether the model with every column leaves no residual degrees of freedom."""
        return self._problem.wide and len(self._full.columns) == self._problem.rows - 1

    @property
    def largest(self) -> int:
        """The largest size worth trying unasked. Near saturation, any criterion falls without limit."""
        return (self._problem.rows - 1) // 2 if self.saturates else len(self._full.columns)

    def of_sizes(self, sizes: Sequence[int]) -> list[Model]:
        """A size beyond the independent columns gets the largest model. A fold can have fewer than the whole has."""
        models = self._up_to([min(size, self._problem.most) for size in sizes])
        return [models[min(size, len(models) - 1)] for size in sizes]

    def best_by(self, name: CriterionName) -> Model:
        problem, largest = self._problem, self.largest
        if name == "cp" and self.saturates:
            raise self._cannot_choose("`cp` has no estimate of the variance")
        df = max(problem.rows - 1 - len(self._full.columns), 1)
        criterion = Criterion(name, problem, max(self._full.rss, problem.noise**2) / df)
        if self._method == "hybrid":
            model = both_ways(self._training, criterion, largest)
        else:
            models = self._up_to(range(largest + 1), None if name == "f" else criterion)[: largest + 1]
            model = models[criterion.choose(np.array([one.rss for one in models]), self._method == "backward")]
        if self.saturates and len(model.columns) == largest > 0:
            raise self._cannot_choose(f"{quoted(name)} keeps asking for more")
        return model

    def sweep(self, models: Sequence[Model]) -> LinearSweep:
        active, solved, rss = ActiveSet(self._problem), [], []
        for model in models:
            active.move_to(model.columns)
            solved.append((active.chosen.copy(), active.slopes()))
            rss.append(active.rss)
        df = np.array([len(model.columns) for model in models], float)
        return self._problem.sweep(*slopes_of(solved), {"df": df, "rss": np.array(rss)})

    def notes(self) -> list[str]:
        notes = self._problem.notes(self._training)
        if self._method == "backward" and len(aliased := np.delete(self._problem.places, self._full.columns)):
            names = [self._training.column_names[place] for place in aliased.tolist()]
            notes.append(f"Left out as a combination of earlier columns: {listed(names)}.")
        return notes

    def _up_to(self, sizes: Sequence[int], criterion: Criterion | None = None) -> list[Model]:
        training, problem = self._training, self._problem
        if self._method == "exhaustive":
            return exhaustive(training, problem, sizes, criterion)
        if self._method == "backward":
            return backward(training, problem, self._full)
        if self._method == "forward":
            return forward(training, problem, max(sizes))
        # A floating search can return to any size, so one that stopped early would depend on the sizes asked.
        models = forward(training, problem, self.largest, floating=True)
        if max(sizes) >= len(models) and self.saturates:
            models += forward(training, problem, problem.most, floating=True)[len(models) :]
        return models

    def _cannot_choose(self, why: str) -> Refusal:
        return Refusal(
            "TOO_FEW_ROWS",
            f"{len(self._problem.columns):,} columns can fit {self._problem.rows:,} rows exactly, so {why}; "
            "give `size`, or pass `folds` to choose it by cross-validation",
        )
