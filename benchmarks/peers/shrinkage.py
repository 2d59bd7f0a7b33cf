"""Runs in the peers' environment. It times scikit-learn on glmnet's grid, and prints as shrinkage.R does.

It gives two times: with standardising the columns, which ours and glmnet's include, and without.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import LassoCV, lasso_path
from sklearn.model_selection import PredefinedSplit


def main(folder, folds):
    x, y, grid = (np.fromfile(folder / name) for name in ("x", "y", "grid"))
    x = x.reshape(len(y), -1, order="F")
    times = []
    for _ in range(1 if folds or x.shape[1] > len(x) else 3):
        began = time.perf_counter()
        z, centred = (x - x.mean(axis=0)) / x.std(axis=0), y - y.mean()
        ready = time.perf_counter()
        if folds:
            LassoCV(alphas=grid, cv=PredefinedSplit(np.arange(len(y)) % folds)).fit(z, centred)
        else:
            slopes = lasso_path(z, centred, alphas=grid)[1]
        times.append(time.perf_counter() - np.array([began, ready]))
    if folds:
        slopes = lasso_path(z, centred, alphas=grid)[1]
    objective = np.mean((centred[:, None] - z @ slopes) ** 2, axis=0) / 2 + grid * np.abs(slopes).sum(axis=0)
    for line in (np.median(times, axis=0).tolist(), grid.tolist(), objective.tolist()):
        print(*line)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), int(sys.argv[2]))
