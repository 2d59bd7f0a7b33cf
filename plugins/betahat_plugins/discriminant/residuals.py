"""The rows less their classes' means, which are never formed whole, and their sums."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from betahat.numerics.blocks import long_run, map_blocks, sum_blocks
from betahat.numerics.least_squares import DenseDesign
from betahat.plugin import Codes, Indices, Matrix, Vector

# Which cross-products to gather: only each class's squares, those of all classes together, or each class's.
Products = Literal["squares", "pooled", "each"]
_FEW_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class Residuals(DenseDesign):
    """Each row less its class's anchor, and then, once they are known, less the shift from there to its mean."""

    codes: Codes
    anchors: Matrix
    shifts: Matrix | None = None
    products: Matrix | None = None
    members: Indices | None = None  # the only rows that it has, if they are one class

    @property
    def rows(self) -> int:
        return len(self.matrix if self.members is None else self.members)

    def block(self, rows: slice | Indices, scale: Vector | None = None) -> Matrix:
        places = rows if self.members is None else self.members[rows]
        codes = self.codes[places] if self.members is None else self.codes[self.members[:1]]
        block: Matrix = np.subtract(_gathered(self.matrix, places), self.anchors.T.take(codes, axis=1)).T
        if self.shifts is not None:
            block -= self.shifts.T.take(codes, axis=1).T
        if scale is not None:
            block *= scale[rows, None]
        return block

    def gram(self, weights: Vector | None) -> Matrix:
        return super().gram(weights) if self.products is None else self.products

    def moments(self, weights: Vector, products: Products) -> tuple[Matrix, Matrix]:
        """Each class's mean residual, and the residuals' products, with a first axis for the class unless pooled."""
        classes, roots = len(self.anchors), None if weights.min() == 1 else np.sqrt(weights)
        heights = {"squares": classes, "pooled": self.size, "each": classes * self.size}

        def of_block(rows: slice, columns: slice) -> Matrix:
            order, sizes = sort_by_class(self.codes[rows], classes)
            block = self.matrix.T[columns, rows].take(order, axis=1)
            block -= self.anchors.T[columns].repeat(sizes, axis=1)
            weighted = block
            if roots is not None:
                scale = roots[rows][order]
                block *= scale
                weighted = block * scale
            sums = np.zeros((classes + heights[products], len(block)))
            _sum_runs(weighted, sizes, sums[:classes])
            if products == "squares":
                _sum_runs(np.square(block, out=block), sizes, sums[classes:])
            elif products == "pooled":
                sums[classes:] = block @ block.T
            else:
                for code, own in enumerate(np.split(block, sizes.cumsum()[:-1], axis=1)):
                    sums[classes + code * self.size :][: self.size] = own @ own.T
            return sums

        def of_columns(columns: slice) -> Matrix:
            width = self.anchors[:, columns].shape[1]
            run = max(long_run(self.rows, width), 4 * classes, heights[products] * (products == "each"))
            return sum_blocks(lambda rows: of_block(rows, columns), self.rows, width, run)

        if products != "squares" or self.rows > self.size:
            sums = of_columns(slice(None))
        else:
            sums = np.concatenate(map_blocks(of_columns, self.size, self.rows), axis=1)
        totals = np.bincount(self.codes, weights, classes)
        second = sums[classes:].reshape(classes, self.size, -1) if products == "each" else sums[classes:]
        return sums[:classes] / np.where(totals > 0, totals, 1)[:, None], second


def sort_by_class(codes: Codes, classes: int) -> tuple[Indices, Indices]:
    """The rows in the order of their classes, and each class's count. Short integers sort in linear time."""
    return codes.astype(np.min_scalar_type(classes)).argsort(kind="stable"), np.bincount(codes, minlength=classes)


def _sum_runs(block: Matrix, sizes: Indices, sums: Matrix) -> None:
    """Writes a row of `sums` for each run of the block's columns. `reduceat` is slow to start on each."""
    if max(block.shape[1], len(sizes)) <= _FEW_ROWS:
        np.matmul(np.eye(len(sizes)).repeat(sizes, axis=1), block.T, out=sums)
    else:
        sums[sizes > 0] = np.add.reduceat(block, (sizes.cumsum() - sizes)[sizes > 0], axis=1).T


def _gathered(matrix: Matrix, rows: slice | Indices) -> Matrix:
    """Those rows, by column. `take` is the quicker, but would first copy a matrix that is laid out otherwise."""
    if isinstance(rows, slice) or not matrix.flags.f_contiguous:
        return matrix[rows].T
    return matrix.T.take(rows, axis=1)
