"""Each parser that we wrote, as a function of bytes that may end only in a result or a refusal."""

import contextlib
import functools
import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError

from betahat.api import prediction, wire
from betahat.api.calls import parse
from betahat.api.inference import rest, rpc
from betahat.api.jsonform import long_arrays, text
from betahat.api.jsonform.reading import read_requests
from betahat.api.tables import to_frame
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling import portable
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import Artifact, FitSpec, pack
from betahat.modeling.prediction import Options, Predictor
from betahat.modeling.problem import Problem, Workspace
from betahat.plugin.catalogue import load_catalogue
from betahat_client import BetahatError
from betahat_client.data import to_columns
from betahat_wire.inference.inference_pb2 import ModelInferRequest
from betahat_wire.table import write_packed, write_plain
from betahat_wire.v1.prediction_pb2 import PredictRequest
from betahat_wire.v1.table_pb2 import Table
from betahat_wire.v1.training_pb2 import FitRequest, PathRequest

_WORKSPACE = Workspace(load_catalogue(), memory=64 << 20)
_RANDOM = np.random.default_rng(0)
_ROWS = {name: _RANDOM.uniform(1, 9, 24) for name in "yab"} | {
    "m": _RANDOM.uniform(1, 9, (24, 7)),
    "f": (["p", "q", "r"], np.arange(24, dtype=np.int32) % 3),
    "g": (["u", "v"], np.arange(24, dtype=np.int32) % 2),
}
_FRAME = Frame.of(_ROWS)
_MANIFEST = fit(FitSpec("ols", "y ~ log(a) + f + m", {}), _FRAME, _WORKSPACE)
_ARTIFACT = pack(_MANIFEST)
_PREDICTOR = Predictor(_MANIFEST.fitted, _WORKSPACE.catalogue)


class Target(NamedTuple):
    parse: Callable[[bytes], None]
    seeds: list[bytes]

    @np.errstate(all="ignore")
    def run(self, content: bytes) -> None:
        try:
            self.parse(content)
        except (Refusal, BetahatError) as refusal:
            if refusal.code == "INTERNAL":
                raise
            refusal.message.encode()  # it must be able to travel


def formula(content: bytes) -> None:
    estimator = "mixed" if b"|" in content else "gam"
    Problem(FitSpec(estimator, content.decode(errors="replace"), {}), _FRAME, _WORKSPACE)


def table(content: bytes) -> None:
    with contextlib.suppress(DecodeError):
        _predict(to_frame(Table.FromString(content))[0])


def lifted_request(content: bytes) -> None:
    """As either protocol's request. Reading its numbers where they lie must agree with protobuf, also in refusing."""

    def as_own(message: bytes, lifted: list[memoryview]) -> Frame:
        return to_frame(parse(PredictRequest, message).rows, lifted)[0]

    def as_inference(message: bytes, lifted: list[memoryview]) -> Frame:
        return rpc._translate(parse(ModelInferRequest, message), lifted)[1]

    def outcome(read: Callable[..., Frame], *arguments: object) -> object:
        with contextlib.suppress(Refusal):
            return read(*arguments)._asdict()

    for read, paths in ((as_own, prediction._NUMBERS), (as_inference, rpc._NUMBERS)):
        np.testing.assert_equal(outcome(read, *wire.lift(content, paths)), outcome(read, content, []))


def tensors(content: bytes) -> None:
    """JSON, and after a line break the binary data."""
    head, _, binary = content.partition(b"\n")
    _predict(_read_both_ways(head, lambda body: rest._read("m", memoryview(binary), body)[2]))


def json_request(content: bytes) -> None:
    def read(body: object) -> Frame:
        fields = body if isinstance(body, dict) else {}
        kind = PathRequest if "grids" in fields else FitRequest if "formula" in fields else PredictRequest
        return to_frame(read_requests(kind, fields)[0].rows)[0]

    _predict(_read_both_ways(content, read))


def _read_both_ways(content: bytes, read: Callable[[object], Frame]) -> Frame:
    """In runs, here made tiny, and in one piece. What the first accepts, the second must read alike."""
    with mock.patch.multiple(long_arrays, _LONG_BYTES=4, _RUN_BYTES=8):
        frame = long_arrays.read_body(content, read)
    try:
        plain = read(text.load(content))
    except Refusal as refusal:
        raise AssertionError("only reading in runs accepts this") from refusal
    np.testing.assert_equal(frame._asdict(), plain._asdict())
    return frame


