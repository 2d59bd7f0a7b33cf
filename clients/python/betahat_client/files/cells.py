"""Decides whether a column of cells holds numbers, booleans or text.

All columns go through Polars as one long series, since a call for each would take seconds on a wide table.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat_client.files.grid import FileProblem, Grid, each

_MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NULL"]
# These are missing only among numbers or booleans, since each could be a level. `none` and `nil` could mean 0.
_MISSING_NUMBER = r"^(?:(?i:na|#?n/a|n\.a\.|nan|null|<na>)|None|--|[-.–—?])$"
_NUMBER_START = r"^[-+−–]?(?:[.,]?\d|(?i:inf))"
_SPACES = " '’\u00a0\u202f"


class _Reading(NamedTuple):
    """The cells as numbers, a row for each column, and which columns hold nothing else."""

    numbers: NDArray[np.float64]
    fits: NDArray[np.bool_]


def typed_columns(grid: Grid) -> dict[str, NDArray[Any]]:
    numbers = grid.by_column(each(grid.cells, pl.first().cast(pl.Float64, strict=False))).copy()
    unread = np.isnan(numbers) & grid.by_column(grid.cells.is_not_null())
    filled = unread.any(axis=1)
    unread[unread] = ~grid.cells.filter(unread.ravel()).str.contains(_MISSING_NUMBER).to_numpy()
    odd = unread.any(axis=1)
    # A column of nothing but `None` or `-` may well hold a level.
    numeric = ~odd & ~(filled & np.isnan(numbers).all(axis=1))
    if (local := _may_be_local_numbers(grid, unread)).any():
        numeric |= _read_local_numbers(grid, numbers, local)
    if grid.separator == ";":
        _check_points_are_decimal(grid.only(numeric & ~odd))
    numeric &= ~_are_numbered_codes(grid, numeric, np.isnan(numbers))

    # A record number too long for a double would lose its last digits.
    for place in np.flatnonzero((np.abs(numbers) > 2**53).any(axis=1)).tolist():
        numeric[place] &= not grid.column(place).drop_nulls().str.contains(r"^\d+$").all()
    texts = iter(_texts(grid.only(~numeric)))
    return {name: numbers[place] if numeric[place] else next(texts) for place, name in enumerate(grid.names)}


def _check_points_are_decimal(grid: Grid) -> None:
    """Semicolons come from locales where a point groups thousands, as in 950 and 1.200 with no decimals to be seen."""
    grouped, whole, decimal = (
        grid.by_column(each(grid.cells, pl.first().str.contains(pattern).fill_null(False)))
        for pattern in (r"^[-+]?[1-9]\d{0,2}\.\d{3}$", r"^[-+]?[1-9]\d{0,2}$", r"\.\d")
    )
    doubtful = grouped.any(axis=1) & whole.any(axis=1)
    if doubtful.any() and not (decimal & ~grouped).any():
        row = int(grouped[place := int(doubtful.argmax())].argmax())
        raise _ambiguous(grid, place, row, number := float(grid.column(place)[row]), 1000 * number)


def _are_numbered_codes(grid: Grid, numeric: NDArray[np.bool_], missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Columns that count on from 1.1 to 1.10, which as numbers would be one. No such code has a 0 after its point."""
    is_tenth = pl.first().str.ends_with(".10") | pl.first().str.ends_with(",10")
    chosen = numeric & grid.by_column(each(grid.cells, is_tenth.fill_null(False))).any(axis=1)
    part = grid.only(chosen)
    is_code = part.by_column(part.cells.str.contains(r"^\d+[.,][1-9]\d*$").fill_null(False))
    chosen[chosen] = (is_code | missing[chosen]).all(axis=1)
    for place in np.flatnonzero(chosen).tolist():
        codes = set(grid.column(place).drop_nulls().unique())
        chosen[place] = any(code.endswith((".10", ",10")) and code[:-1] in codes for code in codes)
    return chosen


