"""Writes columns and tables as JSON, straight from their arrays."""

from collections.abc import Callable, Mapping

import numpy as np
import orjson

from betahat.api.columns import HANDFUL, Column, join_pieces, width_of
from betahat.api.jsonform import text
from betahat.numerics.arrays import Matrix
from betahat_wire.table import count_rows

# Written at a time, so that a large table does not keep other threads waiting.
_RUN_CELLS = 20_000


def write_table(columns: Mapping[str, Column], as_columns: bool) -> object:
    """An array of rows or, `as_columns`, an object of columns."""
    if as_columns:
        return {name: write_column(column) for name, column in columns.items()}
    row = b"{%b}," % b",".join([text.dump(name).replace(b"%", b"%%") + b":%b" for name in columns])
    levels = {
        name: np.array(list(map(text.dump, [*column[0], None])), object)
        for name, column in columns.items()
        if isinstance(column, tuple)
    }

    def write(run: slice) -> bytes:
        count: int = run.stop - run.start
        cells = [b""] * (count * len(columns))
        for place, (name, column) in enumerate(columns.items()):
            if isinstance(column, tuple):
                cells[place :: len(columns)] = levels[name][column[1][run]].tolist()
            else:
                cells[place :: len(columns)] = _each_row(column[run])
        return (row * count)[:-1] % tuple(cells)

    return _array(write, count_rows(columns), sum(map(width_of, columns.values())))


def write_column(column: Column, missing_text: str | None = None) -> object:
    if isinstance(column, tuple):
        levels, codes = [*column[0], missing_text], column[1]
        if len(codes) <= HANDFUL:
            return list(map(levels.__getitem__, codes.tolist()))
        joined = join_pieces([text.dump(level) + b"," for level in levels], codes)
        return orjson.Fragment(b"[%b]" % joined[:-1])
    if column.ndim == 1 and len(column) <= HANDFUL:
        return list(map(text.number, column.tolist()))
    return _array(lambda run: text.dump_numbers(column[run])[1:-1], len(column), width_of(column))


def _array(write: Callable[[slice], bytes], rows: int, width: int) -> orjson.Fragment:
    step = _RUN_CELLS // (width or 1) or 1
    runs = [write(slice(start, min(start + step, rows))) for start in range(0, rows, step)]
    return orjson.Fragment(b"[%b]" % b",".join(runs))


def _each_row(numbers: Matrix) -> list[bytes]:
    written = text.dump_numbers(numbers)[1:-1]
    return written.split(b",") if numbers.ndim == 1 else written.replace(b"],", b"] ").split(b" ")
