"""Turns the many kinds of table that callers have into columns for the wire."""

import decimal
import numbers
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from betahat_client.errors import invalid
from betahat_wire.table import Block, Numbers, Texts, encode_texts

_EXACT_INTEGERS = 2**53
_FLOAT = np.dtype("<f8")


class DataFrame(Protocol):
    """A pandas or Polars frame."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: str, /) -> Any: ...


Data = Mapping[str, Any] | DataFrame | str | os.PathLike[str]
Columns = dict[str, Numbers | Texts]


def to_columns(data: Data) -> Columns:
    if isinstance(data, str | os.PathLike):
        from betahat_client.files import read_table  # Polars is optional, and slow to import

        data = read_table(data)
    items: Iterable[tuple[object, Any]]
    if isinstance(data, Mapping):
        items = data.items()
        indexes = [values.index for values in data.values() if hasattr(values, "iloc")]
        if not all(index.equals(indexes[0]) for index in indexes[1:]):
            raise invalid("INVALID_TABLE", "the pandas Series have different indexes; join them in a DataFrame first")
    elif hasattr(data, "__len__") and hasattr(data, "columns"):
        for name, count in Counter(data.columns).items():
            if count > 1:
                raise invalid("DUPLICATE_COLUMN", f"the data has more than one column called `{name}`")
        items = ((name, data[name]) for name in data.columns)
    else:
        raise invalid(
            "INVALID_TABLE",
            f"the data is a {type(data).__name__}; give a mapping of column names to values, a frame or a file's path",
        )
    columns: Columns = {}
    rows = first = None
    for key, values in items:
        name = str(key)
        if not name or name in columns:
            raise invalid("INVALID_TABLE", f"column {len(columns) + 1} needs a name of its own, not `{name}`")
        column = columns[name] = _column(name, values)
        length = len(column[1] if isinstance(column, tuple) else column)
        try:
            ("".join([name, *column[0]]) if isinstance(column, tuple) else name).encode()
        except UnicodeEncodeError:
            raise invalid("INVALID_TABLE", f"column {name!a} holds text that is not valid Unicode") from None
        if rows is None:
            rows, first = length, name
        elif length != rows:
            raise invalid("INVALID_TABLE", f"column `{name}` has {length} rows, but `{first}` has {rows}")
    if not columns:
        raise invalid("INVALID_TABLE", "the data has no columns")
    return columns


def _column(name: str, values: Any) -> Numbers | Texts:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype == _FLOAT:
        return values
    if isinstance(values, Block):
        return values if values.ndim == 2 else Block(values, values.axis)
    if isinstance(values, list | tuple):
        return _from_objects(name, values)
    if type(values) is not np.ndarray:
        if isinstance(values, np.ma.MaskedArray):
            return _from_objects(name, values.tolist())
        if str(getattr(values, "dtype", "")) == "category":
            # Codes that pandas knows to be categories must not pass for measurements.
            return encode_texts([level_text(value) for value in values.tolist()])
        if isinstance(values, Mapping | set):
            raise invalid("INVALID_TABLE", f"column `{name}` is a {type(values).__name__}, which has no row order")
        if isinstance(values, Iterable) and not isinstance(values, str) and not hasattr(values, "__array__"):
            return _from_objects(name, list(values))
    array = np.atleast_1d(values)
    if array.ndim > 2 or array.shape[1:] == (0,):
        raise invalid("INVALID_TABLE", f"column `{name}` has the shape {array.shape}; a block is rows by positions")
    if array.shape[1:] == (1,):
        array = array[:, 0]
    kind = array.dtype.kind
    if kind == "f" or (kind in "iu" and (not array.size or np.abs(array).max() <= _EXACT_INTEGERS)):
        return np.asarray(array, _FLOAT)
    if kind == "U" and array.ndim == 1:
        return encode_texts(array.tolist())
    if kind == "b":
        return (["false", "true"], array.astype(np.int32)) if array.ndim == 1 else array.astype(_FLOAT)
    return _from_objects(name, list(array) if kind in "mM" else array.tolist())


def _from_objects(name: str, values: list[Any] | tuple[Any, ...]) -> Numbers | Texts:
    kinds = set(map(type, values))
    if kinds <= {float, type(None)}:
        return np.array(values, _FLOAT)
    if kinds <= {str, type(None)}:
        return encode_texts(values)
    present = [value for value in values if not _is_missing(value)]
    if any(isinstance(row, list | tuple | np.ndarray) and len(row) and not isinstance(row[0], str) for row in present):
        return _block(name, values)
    if any(map(_is_number, present)):
        # Among numbers, as in R, true is 1.
        present = [int(value) if isinstance(value, bool | np.bool_) else value for value in present]
    # A record number too long for a double would lose its last digits, so it travels as text.
    if all(_is_number(value) and not (isinstance(value, int) and abs(value) > _EXACT_INTEGERS) for value in present):
        return np.array(
            values if len(present) == len(values) else [None if _is_missing(v) else v for v in values], _FLOAT
        )
    return encode_texts([level_text(value) for value in values])


def _block(name: str, rows: Iterable[Any]) -> Numbers:
    try:
        width = max(len(row) for row in rows if not _is_missing(row))
        block = np.array([[None] * width if _is_missing(row) else row for row in rows], _FLOAT)
    except (TypeError, ValueError):
        raise invalid("INVALID_TABLE", f"the rows of the block `{name}` must be numbers, and equally many") from None
    if block.ndim != 2 or not width:
        raise invalid("INVALID_TABLE", f"column `{name}` has the shape {block.shape}; a block is rows by positions")
    return block


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, bool | np.timedelta64)


def _is_missing(value: Any) -> bool:
    # pandas' NA refuses to be compared. NaN and NaT differ from themselves.
    if value is None or type(value).__name__ == "NAType":
        return True
    return not isinstance(value, np.ndarray) and bool(value != value)


def level_text(value: object) -> str | None:
    """A value as the server spells a level or a class."""
    if _is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
