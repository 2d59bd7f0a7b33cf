"""The random effects' design Z, and the root Λ of their covariance: the effects are Λu, with u standard normal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from betahat.numerics.blocks import map_blocks, sum_blocks
from betahat.numerics.least_squares import Basis, DenseDesign, find_basis, invert
from betahat.plugin import Grouping, Indices, Matrix, Refusal, Training, Vector, listed, quoted
from betahat_plugins.mixed import kernels
from betahat_plugins.mixed.cholesky import Factor, Pattern

_RUN_CELLS = 1 << 16


@dataclass(frozen=True)
class RandomTerm:
    """One `(... | group)`. Its columns in Z are orthonormal within an average group, whatever their units."""

    position: int  # in the formula
    grouping: Grouping
    basis: Basis
    scaling: Matrix  # from the basis's design to Z
    groups: int  # those that these rows have
    firsts: Indices  # where each group's effects begin in u: -1 for one with no rows, and once more at the end
    columns: slice  # of Z's values, and of Λ
    span: slice  # of u

    @property
    def width(self) -> int:
        return len(self.scaling)

    def by_group(self, values: Matrix) -> Matrix:
        """Its part of something with a row for each entry of u, with axes for the group, the column and the rest."""
        return values[self.span].reshape(self.groups, self.width, -1)


def random_terms(training: Training, information: Vector) -> list[RandomTerm]:
    """In the order of elimination. With the finest grouping first, nested ones fill nothing in."""
    counts = [np.bincount(grouping.codes, minlength=grouping.groups) for grouping in training.groupings]
    terms, column, first = [], 0, 0
    for position in sorted(range(len(counts)), key=lambda position: -np.count_nonzero(counts[position])):
        grouping, groups = training.groupings[position], int(np.count_nonzero(counts[position]))
        if groups < 2:
            raise Refusal("ONE_LEVEL", f"{quoted(grouping.name)} has one group in the rows used; leave its term out")
        width = len(grouping.column_names)
        if width >= len(information):
            raise Refusal("TOO_FEW_ROWS", f"each {quoted(grouping.name)} has more effects than there are rows")
        intercept = bool(np.all(grouping.matrix[:, 0] == 1))
        basis = find_basis(grouping.matrix[:, intercept:], intercept, information)
        if len(basis.aliased):
            raise Refusal(
                "NOT_IDENTIFIABLE",
                f"{listed([grouping.column_names[one] for one in basis.aliased])} is constant or a combination of "
                f"earlier columns, so its effect cannot vary by {quoted(grouping.name)}; leave it out of that term",
            )
        # The rarest groups link to the fewest others, so they go first.
        firsts = np.full(grouping.groups + 1, -1)
        firsts[np.argsort(counts[position], kind="stable")[-groups:]] = first + width * np.arange(groups)
        columns, span = slice(column, column + width), slice(first, first + groups * width)
        scaling = invert(basis.triangle) * np.sqrt(groups)
        terms.append(RandomTerm(position, grouping, basis, scaling, groups, firsts, columns, span))
        column, first = columns.stop, span.stop
    return terms


def in_turn(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that stay in the cache, for work that threads cannot share."""
    step = max(_RUN_CELLS // max(width, 1), 16 * width)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def design_rows(terms: Sequence[RandomTerm], rows: slice | Indices, count: int) -> tuple[Indices, Matrix]:
    """The places and values of `count` rows of Z."""
    width = sum(term.width for term in terms)
    places, values = np.empty((count, width), np.intp), np.empty((count, width))
    for term in terms:
        places[:, term.columns] = term.firsts[term.grouping.codes[rows], None] + np.arange(term.width)
        values[:, term.columns] = term.basis.design.block(rows) @ term.scaling
    return places, values


class _Uncentred(DenseDesign):
    """A matrix that needs no centring, and so no copies."""

    def gram(self, weights: Vector | None) -> Matrix:
        assert weights is None
        return sum_blocks(lambda rows: self.matrix[rows].T @ self.matrix[rows], self.rows, self.size, self.run)


def triangle_of(matrix: Matrix) -> Matrix:
    return _Uncentred(matrix, np.zeros(matrix.shape[1]), intercept=False).factor(None)


class Effects:
    """Z. Λ is the same for every group, so it is held as one small block-diagonal matrix, `root`."""

    def __init__(self, training: Training, terms: Sequence[RandomTerm], places: Indices, values: Matrix) -> None:
        self.terms, self.places, self.values = terms, places, values
        self.size = terms[-1].span.stop if terms else 0
        rows, width = values.shape
        pointers = width * np.arange(rows + 1)
        self.design = sparse.csr_array((values.ravel(), places.ravel(), pointers), (rows, self.size))
        self.transposed = self.design.T
        self.pattern = Pattern(self.design, training.reserve)

    def unit_spreads(self, information: float) -> Vector:
        """For each column, the spread at which its effects move the linear predictor by about 1, or by sigma."""
        return np.sqrt([information / term.groups for term in self.terms for _ in range(term.width)])

    def factor(self, root: Matrix, weights: Vector | None = None) -> Factor:
        """Of I + Λ'Z'WZΛ."""
        return Factor(
            self.pattern,
            (
                (
                    self.places[rows],
                    self.values[rows] @ root,
                    np.ones(rows.stop - rows.start) if weights is None else weights[rows],
                )
                for rows in in_turn(*self.values.shape)
            ),
        )

    def leverages(self, root: Matrix, factor: Factor, weights: Vector | None = None) -> tuple[Vector, Matrix]:
        """Each row's, were the coefficients known; and the derivative in `root` of half the log determinant."""
        solver, leverages = factor.row_solver(), np.empty(len(self.values))

        def slope(rows: slice) -> Matrix:
            loaded = self.values[rows] @ root
            solved = solver(self.places[rows], loaded)
            if weights is not None:
                solved *= weights[rows, None]
            np.einsum("ij,ij->i", loaded, solved, out=leverages[rows])
            return self.values[rows].T @ solved

        return leverages, sum_blocks(slope, len(leverages), 4 * len(root))

    def stacked(self, root: Matrix, modes: Matrix, sides: Matrix) -> Matrix:
        """For each column, the residuals `sides` - ZΛu, and below them its `modes` u."""
        stacked, moves = np.empty((len(sides) + len(modes), sides.shape[1])), self.each_group(root, modes)
        stacked[len(sides) :] = modes

        def fill(rows: slice) -> None:
            kernels.subtract_rows(
                self.places[rows], self.values[rows], moves, np.ascontiguousarray(sides[rows]), stacked[rows]
            )

        map_blocks(fill, *sides.shape)
        return stacked

    def each_group(self, root: Matrix, values: Matrix) -> Matrix:
        """Λ times something with a row for each entry of u."""
        result = np.empty(values.shape)
        for term in self.terms:
            block, part = root[term.columns, term.columns], term.by_group(values)
            term.by_group(result)[:] = part * block if term.width == 1 else np.tensordot(part, block, (1, 1)).mT
        return result

    def slope(self, left: Matrix, right: Matrix) -> Matrix:
        """The derivative of tr(left' Λ right) in `root`."""
        slope = np.zeros((self.values.shape[1],) * 2)
        for term in self.terms:
            slope[term.columns, term.columns] = np.tensordot(term.by_group(left), term.by_group(right), ((0, 2),) * 2)
        return slope
