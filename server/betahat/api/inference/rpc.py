"""Inference over gRPC."""

import asyncio
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from betahat import limits
from betahat.api.answering import SMALL_BYTES, Answerer, Dialect, message_handler
from betahat.api.calls import parse
from betahat.api.inference import requests, wire
from betahat.api.inference.metadata import SERVICE
from betahat.api.inference.tensors import (
    DTYPES,
    FLOATS,
    Column,
    Tensor,
    are_quick_to_read,
    datatype_of,
    frame_of,
    join_elements,
    to_raw,
)
from betahat.api.moulds import MARK, Asked
from betahat.api.rpc import Handlers, RpcContext, abort, end_stream
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.prediction import Answers
from betahat.service.serving import Served
from betahat_wire.inference import inference_pb2 as pb

Input = pb.ModelInferRequest.InferInputTensor

_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ("INT64", "UINT64", "FP32", "FP64", "BYTES")},
}
# The numbers of the fields that are read or written by hand.
_ID, _RAW_INPUT = 3, 7
_OUTPUT, _RAW_OUTPUT, _INFER_RESPONSE = 5, 6, 2
_CONTENTS_FIELD, _FP64_CONTENTS, _BYTES_CONTENTS = 5, 7, 8
_MOST_FIELDS = 200


class _Form(NamedTuple):
    is_raw: bool
    outputs: tuple[str, ...]
    id: str  # one that `_without_id` did not find


def add_handlers(handlers: Handlers, answerer: Answerer) -> None:
    handle_one = message_handler(answerer, Dialect("ModelInfer", _read, _mark, _serialize, abort))
    handle_next = message_handler(answerer, Dialect("ModelStreamInfer", _read, _mark, _serialize, _raise))

    async def infer(content: bytes, context: RpcContext) -> bytes:
        content, id_field = _without_id(content)
        return await handle_one(content, context) + id_field

    async def infer_stream(_: object, context: RpcContext) -> None:
        while isinstance(content := await context.read(), bytes):
            content, id_field = _without_id(content)
            error = b""
            try:
                reply = await handle_next(content, context)
            except Refusal as refusal:
                error = pb.ModelStreamInferResponse(error_message=f"{refusal.reason}: {refusal}").SerializeToString()
                reply = b""
            await context.write(error + wire.field(_INFER_RESPONSE, reply + id_field))
        await end_stream()

    handlers.add(SERVICE.methods_by_name["ModelInfer"], infer)
    handlers.add(SERVICE.methods_by_name["ModelStreamInfer"], infer_stream)


async def _raise(_: RpcContext, refusal: Refusal) -> NoReturn:
    raise refusal


def _without_id(content: bytes) -> tuple[bytes, bytes]:
    """Cuts out the `id` field, which would make each message unlike the last. A reply's has the same number."""
    for number, start, _, end in itertools.islice(wire.fields(content), _ID):
        if number == _ID and content[start:end].isascii():
            return content[:start] + content[end:], content[start:end]
    return content, b""


async def _read(content: bytes) -> tuple[pb.ModelInferRequest | None, Asked, Frame]:
    if len(content) < SMALL_BYTES:
        request = parse(pb.ModelInferRequest, content)
        return request, *_translate(request, [])
    rest, raw = _without_raw(content)
    request = parse(pb.ModelInferRequest, rest)
    limits.check(len(request.inputs) + len(request.outputs), limits.COLUMNS, "tensors in the request")
    is_quick = len(request.outputs) < _MOST_FIELDS and not any(key in request.parameters for key in ("costs", "units"))
    if is_quick and are_quick_to_read([tensor.datatype for tensor in request.inputs[:_MOST_FIELDS]]):
        return None, *_translate(request, raw)
    return None, *await asyncio.to_thread(_translate, request, raw)


def _without_raw(content: bytes) -> tuple[bytes, list[memoryview]]:
    """Takes the raw tensors off the end of a request, uncopied."""
    found = list(itertools.islice(wire.fields(content), _MOST_FIELDS))
    last = list(itertools.takewhile(lambda field: field[0] == _RAW_INPUT, reversed(found)))[::-1]
    if not last or last[-1][3] != len(content):
        return content, []
    return content[: last[0][1]], [memoryview(content)[start:end] for _, _, start, end in last]


