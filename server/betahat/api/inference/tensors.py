"""Between tensors and columns. A shape is believed only as far as the data bears it out."""

import contextlib
import struct
from collections.abc import Callable, Iterable, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from betahat import limits
from betahat.api.columns import Column, join_pieces, side_by_side
from betahat.api.jsonform.numbers import exact_numbers
from betahat.api.jsonform.tables import read_block
from betahat.api.jsonform.text import EXACT_INTEGERS
from betahat.design.frame import Frame, Texts
from betahat.errors import Refusal, listed, quoted
from betahat_wire.table import encode_texts

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.uint8),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
_ELEMENTS: dict[str, list[type]] = {
    "BOOL": [bool],
    "UINT": [int],
    "INT": [int],
    "FP": [float, int],
    "BYTES": [str, bytes],
}
FLOATS = ("FP32", "FP64")
_LENGTH = struct.Struct("<I")


class Tensor(NamedTuple):
    """An input, less its data."""

    name: str
    datatype: str
    rows: int
    width: int

    @classmethod
    def checked(cls, name: str, datatype: str, shape: Sequence[int]) -> "Tensor":
        rows, width = (*shape, 1)[:2] if 0 < len(shape) < 3 else (-1, -1)
        tensor = cls(name, datatype, rows, width)
        if not name:
            raise Refusal("INVALID_TENSOR", "an input has no name; give it the name of its column")
        if datatype not in DTYPES:
            raise tensor.invalid(f"has the datatype {quoted(datatype)}, which is none of {listed(DTYPES, 20)}")
        if rows < 0 or width < 1:
            raise tensor.invalid("must have the shape [rows] or [rows, 1] for a column, or [rows, width] for a block")
        if datatype == "BYTES" and width > 1:
            raise tensor.invalid("is text, so it must have one element a row")
        limits.check(rows, limits.PREDICTION_ROWS, "rows in one request")
        limits.check(width, limits.COLUMNS, "columns in the request")
        return tensor

    @property
    def is_float(self) -> bool:
        return self.datatype.startswith("FP")

    def invalid(self, problem: str) -> Refusal:
        return Refusal("INVALID_TENSOR", f"the input {quoted(self.name)} {problem}")

    def check_count(self, elements: int) -> None:
        if elements != self.rows * self.width:
            raise self.invalid(f"has {elements:,} elements, but its shape needs {self.rows * self.width:,}")

    def from_raw(self, content: bytes | memoryview) -> Column:
        if self.datatype == "BYTES":
            return self.from_elements(self._split(bytes(content)))
        dtype = DTYPES[self.datatype]
        if len(content) != (needed := self.rows * self.width * dtype.itemsize):
            raise self.invalid(f"has {len(content):,} bytes, but its shape and datatype need {needed:,}")
        values = np.ndarray((self.rows, self.width), dtype, content)
        if self.datatype == "BOOL":
            return self._from_booleans(values)
        if dtype.kind in "iu" and values.size and max(-int(values.min()), int(values.max())) > EXACT_INTEGERS:
            return read_block(self.name, values.ravel().tolist(), self.width)
        return values

    def from_elements(self, elements: Sequence[Any]) -> Column:
        """From Python's values, row after row. None is missing, and so is empty text, since tensors have no null."""
        self.check_count(len(elements))
        if self.is_float and (numbers := exact_numbers(elements)) is not None:
            return numbers.reshape(self.rows, self.width)
        kinds = set(map(type, elements))
        if not kinds <= {NoneType, *_ELEMENTS[self.datatype.rstrip("123468")]} or not self._is_in_range(elements):
            raise self.invalid(f"holds an element that is not {self.datatype}")
        if self.datatype == "BYTES":
            levels, codes = encode_texts([element or None for element in elements])
            return list(map(self._decoded, levels)), codes
        if self.datatype == "BOOL" and self.width > 1:
            return np.array(elements, float).reshape(self.rows, self.width)
        return read_block(self.name, elements, self.width)

    def _is_in_range(self, elements: Sequence[Any]) -> bool:
        if "INT" not in self.datatype:
            return True
        present, bounds = [0, *filter(None, elements)], np.iinfo(DTYPES[self.datatype])
        return bool(bounds.min <= min(present) and max(present) <= bounds.max)

    def _from_booleans(self, values: np.ndarray[Any, Any]) -> Column:
        if values.max(initial=0) > 1:
            raise self.invalid("holds an element that is not BOOL")
        return (["false", "true"], values[:, 0].astype(np.int32)) if self.width == 1 else values

    def _split(self, content: bytes) -> list[bytes]:
        elements, end, length_at = list[bytes](), 0, _LENGTH.unpack_from
        with contextlib.suppress(struct.error):
            for _ in range(self.rows):
                start = end + 4
                end = start + length_at(content, end)[0]
                elements.append(content[start:end])
        if end != len(content) or len(elements) < self.rows:
            raise self.invalid(f"is not {self.rows:,} elements, each a 4-byte length and then that many bytes")
        return elements

    def _decoded(self, element: str | bytes) -> str:
        try:
            return element if isinstance(element, str) else element.decode()
        except UnicodeDecodeError:
            raise self.invalid("holds bytes that are not UTF-8 text") from None


def frame_of(tensors: Sequence[Tensor], columns: Iterable[Column]) -> Frame:
    """The tensors must agree before any of the columns is taken."""
    if not tensors:
        raise Refusal("INVALID_TENSOR", "the request has no inputs")
    limits.check(sum(tensor.width for tensor in tensors), limits.COLUMNS, "columns in the request")
    first = tensors[0]
    for tensor in tensors:
        if tensor.rows != first.rows:
            raise tensor.invalid(f"has {tensor.rows:,} rows, but {quoted(first.name)} has {first.rows:,}")
    return side_by_side(first.rows, zip([(tensor.name,) for tensor in tensors], columns, strict=True))


def are_quick_to_read(datatypes: Sequence[str]) -> bool:
    """Raw floats cost next to nothing, but any other element may become a Python object."""
    return len(datatypes) <= 50 and all(datatype in FLOATS for datatype in datatypes)


def datatype_of(column: Column) -> str:
    return "BYTES" if isinstance(column, tuple) else "FP64"


def to_raw(column: Column) -> bytes:
    if isinstance(column, tuple):
        return join_elements(column, _LENGTH.pack)
    return column.tobytes()


def join_elements(column: Texts, head: Callable[[int], bytes]) -> bytes:
    """Each row's text, after the head for its length. A missing value is empty text."""
    levels, codes = column
    return join_pieces([head(len(level)) + level for level in map(str.encode, [*levels, ""])], codes)
