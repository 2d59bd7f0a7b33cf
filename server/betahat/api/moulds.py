"""Reads and writes one-row messages without protobuf, whose Python layer costs more than the prediction.

A device's messages differ only in their numbers. The first of a kind goes through protobuf, which shows where its
numbers lie. A later one whose every other byte is the same must mean the same.
"""

import itertools
import struct
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError, Message

from betahat.design.frame import Frame, Texts
from betahat.design.verdicts import REFUSED
from betahat.modeling.prediction import Answers, Options
from betahat.service.serving import Served

# Stands for a number. No UTF-8 text, code or length holds these bytes.
MARK = bytes(range(0xF6, 0xFE))
_DOUBLE = np.dtype("<f8")
_ITEM = np.ndarray.item
LONGEST = 8192
_MOST_MOULDS, _MOST_OF_ONE_LENGTH = 2048, 8


class Asked(NamedTuple):
    """A request, less its rows."""

    model: str
    expected_digest: str
    options: Options
    form: Hashable = None  # how its protocol is to write the reply


class _Shape(NamedTuple):
    asked: Asked
    names: tuple[str, ...]
    widths: tuple[int, ...]
    texts: Mapping[str, Texts]
    size: tuple[int, int]
    dtype: np.dtype[Any]


class RequestMoulds:
    """`mark` overwrites each of a request's numbers with the start of MARK, and returns their one type, or None."""

    def __init__(self, mark: Callable[[Any], np.dtype[Any] | None]) -> None:
        self._mark = mark
        # Each cutter splits a message into its fixed bytes and its numbers, in turn.
        self._cutters: dict[int, dict[str, struct.Struct]] = {}
        self._shapes: dict[tuple[struct.Struct, tuple[bytes, ...]], _Shape] = {}

    def read(self, content: bytes) -> tuple[None, Asked, Frame] | None:
        """A known message's meaning. It has no parsed form."""
        if cutters := self._cutters.get(len(content)):
            for cutter in cutters.values():
                pieces = cutter.unpack(content)
                if shape := self._shapes.get((cutter, pieces[::2])):
                    asked, names, widths, texts, size, dtype = shape
                    numbers = np.ndarray(size, dtype, b"".join(pieces[1::2]))
                    return (
                        None,
                        asked,
                        Frame(names, widths, numbers if dtype is _DOUBLE else numbers.astype(_DOUBLE), texts),
                    )
        return None

    def learn(self, content: bytes, request: Message, asked: Asked, frame: Frame, served: Served) -> None:
        """Overwrites the request's numbers."""
        # Text becomes part of the mould, so it must be a model's own level, and never something like a patient's id.
        if len(content) > LONGEST or MARK[:4] in content or not served.predictor.knows(frame.texts):
            return
        if (dtype := self._mark(request)) is None or not (fixed := _around(content, frame.numbers.astype(dtype))):
            return
        # A number's bytes may also occur elsewhere, so protobuf has to confirm their places.
        try:
            if request.FromString(MARK[: dtype.itemsize].join(fixed)) != request:
                return
        except DecodeError:
            return
        layout, pieces = _layout(fixed, dtype.itemsize)
        if len(self._shapes) >= _MOST_MOULDS:
            self._cutters, self._shapes = {}, {}
        cutters = self._cutters.setdefault(len(content), {})
        if layout in cutters or len(cutters) < _MOST_OF_ONE_LENGTH:
            cutter = cutters.setdefault(layout, struct.Struct(layout))
            size = frame.numbers.shape
            self._shapes[cutter, pieces] = _Shape(asked, frame.names, frame.widths, frame.texts, size, dtype)


def _around(content: bytes, row: np.ndarray[Any, Any]) -> list[bytes] | None:
    """The bytes before, between and after the row's numbers."""
    fixed = []
    for number in row.ravel():
        before, found, content = content.partition(number.tobytes())
        if not found:
            return None
        fixed.append(before)
    return [*fixed, content]


def _layout(fixed: list[bytes], size: int) -> tuple[str, tuple[bytes, ...]]:
    """A format that cuts out each run of numbers in one piece, and the fixed pieces that it leaves."""
    ends = [place for place, piece in enumerate(fixed) if piece or place in (0, len(fixed) - 1)]
    runs = (f"{(end - start) * size}s{len(fixed[end])}s" for start, end in itertools.pairwise(ends))
    return f"{len(fixed[0])}s{''.join(runs)}", tuple(fixed[place] for place in ends)


class _Mould(NamedTuple):
    layout: struct.Struct
    pieces: list[object]
    names: list[str]  # of the numbers between the fixed pieces


class ReplyMoulds:
    def __init__(self, serialize: Callable[[Served, Answers, Any], bytes]) -> None:
        self._serialize = serialize
        self._moulds: dict[object, _Mould] = {}

    def write(self, served: Served, answers: Answers, row: int, form: Hashable) -> bytes:
        """The same bytes as `serialize` gives for that row alone."""
        _, labels, numbers, status, reasons = answers
        verdict = None
        if status is not None and reasons and status.item(row):
            verdict = status.item(row), reasons[0][reasons[1].item(row)]
        key = (served.ref, form, labels and labels[1].item(row), verdict, *numbers)
        if (mould := self._moulds.get(key)) is None:
            mould = self._cast(served, answers.row(row), form)
            if len(self._moulds) >= _MOST_MOULDS:
                self._moulds = {}
            # A refusal may quote the caller's value, which must not outlive the call.
            if mould.layout.size <= LONGEST and (verdict is None or verdict[0] != REFUSED):
                self._moulds[key] = mould
        layout, pieces, names = mould
        pieces = pieces.copy()
        pieces[1::2] = map(_ITEM, map(numbers.__getitem__, names), itertools.repeat(row))
        return layout.pack(*pieces)

    def _cast(self, served: Served, answers: Answers, form: Hashable) -> _Mould:
        # A reply may hold any of the columns, in any order, so each one's mark ends in its position.
        names = list(answers.numbers)
        marks = {name: np.frombuffer(MARK[:4] + struct.pack("<I", place), _DOUBLE) for place, name in enumerate(names)}
        first, *rest = self._serialize(served, answers._replace(numbers=marks), form).split(MARK[:4])
        fixed = [first, *(piece[4:] for piece in rest)]
        pieces: list[object] = [0.0] * (2 * len(fixed) - 1)
        pieces[::2] = fixed
        layout = struct.Struct("<" + "d".join(f"{len(piece)}s" for piece in fixed))
        return _Mould(layout, pieces, [names[int.from_bytes(piece[:4], "little")] for piece in rest])
