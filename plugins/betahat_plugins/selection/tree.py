"""Compiled branch and bound over subsets, after Hofmann, Gatu and Kontoghiorghes (2007).

A node has some fixed columns, and an ordered list of free ones. It holds the triangular factor of the free columns and
the target, with the fixed ones projected out, and so knows the RSS of each leading run. Its child j fixes the first j
free columns and drops the next. No subset below a node fits better than all of that node's columns together.

A second bound helps where many columns matter alike. With H = (X'X)⁻¹, dropping a set D adds b_D'(H_DD)⁻¹b_D to the
RSS. Every node's H lies below the root's, and that below a diagonal of `ceilings`, so it adds at least Σ b²/ceiling.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.selection.kernels import givens, rotate
from betahat_plugins.selection.problem import TIE

# Beyond this variance inflation, a column's loss is too inexact to prune by.
TRUSTED_INFLATION = 1e10
# What a row of a loop costs besides its cells, in the units of work.
_ROW_WORK = 24


class Stack(NamedTuple):
    """The open nodes, by depth."""

    factors: NDArray[np.float64]  # only the upper triangles mean anything
    columns: Indices  # the fixed ones, then the free
    losses: Matrix  # what dropping each free column surely adds to the RSS
    bounds: Matrix  # the RSS with every column, and the share of their losses that dropping several surely adds
    shapes: Indices  # fixed columns, free columns, rows, room for more columns, and children not yet visited


class Records(NamedTuple):
    """The best subsets so far, by size."""

    subsets: Indices
    rss: Vector
    bars: Vector  # the RSS that a subset must beat to matter; negative for a size that is not wanted
    floors: Vector
    ceilings: Vector
    least_rss: float
    # As in `Criterion`. With a factor of 0, each size stands alone.
    factor: float
    charge: float


@njit(cache=True, nogil=True)
def _record(records: Records, columns: Indices, size: int, last: int, rss: float) -> None:
    for position in range(size - 1):
        records.subsets[size, position] = columns[position]
    records.subsets[size, size - 1] = last
    records.rss[size] = rss
    bar = records.bars[size] = rss * (1 - TIE)
    if records.factor:
        for _ in range(size):
            bar = bar * records.factor + records.charge
        for other in range(len(records.bars)):
            records.bars[other] = min(records.bars[other], bar)
            bar = (bar - records.charge) / records.factor


@njit(cache=True, nogil=True)
def _drop(parent: Matrix, child: Matrix, dropped: int, free: int, rows: int) -> None:
    """Makes the factor of a child with `free` columns from `rows` of its parent's. The two may be one array."""
    for i in range(free + 1):
        child[0, i] = parent[dropped, dropped + 1 + i]
    for row in range(rows - 1):
        source, lower = parent[dropped + row + 1, dropped + row + 1 :], child[row + 1, row : free + 1]
        for i in range(len(lower)):
            lower[i] = source[i]
        cosine, sine = givens(child[row, row], lower[0])
        rotate(child[row, row : free + 1], lower, cosine, sine)


