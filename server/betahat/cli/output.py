"""Prints tables for people, and JSON or CSV for programs. A caller's text stays text in all three."""

import csv
import dataclasses
import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len

from betahat_client import BetahatError, Table

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(?:\.\d+)?")
# A spreadsheet would run these, and may start a cell after any of those separators.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-=+@－＝＋＠])')
_DIGITS = 4


def printable(text: str) -> str:
    """So that a name cannot send commands to the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def number(value: float, digits: int = _DIGITS) -> str:
    if math.isnan(value):
        return "NA"
    whole_digits = len(f"{abs(value):.0f}")
    return f"{value:.{max(digits, whole_digits) if whole_digits < 12 else digits}g}"


def numbers(values: Sequence[float]) -> list[str]:
    """As R prints a column: the same decimals for all, enough to show the smallest."""
    sizes = [abs(value) for value in values if math.isfinite(value) and value]
    if all(size.is_integer() for size in sizes) and max(sizes, default=0) < 1e15:
        style = ".0f"
    else:
        decimals = max(0, _DIGITS - 1 - math.floor(math.log10(min(sizes))))
        style = f".{decimals}f" if decimals + len(f"{max(sizes):.0f}") <= 10 else f".{_DIGITS - 1}e"
    return ["NA" if math.isnan(value) else format(value, style) for value in values]


def grid(columns: Mapping[str, Sequence[Any]], right: Sequence[str] = ()) -> str:
    """Lines up the columns. Numbers, and the columns named in `right`, go to the right."""
    padded = []
    for heading, values in columns.items():
        numeric = len(values) > 0 and all(isinstance(value, int | float) for value in values)
        texts = numbers(list(map(float, values))) if numeric else ["" if v is None else str(v) for v in values]
        cells = [printable(text) for text in (heading, *texts)]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        to_right = numeric or heading in right
        padded.append([gap + cell if to_right else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def print_rows(rows: Sequence[Mapping[str, Any]], if_none: str) -> None:
    print(grid({heading: [row[heading] for row in rows] for heading in rows[0]}) if rows else if_none)


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def print_json(value: object) -> None:
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, BetahatError) or dataclasses.is_dataclass(value):
        return _plain(vars(value))
    return value.isoformat() if isinstance(value, datetime) else value


def print_csv(table: Table) -> None:
    """Every digit is kept, and a number that does not exist is an empty cell."""
    import polars as pl  # slow to import

    def cells(values: NDArray[Any]) -> pl.Series:
        if values.dtype != object:
            return pl.Series(values, nan_to_null=True)
        inert = {value: _inert(value) if value else None for value in set(values)}
        return pl.Series(list(map(inert.get, values)), dtype=pl.String)

    frame = pl.DataFrame({name: cells(values) for name, values in table.items()})
    csv.writer(sys.stdout, lineterminator="\n").writerow(map(_inert, table))
    sys.stdout.write(frame.write_csv(include_header=False))


def _inert(text: str) -> str:
    return text if _SIGNED_NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)
