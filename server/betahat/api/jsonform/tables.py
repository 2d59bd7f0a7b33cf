"""Tables as JSON: an array of rows, an object of columns, or one row. A missing value is null."""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import orjson

from betahat import limits
from betahat.api.jsonform import text
from betahat.design.levels import number_level
from betahat.errors import Refusal, quoted
from betahat_wire import table as codec
from betahat_wire.v1.table_pb2 import Table

# Written at a time, so that no large table is ever Python objects all at once, nor keeps other threads waiting.
_RUN_CELLS = 20_000


def read_table(value: object) -> dict[str, codec.Numbers | codec.Texts]:
    columns, rows, cells = {}, None, 0
    for name, values in _named_values(value):
        if not name:
            raise _invalid("a column has an empty name")
        if rows is None:
            rows, first = len(values), name
        elif len(values) != rows:
            raise _invalid(
                f"column {quoted(name)} has {len(values):,} rows, but {quoted(first)} has {rows:,}; "
                "to send one row that has a block, put it in an array of rows"
            )
        kinds = set(map(type, values))
        # A key that a row leaves out, or a null in place of a block, takes room here that it did not in the text.
        width = max(len(row) for row in values if type(row) is list) if list in kinds else 1
        cells += rows * width
        limits.check(cells, limits.JSON_CELLS, "values in a table in JSON")
        columns[name] = _block(name, values, width) if list in kinds else _column(name, values, kinds)
    return columns


def _named_values(table: object) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(table, dict):
        limits.check(len(table), limits.COLUMNS, "columns in the table")
        return ((name, values if type(values) is list else [values]) for name, values in table.items())
    if not isinstance(table, list) or set(map(type, table)) - {dict}:
        raise _invalid('a table is an array of objects, like [{"age": 61}], or an object of arrays, like {"age": [61]}')
    names = dict.fromkeys(itertools.chain.from_iterable(table))
    if table and not names:
        raise _invalid("the rows have no columns")
    limits.check(len(names), limits.COLUMNS, "columns in the table")
    limits.check(len(table) * len(names), limits.JSON_CELLS, "values in a table in JSON")
    return ((name, [row.get(name) for row in table]) for name in names)


def _column(name: str, values: Sequence[Any], kinds: set[type]) -> codec.Numbers | codec.Texts:
    """Anything but numbers makes it text. So does an integer too long for a double, such as a record number."""
    if _are_exact_numbers(values, kinds):
        return _doubles(values, kinds)
    if kinds & {dict, list}:
        raise _invalid(f"column {quoted(name)} holds an object or an array, where a number, text or null is expected")
    return codec.encode_texts(values if kinds <= {str, NoneType} else list(map(_spelling, values)))


def _doubles(values: Sequence[Any], kinds: set[type]) -> codec.Numbers:
    # `struct` is several times as fast as NumPy, but has no missing value.
    return np.array(values, "<f8") if NoneType in kinds else np.frombuffer(struct.pack(f"<{len(values)}d", *values))


def _are_exact_numbers(values: Sequence[Any], kinds: set[type]) -> bool:
    if not kinds <= {float, int, NoneType}:
        return False
    return int not in kinds or max(abs(value) for value in values if type(value) is int) <= text.EXACT_INTEGERS


def _spelling(value: str | float | None) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value is None else number_level(value) if isinstance(value, float) else str(value)


def _block(name: str, rows: list[Any], width: int) -> codec.Numbers | codec.Texts:
    if not width or any(row is not None and (type(row) is not list or len(row) != width) for row in rows):
        raise _invalid(f"each row of the block {quoted(name)} must be null, or an array as long as the others")
    missing = [None] * width
    cells = list(itertools.chain.from_iterable(row or missing for row in rows))
    return read_block(name, cells, width, set(map(type, cells)))


def read_block(name: str, cells: Sequence[Any], width: int, kinds: set[type]) -> codec.Numbers | codec.Texts:
    """From its values, row after row, and their types. With a width of 1 it is a plain column."""
    if width == 1:
        return _column(name, cells, kinds)
    if not _are_exact_numbers(cells, kinds):
        raise _invalid(f"the block {quoted(name)} may hold only numbers and nulls, and no integer as large as 2^53")
    return _doubles(cells, kinds).reshape(-1, width)


def write_table(parts: Sequence[Table], as_columns: bool) -> object:
    """The rows of all the parts, which have the same columns."""
    tables = list(map(codec.to_mapping, parts))
    columns = tables[0] if len(tables) == 1 else {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
    rows = len(next(iter(columns.values()), ()))
    if as_columns:
        return {name: write_array(values) for name, values in columns.items()}
    step = max(1, _RUN_CELLS * rows // max(1, sum(values.size for values in columns.values())))
    return _joined(_rows(columns, slice(start, start + step)) for start in range(0, rows, step))


def write_array(values: np.ndarray[Any, Any]) -> object:
    if values.size <= _RUN_CELLS:
        return _values(values)
    step = max(1, _RUN_CELLS * len(values) // values.size)
    return _joined(_values(values[start : start + step]) for start in range(0, len(values), step))


def _rows(columns: Mapping[str, np.ndarray[Any, Any]], run: slice) -> list[dict[str, Any]]:
    rows = zip(*(_values(values[run]) for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _values(values: np.ndarray[Any, Any]) -> list[Any]:
    return list(values.tolist()) if values.dtype == object else text.numbers(values)


def _joined(runs: Iterator[list[Any]]) -> orjson.Fragment:
    return orjson.Fragment(b"[%s]" % b",".join(text.dump(run)[1:-1] for run in runs))


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_TABLE", message)
