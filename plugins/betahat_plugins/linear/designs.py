"""Chooses how to hold a model matrix, and holds one that is mostly a factor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.numerics.blocks import map_blocks, sum_blocks
from betahat.numerics.least_squares import DenseDesign
from betahat.numerics.tall import TallDesign, is_tall
from betahat.plugin import Indices, Matrix, Term, Vector

_MANY_LEVELS = 32


def fastest(design: DenseDesign, terms: Sequence[Term]) -> DenseDesign:
    """The same matrix, held in the way that suits it."""
    widest = max((term.columns for term in terms), key=len, default=range(0))
    if len(widest) >= max(_MANY_LEVELS, design.size / 2) and (factored := FactorDesign.of(design, widest)):
        return factored
    return TallDesign.of(design) if is_tall(design.matrix) else design


@dataclass(frozen=True, kw_only=True)
class FactorDesign(DenseDesign):
    """Some columns are a factor's indicators, so a row costs no more for their number."""

    indicators: slice  # their positions, which count the intercept
    codes: Indices  # for each row, the indicator that is 1, counted from 1; or 0
    levels: Matrix  # by code, the centred indicators
    others: Indices  # the positions of the other columns
    rest: DenseDesign  # those columns

    @classmethod
    def of(cls, design: DenseDesign, columns: range) -> "FactorDesign | None":
        """None unless these columns of the matrix are indicators."""
        matrix, centre, intercept = design.matrix, design.centre, design.intercept
        if not np.isin(matrix[:8, columns], (0, 1)).all():  # spares a block of measurements the pass
            return None
        codes = np.zeros(design.rows, np.intp)

        def mark(run: slice) -> int:
            found = 0
            for code in range(run.start + 1, run.stop + 1):
                column = matrix[:, columns[code - 1]]
                rows = np.flatnonzero(column != 0)
                codes[rows[column[rows] == 1]] = code
                found += len(rows)
            return found

        # A value other than 1, or a second one in a row, is found but adds no code.
        if sum(map_blocks(mark, len(columns), design.rows)) != np.count_nonzero(codes):
            return None
        indicators = slice(columns.start + intercept, columns.stop + intercept)
        plain = np.delete(np.arange(len(centre)), columns)
        return cls(
            matrix,
            centre,
            intercept,
            design.far,
            indicators=indicators,
            codes=codes,
            levels=np.eye(len(columns) + 1, len(columns), -1) - centre[columns],
            others=np.delete(np.arange(design.size), indicators),
            rest=DenseDesign(matrix.T[plain].T, centre[plain], intercept, design.far),
        )

    def part(self, rows: slice) -> "FactorDesign":
        return replace(self, matrix=self.matrix[rows], codes=self.codes[rows], rest=self.rest.part(rows))

    def _by_level(self, values: Vector | None) -> Vector:
        return np.asarray(np.bincount(self.codes, values, len(self.levels)), float)

    def times(self, coefficients: Vector) -> Vector:
        effects: Vector = self.levels @ coefficients[self.indicators]
        return self.rest.times(coefficients[self.others]) + effects[self.codes]

    def project(self, values: Vector) -> Vector:
        products = np.empty(self.size)
        products[self.others] = self.rest.project(values)
        products[self.indicators] = self._by_level(values) @ self.levels
        return products

    def gram(self, weights: Vector | None) -> Matrix:
        def sums_by_level(rows: slice) -> Matrix:
            part = self.part(rows)
            sums = [part._by_level(column) for column in self.rest.block(rows, weights).T]
            return np.reshape(sums, (self.rest.size, len(self.levels)))

        across = sum_blocks(sums_by_level, self.rows, self.rest.size, self.rest.run) @ self.levels
        scaled = self.levels * np.sqrt(self._by_level(weights))[:, None]
        gram = np.empty((self.size, self.size))
        gram[np.ix_(self.others, self.others)] = self.rest.gram(weights)
        gram[self.others, self.indicators], gram[self.indicators, self.others] = across, across.T
        gram[self.indicators, self.indicators] = scaled.T @ scaled
        return gram

    def squared_norms(self, root: Matrix) -> Vector:
        # The other columns reach only a few directions. What lies outside them depends on the level alone.
        directions, triangle = np.linalg.qr(root[self.others].T)
        turned = self.levels @ root[self.indicators]
        inside = turned @ directions
        outside = np.sum((turned - inside @ directions.T) ** 2, axis=1)

        def norms(rows: slice) -> Vector:
            within = triangle @ self.rest.block(rows).T + inside.T.take(self.codes[rows], axis=1)
            return np.asarray(np.einsum("ij,ij->j", within, within) + outside[self.codes[rows]])

        return np.concatenate(map_blocks(norms, self.rows, self.rest.size, self.rest.run))
