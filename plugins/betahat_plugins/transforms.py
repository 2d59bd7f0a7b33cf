"""The everyday functions of formulas."""

from typing import Any

import numpy as np
from pydantic import Field, model_validator

from betahat.numerics.splines import evaluate_pieces, natural_spline_pieces
from betahat.plugin import Matrix, Params, Refusal, State, Transform, Vector, hookimpl


class Log(Transform[Params]):
    """The natural logarithm."""

    name = "log"
    Params = Params

    def apply(self, state: State, values: Matrix) -> Matrix:
        return np.log(values)


class Sqrt(Transform[Params]):
    """The square root."""

    name = "sqrt"
    Params = Params

    def apply(self, state: State, values: Matrix) -> Matrix:
        return np.sqrt(values)


class PolyParams(Params):
    degree: int = Field(ge=1, le=30, description="The highest power.")
    raw: bool = Field(default=False, description="Plain powers, in place of orthogonal polynomials.")


class Poly(Transform[PolyParams]):
    """Orthogonal polynomials, as R's poly."""

    name = "poly"
    Params = PolyParams

    def learn(self, values: Matrix, weights: Vector, params: PolyParams) -> State:
        x = _one_column(values, distinct=params.degree + 1)
        if params.raw:
            variation = np.ptp(x) / (abs(x.min()) + abs(x.max()))
            if params.degree > 1 and (variation ** (params.degree - 1) < 1e-8 or variation**params.degree < 1e-13):
                raise Refusal(
                    "FAR_FROM_ZERO", "this far from zero, rounding would lose the plain powers; leave out `raw`"
                )
            return {"powers": np.arange(1.0, params.degree + 1)}
        # Each polynomial is ((x - shift) × the last - length × the one before) / its own length.
        centre = x.mean()
        x = x - centre
        shifts, lengths = [], [np.sqrt(len(x))]
        before, last = np.zeros_like(x), np.full_like(x, 1 / lengths[0])
        for _ in range(params.degree):
            shifts.append(x @ last**2)
            following = (x - shifts[-1]) * last - lengths[-1] * before
            lengths.append(np.linalg.norm(following))
            before, last = last, following / lengths[-1]
        return {"centre": centre, "shifts": shifts, "lengths": lengths}

    def apply(self, state: State, values: Matrix) -> Matrix:
        if "powers" in state:
            return np.asarray(values ** state["powers"])
        x, lengths = values[:, 0] - state["centre"], state["lengths"]
        polynomials = [0.0, 1 / lengths[0]]
        for shift, length, next_length in zip(state["shifts"], lengths, lengths[1:], strict=False):
            polynomials.append(((x - shift) * polynomials[-1] - length * polynomials[-2]) / next_length)
        return np.array(polynomials[2:]).T


class NsParams(Params):
    df: int | None = Field(default=None, ge=1, le=200, description="The columns; knots go at even quantiles.")
    knots: list[float] | None = Field(default=None, max_length=200, description="The inner knots, in place of df.")

    @model_validator(mode="after")
    def _one_of_the_two(self) -> "NsParams":
        if (self.df is None) == (self.knots is None):
            raise ValueError("give either df or knots, as in ns(a, 4) or ns(a, knots=[10, 20])")
        return self


class NaturalSpline(Transform[NsParams]):
    """A natural cubic spline, straight beyond the data, as R's ns."""

    name = "ns"
    Params = NsParams

    def learn(self, values: Matrix, weights: Vector, params: NsParams) -> State:
        x = _one_column(values, distinct=2)
        low, high = x.min(), x.max()
        if params.df is None:
            knots = np.array(params.knots)
        else:
            knots = np.quantile(x, np.linspace(0, 1, params.df + 1)[1:-1])
            inside = knots[(knots > low) & (knots < high)]
            if len(inside):
                # Where ties put a knot on the boundary, R moves it an eighth of the way to the next.
                knots = np.clip(knots, low + (inside[0] - low) / 8, high - (high - inside[-1]) / 8)
        if np.any((knots <= low) | (knots >= high)) or np.any(np.unique(knots, return_counts=True)[1] > 3):
            raise Refusal(
                "INVALID_KNOTS",
                f"its knots must be distinct and strictly between {low:.6g} and {high:.6g}; "
                "with many tied values, lower df or give knots=[...]",
            )
        breaks, pieces = natural_spline_pieces(knots, low, high)
        return {"breaks": breaks, "pieces": pieces}

    def apply(self, state: State, values: Matrix) -> Matrix:
        return evaluate_pieces(state["breaks"], state["pieces"], values[:, 0])


def _one_column(values: Matrix, distinct: int) -> Vector:
    if values.shape[1] != 1:
        raise Refusal("WRONG_WIDTH", f"it takes one column, not {values.shape[1]}")
    if (found := len(np.unique(values))) < distinct:
        raise Refusal("TOO_FEW_VALUES", f"it needs {distinct} distinct values, and there are {found}")
    return values[:, 0]


@hookimpl
def betahat_transforms() -> list[Transform[Any]]:
    return [Log(), Sqrt(), Poly(), NaturalSpline()]