@njit(cache=True, nogil=True, error_model="numpy")
def _order(factor: Matrix, columns: Indices, records: Records, losses: Vector, work: Vector) -> tuple[float, int]:
    """Puts first the columns whose loss would hurt most, so that the largest subtrees have the worst bounds.

    Fills `losses`, and returns the share for `Stack.bounds` and the work done.
    """
    free, trusted, swaps, sure_share = len(columns), True, 0, 1.0
    for column in range(free):
        for i in range(column, free + 1):
            work[i] = 0.0
        work[column], inflation = 1.0, 0.0
        for row in range(column, free):
            if abs(factor[row, row]) <= records.floors[columns[row]]:
                trusted = False
                continue
            share = work[row] / factor[row, row]
            inflation += share * share
            rest, entries = work[row + 1 : free + 1], factor[row, row + 1 :]
            for i in range(len(rest)):
                rest[i] -= share * entries[i]
        losses[column] = work[free] ** 2 / inflation if inflation else 0.0
        trusted = trusted and inflation < TRUSTED_INFLATION
        sure_share = min(sure_share, inflation / records.ceilings[columns[column]])
    for column in range(1, free):
        for right in range(column, 0, -1):
            left = right - 1
            if losses[left] >= losses[right]:
                break
            swaps += 1
            losses[left], losses[right] = losses[right], losses[left]
            columns[left], columns[right] = columns[right], columns[left]
            factor[right, left] = 0.0
            for row in range(right + 1):
                factor[row, left], factor[row, right] = factor[row, right], factor[row, left]
            cosine, sine = givens(factor[left, left], factor[right, left])
            rotate(factor[left, left : free + 1], factor[right, left : free + 1], cosine, sine)
    if not trusted:
        for column in range(free):
            losses[column] = 0.0
    return sure_share, free * free * (free // 6 + _ROW_WORK // 2) + swaps * (3 * free + _ROW_WORK)


@njit(cache=True, nogil=True)
def _try_each(records: Records, factor: Matrix, columns: Indices, fixed: int, free: int, rows: int) -> None:
    """Settles a node that has room for only one more column."""
    total = 0.0
    for row in range(rows):
        total += factor[row, free] ** 2
    for column in range(free):
        height, square, product = min(column + 1, rows), 0.0, 0.0
        for row in range(height):
            square += factor[row, column] ** 2
            product += factor[row, column] * factor[row, free]
        last = columns[fixed + column]
        if square > records.floors[last] ** 2 and total * (1 - TIE) - product**2 / square < records.bars[fixed + 1]:
            rss = 0.0  # again, without the cancellation
            for row in range(rows):
                rss += (factor[row, free] - (factor[row, column] * product / square if row < height else 0.0)) ** 2
            if max(rss, records.least_rss) < records.bars[fixed + 1]:
                _record(records, columns, fixed + 1, last, max(rss, records.least_rss))


@njit(cache=True, nogil=True)
def _open(stack: Stack, records: Records, depth: int, work: Vector) -> int:
    """Records a new node's leading runs and bounds its children. Returns the work done."""
    factor, columns, losses = stack.factors[depth], stack.columns[depth], stack.losses[depth]
    shape = stack.shapes[depth]
    fixed, free, rows, room = shape[0], shape[1], shape[2], shape[3]
    done: int = (rows + 4) * (free + _ROW_WORK)
    if room == 1:
        _try_each(records, factor, columns, fixed, free, rows)
        shape[4] = 0
        return 3 * done
    if rows > free:
        stack.bounds[depth, 1], ordering = _order(factor, columns[fixed : fixed + free], records, losses, work)
        stack.bounds[depth, 0] = factor[free, free] ** 2
        done += ordering
    else:
        stack.bounds[depth, 0] = 0.0
        for column in range(free):
            losses[column] = 0.0
    independent = 0
    while independent < min(free, rows, room):
        if abs(factor[independent, independent]) <= records.floors[columns[fixed + independent]]:
            break
        independent += 1
    rss = 0.0
    for taken in range(rows, 0, -1):
        if taken <= independent and max(rss, records.least_rss) < records.bars[fixed + taken]:
            _record(records, columns, fixed + taken, columns[fixed + taken - 1], max(rss, records.least_rss))
        rss += factor[taken - 1, free] ** 2
    shape[4] = min(independent + 1, free - 1, rows, room)
    return done


@njit(cache=True, nogil=True)
def _next_child(stack: Stack, records: Records, depth: int) -> tuple[int, int]:
    """The next that may hold a record, and the most columns that it would add. That is 0 if none is left."""
    shape, losses = stack.shapes[depth], stack.losses[depth]
    fixed, free, rss, sure_share = shape[0], shape[1], stack.bounds[depth, 0], stack.bounds[depth, 1]
    while shape[4]:
        shape[4] -= 1
        child = int(shape[4])
        total = losses[child]
        for kept in range(free - 1, child, -1):
            bound = max(rss + max(losses[child], sure_share * total), records.least_rss)
            if kept <= shape[3] and bound < records.bars[fixed + kept]:
                return child, kept - child
            total += losses[kept]
    return 0, 0


@njit(cache=True, nogil=True)
def explore(stack: Stack, records: Records, depth: int, allowance: int) -> tuple[int, int]:
    """Goes on from the new node at `depth`. Returns the depth to resume from, or -1 at the end, and the work done."""
    work, done = np.empty(stack.factors.shape[2]), 0
    while done < allowance:
        done += _open(stack, records, depth, work)
        child, room = _next_child(stack, records, depth)
        while not room:
            depth -= 1
            if depth < 0:
                return depth, done
            child, room = _next_child(stack, records, depth)
        parent, shape = depth, stack.shapes[depth]
        fixed, free, rows = shape[0] + child, shape[1] - child - 1, shape[2] - child
        if child:  # child 0 comes last, so it can take its parent's place
            depth += 1
        _drop(stack.factors[parent], stack.factors[depth], child, free, rows)
        for position in range(fixed + free):
            stack.columns[depth, position] = stack.columns[parent, position + (position >= fixed)]
        shape = stack.shapes[depth]
        shape[0], shape[1], shape[2], shape[3] = fixed, free, min(rows, free + 1), room
    return depth, done
