"""What a request asks for besides its inputs' data, and what its reply says besides the outputs'."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from betahat.api.answering import DEFAULTS
from betahat.api.columns import Column
from betahat.api.jsonform.fields import request_fields
from betahat.api.jsonform.reading import find_field, from_text, read_requests
from betahat.api.moulds import Asked
from betahat.api.prediction import asked_by
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.prediction import Answers
from betahat.service.serving import Served
from betahat_wire.v1.prediction_pb2 import PredictRequest

_OPTIONS = {
    name: field for name, field in request_fields(PredictRequest.DESCRIPTOR).items() if name not in ("model", "rows")
}
# Stock clients add these. They say how to carry or schedule a request, and change no answer.
_CARRIAGE = {"binary_data", "binary_data_output", "binary_data_size", "content_type", "headers", "priority", "timeout"}
# MLServer's names for the encodings that leave the elements as they are.
_PLAIN_CONTENT = (None, "np", "pd", "str")


def ref_of(name: str, version: str) -> str:
    return f"{name}@{version}" if version else name


def asked_in(
    ref: str, parameters: Mapping[str, Any], of_tensors: Iterable[tuple[str, Mapping[str, Any]]], form: Any = None
) -> Asked:
    """The request's parameters are the options of our own `PredictRequest`. A tensor's may give its unit."""
    options = {
        key: from_text(find_field(_OPTIONS, key), value) for key, value in parameters.items() if key not in _CARRIAGE
    }
    units = {name: unit for name, own in of_tensors if (unit := _unit(name, own)) is not None}
    if units and options.setdefault("units", units) != units:
        raise Refusal("INVALID_FIELD", "give either the request's `units` or each tensor's `unit`")
    if not options:
        return Asked(ref, "", DEFAULTS, form)
    (request,) = read_requests(PredictRequest, options | {"model": ref})
    return asked_by(request, form)


def _unit(name: str, parameters: Mapping[str, Any]) -> Any:
    """The one parameter of a tensor that may change its meaning."""
    if unknown := parameters.keys() - _CARRIAGE - {"unit"}:
        raise Refusal("INVALID_TENSOR", f"{quoted(name)} has parameters that are not supported: {listed(unknown, 3)}")
    if parameters.get("content_type") not in _PLAIN_CONTENT:
        raise Refusal("INVALID_TENSOR", f"the `content_type` of {quoted(name)} must be `np` or `str`, or unset")
    return parameters.get("unit")


def chosen_outputs(answers: Answers, names: Sequence[str]) -> Mapping[str, Column]:
    columns = answers.columns()
    _check_outputs(names, columns)
    return {name: columns[name] for name in names} if names else columns


def _check_outputs(names: Sequence[str], given: Collection[str]) -> None:
    for name in names:
        if name not in given:
            raise Refusal("UNKNOWN_OUTPUT", f"there is no output {quoted(name)}; this request gives {listed(given)}")
    if len(set(names)) < len(names):
        raise Refusal("UNKNOWN_OUTPUT", "an output is asked for twice")


def reply_parameters(served: Served) -> dict[str, str]:
    # The content type makes MLServer's client read the outputs as a data frame.
    return {"content_type": "pd", "digest": served.digest} | ({"event": served.event} if served.event else {})


def output_parameters(column: Column) -> dict[str, Any]:
    return {"content_type": "str"} if isinstance(column, tuple) else {}
