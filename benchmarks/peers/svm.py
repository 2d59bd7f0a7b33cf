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
    return (SVR if regression else SVC)(kernel=kernel.replace("polynomial", "poly"), C=cost, gamma=1 / columns)


def objective(model, y, f, weights, cost, regression):
    if hasattr(model, "support_"):
        squared_norm = model.dual_coef_[0] @ (f[model.support_] - model.intercept_)
    else:
        squared_norm = np.sum(model.coef_**2)
    losses = np.maximum(np.abs(y - f) - 0.1 if regression else 1 - (2 * y - 1) * f, 0)
    return squared_norm / 2 + cost * (losses.sum() if weights is None else weights @ losses)


def main(path, peer, response, kernel, cost):
    warnings.simplefilter("ignore")  # the objective tells whether it converged
    data, cost, repeats = np.load(path), float(cost), 3 if peer == "oneDAL" else 1
    x, y, weights, regression = data["x"], data[response], data.get("weight"), response == "level"
    model = machine(peer, regression, kernel, cost, x.shape[1])
    fitting, _ = timed(lambda: model.fit(x, y, weights), repeats)
    predicting, f = timed(lambda: (model.decision_function if response == "event" else model.predict)(x), repeats)
    found = {} if response == "stage" else {"objective": objective(model, y, f, weights, cost, regression)}
    print(json.dumps({"fit": fitting, "predict": predicting} | found))


if __name__ == "__main__":
    main(*sys.argv[1:])
