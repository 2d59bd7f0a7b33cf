"""Regression on a few components: the principal ones, or those of partial least squares."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from betahat.numerics.blocks import map_blocks
from betahat.numerics.summaries import Fold, Summary, folds_are_tall, summarize_folds
from betahat.plugin import Contributions, Estimator, Fit, Indices, Prediction, Rows, State, Training, Traits, Vector
from betahat.plugin.linear import LinearModel, LinearSweep
from betahat_plugins.projection.cloud import Cloud, ScaleParams, check_components, cloud_from, cloud_of, most_components
from betahat_plugins.projection.partial import partial_least_squares
from betahat_plugins.projection.principal import principal_components, principal_components_of
from betahat_plugins.projection.projector import project, projector_state
from betahat_plugins.projection.subsets import Components, Subsets

# The room for the weights and scores of the folds that are fitted together.
_BATCH_CELLS = 1 << 19


class ComponentParams(ScaleParams):
    components: int | None = Field(default=None, ge=1, description="How many; by default, chosen by cross-validation.")


class ComponentRegression(Estimator[ComponentParams]):
    """The components are nested and their scores orthogonal, so each model adds one term to the one before."""

    Params = ComponentParams
    traits = Traits(weights=True)
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"components": "smallest"}
    longest_grid: ClassVar[int]

    @abstractmethod
    def extract(self, training: Training, cloud: Cloud, count: int) -> Components:
        """The first `count` components, or as many as there are."""

    @abstractmethod
    def extract_each(
        self, training: Training, cloud: Cloud, subsets: Subsets, scale: bool, count: int
    ) -> Iterator[Components]:
        """The same for each subset, as directions among the cloud's own columns."""

    def fit(self, training: Training, params: ComponentParams) -> Fit:
        assert params.components is not None, "the host chooses it"
        cloud, components = self._components(training, params, params.components)
        fit = _sweep(cloud, components, [params.components]).fit(training)
        directions, effects = components
        # Scores have unit length, so these are the columns' regressions on them.
        loadings = (directions @ cloud.factor.T) @ cloud.factor
        projector = projector_state(cloud, directions.T, np.full(len(effects), np.sqrt(cloud.rows - 1)), loadings)

        report = fit.report
        report.stats["components"] = len(effects)
        report.tables["components"] = {
            "component": np.arange(1.0, len(effects) + 1),
            "proportion": np.vecdot(loadings, loadings) / (cloud.lengths @ cloud.lengths),
            "r_squared": np.cumsum(effects**2) / (cloud.response @ cloud.response or np.nan),
        }
        report.notes += cloud.notes(training)
        if len(effects) < params.components:
            report.notes.append(
                f"`components` is {params.components}, but the first {len(effects)} already give the least-squares "
                "fit, so there are no more."
            )
        return Fit({"linear": fit.state, "projector": projector}, report)

    def grid(self, training: Training, params: ComponentParams, over: str) -> Sequence[float]:
        rows, columns = training.matrix.shape
        # A fold may have only half of the rows.
        count = max(min(most_components(rows // 2, columns), self.longest_grid), 1)
        _, components = self._components(training, params, count)
        return range(1, max(len(components.effects), 1) + 1)

    def fit_path(self, training: Training, params: ComponentParams, over: str, grid: Sequence[float]) -> LinearSweep:
        counts = list(map(int, grid))
        cloud, components = self._components(training, params, max(counts))
        return _sweep(cloud, components, counts)

    def fit_folds(
        self, training: Training, params: ComponentParams, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[LinearSweep] | None:
        cloud, counts = _shared_cloud(training, params), list(map(int, grid))
        check_components(max(counts), cloud.rows - max(map(len, folds)), len(cloud.scale))

        def of_summary(summary: Summary, fold: Fold) -> LinearSweep:
            rest = cloud_from(summary.with_mean_weight_one(), len(cloud.scale), params.scale)
            sweep = _sweep(rest, self.extract(training, rest, max(counts)), counts)
            sweep.held_out_rss = fold.rss(sweep)
            return sweep

        def of_subset(components: Components, shift: Vector, level_shift: float) -> LinearSweep:
            moments = cloud.moments._replace(centre=cloud.moments.centre + shift * cloud.scale)
            rest = replace(cloud, moments=moments, level=cloud.level + level_shift)
            return _sweep(rest, components, counts, overwrite=True)

        if folds_are_tall(training.matrix, folds):
            training.reserve(2 * training.matrix.nbytes)
            parts = summarize_folds(training.matrix, training.response, training.weights, folds)
            return itertools.starmap(of_summary, parts)
        training.scratch.pop(self._key(params), None)  # on wide data, the folds need the room
        if (subsets := Subsets.without(cloud, folds)) is None:
            return None
        each = self.extract_each(training, cloud, subsets, params.scale, max(counts))
        return map(of_subset, each, subsets.shifts, subsets.level_shifts)

    def prepare(self, state: State) -> tuple[LinearModel, State]:
        return LinearModel.of(state["linear"]), state["projector"]

    def predict(self, model: tuple[LinearModel, State], rows: Rows) -> Prediction:
        linear, projector = model
        return Prediction(linear.predict(rows) | project(projector, rows.matrix)[1])

    def contributions(self, model: tuple[LinearModel, State], rows: Rows) -> Contributions | None:
        return model[0].contributions(rows)

    def _key(self, params: ComponentParams) -> str:
        return f"{self.name} components {params.scale}"

    def _components(self, training: Training, params: ComponentParams, count: int) -> tuple[Cloud, Components]:
        cloud, key = _shared_cloud(training, params), self._key(params)
        check_components(count, *training.matrix.shape)
        asked, components = training.scratch.get(key, (0, None))
        if asked < count:
            components = self.extract(training, cloud, count)
            training.scratch[key] = count, components
        return cloud, Components(components.directions[:count], components.effects[:count])


class Pcr(ComponentRegression):
    """Principal components regression, as R's pls::pcr."""

    name = "pcr"
    longest_grid = 100

    def extract(self, training: Training, cloud: Cloud, count: int) -> Components:
        return principal_components(cloud, count)

    def extract_each(
        self, training: Training, cloud: Cloud, subsets: Subsets, scale: bool, count: int
    ) -> Iterator[Components]:
        return principal_components_of(cloud, subsets, scale, count)


class Pls(ComponentRegression):
    """Partial least squares, as R's pls::plsr."""

    name = "pls"
    longest_grid = 30

    def extract(self, training: Training, cloud: Cloud, count: int) -> Components:
        progress = functools.partial(training.progress, "components")
        return partial_least_squares(cloud, Subsets.whole(cloud), False, count, progress)[0]

    def extract_each(
        self, training: Training, cloud: Cloud, subsets: Subsets, scale: bool, count: int
    ) -> Iterator[Components]:
        folds, together = len(subsets.kept), max(_BATCH_CELLS // (count * sum(cloud.factor.shape)), 1)
        for start in range(0, folds, together):
            some = subsets.some(slice(start, start + together))

            def progress(fraction: float, start: int = start, size: int = len(some.kept)) -> None:
                training.progress("cross-validating", (start + fraction * size) / folds)

            yield from partial_least_squares(cloud, some, scale, count, progress)


def _shared_cloud(training: Training, params: ComponentParams) -> Cloud:
    key = f"cloud {params.scale}"
    if key not in training.scratch:
        training.scratch[key] = cloud_of(training, params.scale)
    cloud: Cloud = training.scratch[key]
    return cloud


def _sweep(cloud: Cloud, components: Components, counts: Sequence[int], overwrite: bool = False) -> LinearSweep:
    """With `overwrite`, the slopes may take the place of the directions, which on wide data are as large."""
    directions, effects = components
    included = np.arange(len(effects)) < np.array(counts)[:, None]
    fits = overwrite and len(counts) <= len(effects)
    slopes, shares = (
        directions[: len(counts)] if fits else np.empty((len(counts), len(cloud.scale))),
        included * effects,
    )

    def fill(run: slice) -> None:
        np.divide(shares @ directions[:, run], cloud.scale[run], out=slopes[:, run])

    map_blocks(fill, len(cloud.scale), len(counts))
    columns = {"df": included.sum(axis=1, dtype=float)}
    return LinearSweep(cloud.moments, np.arange(len(cloud.scale)), np.full(len(counts), cloud.level), slopes, columns)
