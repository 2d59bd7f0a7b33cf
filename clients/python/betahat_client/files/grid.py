"""Finds the table in a file: its separator, its header, and its cells as text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
from python_calamine import CalamineWorkbook

from betahat_client.data import level_text

# A comma comes last, since it may also be a decimal mark.
_SEPARATORS = "\t;|,"
_HEAD_ROWS = 50
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


class FileProblem(Exception):
    pass


def read_delimited(text: str) -> pl.DataFrame:
    if "\0" in text:
        raise FileProblem("it is not UTF-8 text; save it as CSV UTF-8, xlsx or Parquet")
    heads = {separator: list(itertools.islice(_records(text, separator), _HEAD_ROWS)) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda one: _regularity(heads[one]))
    head = heads[separator]
    line, header = head[_find_header([cells for _, cells in head])]
    body = "".join(text.split("\n", line)[line:])
    schema = dict.fromkeys(map(str, range(len(header))), pl.String)
    try:
        grid = pl.read_csv(
            (separator.join(schema) + "\n" + body).encode(), separator=separator, infer_schema=False, schema=schema
        )
    except pl.exceptions.PolarsError:
        # Python's reader is slower, but knows which line is at fault and takes a quote inside a cell as text.
        grid = pl.DataFrame(list(_rows(body, separator, len(header), line)), schema, orient="row")
    if grid[:, -1].has_nulls():
        # Polars pads a short row, and its values may then lie under the wrong names.
        for _ in _rows(body, separator, len(header), line):
            pass
    return _tidy(header, grid)


def read_workbook(path: Path, sheet: str | None) -> pl.DataFrame:
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
        if sheet is None:
            filled = [name for name in workbook.sheet_names if workbook.get_sheet_by_name(name).start]
            if len(filled) != 1:
                raise FileProblem(f"it has {len(filled)} sheets with data {filled}; choose one with the option `sheet`")
            sheet = filled[0]
        rows = [[level_text(cell) or "" for cell in row] for row in workbook.get_sheet_by_name(sheet).to_python()]
    rows = [row for row in rows if any(map(str.strip, row))]
    place = _find_header(rows[:_HEAD_ROWS])
    schema = dict.fromkeys(map(str, range(len(rows[place]))), pl.String)
    return _tidy(rows[place], pl.DataFrame(rows[place + 1 :], schema, orient="row"))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with the line that it ends on."""
    lines = (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error:
        yield reader.line_num, ["(a cell without end)"]


def _rows(body: str, separator: str, width: int, first_line: int) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if not any(map(str.strip, cells)):
                continue
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise FileProblem(
                    f"line {first_line + reader.line_num} has {len(cells)} cells, but the header has {width}"
                )
            yield cells[:width]
    except csv.Error as error:
        raise FileProblem(f"line {first_line + reader.line_num}: {error}; is a quote left open?") from None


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
                raise FileProblem("its first full row holds numbers, where the columns' names are expected")
            return place
    raise AssertionError("the widest row is always a candidate")


def _tidy(header: Sequence[str], grid: pl.DataFrame) -> pl.DataFrame:
    """Names the columns, and drops padding, empty rows, empty columns and row names."""
    grid = grid.select(pl.all().str.strip_chars().replace("", None))
    grid = grid.filter(pl.any_horizontal(pl.all().is_not_null()))
    names = [name.strip() for name in header]
    for place, name in enumerate(names):
        if not name and place and grid[:, place].null_count() < grid.height:
            raise FileProblem(f"column {place + 1} has values but no name in the header")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise FileProblem(f"it has more than one column called `{name}`")
    if grid.height > 2 and _TOTAL.fullmatch(last := grid[-1, 0] or "") and (grid[:, 0] == last).sum() == 1:
        raise FileProblem(f"its last row, `{last}`, looks like a summary of the others; remove it")
    grid = grid[:, [place for place, name in enumerate(names) if name]]
    grid.columns = [name for name in names if name]
    return grid
