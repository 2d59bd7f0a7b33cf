"""Fits a small model of each kind that has compiled loops, so that numba caches them."""

import importlib

import numpy as np
from numpy.typing import NDArray

from betahat.design.frame import Frame
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import FitSpec
from betahat.modeling.problem import Workspace
from betahat.plugin.catalogue import load_catalogue

FITS = [
    ("gam", "y ~ s(a) + te(b, c)", {}),
    ("gam", "event ~ s(a) + b", {"family": "binomial"}),
    ("lars", "y ~ x", {}),
    ("lasso", "y ~ x", {}),
    ("lasso", "y ~ wide", {}),
    ("lasso", "event ~ x", {"family": "binomial"}),
    ("mixed", "y ~ a + (1 + a | patient) + (1 | site)", {}),
    ("mixed", "event ~ a + (1 | patient) + (1 | site)", {"family": "binomial"}),
    ("mixed", "y ~ a + (1 | site)", {}),
    ("smoothing_spline", "y ~ a", {}),
    ("subset", "y ~ x", {}),
    ("svm", "event ~ x", {}),
    ("svm", "event ~ x", {"kernel": "linear"}),
    ("svm", "y ~ x", {}),
]


def made_up(rows: int) -> dict[str, NDArray[np.float64]]:
    random = np.random.default_rng(0)
    wide = random.normal(size=(rows, 2 * rows))
    y = wide[:, :4].sum(axis=1) + random.normal(size=rows)
    groups = {"patient": np.arange(rows) % 25.0, "site": np.arange(rows) % 7.0}
    columns = {"a": wide[:, 0], "b": wide[:, 1], "c": wide[:, 2], "x": wide[:, :12], "wide": wide}
    return groups | columns | {"y": y, "event": (y > 0) * 1.0}


if __name__ == "__main__":
    for module in ("scan", "tally", "tree"):
        importlib.import_module(f"betahat_plugins.neighbors.compiled.{module}")  # which compiles it
    frame, workspace = Frame.of(made_up(200)), Workspace(load_catalogue())
    for estimator, formula, params in FITS:
        fit(FitSpec(estimator, formula, params, None), frame, workspace)
    # Least squares uses its kernels only from 8 million cells on.
    tall = np.random.default_rng(0).normal(size=(21, 450_000)).T
    fit(FitSpec("ols", "y ~ x", {}, None), Frame(("x", "y"), (20, 1), tall, {}), workspace)
    # A large SVM works in single precision if it is narrow, and with a cache if it is wide.
    for columns in (5, 300):
        rows = np.random.default_rng(0).normal(size=(columns + 1, 2100)).T
        fit(FitSpec("svm", "y ~ x", {}, None), Frame(("x", "y"), (columns, 1), rows, {}), workspace)
