"""The model matrix of an additive model. It is never formed: a pass works with the few B-splines of each row."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from betahat.numerics.blocks import map_blocks, sum_blocks
from betahat.numerics.least_squares import penalized_factor
from betahat.plugin import Matrix, Refusal, Training, Vector
from betahat_plugins.additive.smooths import SmoothBasis, knots_of, level_names
from betahat_plugins.linear.inference import estimable_basis

MOST_COEFFICIENTS = 2_000
# B-splines take over four times the room of their data. Up to so many runs (36 MiB), they are kept between passes.
_KEPT_RUNS = 1 << 20
_COMPARED = 1 << 14

BSplines = tuple[NDArray[Any], Matrix]  # the starts and values of `kernels`


class Component(NamedTuple):
    """A smooth, or one level of it."""

    name: str
    basis: SmoothBasis
    straight: range  # among the free columns, counting the intercept and aliased ones
    curved: range  # among the design's coefficients
    penalties: range


class AdditiveDesign:
    """First the free columns, which are the plain terms and the smooths' straight parts, and then the curves.

    Only free columns can be aliased, or separate the rows, since a penalty holds the others.
    """

    def __init__(self, training: Training) -> None:
        self.smooths = _bases(training)
        self.free_training = _with_straight_columns(training, self.smooths)
        self.basis = estimable_basis(self.free_training)
        self._free, self.rows, self.free_size = self.basis.design, len(training.weights), len(self.basis.kept)
        self.components = list(self._components(len(training.column_names) + training.intercept))
        nothing = np.empty((0, 0))
        self._to_b_splines = linalg.block_diag(nothing, *(one.basis.curved_b_splines for one in self.components))
        # A row for each smoothing parameter, and a column for each coefficient.
        self.penalties: Matrix = linalg.block_diag(
            np.empty((0, self.free_size)), *(one.basis.penalties for one in self.components)
        )
        self.size = self.penalties.shape[1]
        self._runs = sum(smooth.runs for smooth in self.smooths)
        # Eight equal blocks share the cores evenly. A block must also repay the adding of its cross-products.
        width = 1 + self._runs + self.free_size // 8
        self._blocking = self.rows, 4 * width, max(min(-(-self.rows // 8), (1 << 17) // width), 4 * self.size)
        self._kept: dict[tuple[int, int], BSplines] = {}
        self._last_gram: tuple[Vector, Matrix] | None = None

    def _components(self, column: int) -> Iterator[Component]:
        coefficient, penalty = self.free_size, 0
        for smooth in self.smooths:
            count, curves = smooth.penalties.shape
            for name in smooth.names:
                straight = range(column, column := column + smooth.straight.shape[1])
                curved = range(coefficient, coefficient := coefficient + curves)
                yield Component(name, smooth, straight, curved, range(penalty, penalty := penalty + count))

    def _b_splines(self, rows: slice) -> BSplines:
        if kept := self._kept.get((rows.start, rows.stop)):
            return kept
        shape = (rows.stop - rows.start, self._runs)
        starts, values = np.empty(shape, np.uint32), np.empty((*shape, 4))
        column = first = 0
        for smooth in self.smooths:
            smooth.expand(rows, column, first, starts, values)
            column, first = column + smooth.b_splines * len(smooth.names), first + smooth.runs
        if self.rows * self._runs <= _KEPT_RUNS:
            self._kept[rows.start, rows.stop] = starts, values
        return starts, values

    def times(self, coefficients: Vector) -> Vector:
        from betahat_plugins.additive import kernels

        out, (free, curved) = np.empty(self.rows), np.split(coefficients, [self.free_size])
        local = self._to_b_splines @ curved

        def fill(rows: slice) -> None:
            out[rows] = self._free.part(rows).times(free)
            kernels.times(*self._b_splines(rows), local, out[rows])

        map_blocks(fill, *self._blocking)
        return out

    def project(self, values: Vector) -> Vector:
        return self._project(lambda rows, _: values[rows])

    def _project(self, values_of: Callable[[slice, BSplines], Vector]) -> Vector:
        from betahat_plugins.additive import kernels

        def product(rows: slice) -> Vector:
            out, b_splines = np.zeros((1, len(self._to_b_splines))), self._b_splines(rows)
            values = values_of(rows, b_splines)
            kernels.project(*b_splines, values[None], out)
            return np.append(self._free.part(rows).project(values), out)

        free, local = np.split(sum_blocks(product, *self._blocking), [self.free_size])
        return np.concatenate([free, local @ self._to_b_splines])

    def gram(self, weights: Vector) -> Matrix:
        """X'WX, for weights of either sign. The last is kept, since a Gaussian model asks for no other."""
        from betahat_plugins.additive import kernels

        if self._last_gram and _agree(weights, self._last_gram[0]):
            return self._last_gram[1]
        free, count = self.free_size, len(self._to_b_splines)

        def products(rows: slice) -> Vector:
            out = np.zeros(free * free + (free + count) * count)
            local = out[free * free :].reshape(free + count, count)
            block, b_splines = self._free.block(rows), self._b_splines(rows)
            weighted = np.multiply(block.T, weights[rows], order="C")
            out[: free * free] = np.ravel(weighted @ block)
            kernels.project(*b_splines, weighted, local[:free])
            kernels.half_gram(*b_splines, weights[rows].copy(), local[free:])
            return out

        sums = sum_blocks(products, *self._blocking)
        local = sums[free * free :].reshape(free + count, count) @ self._to_b_splines
        half = self._to_b_splines.T @ local[free:]
        gram = np.block([[sums[: free * free].reshape(free, free), local[:free]], [local[:free].T, half + half.T]])
        self._last_gram = weights, gram
        return gram

    def factor(self, weights: Vector) -> Matrix:
        return penalized_factor(self.gram(weights), np.zeros(self.size))

    def _norms(self, root: Matrix) -> Callable[[slice, BSplines], Vector]:
        from betahat_plugins.additive import kernels

        free, local = root[: self.free_size], self._to_b_splines @ root[self.free_size :]
        square, cross, narrow = local @ local.T, free @ local.T, np.linalg.qr(free.T, mode="r")

        def norms(rows: slice, b_splines: BSplines) -> Vector:
            block = self._free.block(rows).T
            turned = narrow @ block
            out: Vector = np.einsum("ij,ij->j", turned, turned)
            kernels.quadratic(*b_splines, square, block, cross, out)
            return out

        return norms

    def squared_norms(self, root: Matrix) -> Vector:
        """The diagonal of XTT'X'."""
        norms = self._norms(root)
        return np.concatenate(map_blocks(lambda rows: norms(rows, self._b_splines(rows)), *self._blocking))

    def project_norms(self, root: Matrix, factors: Callable[[slice], Vector]) -> Vector:
        """X' times the product of those and each block's factors."""
        norms = self._norms(root)
        return self._project(lambda rows, b_splines: factors(rows) * norms(rows, b_splines))


