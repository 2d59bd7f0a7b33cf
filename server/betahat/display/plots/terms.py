"""Coefficients, components and loadings."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.display import words
from betahat.display.chart import COLOURS, GREY, Axis, Chart, Mark, band, boxes, level, strokes, upright
from betahat.display.plots.source import Source
from betahat.numerics.arrays import Indices, Vector
from betahat_client import Table

MOST_NAMES = 20
_MOST_COMPONENTS, _MOST_LOADINGS, _MOST_POINTS = 20, 3, 800
# A position in a block, as in `nir[12]`, or in a run of columns, as in `nm900`.
_POSITION = re.compile(r"(.*?)(?:\[(\d+)\]|(\d+(?:\.\d+)?))", re.ASCII | re.DOTALL)


def coefficients(source: Source) -> Iterator[Chart]:
    table = source.terms("coefficients", "estimate")
    if not table or "step" in table:
        return
    estimates = table["estimate"]
    if len(estimates) > 2 * MOST_NAMES and (run := _run(source, table["term"])):
        yield _profile("Coefficients", "Coefficient", run, {"": estimates}, table)
        return
    ratio = next((name for name in table if name.endswith("_ratio") and _has_ends(table, f"{name}_")), "")
    intervals, prefix, kind = table, f"{ratio}_" * bool(ratio), "95% intervals"
    if not _has_ends(table, prefix):
        intervals, kind = _bootstrap(source, table["term"]), "95% bootstrap intervals"
    caption = "For a rise of one unit, or for a level against the first" + f", with {kind}" * bool(intervals) + "."
    rows = leading(table)
    if len(rows) < len(estimates):
        by = "statistic" if "statistic" in table else "size"
        caption += f" These are the {len(rows)} largest of {len(estimates):,}, by {by}."
    ends = [intervals[prefix + end] for end in ("lower", "upper") if intervals]
    values = [one[rows] for one in (table[ratio or "estimate"], *ends)]
    name = words.title(ratio or "coefficient")
    if len(rows):
        yield forest(f"{name}s", caption, name, table["term"][rows], values, (float(bool(ratio)), ""), bool(ratio))


def leading(table: Table, most: int = MOST_NAMES) -> Indices:
    """The rows of `coefficients` to show: all, in their order, or else the largest."""
    sizes = np.nan_to_num(np.abs(table.get("statistic", table["estimate"])))
    if len(sizes) <= most:
        return np.arange(len(sizes))
    return np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))]


def forest(
    title: str,
    caption: str,
    quantity: str,
    names: NDArray[Any],
    values: Sequence[Vector],
    reference: tuple[float, str],
    log: bool = False,
) -> Chart:
    """`values` is the estimates, then any lower and upper ends."""
    rows = np.arange(len(names))
    marks = [upright(*reference), Mark("dots", values[0], rows)]
    if values[1:]:
        marks.append(Mark("line", *strokes((values[1], rows), (values[2], rows))))
    x = Axis.over(quantity + ", on a log scale" * log, reference[0], *values, log=log)
    return Chart(title, caption, x, Axis.of_names(names.tolist()), marks)


def scree(source: Source) -> Iterator[Chart]:
    for name, title in (("component", "Scree plot"), ("discriminant", "Discriminants")):
        table = source.table(f"{name}s", [name, "proportion"])
        if len(table.get(name, ())) > 1:
            x, shares = table[name][:_MOST_COMPONENTS], table["proportion"][:_MOST_COMPONENTS]
            marks = [Mark("area", *boxes(x - 0.32, x + 0.32, 0, shares), label="Each")]
            marks += [Mark(shape, x, shares.cumsum(), GREY, "Together") for shape in ("dots", "line")]
            what = "the inputs' variance" if name == "component" else "the separation between the classes"
            axes = Axis.over(words.title(name), x - 0.4, x + 0.4, whole=True), Axis.of_shares("Share")
            yield Chart(title, f"The share of {what} that each {name} carries.", *axes, marks)


def loadings(source: Source) -> Iterator[Chart]:
    for name in ("loading", "scaling"):
        table = source.terms(f"{name}s", f"{name}[1]")
        headings = [heading for number in range(_MOST_LOADINGS) if (heading := f"{name}[{number + 1}]") in table]
        series, quantity = {words.title(heading): table[heading] for heading in headings}, words.title(name)
        if not table:
            continue
        if len(table["term"]) > 2 * MOST_NAMES and (run := _run(source, table["term"])):
            yield _profile(f"{quantity}s", quantity, run, series, {})
        elif len(rows := leading({"estimate": np.abs(list(series.values())).max(axis=0)})):
            thickness, marks = 0.7 / len(series), [upright(0)]
            for place, (label, values) in enumerate(series.items()):
                top = np.arange(len(rows)) - 0.35 + place * thickness
                marks.append(Mark("area", *boxes(0, values[rows], top, top + thickness), COLOURS[place], label))
            caption = "Each input's weight in the first scores."
            caption += f" These are the {len(rows)} largest of {len(table['term']):,}." * (
                len(rows) < len(table["term"])
            )
            x = Axis.over(quantity, 0, *(values[rows] for values in series.values()))
            yield Chart(f"{quantity}s", caption, x, Axis.of_names(table["term"][rows].tolist()), marks)


def _has_ends(table: Table, prefix: str = "") -> bool:
    return f"{prefix}lower" in table and f"{prefix}upper" in table


def _bootstrap(source: Source, terms: NDArray[Any]) -> Table:
    if not (table := source.terms("bootstrap", "lower", "upper")):
        return {}
    by_term = {end: dict(zip(table["term"], table[end], strict=True)) for end in ("lower", "upper")}
    return {end: np.array([values.get(term, math.nan) for term in terms]) for end, values in by_term.items()}


def _run(source: Source, terms: NDArray[Any]) -> tuple[str, Vector] | None:
    """The title and the places of an axis, if the terms are the positions along one."""
    matches = list(filter(None, map(_POSITION.fullmatch, terms)))
    if len(matches) < len(terms) or len({match[1] for match in matches}) > 1:
        return None
    stem, places = matches[0][1], np.array([match[2] or match[3] for match in matches], float)
    blocks = [one for one in source.inputs if one.width > 1]
    # A transform of a block that keeps its width keeps its axis.
    if len(blocks) == 1 and len(blocks[0].axis) == len(places) and blocks[0].name in stem:
        return f"Along {blocks[0].name}", np.array(blocks[0].axis)
    return (f"Along {stem}", places) if (np.diff(places) > 0).all() else None


def _profile(title: str, quantity: str, run: tuple[str, Vector], series: Mapping[str, Vector], ends: Table) -> Chart:
    (along, x), marks = run, [level(0)]
    if _has_ends(ends) and len(x) <= _MOST_POINTS:
        marks.append(band(x, ends["lower"], ends["upper"]))
    for colour, (label, values) in zip(COLOURS, series.items(), strict=False):
        kept = _extremes(values)
        marks.append(Mark("line", x[kept], values[kept], colour, label))
    caption = f"One for each of {len(x):,} positions."
    return Chart(title, caption, Axis.over(along, x), Axis.over(quantity, *(mark.y for mark in marks)), marks)


def _extremes(values: Vector) -> Indices:
    """The least and the greatest of each stretch, which draw the same line as all of them do."""
    size = -(-2 * len(values) // _MOST_POINTS)
    stretches = np.nan_to_num(np.pad(values, (0, -len(values) % size), "edge")).reshape(-1, size)
    places = [stretches.argmin(axis=1), stretches.argmax(axis=1)] + size * np.arange(len(stretches))
    return np.unique(places)