def version_file(manifest: bytes = _ARTIFACT.manifest, arrays: bytes = _ARTIFACT.arrays) -> None:
    """The bytes stand for one of its two parts and are given the right digest, or nothing would get past that."""
    body = len(manifest).to_bytes(8, "little") + manifest + arrays
    artifact = Artifact(manifest, arrays, hashlib.sha256(body).hexdigest())
    portable.try_out(portable.split_file(b"".join(portable.file_chunks(artifact))), id, [], _WORKSPACE)


def csv_file(content: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "data.csv")).write_bytes(content)
        to_columns(path)


def _predict(frame: Frame) -> None:
    _PREDICTOR.predict(frame, Options("prediction", skip_invalid=True)).columns()


def _message(write: Callable[..., None]) -> bytes:
    write(message := Table(), {name: (v[0], v[1][:2]) if isinstance(v, tuple) else v[:2] for name, v in _ROWS.items()})
    return message.SerializeToString()


def _json(**body: object) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def _input(name: str, datatype: str, shape: list[int], **rest: object) -> dict[str, object]:
    return {"name": name, "datatype": datatype, "shape": shape, **rest}


_ROW = {"a": 1.5, "f": "p", "m": [1, 2, 3, 4, 5, 6, None]}
_raw = functools.partial(_input, parameters={"binary_data_size": 8})
TARGETS = {
    "formula": Target(
        formula,
        [
            b"log(y) ~ (a + b + f)^2 - 1 + a..b:g + offset(sqrt(`b`))",
            b"y ~ poly(a, 2) * factor(f) + ns(b, knots=[3, 5.5]) + ns(a, 4) + g/a",
            b"y ~ s(a, k=5, by=f) + te(a, b) + savgol(snv(m), 5, 2) + msc(m)",
            b"y ~ . - m + (1 + a | f/g)",
        ],
    ),
    "table": Target(table, [_message(write_packed), _message(write_plain)]),
    "lifting": Target(
        lifted_request,
        [
            wire.field(2, _message(write_packed)),
            ModelInferRequest(inputs=[_input("a", "FP64", [1])], raw_input_contents=[b"12345678"]).SerializeToString(),
            ModelInferRequest(
                inputs=[
                    _input("a", "FP64", [2], contents={"fp64_contents": [1, 2]}),
                    _input("b", "FP32", [2], contents={"fp32_contents": [3, 4]}),
                ]
            ).SerializeToString(),
        ],
    ),
    "tensors": Target(
        tensors,
        [
            _json(inputs=[_input("m", "INT8", [1, 7], data=[_ROW["m"]]), _input("f", "BOOL", [1], data=[True])]),
            _json(inputs=[_input("a", "FP32", [1], data=[2.5])], outputs=[{"name": "mean"}], parameters={"level": "1"}),
            _json(inputs=[_input("m", "FP64", [2, 7], data=[_ROW["m"]] * 2), _input("a", "FP64", [2], data=[1, 2.5])]),
            _json(inputs=[_raw("a", "FP64", [1]), _raw("f", "BYTES", [1])]) + b"\n12345678\4\0\0\0pqrs",
        ],
    ),
    "json": Target(
        json_request,
        [
            _json(rows=[_ROW, {"a": None}], interval="prediction", level=0.9, units={"a": "mg"}),
            _json(rows=[_ROW] * 3),
            _json(rows={"a": [1.25, 2.5, 3.75], "m": [_ROW["m"]] * 3}),
            _json(rows={"a": [1, 2], "f": [True, "q"]}, formula="y ~ a", params={"k": [1, {"a": 2}]}, seed=1),
            _json(rows=[_ROW], grids=[{"parameter": "k", "values": [1e9]}], validation={"fold_count": 3}),
        ],
    ),
    "version": Target(version_file, [_ARTIFACT.manifest]),
    "arrays": Target(lambda content: version_file(arrays=content), [_ARTIFACT.arrays]),
    "csv": Target(
        csv_file,
        [
            b'Trial,,\n\ndose,arm,ok\n1.5,"a ""b""",true\nNA,c,FALSE\n"-1,200.25",,n/a\n',
            b"sep=;\r\nx;y\r\n1,5;1 000\r\n2e3;-\r\n",
            "x\ty\n1\té\n".encode("utf-16"),
        ],
    ),
}
