"""Reads a table from JSON: an array of rows, an object of columns, or one row. A missing value is null."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import NoneType
from typing import Any

import numpy as np

from betahat import limits
from betahat.api.columns import Column, Named, side_by_side, width_of
from betahat.api.jsonform.long_arrays import LongArray
from betahat.api.jsonform.numbers import are_faithful, cells, exact_numbers, long_numbers
from betahat.design.frame import Frame
from betahat.design.levels import number_level
from betahat.errors import Refusal, quoted
from betahat_wire.table import encode_texts

_Rows = list[dict[str, Any]]
_NUMBERS = {float, int}


def read_table(table: object) -> Frame:
    if isinstance(table, LongArray):
        return _from_runs(table) or _from_rows(table.whole())
    if not isinstance(table, dict):
        return _from_rows(table)
    if table and {list, LongArray}.isdisjoint(map(type, table.values())):
        return _from_rows([table])
    _check_names(table)
    columns = {name: _sequence(values) for name, values in table.items()}
    first, rows = next(((name, len(values)) for name, values in columns.items()), ("", 0))
    for name, values in columns.items():
        if len(values) != rows:
            raise _invalid(
                f"column {quoted(name)} has {len(values):,} rows, but {quoted(first)} has {rows:,}; "
                "to send one row that has a block, put it in an array of rows"
            )
    return _frame(rows, (((name,), _column(name, values)) for name, values in columns.items()))


def _sequence(values: Any) -> Any:
    if isinstance(values, LongArray):
        return values.whole() if (numbers := long_numbers(values)) is None else numbers
    return values if type(values) is list else [values]


def _from_runs(array: LongArray) -> Frame | None:
    """None where the rows have to be seen all together, as when a column's first text comes late."""
    frames, layouts, size = list[Frame](), set(), 0
    for run in array.runs():
        frames.append(frame := _from_rows(run, frames[0].names if frames else ()))
        # A frame does not show whether a column came as `1` or as `[1]`, and no column may mix the two.
        others = (name for name in frame.names if type(run[0].get(name)) not in _NUMBERS)
        layouts.add((frame.names, frame.widths, *(name for name in others if _is_block(run, name))))
        size += len(run) * (frame.numbers.shape[1] + len(frame.texts))
        if len(layouts) > 1 or size > limits.JSON_CELLS:
            return None
    whole = Frame.stack(frames)
    # A number among text is spelled with an exponent if it is large.
    if not are_faithful(whole.numbers) or any("e+" in level for levels, _ in whole.texts.values() for level in levels):
        return None
    return whole._replace(numbers=np.asfortranarray(whole.numbers))


def _is_block(rows: _Rows, name: str) -> bool:
    return next((type(value) is list for row in rows if (value := row.get(name)) is not None), False)


def _from_rows(rows: object, known: Sequence[str] = ()) -> Frame:
    """The `known` columns come first."""
    if not isinstance(rows, list) or set(map(type, rows)) - {dict}:
        raise _invalid('a table is an array of objects, like [{"age": 61}], or an object of arrays, like {"age": [61]}')
    if not rows:
        return _frame(0, ())
    names = known or list(rows[0])
    if set(map(len, rows)) == {len(names)}:
        with contextlib.suppress(KeyError):
            return _frame(len(rows), _gather(rows, names, _present))
    names = list(dict.fromkeys(itertools.chain(known, *rows)))
    return _frame(len(rows), _gather(rows, names, _present_or_null))


def _gather(rows: _Rows, names: Sequence[str], take: Callable[[_Rows, Sequence[str]], list[Any]]) -> Iterator[Named]:
    """Neighbouring columns of numbers are taken together."""
    if not names:
        raise _invalid("the rows have no columns")
    _check_names(names)
    _check_cells(len(rows) * len(names))
    start = 0
    for are_numbers, run in itertools.groupby(map(_NUMBERS.__contains__, map(type, map(rows[0].get, names)))):
        own = names[start : (start := start + len(list(run)))]
        if are_numbers and (numbers := exact_numbers(take(rows, own))) is not None:
            yield own, numbers.reshape(len(rows), -1)
        else:
            yield from (((name,), _column(name, take(rows, [name]))) for name in own)


def _present(rows: _Rows, names: Sequence[str]) -> list[Any]:
    taken = map(operator.itemgetter(*names), rows)
    return functools.reduce(operator.iadd, taken, []) if len(names) > 1 else list(taken)


def _present_or_null(rows: _Rows, names: Sequence[str]) -> list[Any]:
    return [row.get(name) for row in rows for name in names]


def _frame(rows: int, columns: Iterable[Named]) -> Frame:
    taken, width = [], 0
    for names, column in columns:
        taken.append((names, column))
        width += width_of(column)
        _check_cells(rows * width)
    if width > limits.COLUMNS:
        raise _invalid(f"the table has {width:,} columns, with its blocks' positions; the limit is {limits.COLUMNS:,}")
    return side_by_side(rows, taken)


def _check_names(names: Collection[str]) -> None:
    limits.check(len(names), limits.COLUMNS, "columns in the table")
    if "" in names:
        raise _invalid("a column has an empty name")


def _check_cells(count: int) -> None:
    """A key that a row leaves out, or a null in place of a block, takes room here that it did not in the text."""
    limits.check(count, limits.JSON_CELLS, "values in a table in JSON")


def _column(name: str, values: Any) -> Column:
    if isinstance(values, np.ndarray):
        return values
    if (numbers := exact_numbers(values)) is not None:
        return numbers
    kinds = set(map(type, values))
    if list not in kinds:
        return _texts(name, values, kinds)
    width = max(len(row) for row in values if type(row) is list)
    _check_cells(len(values) * width)
    missing = [None] * width
    if not (flat := cells([missing if row is None else row for row in values], width)):
        raise _invalid(f"each row of the block {quoted(name)} must be null, or an array as long as the others")
    return read_block(name, flat, width)


def read_block(name: str, values: Sequence[Any], width: int) -> Column:
    """From its values, row after row. With a width of 1 it is a plain column."""
    if (numbers := exact_numbers(values)) is not None:
        return numbers.reshape(-1, width)
    if width > 1:
        raise _invalid(f"the block {quoted(name)} may hold only numbers and nulls, and no integer as large as 2^53")
    return _texts(name, values, set(map(type, values)))


def _texts(name: str, values: Sequence[Any], kinds: set[type]) -> Column:
    """Anything but numbers makes a column text. So does an integer too long for a double, such as a record number."""
    if kinds & {dict, list}:
        raise _invalid(f"column {quoted(name)} holds an object or an array, where a number, text or null is expected")
    return encode_texts(values if kinds <= {str, NoneType} else list(map(_spelling, values)))


def _spelling(value: str | float | None) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value is None else number_level(value) if isinstance(value, float) else str(value)


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_TABLE", message)
