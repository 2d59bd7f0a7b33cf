"""An estimator with the rows that it is to learn from: all of them, or some."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.design.encoding import Encoder
from betahat.design.frame import Frame, take_rows
from betahat.design.learning import learn
from betahat.design.relearning import relearn
from betahat.design.verdicts import Verdicts
from betahat.modeling.manifest import FitSpec
from betahat.numerics.arrays import Codes, Indices, Matrix, Vector
from betahat.plugin import Params, Rows, Training
from betahat.plugin.catalogue import Catalogue

Progress = Callable[[str, float | None], None]


class Workspace(NamedTuple):
    """What a job runs with."""

    catalogue: Catalogue
    memory: int = 1 << 62
    progress: Progress = lambda stage, fraction: None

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
        return Observed(take_rows(self.numbers, rows), codes, response, self.weights[rows], self.row_numbers[rows])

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
        self.training = self._training(self.rows, learned.rows, workspace.progress)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.learned.recipe, self.workspace.catalogue)

    @property
    def learns_transforms(self) -> bool:
        return any(self.workspace.catalogue.transform(name).learns for name in self.learned.transforms)

    @cached_property
    def units(self) -> Indices:
        """The independent unit, from 0, of each row: its group, or itself. The rows' order plays no part in it."""
        if self.spec.groups:
            return self.learned.sample.levels(self.spec.groups)[1].astype(np.intp)
        keys = [self.training.matrix.sum(axis=1), self.rows.weights, self.rows.response]
        return np.argsort(np.lexsort([key for key in keys if len(key)]))

    def with_values(self, values: Mapping[str, float]) -> Params:
        return cast("Params", self.estimator.validate(self.spec.params | dict(values)))

    def training_on(self, rows: Indices, relearning: bool) -> tuple[Training, Encoder]:
        """With `relearning`, the formula's transforms know only these rows."""
        part, encoder, catalogue = self.rows.take(rows), self.encoder, self.workspace.catalogue
        if relearning and self.learns_transforms:
            encoder = Encoder(relearn(self.learned.recipe, part.numbers, part.weights, catalogue), catalogue)
        return self._training(part, part.encoded(encoder), lambda stage, fraction: None), encoder

    def _training(self, part: Observed, rows: Rows, progress: Progress) -> Training:
        learned, outcome = self.learned, self.learned.recipe.outcome
        for array in (rows.matrix, rows.offset, part.response, part.weights):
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
            progress=progress,
            reserve=self.workspace.reserve,
        )
