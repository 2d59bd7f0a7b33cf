"""The estimator `kernel_density`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from betahat import plugin
from betahat.plugin import Fit, Flag, Prediction, Refusal, Report, Rows, State, Sweep, Training, Vector, listed
from betahat.plugin.priors import PriorParams, log_priors, priors_of
from betahat_plugins.smoothers import bandwidths
from betahat_plugins.smoothers.bandwidths import WindowParams
from betahat_plugins.smoothers.linear import EMPTY_WINDOW
from betahat_plugins.smoothers.local import LocalFit
from betahat_plugins.smoothers.pooling import Pooled, require_columns
from betahat_plugins.smoothers.shapes import KERNELS


class KernelDensityParams(PriorParams, WindowParams):
    pass


class Mixture(NamedTuple):
    """A density for each class, or the one density. Each one's weights sum to 1."""

    parts: list[LocalFit]
    log_priors: Vector | None  # None without classes

    @classmethod
    def of(cls, state: State) -> "Mixture":
        ends, kernel, bandwidth = state["ends"], state["kernel"], state["bandwidth"]
        parts = zip(np.split(state["columns"], ends, axis=1), np.split(state["weights"], ends), strict=True)
        return cls([LocalFit(x, w, np.zeros(len(w)), kernel, bandwidth) for x, w in parts], state["log_priors"])

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        found = [part.answers(rows.matrix, False) for part in self.parts]
        if self.log_priors is not None:
            # Far from the data, every density underflows, though their ratios do not.
            logs = np.column_stack([np.log(one.mass) - one.fading for one in found]) + self.log_priors
            return {"probability": special.softmax(logs, axis=1) if len(logs) else logs}
        (part,), (one,) = self.parts, found
        return {"density": one.mass * np.exp(np.log(part.kernel.height / part.bandwidth).sum() - one.fading)}


class KernelDensity(plugin.Estimator[KernelDensityParams]):
    """The Parzen-Rosenblatt density estimate, or with a class response, Bayes' rule on the classes' densities."""

    name = "kernel_density"
    Params = KernelDensityParams
    traits = plugin.Traits(weights=True, keeps_rows=True, coding="one_hot")
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"bandwidth": "largest"}

    def response(self, params: KernelDensityParams) -> plugin.Response:
        return plugin.Response.NONE | plugin.Response.CLASSES

    def wants_tuning(self, params: KernelDensityParams) -> bool:
        return False

    def fit(self, training: Training, params: KernelDensityParams) -> Fit:
        state = _unsmoothed(training, params)
        if params.bandwidth is None or params.bandwidth == "auto":
            state["bandwidth"] = np.array([_rule_of_thumb(column) for column in training.matrix.T])
        else:
            state["bandwidth"] = bandwidths.by_column(training, params.bandwidth)
        return Fit(state, Report(bandwidths.bandwidth_stats(training, state["bandwidth"])))

    def grid(self, training: Training, params: KernelDensityParams, over: str) -> Sequence[float]:
        require_columns(training)
        return bandwidths.bandwidth_grid(training, KERNELS[params.kernel].gaussian)

    def fit_path(self, training: Training, params: KernelDensityParams, over: str, grid: Sequence[float]) -> Sweep:
        bandwidths.check_path_size(training, len(grid))
        return _Path(_unsmoothed(training, params), [bandwidths.by_column(training, value) for value in grid])

    def prepare(self, state: State) -> Mixture:
        return Mixture.of(state)

    def predict(self, model: Mixture, rows: Rows) -> Prediction:
        columns = model.predict(rows)
        if model.log_priors is None:
            return Prediction(columns)
        return Prediction(columns, [Flag("refused", EMPTY_WINDOW, np.isnan(columns["probability"][:, 0]))])


class _Path(Sweep):
    def __init__(self, state: State, grid: list[Vector]) -> None:
        self._state, self._grid, self.columns = state, grid, {}

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        models = (Mixture.of(self._state | {"bandwidth": bandwidth}) for bandwidth in self._grid)
        return {"probability": np.array([model.predict(rows)["probability"] for model in models])}


def _unsmoothed(training: Training, params: KernelDensityParams) -> State:
    """The state, less its bandwidth: the distinct points of one class after another."""
    require_columns(training)
    classes = training.classes
    if classes and KERNELS[params.kernel].order > 2:
        raise Refusal(
            "INVALID_PARAMETER",
            f"the `{params.kernel}` kernel goes negative, so it cannot give class probabilities; use another `kernel`",
        )
    if params.priors is not None and not classes:
        raise Refusal("INVALID_PARAMETER", "`priors` need a class response")
    codes = training.response if classes else np.zeros(len(training.weights), np.intp)
    totals = np.asarray(np.bincount(codes, training.weights, len(classes)), float)
    if not totals.all():
        absent = listed(name for name, total in zip(classes, totals, strict=True) if not total)
        raise Refusal("ONE_CLASS", f"no row is of the class {absent}, so it has no density")
    weights = training.weights / totals[codes]
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    parts = [Pooled.of(training.matrix[rows], np.zeros(len(rows)), weights[rows]) for rows in members]
    return {
        "columns": np.concatenate([part.points for part in parts]).T.copy(),
        "weights": np.concatenate([part.weights for part in parts]),
        "ends": np.cumsum([len(part.weights) for part in parts])[:-1].tolist(),
        "kernel": params.kernel,
        "log_priors": log_priors(priors_of(training, params, totals)) if classes else None,
    }


def _rule_of_thumb(x: Vector) -> float:
    """R's `bw.nrd0`, which takes no weights."""
    deviation = float(np.std(x - x[0], ddof=1)) if len(x) > 1 else 0.0
    low, high = np.quantile(x - x[0], [0.25, 0.75])
    return 0.9 * float(min(deviation, (high - low) / 1.34) or deviation or abs(x[0]) or 1) / math.pow(len(x), 0.2)
