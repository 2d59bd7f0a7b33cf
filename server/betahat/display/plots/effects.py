"""The smooths of an additive model."""

import re
from collections.abc import Iterator

import numpy as np

from betahat.display import words
from betahat.display.chart import Axis, Chart, Mark, band, boxes, level
from betahat.display.plots.source import Source
from betahat_client import Table

_MOST_SMOOTHS = 24
_SHADES = ("#17608f", "#5f97ba", "#b3d0e2", "#f3f1ec", "#f3d3ad", "#e5a25c", "#b9651a")
_ARGUMENTS = re.compile(r"(?:s|te)\((.*)\)(?::.*)?")


def partial_effects(source: Source) -> Iterator[Chart]:
    table = source.table("partial_effects", ["x", "effect"], ["term"])
    for term in list(dict.fromkeys(table.get("term", ())))[:_MOST_SMOOTHS]:
        rows = table["term"] == term
        own = {name: values[rows] for name, values in table.items()}
        axes = [name for name in ("x", "x2", "x3") if name in own and np.isfinite(own[name]).all()]
        match = _ARGUMENTS.fullmatch(term)
        names = match[1].split(", ") if match else [term]
        titles = [source.input_title(name) for name in (names if len(names) == len(axes) else axes)]
        if axes == ["x"]:
            yield _curve(term, own, *titles)
        elif axes == ["x", "x2"]:
            yield _surface(term, own, *titles)


def _curve(term: str, table: Table, along: str) -> Chart:
    x, marks, caption = table["x"], [level(0)], "What this term adds to the linear predictor"
    if "lower" in table and "upper" in table:
        marks.append(band(x, table["lower"], table["upper"]))
        caption += ", with its 95% band"
    marks.append(Mark("line", x, table["effect"]))
    y = Axis.over("Effect", *(mark.y for mark in marks))
    return Chart(f"Effect of {term}", f"{caption}.", Axis.over(along, x), y, marks, can_overlay=True)


def _surface(term: str, table: Table, across: str, up: str) -> Chart:
    x, y, effect = table["x"], table["x2"], table["effect"]
    wide, high = (np.ptp(one) / max(len(np.unique(one)) - 1, 1) / 2 for one in (x, y))
    reach = len(_SHADES) // 2
    step = np.abs(effect[np.isfinite(effect)]).max(initial=0) / (reach + 0.49) or 1.0
    marks = []
    for count, shade in enumerate(_SHADES, -reach):
        if (cells := np.round(effect / step) == count).any():
            outlines = boxes(x[cells] - wide, x[cells] + wide, y[cells] - high, y[cells] + high)
            marks.append(Mark("area", *outlines, shade, words.number(count * step, 2)))
    caption = "What this term adds to the linear predictor. Corners may lie far from any training row."
    return Chart(f"Effect of {term}", caption, Axis.over(across, x), Axis.over(up, y), marks)
