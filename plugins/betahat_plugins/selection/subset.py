"""Least squares on the best subset of the columns."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from pydantic import Field

from betahat.plugin import Fit, Indices, Params, Refusal, Training, Traits, quoted
from betahat.plugin.linear import LinearEstimator, LinearSweep
from betahat_plugins.selection.criteria import CriterionName


class SubsetParams(Params):
    method: Literal["exhaustive", "forward", "backward", "hybrid"] = Field(
        default="exhaustive", description="How to search. Only `exhaustive` is sure to find the best subset."
    )
    size: int | None = Field(
        default=None, ge=0, description="How many columns, less the intercept. By default, chosen by `criterion`."
    )
    criterion: CriterionName = Field(
        default="bic", description="What chooses the size: BIC, AIC, Mallows' Cp, or partial F tests at 0.05."
    )


class Subset(LinearEstimator[SubsetParams]):
    """Best-subset and stepwise regression, as leaps and step."""

    name = "subset"
    Params = SubsetParams
    traits = Traits(weights=True, offset=True)
    tunable: ClassVar = {"size": "smallest"}

    def wants_tuning(self, params: SubsetParams) -> bool:
        return False

    def grid(self, training: Training, params: SubsetParams, over: str) -> Sequence[float]:
        from betahat_plugins.selection.search import Search

        return range(Search.of(training, params.method).largest + 1)

    def fit_path(self, training: Training, params: SubsetParams, over: str, grid: Sequence[float]) -> LinearSweep:
        from betahat_plugins.selection.search import Search

        search = Search.of(training, params.method)
        sweep = search.sweep(search.of_sizes([int(size) for size in grid]))
        sweep.notes = search.notes()
        if (largest := sweep.columns["df"].max()) < max(grid):
            sweep.notes.append(f"Only {largest:,.0f} columns are independent, so each larger `size` gets that model.")
        return sweep

    def fit_folds(
        self, training: Training, params: SubsetParams, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[LinearSweep] | None:
        from betahat_plugins.selection.search import Search

        return Search.of(training, params.method).without_each(folds, [int(size) for size in grid])

    def fit(self, training: Training, params: SubsetParams) -> Fit:
        from betahat_plugins.selection.search import Search

        search = Search.of(training, params.method)
        model = search.best_by(params.criterion) if params.size is None else search.of_sizes([params.size])[0]
        size = len(model.columns)
        if params.size is not None and size < params.size:
            raise Refusal(
                "INVALID_PARAMETER",
                f"parameter `size` of `subset` is {params.size:,}, but only {size:,} columns are independent",
            )
        fit = search.sweep([model]).fit(training, zeros=False)
        fit.report.stats["size"] = size
        fit.report.notes += search.notes()
        if params.size is None and search.saturates:
            fit.report.notes.append(
                f"With columns enough to fit any response, {quoted(params.criterion)} tends to keep too many; "
                "pass `folds` to choose `size` by cross-validation."
            )
        return fit
