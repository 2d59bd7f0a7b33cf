"""Plugins that misbehave on request. Tests put this folder on the path, where it counts as an installed package."""

import os
import signal
import time
from typing import Literal

import numpy as np

from betahat import plugin


class PuppetParams(plugin.Params):
    seconds: float = 0
    fault: (
        Literal["crash", "raise", "hog", "object", "nan", "batch", "order", "random", "write", "blas"]
        | Literal["cancel", "epsilon", "few"]
        | None
    ) = None


class Puppet(plugin.Estimator):
    """Predicts the mean, slowly or badly."""

    name = "puppet"
    Params = PuppetParams
    state_version = int(os.environ.get("PUPPET_STATE_VERSION", "1"))

    def migrate(self, state, stored_version):
        return state if self.state_version == 2 else super().migrate(state, stored_version)

    def fit(self, training, params):
        began = time.monotonic()
        while (spent := time.monotonic() - began) < params.seconds:
            training.progress("dawdling", spent / params.seconds)
            time.sleep(0.02)
        mean = training.response.mean()
        match params.fault:
            case "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "raise":
                raise ValueError(f"cannot cope with {training.response[0]}")
            case "hog":
                np.ones(1 << 30)
            case "object":
                mean = object()
            case "order":
                mean = training.response[0]
            case "random":
                mean += np.random.default_rng().random()
            case "write":
                training.matrix[0, 0] = 0
            case "cancel":
                mean += np.mean(training.matrix[:, 0] ** 2) - np.mean(training.matrix[:, 0]) ** 2
            case "epsilon":
                mean += training.matrix[:, 0].std() / (training.matrix[:, 0].std() + 1e-12)
            case "few":
                mean += 0 * training.response[10]
        return plugin.Fit({"mean": mean, "fault": params.fault}) if params.fault != "object" else _unstorable(mean)

    def predict(self, model, rows):
        mean = np.full(len(rows.matrix), model["mean"] + float(os.environ.get("PUPPET_DRIFT", "0")))
        match model["fault"]:
            case "nan":
                mean[rows.matrix[:, 0] > 2] = np.nan
            case "batch":
                mean += len(mean)
            case "blas":
                mean *= 1 + 1e-15 * len(mean)
        return plugin.Prediction({"mean": mean})


def _unstorable(thing):
    return plugin.Fit({"mean": 0.0, "fault": None, "thing": thing})


class Mirror(plugin.Estimator):
    """Reports and predicts what the host hands it."""

    name = "mirror"
    Params = plugin.Params
    traits = plugin.Traits(smooths=True, groupings=True, coding="one_hot")

    def response(self, params):
        return plugin.Response.NONE

    def fit(self, training, params):
        notes = list(training.column_names)
        notes += [f"{one.name} k={one.k} by={one.by_name} {one.by_levels}" for one in training.smooths]
        notes += [f"{one.name} {one.column_names} {one.groups}" for one in training.groupings]
        return plugin.Fit({}, plugin.Report(notes=notes))

    def predict(self, model, rows):
        columns = {"sum": rows.matrix.sum(axis=1)}
        columns |= {one.name: one.values for one in rows.smooths}
        columns |= {one.name: one.codes * 1.0 for one in rows.groupings}
        return plugin.Prediction(columns)


@plugin.hookimpl
def betahat_estimators():
    return [Puppet(), Mirror()]


def _named(name):
    return type(name, (Puppet,), {"name": name})()


class _Providing:
    def __init__(self, provide):
        self._provide = provide

    @plugin.hookimpl
    def betahat_estimators(self):
        return self._provide()


class _Misspelt:
    @plugin.hookimpl
    def betahat_estimator(self):
        return [_named("misspelt")]


class _Unmarked:
    def betahat_estimators(self):
        return [_named("unmarked")]


duplicate = _Providing(lambda: [_named("ols")])
half_good = _Providing(lambda: [_named("half_good"), "not an estimator"])
raising = _Providing(lambda: 1 / 0)
misspelt, unmarked = _Misspelt(), _Unmarked()
