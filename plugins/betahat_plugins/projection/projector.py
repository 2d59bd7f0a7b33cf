"""A new row's scores, and its distances within the components (T²) and from them (Q)."""

import numpy as np

from betahat.numerics.blocks import row_products
from betahat.plugin import Matrix, State, Vector
from betahat_plugins.projection.cloud import Cloud

# Of a row's squared length. A smaller Q is rounding, which would differ from one machine to the next.
_NEGLIGIBLE = 1e-24


def projector_state(cloud: Cloud, rotation: Matrix, whitening: Matrix, rebuild: Matrix | None = None) -> State:
    """Scores are the prepared row × rotation.

    Scores × whitening are uncorrelated, of variance 1; a vector stands for a diagonal.
    Scores × rebuild is their part of the row; None stands for the rotation's transpose.
    """
    return {
        "centre": cloud.moments.centre,
        "scale": None if np.all(cloud.scale == 1) else cloud.scale,
        "rotation": np.ascontiguousarray(rotation),
        "whitening": np.ascontiguousarray(whitening),
        "rebuild": None if rebuild is None else np.ascontiguousarray(rebuild),
    }


def prepared(state: State, matrix: Matrix) -> Matrix:
    centred: Matrix = np.subtract(matrix, state["centre"], order="C")
    if state["scale"] is not None:
        centred /= state["scale"]
    return centred


def project(state: State, matrix: Matrix) -> tuple[Matrix, dict[str, Vector]]:
    """The scores, and the columns `t_squared` and `q_residual`."""
    rows, rotation, whitening = prepared(state, matrix), state["rotation"], state["whitening"]
    scores = row_products(rows, rotation)
    if scores.shape == rows.shape:
        residual = np.zeros(len(rows))
    else:
        negligible = _NEGLIGIBLE * np.vecdot(rows, rows)
        rows -= row_products(scores, rotation.T if state["rebuild"] is None else state["rebuild"])
        residual = np.vecdot(rows, rows)
        residual[residual < negligible] = 0.0
    white = scores * whitening if whitening.ndim == 1 else row_products(scores, whitening)
    return scores, {"t_squared": np.vecdot(white, white), "q_residual": residual}
