"""Picks each row's least scores from a matrix that is too large to hold, and so comes a tile at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.plugin import Indices

Scores = NDArray[np.floating[Any]]

_STAGE_GROWTH = 4


def least(scores: Callable[[slice], Scores], rows: int, total: int, count: int, step: int) -> tuple[Indices, Scores]:
    """Each row's `count` points of least score, and a cutoff that no other point's score is below.

    The points are in random order, so the best of those seen so far turn away nearly all of the next stage's.
    """
    done = min(max(step, _STAGE_GROWTH * count), total)
    first = scores(slice(0, done))
    points = first.argpartition(count - 1, axis=1)[:, :count]
    each = np.arange(rows)[:, None]
    best = first[each, points]
    while done < total:
        end, cutoff = min(_STAGE_GROWTH * done, total), best[:, -1:].copy()
        found = []
        for start in range(done, end, step):
            tile = scores(slice(start, min(start + step, end)))
            places = (tile < cutoff).ravel().nonzero()[0]
            owners, within = np.divmod(places, tile.shape[1])
            found.append((owners, start + within, tile.take(places)))
        best, points = _merged(best, points, *map(np.concatenate, zip(*found, strict=True)))
        done = end
    return points, best[:, -1]


def _merged(
    best: Scores, points: Indices, owners: Indices, new_points: Indices, new_scores: Scores
) -> tuple[Scores, Indices]:
    """The best again, with the worst of them last, after each new point has joined the row of its owner."""
    rows, count = best.shape
    order, sizes = owners.astype(np.int16).argsort(kind="stable"), np.bincount(owners, minlength=rows)
    shape = rows, count + sizes.max()
    all_scores, all_points = np.full(shape, np.inf, best.dtype), np.empty(shape, np.intp)
    all_scores[:, :count], all_points[:, :count] = best, points
    filled = np.arange(sizes.max()) < sizes[:, None]
    all_scores[:, count:][filled], all_points[:, count:][filled] = new_scores[order], new_points[order]
    chosen = np.arange(rows)[:, None], all_scores.argpartition(count - 1, axis=1)[:, :count]
    return all_scores[chosen], all_points[chosen]
