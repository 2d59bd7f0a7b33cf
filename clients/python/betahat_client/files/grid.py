"""Finds the table in a file: its separator, its header, and its cells as text."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from python_calamine import CalamineWorkbook

from betahat_client.data import level_text

# A comma comes last, since it may also be a decimal mark.
_SEPARATORS = "\t;|,"
# With the marks of no width that text copied from a page, or joined from several files, brings along.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u202a\u202c\ufeff"
_HEAD_ROWS = 50
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


class FileProblem(Exception):
    pass


class Grid(NamedTuple):
    names: list[str]
    rows: int
    cells: pl.Series  # column after column
    separator: str = ""

    def column(self, place: int) -> pl.Series:
        return self.cells.slice(place * self.rows, self.rows)

    def by_column(self, values: pl.Series) -> NDArray[Any]:
        """A value for each cell, as an array with a row for each column."""
        return values.to_numpy().reshape(len(self.names), self.rows)

    def only(self, chosen: NDArray[np.bool_]) -> "Grid":
        cells = self.cells.filter(chosen.repeat(self.rows))
        return Grid(list(itertools.compress(self.names, chosen)), self.rows, cells, self.separator)


def each(cells: pl.Series, expression: pl.Expr) -> pl.Series:
    """On every core, where a method of the series would use one."""
    return cells.to_frame().lazy().select(expression).collect(engine="streaming").to_series()


def read_delimited(text: str) -> Grid:
    if "\0" in text:
        raise FileProblem("it holds NUL bytes, so it is not UTF-8 text; save it as CSV UTF-8, xlsx or Parquet")
    heads = {separator: list(itertools.islice(_records(text, separator), _HEAD_ROWS)) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda one: _regularity(heads[one]))
    if _is_one_column_of_numbers([cells for _, cells in heads["\t"]]):
        separator = "\t"
    return _read_separated(text, separator, heads[separator])._replace(separator=separator)


def _is_one_column_of_numbers(rows: Sequence[Sequence[str]]) -> bool:
    """Its decimal commas would pass for separators."""
    if len(rows) < 2 or any(len(row) > 1 for row in rows) or re.search(f"[{_SEPARATORS}]", rows[0][0]):
        return False
    return bool(_NUMBER.fullmatch(rows[1][0].strip()))


def _read_separated(text: str, separator: str, head: Sequence[tuple[int, list[str]]]) -> Grid:
    line, header = head[_find_header([cells for _, cells in head])]
    body = "".join(text.split("\n", line)[line:])
    grid = _read_quickly(body, separator, len(header))
    if grid is None:
        # Python's reader is slower, but knows which line is at fault and takes a quote inside a cell as text.
        return _tidy(header, _stack(list(_rows(body, separator, len(header), line))))
    if grid[:, -1].has_nulls() and ('"' in body or body.count(separator) != grid.height * (grid.width - 1)):
        # Polars pads a short row, and its values may then lie under the wrong names.
        for _ in _rows(body, separator, len(header), line):
            pass
    # Joining the columns' buffers costs a copy, which pays only where they are many and short.
    return _tidy(header, pl.concat(grid.get_columns(), rechunk=grid.width > grid.height))


def _read_quickly(body: str, separator: str, width: int) -> pl.DataFrame | None:
    """None unless every quote encloses a whole cell, since Polars may otherwise keep quotes or join rows."""
    if '"' in body:
        quoted_cell = rf'(?m)(?:^|[{separator}])(?:"[^"]*")+'
        if pl.Series([body]).str.replace_all(quoted_cell, "").str.contains('"', literal=True).any():
            return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        return pl.read_csv((separator.join(schema) + "\n" + body).encode(), separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None


def _stack(rows: Sequence[Sequence[str]]) -> pl.Series:
    return pl.Series(list(itertools.chain.from_iterable(zip(*rows, strict=True))), dtype=pl.String)


def read_workbook(path: Path, sheet: str | None) -> Grid:
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
        read = functools.partial(workbook.get_sheet_by_name, load_merged_cells=False)
        if sheet is None:
            filled = [name for name in workbook.sheet_names if read(name).start]
            if len(filled) != 1:
                raise FileProblem(f"it has {len(filled)} sheets with data {filled}; choose one with the option `sheet`")
            sheet = filled[0]
        if sheet not in workbook.sheet_names:
            raise FileProblem(f"it has no sheet `{sheet}`, only {workbook.sheet_names}")
        rows = [[level_text(cell) or "" for cell in row] for row in read(sheet).to_python()]
    rows = list(itertools.dropwhile(lambda row: not any(map(str.strip, row)), rows))
    place = _find_header(rows[:_HEAD_ROWS])
    return _tidy(rows[place], _stack(rows[place + 1 :]))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with the line that it ends on."""
    lines = (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error:
        yield reader.line_num, ["(a cell without end)"]


def _rows(body: str, separator: str, width: int, first_line: int) -> Iterator[list[str]]:
    # Strict, or a quote left open would swallow the rest of the file. That also forbids padding after a quote.
    unpadded = re.sub(rf'" +(?=[{separator}]|$)', '"', body, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(unpadded), delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line + 1
    try:
        for cells in reader:
            start, line = line, first_line + reader.line_num + 1
            if not any(map(str.strip, cells)):
                cells = [""] * width
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise FileProblem(f"line {start} has {len(cells)} cells, but the header has {width}")
            yield cells[:width]
    except csv.Error as error:
        raise FileProblem(f"line {line}: {error}; is a quote left open?") from None


def _regularity(head: Sequence[tuple[int, list[str]]]) -> int:
    """How many rows this separator cuts into the same number of cells. Not cutting at all counts for little."""
    widths = Counter(len(cells) for _, cells in head)
    return max((count if width > 1 else 0 for width, count in widths.items()), default=0)


def _find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is not a title: one that fills more than half of the columns in use."""
    if not rows:
        raise FileProblem("it is empty")
    filled = [[place for place, cell in enumerate(row) if cell.strip()] for row in rows]
    widest = max(map(len, filled))
    for place, (row, columns) in enumerate(zip(rows, filled, strict=True)):
        # R and pandas leave the first name blank, above the row names.
        if len(columns) > widest / 2 or columns == list(range(1, widest)):
            if all(_NUMBER.fullmatch(row[column].strip()) for column in columns):
                hint = "; with decimal commas, put semicolons between the cells" if place else ""
                raise FileProblem(f"its first full row holds numbers, where the columns' names are expected{hint}")
            return place
    raise AssertionError("the widest row is always a candidate")


def _tidy(header: Sequence[str], cells: pl.Series) -> Grid:
    """Names the columns, and drops padding, empty rows, empty columns and row names."""
    names = [name.strip(_PADDING) for name in header]
    stripped = pl.first().str.strip_chars(_PADDING)
    cells = each(cells, pl.when(stripped != "").then(stripped))
    filled = cells.is_not_null().to_numpy().reshape(len(names), -1)
    kept = np.logical_or.reduce(filled)
    if len(names) == 1:
        # Here an empty row is a missing value, and dropping it would shift every later prediction.
        kept = np.logical_or.accumulate(kept[::-1])[::-1]
    grid = Grid(names, int(kept.sum()), cells.filter(np.tile(kept, len(names))))
    for place, name in enumerate(names):
        if not name and place and filled[place].any():
            raise FileProblem(f"column {place + 1} has values but no name in the header")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise FileProblem(f"it has more than one column called `{name}`")
    first = grid.column(0)
    if grid.rows > 2 and _TOTAL.fullmatch(last := first[-1] or "") and (first == last).sum() == 1:
        raise FileProblem(f"its last row, `{last}`, looks like a summary of the others; remove it")
    grid = grid.only(np.array(list(map(bool, names))))
    if len(grid.names) > 1:
        _check_header_is_alone(grid)
    return grid


def _check_header_is_alone(grid: Grid) -> None:
    """Files that were joined repeat it, and it would become a level of every column."""
    rows = (grid.column(0) == grid.names[0]).arg_true()
    for place in range(1, len(grid.names)):
        if rows.is_empty():
            return
        rows = rows.filter(grid.column(place).gather(rows) == grid.names[place])
    if not rows.is_empty():
        raise FileProblem(f"row {rows[0] + 1} repeats the header; remove it")
