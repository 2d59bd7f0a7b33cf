"""Fitted curves: a model of one number, and the smooths of an additive model."""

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


def whole_curve(source: Source) -> Iterator[Chart]:
    table = source.table("curve", ["x", "mean"]) or source.table("curve", ["x", "density"])
    if not table or len(source.inputs) != 1:
        return
    x, name, marks = table["x"], source.inputs[0].name, _banded(table, "mean" if "mean" in table else "density")
    caption = "What the model predicts across the training range" + ", with its 95% band" * (len(marks) > 1)
    y = Axis.over(source.in_units("Prediction") if "mean" in table else "Density", *(mark.y for mark in marks))
    yield Chart("The fitted curve", f"{caption}.", Axis.over(source.input_title(name), x), y, marks, can_overlay=True)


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
    x, marks = table["x"], [level(0), *_banded(table, "effect")]
    caption = "What this term adds to the linear predictor" + ", with its 95% band" * (len(marks) > 2)
    y = Axis.over("Effect", *(mark.y for mark in marks))
    return Chart(f"Effect of {term}", f"{caption}.", Axis.over(along, x), y, marks, can_overlay=True)


def _banded(table: Table, column: str) -> list[Mark]:
    line = Mark("line", table["x"], table[column])
    return [band(table["x"], table["lower"], table["upper"]), line] if table.keys() >= {"lower", "upper"} else [line]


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