def _ambiguous(grid: Grid, place: int, row: int, with_point: float, with_comma: float) -> FileProblem:
    return FileProblem(
        f"in the column `{grid.names[place]}`, `{grid.column(place)[row]}` (row {row + 1}) could be {with_point:g} or "
        f"{with_comma:g}; save the file with commas between cells, decimal points and no thousands separator"
    )


def _may_be_local_numbers(grid: Grid, unread: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A column's first unread cell is enough to rule out most text."""
    found: NDArray[np.bool_] = np.logical_or.reduce(unread, axis=1)
    cells = [place * grid.rows + int(unread[place].argmax()) for place in np.flatnonzero(found).tolist()]
    found[found] = grid.cells.gather(cells).str.contains(_NUMBER_START).to_numpy()
    return found


def _read_local_numbers(grid: Grid, numbers: NDArray[np.float64], odd: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Fills in the `odd` columns that hold decimal commas or thousands separators, and says which they are."""
    point, comma = _read(grid, odd, "."), _read(grid, odd, ",")
    only_commas = False
    if (comma.fits & ~point.fits).any():
        # Where commas are decimal marks, 1.234 may be over a thousand, so the other columns are in doubt too.
        point, comma = _merge(point, _read(grid, ~odd, "."), odd), _merge(comma, _read(grid, ~odd, ","), odd)
        only_commas = not (point.fits & ~comma.fits).any()
    differ = (point.numbers < comma.numbers) | (point.numbers > comma.numbers)
    for place in np.flatnonzero(point.fits & comma.fits & differ.any(axis=1)).tolist():
        if not only_commas or grid.column(place).str.contains(".", literal=True).any():
            row = int(differ[place].argmax())
            raise _ambiguous(grid, place, row, point.numbers[place, row], comma.numbers[place, row])
    for reading in (point, comma):
        numbers[odd & reading.fits] = reading.numbers[odd & reading.fits]
    return odd & (point.fits | comma.fits)


def _merge(first: _Reading, second: _Reading, from_first: NDArray[np.bool_]) -> _Reading:
    return _Reading(np.where(from_first[:, None], first.numbers, second.numbers), first.fits | second.fits)


def _read(grid: Grid, chosen: NDArray[np.bool_], mark: str) -> _Reading:
    """The chosen columns, with `mark` as the decimal mark."""
    part = grid.only(chosen)
    # The whole part may be in groups of three, set off by spaces or by the mark that is not the decimal one.
    gaps = _SPACES + ("," if mark == "." else ".")
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{gaps}]\d{{3}})+)"
    spelling = rf"^[-+−–]?(?:{whole}(?:[{mark}]\d*)?(?:[eE][-+−]?\d+)?|(?i:inf))$"
    plain = dict.fromkeys(gaps, "") | {mark: ".", "−": "-", "–": "-"}
    cell = pl.first()
    read = pl.when(cell.str.contains(spelling)).then(cell).str.replace_many(plain).cast(pl.Float64, strict=False)
    found, gap = each(part.cells, read), each(part.cells, cell.str.contains(_MISSING_NUMBER).fill_null(True))
    reading = _Reading(np.full((len(chosen), grid.rows), np.nan), chosen.copy())
    reading.numbers[chosen] = part.by_column(found)
    reading.fits[chosen] = part.by_column(found.is_not_null() | gap).all(axis=1)
    return reading


def _texts(grid: Grid) -> list[NDArray[Any]]:
    cells = grid.cells.set(grid.cells.is_in(_MISSING).fill_null(False), None)
    true, false, gap = (
        grid.by_column(cells.str.contains(pattern).fill_null(if_missing))
        for pattern, if_missing in (("(?i)^true$", False), ("(?i)^false$", False), (_MISSING_NUMBER, True))
    )
    boolean = (true | false | gap).all(axis=1) & (true | false).any(axis=1)
    columns = list(grid.by_column(cells))
    for place in np.flatnonzero(boolean).tolist():
        columns[place] = np.where(gap[place], np.array(None), true[place]) if gap[place].any() else true[place]
    return columns
