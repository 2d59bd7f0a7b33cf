"""An estimator with the rows that it is to learn from: all of them, or some."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.design.encoding import Encoder
from betahat.design.frame import Frame, cell_names, take_cells
from betahat.design.learning import learn
from betahat.design.relearning import relearn
from betahat.design.verdicts import Verdicts
from betahat.modeling.manifest import FitSpec
from betahat.numerics.arrays import Codes, Indices, Matrix, Vector
from betahat.plugin import Params, Rows, Training
from betahat.plugin.catalogue import Catalogue

T = TypeVar("T")
Progress = Callable[[str, float | None], None]
# Does the work of `Problem.each` on other machines.
Spread = Callable[["Problem", str, Callable[[int], Any], int], list[Any]]


class Workspace(NamedTuple):
    """What a job runs with."""

    catalogue: Catalogue
    memory: int = 1 << 62
    progress: Progress = lambda stage, fraction: None
    spread: Spread | None = None

    def reserve(self, size: int) -> None:
        limits.check_memory(size, self.memory, "this fit")


class Observed(NamedTuple):
    """Rows with their responses, gathered but not yet encoded."""

    numbers: Matrix
    codes: Sequence[Codes]
    response: NDArray[Any]
    weights: Vector
    row_numbers: Indices

    def take(self, rows: slice | Indices) -> "Observed":
        response = self.response[rows] if len(self.response) else self.response
        codes = [one[rows] for one in self.codes]
        numbers = take_cells(self.numbers, rows, np.arange(self.numbers.shape[1]))
        return Observed(numbers, codes, response, self.weights[rows], self.row_numbers[rows])

    def encoded(self, encoder: Encoder) -> Rows:
        verdicts = Verdicts(len(self.numbers))
        rows = encoder.encode(self.numbers, self.codes, verdicts)
        verdicts.raise_refusal(self.row_numbers.__getitem__)
        return rows


class Problem:
    def __init__(self, spec: FitSpec, frame: Frame, workspace: Workspace) -> None:
        self.spec, self.workspace = spec, workspace
        self.estimator = workspace.catalogue.estimator(spec.estimator)
        self.params = self.estimator.validate(spec.params)
        labels = [name for name in (spec.folds, spec.groups) if isinstance(name, str)]
        self.learned = learned = learn(
            spec.formula,
            frame,
            spec.weights,
            labels,
            self.estimator,
            self.params,
            workspace.catalogue,
            workspace.reserve,
        )
        sample = learned.sample
        self.rows = Observed(learned.inputs.values, learned.codes, learned.response, sample.weights, sample.row_numbers)
        self._whole: tuple[Problem, Indices] | None = None
        self.training = self._training(learned.rows)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.learned.recipe, self.workspace.catalogue)

    @property
    def learns_transforms(self) -> bool:
        return any(self.workspace.catalogue.transform(name).learns for name in self.learned.transforms)

    @cached_property
    def units(self) -> Indices:
        """The independent unit, from 0, of each row: its group, or itself. The rows' order plays no part in it."""
        if self._whole:
            return _renumbered(self._whole[0].units[self._whole[1]])
        if self.spec.groups:
            return self.labels(self.spec.groups)
        count, ranks = len(self.rows.weights), None
        for key in self._sorting_keys():
            if len(key) and key.min() < key.max():
                ranks = _renumbered(key) if ranks is None else _renumbered(ranks * count + _renumbered(key))
                if ranks.max() == count - 1:
                    return ranks
        return np.arange(count) if ranks is None else _renumbered(ranks * count + np.arange(count))

    def _sorting_keys(self) -> Iterator[NDArray[Any]]:
        """Each breaks the ties that those before it leave."""
        yield self.rows.response
        yield self.rows.weights
        yield self.learned.rows.matrix.sum(axis=1)
        yield self._fingerprints()

    def _fingerprints(self) -> NDArray[np.uint64]:
        """They tell apart rows that differ, in whatever order the columns came."""
        inputs, found = self.learned.recipe.inputs, np.zeros(len(self.rows.weights), np.uint64)
        names = [*cell_names(inputs.names, inputs.widths), *(category.name for category in inputs.categories)]
        for name, values in zip(names, [*self.rows.numbers.T, *self.rows.codes], strict=True):
            multiplier = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) | 1
            # A round number's low bytes are zeros, which multiplying would keep.
            found += (values + 0.0).view(np.uint64).byteswap() * np.uint64(multiplier)
        return found

    def with_values(self, values: Mapping[str, float]) -> Params:
        return cast("Params", self.estimator.validate(self.spec.params | dict(values)))

    def labels(self, column: str) -> Indices:
        """Each row's place, from 0, among the values of a column of folds or groups."""
        if self._whole:
            return _renumbered(self._whole[0].labels(column)[self._whole[1]])
        return self.learned.sample.levels(column)[1].astype(np.intp)

    def on(self, rows: Indices, relearning: bool = True) -> "Problem":
        """The problem on some of the rows, with the same levels. Copies of a row stay one unit.

        With `relearning`, the formula's transforms know only these rows.
        """
        part, catalogue = copy.copy(self), self.workspace.catalogue
        vars(part).pop("units", None)
        part.rows, part.encoder, part._whole = self.rows.take(rows), self.encoder, (self, rows)
        part.workspace = self.workspace._replace(progress=lambda stage, fraction: None, spread=None)
        if relearning and self.learns_transforms:
            recipe = relearn(self.learned.recipe, part.rows.numbers, part.rows.weights, catalogue)
            part.encoder = Encoder(recipe, catalogue)
        part.training = part._training(part.rows.encoded(part.encoder))
        return part

    def without(self, fold: Indices) -> "Problem":
        return self.on(np.delete(np.arange(len(self.rows.weights)), fold))

    def each(self, stage: str, attempt: Callable[[int], T], count: int, here: bool = False) -> list[T]:
        """The result of each fold or resample, by its number from 0.

        On a cluster, unless it must stay `here`, copies of `attempt` each get a rising run of the numbers. So it should
        reach the rows only through this problem, which is built again there instead of being sent.
        """
        if self.workspace.spread and not here:
            return self.workspace.spread(self, stage, attempt, count)
        results = []
        for number in range(count):
            self.workspace.progress(*stage_of(stage, number, count))
            results.append(attempt(number))
        return results

    def _training(self, rows: Rows) -> Training:
        part, learned, outcome = self.rows, self.learned, self.learned.recipe.outcome
        groups = self.units if self.spec.groups else None
        for array in (rows.matrix, rows.offset, part.response, part.weights, groups):
            if array is not None:
                array.flags.writeable = False
        return Training(
            matrix=rows.matrix,
            column_names=learned.design.column_names,
            terms=learned.design.terms,
            intercept=learned.intercept,
            offset=rows.offset,
            smooths=rows.smooths,
            groupings=rows.groupings,
            weights=part.weights,
            response=part.response,
            response_name=outcome.label,
            classes=tuple(outcome.classes),
            event=outcome.event,
            row_numbers=part.row_numbers,
            seed=self.spec.seed,
            groups=groups,
            progress=self.workspace.progress,
            reserve=self.workspace.reserve,
        )


def stage_of(stage: str, done: int, count: int) -> tuple[str, float]:
    return f"{stage} {done + 1} of {count}", done / count


def _renumbered(values: NDArray[Any]) -> Indices:
    return np.unique(values, return_inverse=True)[1]
