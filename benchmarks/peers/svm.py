"""Runs in the peers' environment. It times one machine in memory, and prints its seconds and objective as JSON."""

import json
import statistics
import sys
import time
import warnings

import numpy as np


def timed(action, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def machine(peer, regression, kernel, cost, columns):
    if peer == "LIBLINEAR":
        from sklearn.svm import LinearSVC, LinearSVR

        return LinearSVR(C=cost, epsilon=0.1) if regression else LinearSVC(C=cost, loss="hinge")
    if peer == "oneDAL":
        from sklearnex.svm import SVC, SVR
    else:
        from sklearn.svm import SVC, SVR
    return (SVR if regression else SVC)(kernel=kernel, C=cost, gamma=1 / columns)


def main(path, peer, response, kernel, cost):
    warnings.simplefilter("ignore")  # the objective tells whether it converged
    data, cost, repeats = np.load(path), float(cost), 3 if peer == "oneDAL" else 1
    x, y, regression = data["x"], data[response], response == "level"
    model = machine(peer, regression, kernel, cost, x.shape[1])
    fitting, _ = timed(lambda: model.fit(x, y), repeats)
    predicting, f = timed(lambda: (model.predict if regression else model.decision_function)(x), repeats)
    if kernel == "linear":
        squared_norm = np.sum(model.coef_**2)
    else:
        squared_norm = model.dual_coef_[0] @ (f[model.support_] - model.intercept_)
    losses = np.maximum(np.abs(y - f) - 0.1 if regression else 1 - (2 * y - 1) * f, 0)
    print(json.dumps({"fit": fitting, "predict": predicting, "objective": squared_norm / 2 + cost * losses.sum()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
