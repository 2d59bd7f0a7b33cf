"""Runs in the peers' environment. It times one in-memory fit, and prints the seconds and the objective as JSON."""

import json
import statistics
import sys
import time

import numpy as np


def model(peer, kind):
    if peer == "oneDAL":
        from sklearnex import linear_model
    else:
        from sklearn import linear_model
    if kind == "ols":
        return linear_model.LinearRegression()
    return linear_model.LogisticRegression(C=1e12, solver="lbfgs", tol=1e-6, max_iter=1000)


def main(peer, kind, path):
    data = np.load(path)
    x, y = data["x"], data[kind]
    x = (x - x.mean(axis=0)) / x.std(axis=0)  # their solvers are far slower on raw units, so this is a gift
    times = []
    for _ in range(4):
        fitted, began = model(peer, kind), time.perf_counter()
        fitted.fit(x, y)
        times.append(time.perf_counter() - began)
    eta = x @ fitted.coef_.ravel() + fitted.intercept_
    objective = np.sum((y - eta) ** 2) if kind == "ols" else 2 * np.sum(np.logaddexp(0, eta) - y * eta)
    print(json.dumps({"seconds": statistics.median(times[1:]), "objective": objective}))


if __name__ == "__main__":
    main(*sys.argv[1:])
