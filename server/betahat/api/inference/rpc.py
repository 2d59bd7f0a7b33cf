"""Inference over gRPC."""

import asyncio
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from betahat import limits
from betahat.api import wire
from betahat.api.answering import SMALL_BYTES, Answerer, Dialect, message_handler
from betahat.api.calls import RpcContext, parse
from betahat.api.columns import Column
from betahat.api.inference import requests
from betahat.api.inference.metadata import SERVICE
from betahat.api.inference.tensors import (
    DTYPES,
    FLOATS,
    Tensor,
    are_quick_to_read,
    datatype_of,
    frame_of,
    join_elements,
    to_raw,
)
from betahat.api.moulds import MARK, Asked
from betahat.api.rpc import Handlers, abort, end_stream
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
_OUTPUT, _RAW_OUTPUT, _INFER_RESPONSE = 5, 6, 2
_CONTENTS_FIELD, _FP64_CONTENTS, _BYTES_CONTENTS = 5, 7, 8
# `raw_input_contents`, and each input's floats.
_NUMBERS: wire.Paths = {7: "<I", 5: {_CONTENTS_FIELD: {6: "<f", _FP64_CONTENTS: "<d"}}}
_NAME_TAG, _VERSION_TAG, _ID_TAG = (wire.head(number, 0)[0] for number in (1, 2, 3))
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
    handlers.add_stream(SERVICE.methods_by_name["ModelStreamInfer"], infer_stream)


async def _raise(_: RpcContext, refusal: Refusal) -> NoReturn:
    raise refusal


def _without_id(content: bytes) -> tuple[bytes, bytes]:
    """Cuts out the `id` field, which would make each message unlike the last. A reply's has the same number."""
    start = 0
    for tag in (_NAME_TAG, _VERSION_TAG, _ID_TAG):
        if start + 1 < len(content) and content[start] == tag and content[start + 1] < 128:
            end = start + 2 + content[start + 1]
            if tag == _ID_TAG and end <= len(content) and content[start:end].isascii():
                return content[:start] + content[end:], content[start:end]
            start = end
    return content, b""


async def _read(content: bytes) -> tuple[pb.ModelInferRequest | None, Asked, Frame]:
    if len(content) < SMALL_BYTES:
        request = parse(pb.ModelInferRequest, content)
        return request, *_translate(request, [])
    rest, lifted = wire.lift(content, _NUMBERS)
    request = parse(pb.ModelInferRequest, rest)
    limits.check(len(request.inputs) + len(request.outputs), limits.COLUMNS, "tensors in the request")
    is_quick = len(request.outputs) < _MOST_FIELDS and not any(key in request.parameters for key in ("costs", "units"))
    if is_quick and are_quick_to_read([tensor.datatype for tensor in request.inputs[:_MOST_FIELDS]]):
        return None, *_translate(request, lifted)
    return None, *await asyncio.to_thread(_translate, request, lifted)


def _translate(request: pb.ModelInferRequest, lifted: list[memoryview]) -> tuple[Asked, Frame]:
    inputs, outputs = request.inputs[:], request.outputs[:]
    raw = [
        lifted[int.from_bytes(sent, "little")] if lifted and sent else sent
        for sent in request.raw_input_contents[: len(inputs) + 1]
    ]
    form = _Form(bool(raw), tuple(output.name for output in outputs), request.id)
    of_tensors = ((named.name, _values(named.parameters)) for named in inputs + outputs if named.parameters)
    ref = requests.ref_of(request.model_name, request.model_version)
    asked = requests.asked_in(ref, _values(request.parameters), of_tensors, form)
    tensors = [Tensor.checked(tensor.name, tensor.datatype, tensor.shape) for tensor in inputs]
    if raw and (len(raw) != len(inputs) or any(tensor.contents.ListFields() for tensor in inputs)):
        raise Refusal(
            "INVALID_TENSOR", "`raw_input_contents` needs one entry for each input, and no input's `contents`"
        )
    columns = (
        map(Tensor.from_raw, tensors, raw) if raw else map(_from_contents, tensors, inputs, itertools.repeat(lifted))
    )
    return asked, frame_of(tensors, columns)


def _values(parameters: Mapping[str, pb.InferParameter]) -> dict[str, Any]:
    limits.check(len(parameters), limits.PARAMETERS, "parameters")
    return {key: next((value for _, value in parameters[key].ListFields()), None) for key in parameters}


def _from_contents(tensor: Tensor, sent: Input, lifted: list[memoryview]) -> Column:
    fields = {field.name: values for field, values in sent.contents.ListFields()}
    wanted = _CONTENTS.get(tensor.datatype, "raw_input_contents")
    if fields.keys() - {wanted}:
        raise tensor.invalid(f"is {tensor.datatype}, so its data belongs in `{wanted}`")
    values = fields.get(wanted, ())
    if lifted and tensor.datatype in FLOATS:
        runs = [lifted[int(place)] for place in values]
        tensor.check_count(sum(map(len, runs)) // DTYPES[tensor.datatype].itemsize)
        return tensor.from_raw(runs[0] if len(runs) == 1 else b"".join(runs))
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
        about = output.SerializeToString()
        if form.is_raw:
            content = to_raw(column)
            pieces.append(wire.field(_OUTPUT, about))
            raw += wire.head(_RAW_OUTPUT, len(content)), content
        else:
            inner, content = _to_contents(column)
            about += wire.head(_CONTENTS_FIELD, len(inner) + len(content)) + inner
            pieces += wire.head(_OUTPUT, len(about) + len(content)), about, content
    return b"".join(pieces + raw)


def _to_contents(column: Column) -> tuple[bytes, bytes]:
    """In two pieces, so that the long one is copied only once."""
    if isinstance(column, tuple):
        return b"", join_elements(column, functools.partial(wire.head, _BYTES_CONTENTS))
    return wire.head(_FP64_CONTENTS, column.nbytes), column.tobytes()


def _set_texts(parameters: Mapping[str, pb.InferParameter], texts: Mapping[str, str]) -> None:
    for key, value in texts.items():
        parameters[key].string_param = value
