"""The directions of greatest variance."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import sum_blocks
from betahat.plugin import Matrix, Refusal, Vector
from betahat_plugins.projection.cloud import Cloud, check_components, most_components
from betahat_plugins.projection.subsets import Components, Subsets

# Cross-products keep ten digits of a variance that is at least this share of the largest.
_SAFE_SHARE = 1e-6


class Axes(NamedTuple):
    """The cloud's factor × loadings = left × lengths, with a column for each component."""

    left: Matrix
    lengths: Vector
    loadings: Matrix


def principal_axes(cloud: Cloud, count: int) -> Axes:
    """The first `count`, less any that are only rounding."""
    left, lengths, loadings = _by_cross_products(cloud.factor, count) or _by_svd(cloud.factor, count)
    loadings[cloud.moments.spread == 0] = 0.0
    rounding = np.sqrt(np.einsum("j,jk,jk->k", cloud.rounding**2, loadings, loadings))
    real = lengths > rounding + 32 * EPSILON * lengths[0]
    if not real.all():
        left, lengths, loadings = left[:, real], lengths[real], loadings[:, real]
    flips = signs(loadings)
    loadings *= flips
    return Axes(left * flips, lengths, loadings)


def principal_components(cloud: Cloud, count: int) -> Components:
    left, lengths, loadings = principal_axes(cloud, count)
    return Components(np.divide(loadings, lengths, out=loadings).T, cloud.response @ left)


def principal_components_of(cloud: Cloud, subsets: Subsets, scale: bool, count: int) -> Iterator[Components]:
    """For each subset, from the products of the cloud's rows with one another."""
    factor = cloud.factor

    def row_products(multipliers: Vector) -> Matrix:
        def product(run: slice) -> Matrix:
            block = factor[:, run] * multipliers[run]
            return block @ block.T

        return sum_blocks(product, len(multipliers), len(factor), at_least=256)

    def components(subset: Subsets, shared: Matrix | None) -> Components:
        (multipliers,), response = subset.multipliers(scale), subset.centred(cloud, cloud.response[:, None])[:, 0]
        products, rounding = row_products(multipliers) if shared is None else shared, cloud.rounding * multipliers
        # Centring may cancel most of the products, so their digits are judged by their size before it.
        floor = max(_SAFE_SHARE * (subset.kept[0] * np.diag(products)).max(), rounding.max() ** 2)
        centred = subset.centred(cloud, subset.centred(cloud, products).T)
        if found := _leading(centred, count, floor):
            left, lengths = found
            directions, effects = subset.centred(cloud, left / lengths**2).T @ factor, response @ left
            directions *= multipliers
        else:
            own = replace(
                cloud,
                factor=subset.centred(cloud, factor) * multipliers,
                response=response,
                scale=cloud.scale / multipliers,
            )
            directions, effects = principal_components(own, count)
        return Components(np.multiply(directions, multipliers, out=directions), effects)

    shared = None if scale else factor @ factor.T
    return (components(subsets.some(slice(one, one + 1)), shared) for one in range(len(subsets.kept)))


def required_axes(cloud: Cloud, components: int | None) -> Axes:
    """Exactly that many, or with None all that there are."""
    columns = len(cloud.scale)
    check_components(components or 1, cloud.rows, columns)
    axes = principal_axes(cloud, components or most_components(cloud.rows, columns))
    if len(axes.lengths) < (components or 1):
        raise Refusal(
            "TOO_MANY_COMPONENTS",
            f"`components` is {components or 1}, but the columns vary in only {len(axes.lengths)} directions",
        )
    return axes


def signs(loadings: Matrix) -> Vector:
    """What makes each column's largest entry positive. Of entries that only rounding separates, the first counts."""
    largest = np.maximum(loadings.max(axis=0), -loadings.min(axis=0)) * (1 - 1e-9)
    first = ((loadings >= largest) | (loadings <= -largest)).argmax(axis=0)
    return np.asarray(np.sign(loadings[first, np.arange(len(first))]))


def _by_cross_products(factor: Matrix, count: int) -> Axes | None:
    """Several times faster than the SVD. None where that gains nothing, or would blur a small component."""
    rows = len(factor)
    if rows < 100 and factor.shape[1] <= rows:
        return None
    found = _leading(factor @ factor.T, count)
    return found and Axes(*found, factor.T @ (found[0] / found[1]))


def _leading(products: Matrix, count: int, floor: float = 0.0) -> tuple[Matrix, Vector] | None:
    """The eigenvectors and the roots of their values, unless the last value is blurred or not above the floor."""
    rows = len(products)
    wanted = (rows - count, rows - 1) if count < rows / 5 else None
    squares, left = linalg.eigh(products, subset_by_index=wanted, driver="evr" if wanted else "evd")
    squares, left = squares[::-1][:count], left[:, ::-1][:, :count]
    # Asked for a few from among equal eigenvalues, LAPACK may return fewer.
    if len(squares) < count or not squares[-1] > max(_SAFE_SHARE * squares[0], floor):
        return None
    return left, np.sqrt(squares)


def _by_svd(factor: Matrix, count: int) -> Axes:
    # LAPACK is faster on the tall side.
    right, lengths, left = linalg.svd(factor.T, full_matrices=False, check_finite=False)
    return Axes(left[:count].T, lengths[:count], right[:, :count])
