"""A report's tables, laid out for a page."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.display import words
from betahat.display.plots.terms import leading
from betahat_client import Table

_MOST_COLUMNS = 12
# The numbers in such a column are of one kind, so they share their decimals.
_OF_ONE_KIND = ("cumulative", "loading[", "prior", "proportion", "selected")
_TITLES = {"intervals": "On the test set", "terms": "Tests of whole terms", "confusion": "Labels against the truth"}


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    is_numeric: bool


class Grid(NamedTuple):
    title: str
    columns: Sequence[Column]
    left_out: str = ""


def grid(name: str, table: Table) -> Grid | None:
    """None for one with no rows, or with a block in it."""
    count = len(next(iter(table.values()), ()))
    if not count or any(values.ndim > 1 for values in table.values()):
        return None
    rows, which = np.arange(words.rows_shown(count)), "first"
    if name == "coefficients" and "estimate" in table:
        numbers = {heading: values for heading, values in table.items() if values.dtype != object}
        if "estimate" in numbers:
            rows, which = leading(numbers, len(rows)), "largest"
    shown = {heading: values[rows].tolist() for heading, values in table.items()}
    if name == "validation" and (aligned := _aligned(shown)):
        return Grid("Validation", aligned)
    columns = list(_columns(_pivoted(table) or shown if name == "confusion" else shown))
    said = [f"the {which} {len(rows)} of {count:,} rows"] if len(rows) < count and name != "confusion" else []
    said += [f"the first {_MOST_COLUMNS} of {len(columns):,} columns"] if len(columns) > _MOST_COLUMNS else []
    left_out = f"Shown: {' and '.join(said)}. `betahat show --json` has them all." if said else ""
    return Grid(_TITLES.get(name) or words.title(name), columns[:_MOST_COLUMNS], left_out)


def _columns(table: dict[str, list[Any]]) -> Iterator[Column]:
    """An interval's two ends share a column."""
    numeric = {heading for heading, values in table.items() if all(isinstance(one, float) for one in values)}
    stats = list(map(str, table.get("stat", ())))
    for heading, values in table.items():
        kinds = stats or [heading] * len(values)
        stem, end = heading[:-5], heading[-5:]
        if heading not in numeric:
            cells = [words.title(str(one)) if heading == "stat" else str(one) for one in values]
            yield Column(words.title(heading), cells, False)
        elif end in ("lower", "upper") and {f"{stem}lower", f"{stem}upper"} <= numeric:
            if end == "lower":
                yield Column("95% interval", list(map(words.span, kinds, values, table[f"{stem}upper"])), True)
        elif heading.startswith(_OF_ONE_KIND):
            yield Column(words.title(heading), words.alike(values), True)
        elif not all(map(math.isnan, values)):
            digits = 4 if heading == "estimate" and not stats else 3
            cells = [words.measure(kind, value, digits) for kind, value in zip(kinds, values, strict=True)]
            yield Column(words.title(heading), cells, True)


def _aligned(table: dict[str, list[Any]]) -> list[Column]:
    """For a table with a measure in each row. A row's numbers share their decimals, which hides mere rounding."""
    # The one to rely on comes first, where a narrow screen shows it.
    headings = sorted(table, key=lambda heading: heading != "validated")
    numbers = {heading: table[heading] for heading in headings if isinstance(table[heading][0], float)}
    if "stat" not in table or not numbers:
        return []
    stats = list(map(str, table["stat"]))
    rows = [
        list(map(words.percent, row)) if stat == "mard" else words.alike(row)
        for stat, *row in zip(stats, *numbers.values(), strict=True)
    ]
    columns = [Column(words.title(heading), cells, True) for heading, *cells in zip(numbers, *rows, strict=True)]
    return [Column("Measure", list(map(words.title, stats)), False), *columns]


def _pivoted(table: Table) -> dict[str, list[Any]]:
    if table.keys() != {"observed", "predicted", "count"}:
        return {}
    counts = dict(zip(zip(table["observed"], table["predicted"], strict=True), table["count"].tolist(), strict=True))
    classes = list(dict.fromkeys(table["observed"].tolist()))
    labelled = {f"labelled[{label}]": [counts.get((one, label), 0.0) for one in classes] for label in classes}
    return {"observed": classes, **labelled}
