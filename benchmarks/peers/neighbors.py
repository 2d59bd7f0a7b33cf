"""Runs in the peers' environment. It times one in-memory job, prints the seconds, and saves the answers.

The columns come standardised and the index is built beforehand, so only the search and the vote are timed.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

K = 15


def regressor(peer, **options):
    if peer == "oneDAL":
        from sklearnex.neighbors import KNeighborsRegressor
    else:
        from sklearn.neighbors import KNeighborsRegressor
    return KNeighborsRegressor(n_jobs=-1, **options)


def searcher(peer, x, metric):
    """A function from queries and k to the neighbours' rows, nearest first."""
    if peer != "faiss":
        model = regressor(peer, metric=metric).fit(x, x[:, 0])
        return lambda queries, k: model.kneighbors(queries, k, return_distance=False)
    import faiss

    index = faiss.IndexFlat(x.shape[1], faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_L1)
    index.add(x.astype(np.float32))
    return lambda queries, k: index.search(queries.astype(np.float32), k)[1]


def cross_validate(peer, x, y, grid, metric):
    """With one search a fold for every k, which is far quicker than GridSearchCV. It leaves out the training loss."""
    squares = np.zeros(len(grid))
    for out in np.arange(len(y)) % 10 == np.arange(10)[:, None]:
        z = x / x[~out].std(axis=0, ddof=1)
        near = y[~out][searcher(peer, z[~out], metric)(z[out], int(grid.max()))]
        squares += np.square(near.cumsum(axis=1)[:, grid - 1] / grid - y[out, None]).sum(axis=0)
    return squares / len(y)


def main(peer, metric, folder):
    data, times = dict(np.load(folder / "data.npz")), []
    search = None if "grid" in data else searcher(peer, data["x"], metric)
    while len(times) < 5 and sum(times) < 2:
        began = time.perf_counter()
        if search:
            answers = data["y"][search(data["new"], K)].mean(axis=1)
        else:
            answers = cross_validate(peer, data["x"], data["y"], data["grid"], metric)
        times.append(time.perf_counter() - began)
    np.save(folder / "answers.npy", answers)
    print(statistics.median(times[1:] or times))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
