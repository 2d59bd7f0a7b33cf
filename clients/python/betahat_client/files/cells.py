"""Decides whether a column of cells holds numbers, booleans or text."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat_client.files.grid import FileProblem

# As in R, `NA` is missing in any column. These are missing only among numbers, since each could be a level.
_MISSING_NUMBERS = ["na", "n/a", "#n/a", "nan", "null", "none", "nil", ".", "-", "--", "–", "—", "?"]
_SPACES = "[ '’\u00a0\u202f]"
_EXPONENT = r"(?:[eE][-+]?\d+)?$"
# The whole part may be in groups of three, set off by spaces or by the mark that is not the decimal one.
_SPELLINGS = {
    mark: rf"^[-+]?(?:\d*|[1-9]\d{{0,2}}(?:(?:[{other}]|{_SPACES})\d{{3}})+)(?:[{mark}]\d*)?{_EXPONENT}"
    for mark, other in ((".", ","), (",", "."))
}


def typed_columns(grid: pl.DataFrame) -> dict[str, NDArray[Any]]:
    plain = grid.cast(pl.Float64, strict=False)
    gaps = zip(grid.columns, grid.null_count().row(0), plain.null_count().row(0), strict=True)
    odd = {name for name, before, after in gaps if after > before}
    readings = {name: _readings(grid[name]) for name in odd}
    if any(found.keys() == {","} for found in readings.values()):
        # Where commas are decimal marks, 1.234 may be over a thousand.
        readings |= {name: _readings(grid[name]) for name in grid.columns if name not in odd}
    proven = {mark for found in readings.values() if len(found) == 1 for mark in found}

    columns: dict[str, NDArray[Any]] = {}
    for column in plain:
        name = column.name
        values = _choose(grid[name], readings[name], proven) if name in readings else column.to_numpy()
        # A record number too long for a double would lose its last digits.
        too_long = values is not None and (np.abs(values) > 2**53).any() and grid[name].str.contains(r"^\d+$").all()
        columns[name] = _text(grid[name]) if values is None or too_long else values
    return columns


def _readings(cells: pl.Series) -> dict[str, pl.Series]:
    """The column's numbers under each decimal mark that fits all of its cells."""
    cells = cells.set(cells.str.to_lowercase().is_in(_MISSING_NUMBERS).fill_null(False), None).str.replace("−", "-")
    found = {}
    for mark, spelling in _SPELLINGS.items():
        if (cells.str.contains(spelling) | cells.str.contains(r"(?i)^[-+]?inf$")).all():
            other = "," if mark == "." else "."
            digits = cells.str.replace_all(f"[{other}]|{_SPACES}", "").str.replace(mark, ".", literal=True)
            numbers = digits.cast(pl.Float64, strict=False)
            if numbers.null_count() == cells.null_count() < len(cells):
                found[mark] = numbers
    return found


def _choose(cells: pl.Series, found: dict[str, pl.Series], proven: set[str]) -> NDArray[np.float64] | None:
    if len(found) < 2 or found["."].equals(found[","]):
        return next(iter(found.values())).to_numpy() if found else None
    if proven == {","} and not cells.str.contains(".", literal=True).any():
        return found[","].to_numpy()
    row = (found["."] != found[","]).arg_true()[0]
    raise FileProblem(
        f"in the column `{cells.name}`, `{cells[row]}` (row {row + 1}) could be {found['.'][row]:g} or "
        f"{found[','][row]:g}; save the file with decimal points and no thousands separator"
    )


def _text(cells: pl.Series) -> NDArray[Any]:
    cells = cells.set((cells == "NA").fill_null(False), None)
    folded = cells.str.to_lowercase()
    return (folded == "true" if folded.drop_nulls().is_in(["true", "false"]).all() else cells).to_numpy()
