"""The protocol over HTTP, with its extension for binary data."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from betahat import limits
from betahat.api.answering import FEW_ROWS, SMALL_BYTES, Answerer
from betahat.api.calls import Operation
from betahat.api.http.exchange import Endpoint, Exchange, Reply, aside
from betahat.api.inference import requests
from betahat.api.inference.tensors import Column, Tensor, are_quick_to_read, datatype_of, frame_of, to_raw
from betahat.api.jsonform import text
from betahat.api.jsonform.tables import write_array
from betahat.api.jsonform.writing import write_message
from betahat.api.moulds import Asked
from betahat.api.prediction import check_fits_json
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.prediction import Answers
from betahat.numerics.arrays import Codes
from betahat.service.serving import Served

T = TypeVar("T")

# How much of a body is JSON, where binary data follows.
_JSON_LENGTH = "inference-header-content-length"
_MODELS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
_QUESTIONS = {
    "ServerLive": ["/v2/health/live"],
    "ServerReady": ["/v2/health/ready"],
    "ServerMetadata": ["/v2", "/v2/"],
    "ModelReady": [f"{model}/ready" for model in _MODELS],
    "ModelMetadata": _MODELS,
}


class _Form(NamedTuple):
    id: str
    outputs: list[str]
    is_binary: Callable[[str], bool]


def endpoints(operations: Mapping[str, Operation], answerer: Answerer) -> Iterator[Endpoint]:
    for model in _MODELS:
        yield Endpoint("POST", f"{model}/infer", "ModelInfer", functools.partial(_infer, answerer))
    for name, paths in _QUESTIONS.items():
        for path in paths:
            yield Endpoint("GET", path, name, functools.partial(_ask, operations[name]))


async def _ask(operation: Operation, exchange: Exchange) -> Reply:
    (response,) = await operation.responses([operation.request_kind(**exchange.path_values)], exchange)
    body = await aside(response.ByteSize() < SMALL_BYTES, write_message, response)
    if operation.method.name == "ModelReady":
        body["name"] = exchange.path_values["name"]
    elif "live" in body or "ready" in body:
        # Clients disagree on which of the two they read.
        body = {"live": True, "ready": not operation.door.draining}
    return Reply(text.dump(body), 200 if getattr(response, "ready", True) else 400)


async def _infer(answerer: Answerer, exchange: Exchange) -> Reply:
    ref = requests.ref_of(exchange.path_values["name"], exchange.path_values.get("version", ""))
    answerer.door.admit("ModelInfer", ref.partition("@")[0], exchange)
    content = await exchange.body()
    length = exchange.headers.get(_JSON_LENGTH, str(len(content)))
    if not (length.isascii() and length.isdigit() and len(length) < 10 and int(length) <= len(content)):
        raise _invalid("Inference-Header-Content-Length must be the length of the JSON that starts the body")
    has_little_json, binary = int(length) < SMALL_BYTES, memoryview(content)[int(length) :]
    asked, form, inputs, tensors = await aside(has_little_json, _read, ref, content[: int(length)])
    is_quick = has_little_json and (len(binary) < SMALL_BYTES or are_quick_to_read([one.datatype for one in tensors]))
    frame = await aside(is_quick, frame_of, tensors, _columns(tensors, inputs, binary))
    served, answers = await answerer.answer_alone(asked, frame)
    is_binary = all(map(form.is_binary, form.outputs or [""]))
    return await aside(is_binary or answers.rows < FEW_ROWS, _write, served, answers, form)


def _read(ref: str, content: bytes) -> tuple[Asked, _Form, list[dict[str, Any]], list[Tensor]]:
    body = _object(text.load(content), "the request", {"id", "inputs", "model_name", "outputs", "parameters"})
    parameters = _get(body, "parameters", dict)
    inputs, outputs = _get(body, "inputs", list), _get(body, "outputs", list)
    limits.check(len(inputs) + len(outputs), limits.COLUMNS, "tensors in the request")
    for one in inputs:
        _object(one, "an input", {"data", "datatype", "name", "parameters", "shape"})
    for one in outputs:
        _object(one, "an output", {"name", "parameters"})
    of_tensors = [(_get(one, "name", str), _get(one, "parameters", dict)) for one in inputs + outputs]
    by_default = _get(parameters, "binary_data_output", bool)
    of_outputs = of_tensors[len(inputs) :]
    chosen = {name: _get(own, "binary_data", bool) for name, own in of_outputs if "binary_data" in own}
    form = _Form(_get(body, "id", str), [name for name, _ in of_outputs], lambda name: chosen.get(name, by_default))
    return requests.asked_in(ref, parameters, of_tensors), form, inputs, list(map(_tensor, inputs))


def _tensor(entry: dict[str, Any]) -> Tensor:
    shape = _get(entry, "shape", list)
    if set(map(type, shape)) - {int}:
        raise _invalid("`shape` must be an array of whole numbers")
    return Tensor.checked(_get(entry, "name", str), _get(entry, "datatype", str), shape)


def _columns(tensors: list[Tensor], inputs: list[dict[str, Any]], binary: memoryview) -> Iterator[Column]:
    for tensor, entry in zip(tensors, inputs, strict=True):
        size, data = _get(entry, "parameters", dict).get("binary_data_size"), _get(entry, "data", list)
        if size is None:
            yield tensor.from_elements(_flat(tensor, data))
        elif type(size) is int and 0 <= size <= len(binary) and not data:
            yield tensor.from_raw(binary[:size])
            binary = binary[size:]
        else:
            raise tensor.invalid(f"needs either `data` or a `binary_data_size` within the {len(binary):,} bytes left")
    if binary:
        raise _invalid(f"the body ends with {len(binary):,} bytes that belong to no input")


def _flat(tensor: Tensor, data: list[Any]) -> list[Any]:
    if not data or type(data[0]) is not list:
        return data
    if any(type(row) is not list or len(row) != tensor.width for row in data):
        raise tensor.invalid(f"has a row that is not {tensor.width:,} elements, as its shape says")
    return list(itertools.chain.from_iterable(data))


def _object(value: Any, what: str, keys: set[str]) -> dict[str, Any]:
    if type(value) is not dict:
        raise _invalid(f"{what} must be an object, not {text.kind_of(value)}")
    if not value.keys() <= keys:
        raise _invalid(f"{what} has the key {quoted(min(value.keys() - keys))}; it takes {listed(sorted(keys))}")
    return value


def _get(holder: dict[str, Any], key: str, kind: type[T]) -> T:
    """Null and absent are both empty."""
    if (value := holder.get(key)) is None:
        return kind()
    if not isinstance(value, kind):
        raise _invalid(f"`{key}` must be {text.kind_of(kind())}, not {text.kind_of(value)}")
    return value


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_MESSAGE", message)


def _write(served: Served, answers: Answers, form: _Form) -> Reply:
    outputs, binary = [], []
    for name, column in requests.chosen_outputs(answers, form.outputs).items():
        output: dict[str, Any] = {"name": name, "datatype": datatype_of(column), "shape": [answers.rows]}
        parameters = requests.output_parameters(column)
        if form.is_binary(name):
            binary.append(to_raw(column))
            parameters["binary_data_size"] = len(binary[-1])
        else:
            check_fits_json(answers)
            output["data"] = _texts(*column) if isinstance(column, tuple) else write_array(column)
        outputs.append(output | {"parameters": parameters})
    about = {"model_name": served.model, "model_version": str(served.number), "id": form.id}
    head = text.dump(about | {"parameters": requests.reply_parameters(served), "outputs": outputs})
    if not binary:
        return Reply(head)
    return Reply(b"".join([head, *binary]), 200, "application/octet-stream", ((_JSON_LENGTH, str(len(head))),))


def _texts(levels: Sequence[str], codes: Codes) -> list[str]:
    return list(map([*levels, ""].__getitem__, codes.tolist()))
