"""Reads and writes one-row messages without protobuf, whose Python layer costs more than the prediction.

A device's messages differ only in their numbers. The first of a kind goes through protobuf, which shows where its
numbers lie. A later one whose every other byte is the same must mean the same.
"""

import itertools
import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from betahat.design.frame import Frame, Texts
from betahat.design.verdicts import REFUSED
from betahat.modeling.prediction import Answers, Options
from betahat.service.serving import Served
from betahat_wire import table as codec
from betahat_wire.v1 import prediction_pb2 as pb

# Stands for a number. No UTF-8 text, code or length holds these bytes.
_MARK = bytes(range(0xF6, 0xFE))
_MARKS = re.compile(b"(?:%s)+" % _MARK)
_DOUBLE = np.dtype("<f8")
_MARKED = np.frombuffer(_MARK, _DOUBLE)
_ITEM = np.ndarray.item
_LONGEST = 8192
_MOST_MOULDS, _MOST_OF_ONE_LENGTH = 2048, 8


class Asked(NamedTuple):
    """A request, less its rows."""

    model: str
    expected_digest: str
    options: Options
    packed: bool


class _Shape(NamedTuple):
    asked: Asked
    names: tuple[str, ...]
    widths: tuple[int, ...]
    texts: Mapping[str, Texts]
    size: tuple[int, int]


class RequestMoulds:
    def __init__(self, streamed: bool) -> None:
        self._streamed = streamed
        # Each cutter splits a message into its fixed bytes and its numbers, in turn.
        self._cutters: dict[int, dict[str, struct.Struct]] = {}
        self._shapes: dict[tuple[struct.Struct, tuple[bytes, ...]], _Shape] = {}

    def read(self, content: bytes) -> tuple[None, Asked, Frame] | None:
        """A known message's meaning. It has no parsed form."""
        if cutters := self._cutters.get(len(content)):
            for cutter in cutters.values():
                pieces = cutter.unpack(content)
                if shape := self._shapes.get((cutter, pieces[::2])):
                    asked, names, widths, texts, size = shape
                    return None, asked, Frame(names, widths, np.ndarray(size, _DOUBLE, b"".join(pieces[1::2])), texts)
        return None

    def learn(self, content: bytes, request: pb.PredictRequest, asked: Asked, frame: Frame, served: Served) -> None:
        """Overwrites the request's numbers."""
        columns = request.rows.columns
        # Text becomes part of the mould, so it must be a model's own level, and never something like a patient's id.
        if len(content) > _LONGEST or not served.predictor.knows(frame.texts) or any(c.nulls for c in columns):
            return
        for column in columns:
            column.numbers[:] = _MARKED.tolist() * len(column.numbers)
            column.packed_numbers = _MARK * (len(column.packed_numbers) // 8)
        marked = (pb.PredictStreamRequest(request=request) if self._streamed else request).SerializeToString()
        if len(marked) != len(content) or marked.count(_MARK) != frame.numbers.size:
            return
        fixed = tuple(_MARKS.split(marked))
        runs = map(len, _MARKS.findall(marked))
        layout = "".join(f"{len(piece)}s{run}s" for piece, run in zip(fixed, runs, strict=False)) + f"{len(fixed[-1])}s"
        if len(self._shapes) >= _MOST_MOULDS:
            self._cutters, self._shapes = {}, {}
        cutters = self._cutters.setdefault(len(content), {})
        if layout in cutters or len(cutters) < _MOST_OF_ONE_LENGTH:
            cutter = cutters.setdefault(layout, struct.Struct(layout))
            self._shapes[cutter, fixed] = _Shape(asked, frame.names, frame.widths, frame.texts, frame.numbers.shape)


def serialize(served: Served, answers: Answers, packed: bool, streamed: bool) -> bytes:
    """Any reply, through protobuf."""
    outer = pb.PredictStreamResponse()
    response = outer.response
    response.ref, response.digest, response.event = served.ref, served.digest, served.event
    (codec.write_packed if packed else codec.write_plain)(response.predictions, answers.columns())
    return (outer if streamed else response).SerializeToString()


class ReplyMoulds:
    def __init__(self, streamed: bool) -> None:
        self._streamed = streamed
        self._moulds: dict[object, tuple[struct.Struct, list[object]]] = {}

    def write(self, served: Served, answers: Answers, row: int, packed: bool) -> bytes:
        """The same bytes as `serialize` gives for that row alone."""
        _, labels, numbers, status, reasons = answers
        verdict = None
        if status is not None and reasons and status.item(row):
            verdict = status.item(row), reasons[0][reasons[1].item(row)]
        key = (served.ref, packed, labels and labels[1].item(row), verdict, *numbers)
        if (mould := self._moulds.get(key)) is None:
            mould = self._cast(served, answers.row(row), packed)
            if len(self._moulds) >= _MOST_MOULDS:
                self._moulds = {}
            # A refusal may quote the caller's value, which must not outlive the call.
            if mould[0].size <= _LONGEST and (verdict is None or verdict[0] != REFUSED):
                self._moulds[key] = mould
        layout, pieces = mould[0], mould[1].copy()
        pieces[1::2] = map(_ITEM, numbers.values(), itertools.repeat(row))
        return layout.pack(*pieces)

    def _cast(self, served: Served, answers: Answers, packed: bool) -> tuple[struct.Struct, list[object]]:
        marked = answers._replace(numbers=dict.fromkeys(answers.numbers, _MARKED))
        fixed = serialize(served, marked, packed, self._streamed).split(_MARK)
        pieces: list[object] = [0.0] * (2 * len(fixed) - 1)
        pieces[::2] = fixed
        return struct.Struct("<" + "d".join(f"{len(piece)}s" for piece in fixed)), pieces
