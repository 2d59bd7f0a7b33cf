"""The protocol over HTTP, with its extension for binary data."""

import asyncio
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from betahat import limits
from betahat.api.answering import FEW_ROWS, SMALL_BYTES, Answerer
from betahat.api.calls import Operation
from betahat.api.columns import Column
from betahat.api.http.exchange import Endpoint, Exchange, Reply, aside
from betahat.api.inference import requests
from betahat.api.inference.tensors import Tensor, are_quick_to_read, datatype_of, frame_of, to_raw
from betahat.api.jsonform import text
from betahat.api.jsonform.long_arrays import LongArray, read_body
from betahat.api.jsonform.numbers import cells, long_numbers
from betahat.api.jsonform.spelling import write_column
from betahat.api.jsonform.writing import write_message
from betahat.api.moulds import Asked
from betahat.api.prediction import check_fits_json
from betahat.design.frame import Frame
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.prediction import Answers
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
    head, binary = content[: int(length)], memoryview(content)[int(length) :]
    if len(head) < SMALL_BYTES:
        asked, form, inputs, tensors = _describe(ref, text.load(head))
        is_quick = len(binary) < SMALL_BYTES or are_quick_to_read([one.datatype for one in tensors])
        frame = await aside(is_quick, frame_of, tensors, _columns(tensors, inputs, binary))
    else:
        asked, form, frame = await asyncio.to_thread(read_body, head, functools.partial(_read, ref, binary))
    served, answers = await answerer.answer_alone(asked, frame)
    is_binary = all(map(form.is_binary, form.outputs or [""]))
    return await aside(is_binary or answers.rows < FEW_ROWS, _write, served, answers, form)


def _read(ref: str, binary: memoryview, body: Any) -> tuple[Asked, _Form, Frame]:
    asked, form, inputs, tensors = _describe(ref, body)
    return asked, form, frame_of(tensors, _columns(tensors, inputs, binary))


def _describe(ref: str, body: Any) -> tuple[Asked, _Form, list[dict[str, Any]], list[Tensor]]:
    _object(body, "the request", {"id", "inputs", "model_name", "outputs", "parameters"})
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
        size, data = _get(entry, "parameters", dict).get("binary_data_size"), entry.get("data")
        if not isinstance(data, LongArray):
            data = _get(entry, "data", list)
        if size is None:
            yield _from_data(tensor, data)
        elif type(size) is int and 0 <= size <= len(binary) and not data:
            yield tensor.from_raw(binary[:size])
            binary = binary[size:]
        else:
            raise tensor.invalid(f"needs either `data` or a `binary_data_size` within the {len(binary):,} bytes left")
    if binary:
        raise _invalid(f"the body ends with {len(binary):,} bytes that belong to no input")


def _from_data(tensor: Tensor, data: list[Any] | LongArray) -> Column:
    """Its elements may be flat, or nested by row."""
    if isinstance(data, LongArray):
        numbers = long_numbers(data) if tensor.is_float else None
        if numbers is not None and numbers.shape in ((tensor.rows * tensor.width,), (tensor.rows, tensor.width)):
            return numbers.reshape(tensor.rows, tensor.width)
        data = data.whole()
    if (flat := cells(data, tensor.width) if data and type(data[0]) is list else data) is None:
        raise tensor.invalid(f"has a row that is not {tensor.width:,} elements, as its shape says")
    return tensor.from_elements(flat)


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
            output["data"] = write_column(column, missing_text="")
        outputs.append(output | {"parameters": parameters})
    about = {"model_name": served.model, "model_version": str(served.number), "id": form.id}
    head = text.dump(about | {"parameters": requests.reply_parameters(served), "outputs": outputs})
    if not binary:
        return Reply(head)
    return Reply(b"".join([head, *binary]), 200, "application/octet-stream", ((_JSON_LENGTH, str(len(head))),))
