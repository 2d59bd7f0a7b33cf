"""Puts the rows of a Gaussian model in the form in which they are quickest to pass over."""

from collections.abc import Callable, Sequence

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Matrix
from betahat_plugins.mixed import kernels
from betahat_plugins.mixed.effects import RandomTerm, in_turn

# For some rows: their places in Z, and the values of Z there beside the other columns.
Source = Callable[[slice | Indices], tuple[Indices, Matrix]]


def arranged(terms: Sequence[RandomTerm], source: Source, rows: int, others: int) -> tuple[Indices, Matrix, Matrix]:
    """The places, the values of Z and the other columns, for rows that have the source's cross-products."""
    cells, count = _cells(terms, rows)
    width = sum(term.width for term in terms)
    if terms and count * width + others <= rows / 2:
        return _condensed(source, cells, np.zeros((count, width, width + others)))
    # In the order of their effects, the rows reach the factor's entries in turn.
    order = np.argsort(cells)
    places, values, sides = np.empty((rows, width), np.intp), np.empty((rows, width)), np.empty((rows, others))

    def fill(block: slice) -> None:
        places[block], matrix = source(order[block])
        values[block], sides[block] = np.hsplit(matrix, [width])

    map_blocks(fill, rows, width + others)
    return places, values, sides


def _cells(terms: Sequence[RandomTerm], rows: int) -> tuple[Indices, int]:
    """Numbers the sets of rows that share all their groups, and counts them."""
    cells, count = np.zeros(rows, np.intp), 1
    for term in terms:
        cells *= term.groups
        cells += ((term.firsts - term.span.start) // term.width)[term.grouping.codes]
        if count == 1:
            count = term.groups
        else:
            distinct, cells = np.unique(cells, return_inverse=True)
            count = len(distinct)
    return cells, count


def _condensed(source: Source, cells: Indices, triangles: Matrix) -> tuple[Indices, Matrix, Matrix]:
    """A triangle for each cell, and one for what is left within them all."""
    count, width, size = triangles.shape
    places, within = np.empty((count, width), np.intp), np.zeros((size - width, size))
    for block in in_turn(len(cells), size):
        places[cells[block]], matrix = source(block)
        kernels.rotate_into_cells(cells[block], matrix, triangles)
        within[:, width:] = np.linalg.qr(np.vstack([within[:, width:], matrix[:, width:]]), mode="r")
    values, sides = np.hsplit(np.concatenate([triangles.reshape(-1, size), within]), [width])
    return places[np.append(np.arange(count).repeat(width), [0] * len(within))], values.copy(), sides.copy()
