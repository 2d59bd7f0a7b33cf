"""Builds the messages that carry rows, cutting large tables into chunks."""

import contextlib
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from google.protobuf.struct_pb2 import Struct
from numpy.typing import NDArray

from betahat_client.data import Columns, level_text
from betahat_client.errors import invalid
from betahat_wire.table import count_rows, split_rows, write_packed
from betahat_wire.v1 import prediction_pb2 as pb
from betahat_wire.v1 import training_pb2 as training
from betahat_wire.v1.registry_pb2 import UploadDatasetRequest

Interval = Literal["confidence", "prediction"] | None
OnInvalid = Literal["fail", "skip"]
# The loss of each predicted class, for each true class.
Costs = Mapping[Any, Mapping[Any, float]] | None
Grid = Sequence[float] | NDArray[Any] | Mapping[str, Sequence[float] | NDArray[Any] | None] | None
# For each column, any of `unit`, `minimum` and `maximum`.
Contract = Mapping[str, Mapping[str, Any]] | None
ValidationMethod = Literal["cv", "bootstrap"]
Chunk = TypeVar(
    "Chunk",
    training.FitRequest,
    training.PathRequest,
    training.EvaluateRequest,
    training.ValidateRequest,
    UploadDatasetRequest,
)

_INTERVALS = {None: pb.INTERVAL_UNSPECIFIED, "confidence": pb.INTERVAL_CONFIDENCE, "prediction": pb.INTERVAL_PREDICTION}
_ON_INVALID = {"fail": pb.ON_INVALID_UNSPECIFIED, "skip": pb.ON_INVALID_SKIP}
_SHAPES = {
    "contract": "{'glucose': {'unit': 'mg/dL', 'minimum': 20, 'maximum': 800}}",
    "costs": "{'true class': {'predicted class': 5}}",
    "grid": "[1, 0.1] or {'cost': [1, 10], 'gamma': [0.1, 1]}",
    "units": "{'glucose': 'mg/dL'}",
    "validate": "'cv' or 'bootstrap'",
}


def chunks(kind: Callable[..., Chunk], columns: Columns, **first: Any) -> Iterator[Chunk]:
    def filled(message: Chunk) -> Iterator[Chunk]:
        for run in split_rows(columns):
            write_packed(message.rows, run)
            yield message
            message = kind()

    # The first is made now, since gRPC would hide an error that arose on its own thread.
    return filled(kind(total_rows=count_rows(columns), **first))


def predict_request(
    ref: str,
    interval: Interval,
    level: float,
    on_invalid: OnInvalid,
    costs: Costs,
    digest: str | None,
    units: Mapping[str, str] | None,
    contributions: bool,
) -> pb.PredictRequest:
    """All but the rows."""
    if interval not in _INTERVALS:
        raise invalid("INVALID_OPTION", f"`interval` is {interval!r}, but must be 'confidence', 'prediction' or None")
    if on_invalid not in _ON_INVALID:
        raise invalid("INVALID_OPTION", f"`on_invalid` is {on_invalid!r}, but must be 'fail' or 'skip'")
    with _checking("units"):
        request = pb.PredictRequest(units=units)
    request.model, request.on_invalid, request.expected_digest = ref, _ON_INVALID[on_invalid], digest or ""
    request.contributions = bool(contributions)
    if interval:
        request.interval, request.level = _INTERVALS[interval], level
    request.costs.extend(cost_messages(costs))
    return request


def cost_messages(costs: Costs) -> list[pb.Cost]:
    with _checking("costs"):
        return [
            pb.Cost(truth=level_text(truth) or "", predicted=level_text(predicted) or "", cost=cost)
            for truth, losses in (costs or {}).items()
            for predicted, cost in losses.items()
        ]


def contract_messages(contract: Contract) -> dict[str, training.Declared]:
    with _checking("contract"):
        return {name: training.Declared(**declared) for name, declared in (contract or {}).items()}


def resampling(method: ValidationMethod, resamples: int | None) -> training.Resampling:
    with _checking("validate"):
        return training.Resampling(method=method, resamples=whole_number("resamples", resamples or 0))


@contextlib.contextmanager
def _checking(option: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError):
        raise invalid("INVALID_OPTION", f"`{option}` must look like {_SHAPES[option]}") from None


def predict_requests(first: pb.PredictRequest, columns: Columns) -> Iterator[pb.PredictRequest]:
    """The later chunks name no model, so the server keeps to the version that answered the first."""
    request = pb.PredictRequest()
    request.CopyFrom(first)
    for run in split_rows(columns):
        write_packed(request.rows, run)
        yield request
        request = pb.PredictRequest()


def spec_fields(
    params: Mapping[str, Any] | None,
    weights: str | None,
    folds: int | str | None,
    groups: str | None,
    loss: str | None,
    seed: int,
) -> dict[str, Any]:
    """What a fit's spec and a path's have in common."""
    for option, value in (("weights", weights), ("groups", groups)):
        if not isinstance(value, str | None):
            raise invalid("INVALID_OPTION", f"`{option}` must be the name of a column in the data")
    validation = training.Validation(groups=groups or "", loss=loss or "")
    if isinstance(folds, str):
        validation.fold_column = folds
    elif folds is not None:
        validation.fold_count = whole_number("folds", folds)
    fields = {"params": _params_struct(params or {}), "weights": weights or "", "validation": validation}
    return fields | {"seed": whole_number("seed", seed, bits=64)}


def whole_number(option: str, value: object, bits: int = 32) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**bits:
        raise invalid("INVALID_OPTION", f"`{option}` must be a whole number from 0 to 2^{bits} - 1")
    return int(value)


def grids(grid: Grid, over: str | None) -> list[training.Grid]:
    if isinstance(grid, Mapping) and over is not None:
        raise invalid("INVALID_OPTION", "a mapping of grids names its own parameters, so leave out `over`")
    if not isinstance(over, str | None):
        raise invalid("INVALID_OPTION", "`over` must be the name of a parameter")
    if grid is None and over is None:
        return []
    found = []
    for name, values in (grid if isinstance(grid, Mapping) else {over or "": grid}).items():
        with _checking("grid"):
            if values is not None and not (np.size(values) and np.asarray(values).dtype.kind in "iuf"):
                raise invalid("INVALID_OPTION", "`grid` must hold at least one value, and only numbers")
            found.append(training.Grid(parameter=name, values=[] if values is None else np.ravel(values).tolist()))
    return found


def _params_struct(params: Mapping[str, Any]) -> Struct:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, Mapping):
            return {level_text(key): plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    struct = Struct()
    for name, value in params.items():
        try:
            struct[name] = plain(value)
        except (TypeError, ValueError, OverflowError):
            raise invalid("INVALID_PARAMETER", f"parameter `{name}` cannot be a {type(value).__name__}") from None
    return struct
