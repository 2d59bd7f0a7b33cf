"""Picks each row's least scores from a matrix that is too large to hold, and so comes a tile at a time."""

from collections.abc import Callable

import numpy as np

from betahat.plugin import Indices, Matrix, Vector

_FIRST_MULTIPLE = 4


def least(scores: Callable[[slice], Matrix], rows: int, total: int, count: int, step: int) -> tuple[Indices, Vector]:
    """Each row's `count` points of least score, and a cutoff that no other point's score is below.

    The best of those seen so far turn away nearly all of the next tile's.
    """
    done = min(max(step, _FIRST_MULTIPLE * count), total)
    first = scores(slice(0, done))
    points = first.argpartition(count - 1, axis=1)[:, :count]
    best, found, waiting = first[np.arange(rows)[:, None], points], [], 0
    for start in range(done, total, step):
        tile = scores(slice(start, min(start + step, total)))
        places = (tile < best[:, -1:]).ravel().nonzero()[0]
        owners, within = np.divmod(places, tile.shape[1])
        found.append((owners, start + within, tile.take(places)))
        waiting += len(places)
        if waiting > best.size or start + step >= total:
            best, points = _merged(best, points, *map(np.concatenate, zip(*found, strict=True)))
            found, waiting = [], 0
    return points, best[:, -1]


def _merged(
    best: Matrix, points: Indices, owners: Indices, new_points: Indices, new_scores: Vector
) -> tuple[Matrix, Indices]:
    """The best again, with the worst of them last, after each new point has joined the row of its owner."""
    rows, count = best.shape
    order, sizes = owners.astype(np.int16).argsort(kind="stable"), np.bincount(owners, minlength=rows)
    shape = rows, count + sizes.max()
    all_scores, all_points = np.full(shape, np.inf), np.empty(shape, np.intp)
    all_scores[:, :count], all_points[:, :count] = best, points
    filled = np.arange(sizes.max()) < sizes[:, None]
    all_scores[:, count:][filled], all_points[:, count:][filled] = new_scores[order], new_points[order]
    chosen = np.arange(rows)[:, None], all_scores.argpartition(count - 1, axis=1)[:, :count]
    return all_scores[chosen], all_points[chosen]
