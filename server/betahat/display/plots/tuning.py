"""Losses and coefficients along a grid of one parameter."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from betahat.display import words
from betahat.display.chart import COLOURS, FAINT, GREY, Axis, Chart, Mark, band, level, upright
from betahat.display.plots.source import Source
from betahat.numerics.arrays import Indices, Vector

_MOST_LINES = 200
_LOSSES = (
    ("train_loss", "Training", GREY),
    ("test_loss", "Test", COLOURS[2]),
    ("cv_loss", "Cross-validated", COLOURS[0]),
)


def losses(source: Source) -> Iterator[Chart]:
    if not (grid := _grid(source)):
        return
    x, values, order = grid
    table = {name: column[order] for name, column in source.table("path").items()}
    marks = [Mark("line", values, table[name], colour, label) for name, label, colour in _LOSSES if name in table]
    if not marks:
        return
    caption = "Lower is better."
    if "cv_loss" in table and "cv_std_error" in table:
        marks.insert(0, band(values, *(table["cv_loss"] + side * table["cv_std_error"] for side in (-1, 1))))
        caption += " The band is one standard error to each side."
    every = np.concatenate([np.ravel(mark.y) for mark in marks])
    y = Axis.over("Loss", every, log=_is_wide(every[np.isfinite(every)]))
    title = "Cross-validation" if "cv_loss" in table else "Loss along the path"
    yield Chart(title, caption, x, y, [*marks, *_choices(source)])


def coefficient_path(source: Source) -> Iterator[Chart]:
    table = source.terms("coefficient_path", "step", "estimate") or source.terms("coefficients", "step", "estimate")
    if not (table and (grid := _grid(source))):
        return
    x, values, order = grid
    if not np.isin(table["step"], np.arange(1, len(values) + 1)).all():
        return
    places = {name: place for place, name in enumerate(dict.fromkeys(table["term"]))}
    names, lines = list(places), np.zeros((len(places), len(values)))
    lines[[places[term] for term in table["term"]], table["step"].astype(int) - 1] = table["estimate"]
    largest = np.argsort(-np.abs(lines).max(axis=1), kind="stable")[:_MOST_LINES]
    marks = [Mark("line", values, lines[row, order], FAINT) for row in largest[len(COLOURS) :]]
    for row, colour in zip(largest, COLOURS, strict=False):
        marks.append(Mark("line", values, lines[row, order], colour, words.shortened(names[row], 40)))
    caption = "In the data's own units." + " The largest are named." * (len(names) > len(COLOURS))
    guides = [level(0), *(dataclasses.replace(mark, label="") for mark in _choices(source))]
    yield Chart("Coefficient path", caption, x, Axis.over("Coefficient", 0, lines[largest]), [*guides, *marks])


def _grid(source: Source) -> tuple[Axis, Vector, Indices] | None:
    """Its axis, its values in order, and that order. A repeated value means a second parameter."""
    values = source.table("path", ["value"]).get("value", np.empty(0))
    if not np.isfinite(values).all() or not 1 < len(values) == len(np.unique(values)):
        return None
    order, title = np.argsort(values), words.title(source.parameter() or "The parameter's value")
    return Axis.over(title, values, log=_is_wide(values), whole=not (values % 1).any()), values[order], order


def _is_wide(values: Vector) -> bool:
    return bool(len(values) and values.min() > 0 and values.max() > 50 * values.min())


def _choices(source: Source) -> list[Mark]:
    best = source.stat(source.parameter() or "best")
    choices = (best, "Least loss", COLOURS[1]), (source.stat("one_se"), words.title("one_se"), GREY)
    return [upright(*choice) for choice in choices[: 1 + (choices[1][0] != best)] if math.isfinite(choice[0])]