def _agree(weights: Vector, others: Vector) -> bool:
    """The last step of a fit moves the weights by too little to matter."""
    slack = min(1e-11 * len(weights), 1e-6)
    blocks = (slice(start, start + _COMPARED) for start in range(0, len(weights), _COMPARED))
    return weights is others or all(
        np.all(abs(weights[rows] - others[rows]) <= abs(slack * weights[rows])) for rows in blocks
    )


def _bases(training: Training) -> list[SmoothBasis]:
    smooths, (rows, plain) = training.smooths, training.matrix.shape
    # Sorting is most of it.
    knots = list(itertools.chain(*map_blocks(lambda some: list(map(knots_of, smooths[some])), len(smooths), rows)))
    coefficients = b_splines = straight = variables = 0
    for smooth, margins in zip(training.smooths, knots, strict=True):
        levels = len(level_names(smooth))
        coefficients += levels * math.prod(map(len, margins))
        b_splines += levels * math.prod(len(margin) + 2 for margin in margins)
        straight, variables = straight + levels * 2 ** len(margins), variables + len(margins)
    if coefficients > MOST_COEFFICIENTS:
        raise Refusal(
            "LIMIT_EXCEEDED",
            f"the smooths have {coefficients:,} basis functions, and the limit is {MOST_COEFFICIENTS:,}; "
            "use a smaller `k`, or a `by` with fewer levels",
        )
    training.reserve(8 * (rows * (2 * (plain + straight) + variables + 24) + 20 * (plain + b_splines) ** 2))
    return list(map(SmoothBasis, training.smooths, knots))


def _with_straight_columns(training: Training, smooths: list[SmoothBasis]) -> Training:
    names = [name for smooth in smooths for name in smooth.names for _ in smooth.straight.T]
    rows, plain = training.matrix.shape
    matrix = np.empty((rows, plain + len(names)), order="F")

    def fill(block: slice) -> None:
        parts = [training.matrix[block], *(smooth.straight_columns(block) for smooth in smooths)]
        np.concatenate(parts, axis=1, out=matrix[block])

    map_blocks(fill, rows, matrix.shape[1])
    return dataclasses.replace(training, matrix=matrix, column_names=[*training.column_names, *names])
