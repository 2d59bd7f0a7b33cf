"""Runs in the peers' environment. It times PCA in memory, and prints the seconds, then each component's variance."""

import statistics
import sys
import time

import numpy as np
from sklearn.decomposition import PCA


def main(path):
    x, times = np.load(path), []
    for _ in range(4):
        began = time.perf_counter()
        fitted = PCA().fit(x)
        times.append(time.perf_counter() - began)
    print(statistics.median(times[1:]), *fitted.explained_variance_)


if __name__ == "__main__":
    main(*sys.argv[1:])
