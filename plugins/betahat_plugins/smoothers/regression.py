"""The estimators `kernel_smoother` and `local_polynomial`."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from betahat.plugin import Mask, Refusal, Report, State, Sweep, Training, Vector, listed
from betahat_plugins.smoothers import bandwidths
from betahat_plugins.smoothers.bandwidths import WindowParams
from betahat_plugins.smoothers.choice import Choice
from betahat_plugins.smoothers.gasser_mueller import GasserMueller
from betahat_plugins.smoothers.linear import Auto, LinearSmoother, SmootherParams
from betahat_plugins.smoothers.local import LocalFit
from betahat_plugins.smoothers.pooling import Pooled, pooled_rows, require_columns
from betahat_plugins.smoothers.shapes import KERNELS
from betahat_plugins.smoothers.windowed import Windowed

MOST_TERMS = 100


class KernelParams(SmootherParams, WindowParams):
    pass


class KernelSmootherParams(KernelParams):
    method: Literal["nadaraya_watson", "gasser_mueller"] = Field(
        default="nadaraya_watson", description="Weigh each row by the kernel, or by its integral around the row."
    )


class LocalPolynomialParams(KernelParams):
    degree: int = Field(default=1, ge=0, le=3, description="The degree of the polynomial fitted in each window.")
    span: PositiveFloat | Auto | None = Field(
        default=None, description="In place of `kernel` and `bandwidth`, the share of the rows in each loess window."
    )

    @model_validator(mode="before")
    @classmethod
    def _kernel_of_a_span(cls, given: dict[str, object]) -> dict[str, object]:
        return given if given.get("span") is None else {"kernel": "tricube"} | given

    @model_validator(mode="after")
    def _one_window(self) -> Self:
        if self.span is not None and self.bandwidth is not None:
            raise ValueError("give `bandwidth` or `span`, not both")
        if self.span is not None and self.kernel != "tricube":
            raise ValueError("with a `span` the `kernel` is tricube; leave it out, or give a `bandwidth`")
        return self


P = TypeVar("P", bound=KernelParams)


class KernelRegression(LinearSmoother[P]):
    def grid(self, training: Training, params: P, over: str) -> Sequence[float]:
        require_columns(training)
        if over == "span":
            return list(np.geomspace(1, np.clip(10 / len(training.matrix), 1e-3, 0.5), bandwidths.GRID_POINTS))
        return bandwidths.bandwidth_grid(training, KERNELS[params.kernel].gaussian)

    def fit_path(self, training: Training, params: P, over: str, grid: Sequence[float]) -> Sweep:
        bandwidths.check_path_size(training, len(grid))
        return super().fit_path(training, params, over, grid)

    def _with_bandwidth(
        self, training: Training, params: P, kind: type[LocalFit | GasserMueller], degree: int
    ) -> tuple[Windowed, Report]:
        def make(pooled: Pooled, bandwidth: Vector) -> Windowed:
            return kind(pooled.columns, pooled.weights, pooled.means, params.kernel, bandwidth, degree)

        pooled, notes = pooled_rows(training), list[str]()
        if params.bandwidth is None or params.bandwidth == "auto":
            spreads = bandwidths.spreads(pooled.points[pooled.place])
            widest = 8 * max(np.max(np.ptp(pooled.points, axis=0) / spreads), 1.0)
            # The longest side of a box, in bandwidths: about 2.5 of the kernel's standard deviations.
            side = 2.5 if KERNELS[params.kernel].gaussian else 0.6 * KERNELS[params.kernel].reach
            multiple, notes = Choice(
                "bandwidth",
                lambda rows, k: make(rows, k * spreads),
                widest,
                2.0,
                spreads,
                lambda k, sides, _: sides > side * k,
            ).best(training)
            bandwidth = multiple * spreads
        else:
            bandwidth = bandwidths.by_column(training, params.bandwidth)
        return make(pooled, bandwidth), Report(bandwidths.bandwidth_stats(training, bandwidth), notes=notes)


class KernelSmoother(KernelRegression[KernelSmootherParams]):
    """A kernel-weighted mean of the nearby rows: Nadaraya-Watson or Gasser-Müller."""

    name = "kernel_smoother"
    Params = KernelSmootherParams
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"bandwidth": "largest"}

    def smoother(self, training: Training, params: KernelSmootherParams) -> tuple[Windowed, Report]:
        if params.method == "nadaraya_watson":
            return self._with_bandwidth(training, params, LocalFit, 0)
        if len(training.column_names) > 1:
            raise Refusal(
                "TOO_MANY_COLUMNS",
                f"`gasser_mueller` takes one numeric column, not {listed(training.column_names)}; "
                "use `nadaraya_watson`",
            )
        return self._with_bandwidth(training, params, GasserMueller, 0)

    def restore(self, state: State) -> Windowed:
        return LocalFit(**state) if "span" in state else GasserMueller(**state)


class LocalPolynomial(KernelRegression[LocalPolynomialParams]):
    """A polynomial fitted to the nearby rows, within a bandwidth or, as in loess, a span."""

    name = "local_polynomial"
    Params = LocalPolynomialParams
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"bandwidth": "largest", "span": "largest"}

    def smoother(self, training: Training, params: LocalPolynomialParams) -> tuple[Windowed, Report]:
        rows, columns = training.matrix.shape
        terms = math.comb(columns + params.degree, columns)
        if terms > MOST_TERMS:
            raise Refusal(
                "TOO_MANY_COLUMNS",
                f"a polynomial of `degree` {params.degree} in {columns:,} columns has {terms:,} terms, and the limit "
                f"is {MOST_TERMS}; use fewer columns or a lower degree",
            )
        training.reserve(8 * rows * (80 + 8 * terms))
        if params.span is None:
            return self._with_bandwidth(training, params, LocalFit, params.degree)
        pooled, notes = pooled_rows(training), list[str]()
        scales = _loess_scales(pooled)

        def make(rows: Pooled, span: float) -> LocalFit:
            return LocalFit(rows.columns, rows.weights, rows.means, "tricube", scales, params.degree, span, rows.counts)

        def too_large(span: float, sides: Vector, shares: Vector) -> Mask:
            return shares > math.ldexp(min(span, 1), -columns - 2)

        if params.span == "auto":
            span, notes = Choice("span", make, 4.0, 2.0 ** min(columns, 2), scales, too_large).best(training)
        else:
            span = params.span
        return make(pooled, span), Report({"span": span}, notes=notes)

    def restore(self, state: State) -> Windowed:
        return LocalFit(**state)


def _loess_scales(pooled: Pooled) -> Vector:
    """Like `loess`, it scales each column by the standard deviation of its middle 80%, where that is not 0."""
    if pooled.points.shape[1] == 1:
        return np.ones(1)
    ordered, trim = np.sort(pooled.points[pooled.place], axis=0), math.ceil(pooled.n / 10)
    middle = ordered[trim:-trim] if pooled.n > 3 else ordered
    return np.where(middle[0] < middle[-1], bandwidths.spreads(middle), bandwidths.spreads(ordered))
