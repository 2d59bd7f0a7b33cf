"""What the estimators that are linear smoothers share: their reports, paths and predictions."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import special

from betahat import plugin
from betahat.plugin import Fit, Flag, Prediction, Report, Rows, State, Sweep, Training, Vector
from betahat_plugins.smoothers.anatomy import eigen_tables, equivalent_kernel
from betahat_plugins.smoothers.pooling import Pooled, pooled_rows
from betahat_plugins.smoothers.smoother import Curve, Smoother
from betahat_plugins.smoothers.summary import SAMPLED_ROWS, summarise

Auto = Literal["auto"]
EMPTY_WINDOW = "the window around this row holds too few training rows to give an estimate"


class SmootherParams(plugin.Params):
    equivalent_kernel: list[float | list[float]] = Field(
        default=[], max_length=100, description="Points at which to report the weight that the fit gives to each row."
    )
    eigenvalues: int = Field(
        default=0, ge=0, le=50, description="How many of the smoother's leading eigenvalues and vectors to report."
    )


P = TypeVar("P", bound=SmootherParams)


class Model(NamedTuple):
    curve: Curve
    level: float
    sigma: float
    df_interval: float


class LinearSmoother(plugin.Estimator[P]):
    """Its tunable parameters are other ways to give one amount of smoothing, so at most one of them is set."""

    traits = plugin.Traits(weights=True, keeps_rows=True, coding="one_hot")

    @abstractmethod
    def smoother(self, training: Training, params: P) -> tuple[Smoother, Report]:
        """Chooses the amount of smoothing if that is open, and reports it."""

    @abstractmethod
    def restore(self, state: State) -> Curve: ...

    def open_parameter(self, params: P) -> str | None:
        given = [name for name in self.tunable if getattr(params, name) is not None]
        name = (given or list(self.tunable))[0]
        return name if getattr(params, name) in (None, "auto") else None

    def wants_tuning(self, params: P) -> bool:
        """Its own criterion is quicker than folds."""
        return False

    def fit(self, training: Training, params: P) -> Fit:
        pooled = pooled_rows(training)
        smoother, chosen = self.smoother(training, params)
        training.progress("fitting", None)
        report = summarise(smoother, pooled)
        stats = report.stats = chosen.stats | report.stats
        report.notes += chosen.notes
        if params.equivalent_kernel:
            report.tables["equivalent_kernel"] = equivalent_kernel(smoother, pooled, training, params.equivalent_kernel)
        if params.eigenvalues:
            report.tables |= eigen_tables(smoother, pooled, training, params.eigenvalues, stats["df"])
        # Where the residuals were only sampled, sigma is known no better than from that many rows.
        df_interval = min(stats["df_residual"], SAMPLED_ROWS if stats.get("df_std_error") else math.inf)
        state = smoother.curve(True).state()
        state["summary"] = {"level": pooled.level, "sigma": stats["sigma"], "df_interval": df_interval}
        return Fit(state, report, () if math.isnan(stats["sigma"]) else ("confidence", "prediction"))

    def fit_path(self, training: Training, params: P, over: str, grid: Sequence[float]) -> Sweep:
        settings = [self.validate(params.model_dump(exclude_unset=True) | {over: value}) for value in grid]

        def smoother(step: int) -> Smoother:
            training.progress("fitting", step / len(grid))
            return self.smoother(training, settings[step])[0]

        return _Path(pooled_rows(training), smoother, len(grid))

    def prepare(self, state: State) -> Model:
        return Model(self.restore({name: state[name] for name in state.keys() - {"summary"}}), **state["summary"])

    def predict(self, model: Model, rows: Rows) -> Prediction:
        found = model.curve.at(rows.matrix, rows.interval is not None)
        mean = found.mean + model.level
        columns = {"mean": mean}
        if rows.interval:
            variance = np.maximum(found.variance, 0.0)
            spread = np.sqrt(variance + (rows.interval == "prediction"))
            margin = special.stdtrit(model.df_interval, (1 + rows.level) / 2) * model.sigma * spread
            columns |= {"std_error": model.sigma * np.sqrt(variance), "lower": mean - margin, "upper": mean + margin}
        empty = np.isnan(mean)
        return Prediction(columns, [Flag("refused", EMPTY_WINDOW, empty)] if empty.any() else [])


class _Path(Sweep):
    """The rows are pooled once. It holds one smoother at a time, and a fold never pays for their summaries."""

    def __init__(self, pooled: Pooled, smoother: Callable[[int], Smoother], steps: int) -> None:
        self._pooled, self._smoother, self._steps = pooled, smoother, range(steps)

    @cached_property
    def _reports(self) -> list[Report]:
        return [summarise(self._smoother(step), self._pooled) for step in self._steps]

    def _column(self, name: str) -> Vector:
        return np.array([report.stats[name] for report in self._reports])

    @cached_property
    def columns(self) -> dict[str, Vector]:  # type: ignore[override]
        return {name: self._column(name) for name in ("df", "loocv", "gcv")}

    @cached_property
    def rss(self) -> Vector:  # type: ignore[override]
        return self._column("rss")

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        return [note for report in self._reports if report.stats.get("df_std_error") for note in report.notes[:1]]

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        means = [self._smoother(step).curve(False).at(rows.matrix, False).mean for step in self._steps]
        return {"mean": np.array(means) + self._pooled.level}
