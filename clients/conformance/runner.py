"""Runs the steps through the Python client: a line of JSON in, a line out."""

import json
import sys

import numpy as np

from betahat_client import BetahatError, Block, Client, Tls


class Interruption(Exception):
    pass


def interrupt(_):
    raise Interruption


def column(values):
    if not isinstance(values, dict):
        return values
    return Block(values["rows"], values["axis"]) if "axis" in values else values["rows"]


def columns(data):
    return {name: column(values) for name, values in data.items()}


def cell(value):
    return [str(np.float64(value).view(np.uint64))] if isinstance(value, float) else value


def table(source):
    return {name: list(map(cell, values.ravel().tolist())) for name, values in source.items()}


def report(source):
    stats = {name: cell(value) for name, value in source.stats.items()}
    return {"stats": stats, "tables": {name: table(one) for name, one in source.tables.items()}, "notes": source.notes}


def prediction(source):
    cells = table(source)
    # This client has no view by row, so NaN is all that keeps a refused row from being read.
    means = ["ROW_REFUSED" if np.isnan(mean) else cell(mean) for mean in source["mean"].tolist()]
    version = {"ref": source.ref, "digest": source.digest, "event": source.event or ""}
    return version | {"table": cells, "statuses": cells["status"], "means": means}


def options(step, names):
    renamed = {"foldColumn": "folds", "requestId": "request_id"}
    found = {renamed.get(name, name): step[name] for name in names.split() if name in step}
    return found | ({"timeout": step["timeoutMs"] / 1000} if "timeoutMs" in step else {})


def model_options(step):
    found = options(step, "params weights folds foldColumn groups loss costs seed bootstrap contract")
    if validation := step.get("validate"):
        found |= {"validate": validation["method"], "resamples": validation["resamples"]}
    return found | options(step, "promote force reason requestId")


def predict_options(step):
    found = options(step, "interval level costs digest units contributions")
    return found | {"on_invalid": "skip" if "skipInvalid" in step else "fail"}


class Runner:
    def connect(self, step):
        tls, retries = Tls(**step["tls"]) if "tls" in step else None, 0 if "noRetries" in step else 6
        self.client = Client(step["address"], token=step.get("token"), tls=tls, retries=retries)
        return {}

    def fit(self, step):
        arguments = step["name"], step["estimator"], columns(step["data"]), step["formula"]
        try:
            version = self.client.fit(
                *arguments, on_progress=step.get("interrupt") and interrupt, **model_options(step)
            )
        except Interruption:
            return {"interrupted": True}
        return {"ref": version.ref, "digest": version.digest, "inputs": len(version.inputs), "report": report(version)}

    def path(self, step):
        grid = {one["parameter"]: one["values"] or None for one in step.get("grids", ())} or None
        test = columns(step["test"]) if "test" in step else None
        arguments = step["estimator"], columns(step["data"]), step["formula"]
        return {"report": report(self.client.path(*arguments, grid=grid, test=test, **model_options(step)))}

    def promote(self, step):
        change = self.client.promote(step["ref"], **options(step, "alias expected force reason requestId"))
        return {"alias": change.alias, "previous": change.previous_ref or "", "ref": change.ref}

    def predict(self, step):
        return prediction(self.client.predict(step["ref"], columns(step["data"]), **predict_options(step)))

    def stream(self, step):
        self.opening = step
        self.answers = self.client.predict_stream(step["ref"], iter(lambda: self.next, None), **predict_options(step))
        return {}

    def send(self, step):
        self.next = columns(step["data"])
        try:
            return prediction(next(self.answers))
        except BetahatError:
            self.stream(self.opening)
            raise

    def model(self, step):
        return {"versions": self.client.model(step["name"]).version_count}


def main():
    runner = Runner()
    for step in map(json.loads, sys.stdin):
        try:
            outcome = getattr(runner, step["call"])(step)
        except BetahatError as error:
            outcome = {"code": error.code, "reason": error.reason, "message": error.message}
            outcome["logged"] = bool(error.request_id)
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
