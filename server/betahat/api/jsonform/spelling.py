"""Writes columns and tables as JSON, straight from their arrays."""

from collections.abc import Callable, Mapping, Sequence

import orjson

from betahat.api.columns import Column, join_pieces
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
    levels = {name: _levels(column[0], None) for name, column in columns.items() if isinstance(column, tuple)}

    def write(run: slice) -> bytes:
        count = run.stop - run.start
        cells = [b""] * (count * len(columns))
        for place, (name, column) in enumerate(columns.items()):
            if isinstance(column, tuple):
                cells[place :: len(columns)] = map(levels[name].__getitem__, column[1][run].tolist())
            else:
                cells[place :: len(columns)] = _each_row(column[run])
        return (row * count)[:-1] % tuple(cells)

    return _array(write, count_rows(columns), sum(map(_width, columns.values())))


def write_column(column: Column, missing_text: str | None = None) -> object:
    if isinstance(column, tuple):
        pieces = [level + b"," for level in _levels(column[0], missing_text)]
        return orjson.Fragment(b"[%b]" % memoryview(join_pieces(pieces, column[1]))[:-1])
    return _array(lambda run: text.dump_numbers(column[run])[1:-1], len(column), _width(column))


def _array(write: Callable[[slice], bytes], rows: int, width: int) -> orjson.Fragment:
    step = _RUN_CELLS // (width or 1) or 1
    runs = [write(slice(start, min(start + step, rows))) for start in range(0, rows, step)]
    return orjson.Fragment(b"[%b]" % b",".join(runs))


def _width(column: Column) -> int:
    return 1 if isinstance(column, tuple) or column.ndim == 1 else column.shape[1]


def _levels(levels: Sequence[str], missing: str | None) -> list[bytes]:
    return list(map(text.dump, [*levels, missing]))


def _each_row(numbers: Matrix) -> list[bytes]:
    written = text.dump_numbers(numbers)[1:-1]
    return written.split(b",") if numbers.ndim == 1 else written.replace(b"],", b"] ").split(b" ")
