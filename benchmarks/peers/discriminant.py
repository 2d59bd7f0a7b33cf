"""Runs in the peers' environment. It times a fit in memory, and prints the seconds, then some rows' probabilities."""

import statistics
import sys
import time

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

MODELS = {
    "lda": LinearDiscriminantAnalysis(solver="lsqr"),
    "qda": QuadraticDiscriminantAnalysis(solver="eigen"),
    # Its solvers that shrink form p x p, which would take minutes here. This one does not shrink.
    "wide": LinearDiscriminantAnalysis(solver="svd"),
}


def main(kind, path, shown):
    data, times = np.load(path), []
    x, y = data["x"], data["y"]
    for _ in range(4):
        began = time.perf_counter()
        fitted = MODELS[kind].fit(x, y)
        times.append(time.perf_counter() - began)
    print(statistics.median(times[1:]), *fitted.predict_proba(x[: int(shown)])[:, 0])


if __name__ == "__main__":
    main(*sys.argv[1:])