def _translate(request: pb.ModelInferRequest, last_raw: list[memoryview]) -> tuple[Asked, Frame]:
    inputs, outputs = request.inputs[:], request.outputs[:]
    raw: list[bytes | memoryview] = [*request.raw_input_contents[: len(inputs) + 1], *last_raw]
    form = _Form(bool(raw), tuple(output.name for output in outputs), request.id)
    of_tensors = ((named.name, _values(named.parameters)) for named in inputs + outputs if named.parameters)
    ref = requests.ref_of(request.model_name, request.model_version)
    asked = requests.asked_in(ref, _values(request.parameters), of_tensors, form)
    tensors = [Tensor.checked(tensor.name, tensor.datatype, tensor.shape) for tensor in inputs]
    if raw and (len(raw) != len(inputs) or any(tensor.contents.ListFields() for tensor in inputs)):
        raise Refusal(
            "INVALID_TENSOR", "`raw_input_contents` needs one entry for each input, and no input's `contents`"
        )
    columns = map(Tensor.from_raw, tensors, raw) if raw else map(_from_contents, tensors, inputs)
    return asked, frame_of(tensors, columns)


def _values(parameters: Mapping[str, pb.InferParameter]) -> dict[str, Any]:
    limits.check(len(parameters), limits.PARAMETERS, "parameters")
    return {key: next((value for _, value in parameters[key].ListFields()), None) for key in parameters}


def _from_contents(tensor: Tensor, sent: Input) -> Column:
    fields = {field.name: values for field, values in sent.contents.ListFields()}
    wanted = _CONTENTS.get(tensor.datatype, "raw_input_contents")
    if fields.keys() - {wanted}:
        raise tensor.invalid(f"is {tensor.datatype}, so its data belongs in `{wanted}`")
    values = fields.get(wanted, ())
    tensor.check_count(len(values))
    if tensor.datatype not in FLOATS:
        return tensor.from_elements(values[:])
    # On the wire they are already an array.
    sent.contents.DiscardUnknownFields()
    packed = memoryview(sent.contents.SerializeToString())
    return tensor.from_raw(packed[len(packed) - len(values) * DTYPES[tensor.datatype].itemsize :])


def _mark(request: pb.ModelInferRequest) -> np.dtype[Any] | None:
    datatypes = {tensor.datatype for tensor in request.inputs} - {"BYTES", "BOOL"}
    if request.id or len(datatypes) != 1 or (datatype := datatypes.pop()) not in FLOATS:
        return None
    dtype, raw = DTYPES[datatype], request.raw_input_contents
    marked = np.frombuffer(MARK, dtype, 1)
    for place, tensor in enumerate(request.inputs):
        if tensor.datatype == datatype and raw:
            raw[place] = marked.tobytes() * (len(raw[place]) // dtype.itemsize)
        elif tensor.datatype == datatype:
            values = getattr(tensor.contents, _CONTENTS[datatype])
            values[:] = marked.tolist() * len(values)
    return dtype


def _serialize(served: Served, answers: Answers, form: _Form) -> bytes:
    response = pb.ModelInferResponse(model_name=served.model, model_version=str(served.number), id=form.id)
    _set_texts(response.parameters, requests.reply_parameters(served))
    pieces, raw = [response.SerializeToString(deterministic=True)], list[bytes]()
    for name, column in requests.chosen_outputs(answers, form.outputs).items():
        output = pb.ModelInferResponse.InferOutputTensor(name=name, datatype=datatype_of(column), shape=[answers.rows])
        _set_texts(output.parameters, requests.output_parameters(column))
        contents = b"" if form.is_raw else wire.field(_CONTENTS_FIELD, _to_contents(column))
        pieces.append(wire.field(_OUTPUT, output.SerializeToString() + contents))
        if form.is_raw:
            content = to_raw(column)
            raw += wire.head(_RAW_OUTPUT, len(content)), content
    return b"".join(pieces + raw)


def _to_contents(column: Column) -> bytes:
    if isinstance(column, tuple):
        return join_elements(column, functools.partial(wire.head, _BYTES_CONTENTS))
    return wire.field(_FP64_CONTENTS, column.tobytes())


def _set_texts(parameters: Mapping[str, pb.InferParameter], texts: Mapping[str, str]) -> None:
    for key, value in texts.items():
        parameters[key].string_param = value
