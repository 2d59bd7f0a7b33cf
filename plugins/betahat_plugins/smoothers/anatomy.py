"""The tables that open a smoother up: rows of S, and its leading eigenvalues and vectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from betahat.plugin import Matrix, Refusal, Table, Training, Vector, listed
from betahat_plugins.smoothers.polynomials import monomials
from betahat_plugins.smoothers.pooling import Pooled
from betahat_plugins.smoothers.smoother import OverBudget, Smoother
from betahat_plugins.smoothers.summary import pair_budget

# With so few points, S is smaller than the basis that an iteration would build.
_FEW_POINTS = 120
_MOST_PRODUCTS = 2000


def equivalent_kernel(
    smoother: Smoother, pooled: Pooled, training: Training, targets: Sequence[float | Sequence[float]]
) -> Table:
    training.reserve(32 * pooled.n * len(targets))
    rows = []
    for number, target in enumerate(map(np.atleast_1d, targets), 1):
        problem = f"point {number} of `equivalent_kernel`"
        if len(target) != len(training.column_names):
            raise Refusal("INVALID_PARAMETER", f"{problem} needs a value for each of {listed(training.column_names)}")
        rows.append(smoother.row(target))
        if not np.isfinite(rows[-1]).all():
            raise Refusal("INVALID_PARAMETER", f"{problem} has too few rows in its window; move it, or smooth more")
    shares = pooled.row_weights / pooled.weights[pooled.place]
    return _by_row(pooled, training, "weight", np.transpose(rows)[pooled.place] * shares[:, None])


def eigen_tables(smoother: Smoother, pooled: Pooled, training: Training, count: int, df: float) -> dict[str, Table]:
    """Tied rows share their fitted value, so S has the eigenvalues of the pooled smoother, and otherwise 0."""
    size, root, products = len(pooled.points), np.sqrt(pooled.weights), 0
    if count > size:
        raise Refusal("INVALID_PARAMETER", f"`eigenvalues` is {count}, but there are only {size} distinct points")

    def times(matrix: Smoother, vector: Vector) -> Vector:
        """In these coordinates, a spline's S is symmetric."""
        nonlocal products
        products += 1
        training.progress("eigenvalues", None)
        if products > _MOST_PRODUCTS:
            raise Refusal("NOT_CONVERGED", "the leading `eigenvalues` lie too close together to find; smooth more")
        product = root * matrix.times(vector / root, pair_budget(pooled) / 4)
        if not np.isfinite(product).all():
            raise Refusal("INVALID_PARAMETER", "some rows have no fit, so S has no `eigenvalues`; smooth more")
        return product

    # The polynomials that S keeps share the eigenvalue 1, and an iteration could miss a repeat. They are set apart.
    kept = _polynomials(pooled, smoother.degree, root)
    easier = smoother.with_same_eigenvectors(count)
    basis_size = int(max(2 * count + 20, min(2 * df, 200) if easier is smoother else 0))
    training.reserve(8 * size * (2 * basis_size + 8 * count))
    try:
        values, vectors = _leading(functools.partial(times, easier), kept, count, basis_size)
    except OverBudget:
        raise Refusal("LIMIT_EXCEEDED", "`eigenvalues` would take too long with so many rows; use fewer") from None
    if easier is not smoother:
        values = np.array([one @ times(smoother, one) / (one @ one) for one in vectors.real.T], complex)
    order = np.argsort(-np.abs(values).round(12), kind="stable")[:count]
    values, vectors = values[order], (vectors[:, order] / root[:, None])[pooled.place]
    largest = vectors[np.abs(vectors).argmax(axis=0), range(count)]
    vectors *= np.abs(largest) / largest / np.linalg.norm(vectors, axis=0)
    parts = np.where(values.imag < 0, vectors.imag, vectors.real)
    return {
        "eigenvalues": {"value": values.real.copy(), "imaginary": values.imag.copy()},
        "eigenvectors": _by_row(pooled, training, "vector", parts),
    }


def _polynomials(pooled: Pooled, degree: int, root: Vector) -> Matrix:
    """An orthonormal basis, in rising degree."""
    centred = pooled.points - pooled.points.mean(axis=0)
    columns = [column / (np.abs(column).max() or 1) for column in centred.T]
    basis = (root / np.linalg.norm(root))[:, None]
    for term in monomials(columns, degree):
        left = _outside(basis, _outside(basis, term * root))
        if np.linalg.norm(left) > 1e-9 * np.linalg.norm(term * root):
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
    return basis


def _outside(basis: Matrix, vector: Vector) -> Vector:
    return vector - basis @ (vector @ basis)


def _leading(
    times: Callable[[Vector], Vector], kept: Matrix, count: int, basis_size: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The eigenvectors `kept`, and at least `count` others if there are so many."""
    from scipy.sparse.linalg import LinearOperator, eigs  # slow to import, and only these fits need it

    size = len(kept)
    if size <= max(_FEW_POINTS, basis_size + kept.shape[1]):
        others = linalg.null_space(kept.T)
        values, turns = np.linalg.eig(np.reshape([times(one) for one in others.T], (-1, size)).dot(others).T)
        vectors = others @ turns
    else:
        operator = LinearOperator((size, size), lambda vector: _outside(kept, times(vector)), dtype=float)
        start = _outside(kept, np.random.default_rng(0).normal(size=size))
        values, vectors = eigs(operator, count + 1, v0=start, ncv=basis_size, tol=1e-10, rng=0)
    best = np.lexsort([-values.imag, -np.abs(values)])[:count]
    values, vectors = values[best].astype(complex), vectors[:, best].astype(complex)
    for value, vector in zip(values, vectors.T, strict=True):
        # Unless S is symmetric, an eigenvector has a part among the polynomials too.
        if abs(value - 1) > 1e-9:
            image = times(vector.real) + (1j * times(vector.imag) if vector.imag.any() else 0)
            vector += kept @ (image @ kept) / (value - 1)
    return np.append(np.ones(kept.shape[1]), values), np.hstack([kept, vectors])


def _by_row(pooled: Pooled, training: Training, name: str, block: Matrix) -> Table:
    columns = pooled.in_training_order(block).T
    return {"row": training.row_numbers * 1.0} | {f"{name}[{k}]": one.copy() for k, one in enumerate(columns, 1)}
