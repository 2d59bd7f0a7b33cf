"""Bandwidths as users give them and read them."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from betahat.plugin import Matrix, Params, Refusal, Training, Vector, listed
from betahat_plugins.smoothers.shapes import KernelName

# Wide enough for any column that the host accepts.
Width = Annotated[float, Field(ge=1e-120, le=1e120)]
GRID_POINTS = 20
_PATH_PAIRS = 20_000_000_000


class WindowParams(Params):
    kernel: KernelName = Field(default="gaussian", description="How a row's weight falls with its distance.")
    bandwidth: Width | list[Width] | Literal["auto"] | None = Field(
        default=None,
        description="In the data's units: one number, or one for each term. "
        "By default a regression's is chosen by leave-one-out, and a density's by Silverman's rule.",
    )


def by_column(training: Training, bandwidth: float | list[float]) -> Vector:
    sizes = [len(term.columns) for term in training.terms]
    if not isinstance(bandwidth, list) or len(bandwidth) == sum(sizes):
        return np.full(sum(sizes), bandwidth, float)
    if len(bandwidth) != len(sizes):
        names = listed(term.name for term in training.terms)
        raise Refusal("INVALID_PARAMETER", f"`bandwidth` must be one number, or a list with one for each of {names}")
    return np.repeat(bandwidth, sizes)


def bandwidth_stats(training: Training, bandwidth: Vector) -> dict[str, float]:
    if len(bandwidth) == 1:
        return {"bandwidth": bandwidth[0]}
    return {f"bandwidth[{name}]": width for name, width in zip(training.column_names, bandwidth, strict=True)}


def spreads(matrix: Matrix) -> Vector:
    """Each column's standard deviation, or 1 if it is constant."""
    return np.where(np.ptp(matrix, axis=0) > 0, (matrix - matrix[0]).std(axis=0, ddof=min(len(matrix) - 1, 1)), 1.0)


def bandwidth_grid(training: Training, gaussian: bool) -> list[float]:
    """From the widest column's range down to about the distance between neighbours."""
    rows, columns = training.matrix.shape
    extents = np.ptp(training.matrix, axis=0)
    widest, narrowest = extents.max() or 1.0, spreads(training.matrix).min() / max(rows, 30) ** (1 / columns)
    return list(np.geomspace(widest, narrowest, GRID_POINTS) * (1 if gaussian else 3))


def check_path_size(training: Training, steps: int) -> None:
    """With several columns, each prediction visits every training row."""
    rows, columns = training.matrix.shape
    if columns > 1 and rows**2 * steps > _PATH_PAIRS:
        raise Refusal(
            "LIMIT_EXCEEDED",
            f"with several columns, the rows squared times the grid's values may be at most {_PATH_PAIRS:,}; "
            "use fewer rows or a shorter `grid`",
        )
