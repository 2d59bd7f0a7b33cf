"""Paints charts into a PNG, SVG or PDF file. matplotlib is slow to import, and the server never does."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from betahat.display.chart import GREY, Chart, Mark
from betahat.errors import Refusal

_GRID, _TEXT = "#e6eaed", "#4d5a66"


def save(charts: Sequence[Chart], file: Path) -> None:
    across = min(len(charts), 2 if len(charts) < 5 else 3)
    down = -(-len(charts) // across)
    # A column's name is text, even with dollar signs in it.
    with rc_context({"text.parse_math": False, "font.size": 9, "axes.labelcolor": _TEXT}):
        figure = Figure(figsize=(5.4 * across, 4.6 * down), layout=ConstrainedLayoutEngine(h_pad=0.14, w_pad=0.18))
        for number, chart in enumerate(charts, 1):
            _paint(figure.add_subplot(down, across, number), chart)
        try:
            figure.savefig(file, dpi=130)
        except (OSError, ValueError) as error:
            raise Refusal("INVALID_FILE", f"cannot write {file}: {error}") from None


def _paint(axes: Axes, chart: Chart) -> None:
    for side, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        side.set_ticks(axis.place([at for at, _ in axis.ticks]), [label for _, label in axis.ticks])
        side.set_label_text(axis.title)
    drawn = {id(mark): _draw(axes, chart, mark) for mark in chart.marks}
    axes.set(xlim=(0, 1), ylim=(0, 1), axisbelow=True)
    axes.grid(color=_GRID)
    axes.tick_params(length=0, colors=_TEXT)
    axes.spines[:].set_visible(False)
    axes.set_title(chart.title, loc="left", fontweight="bold", pad=28)
    caption = textwrap.fill(chart.caption, 72)
    axes.annotate(caption, (0, 1), (0, 24), "axes fraction", "offset points", va="top", color=GREY, fontsize=8)
    if legend := chart.legend:
        handles, labels = [drawn[id(mark)] for mark in legend], [mark.label for mark in legend]
        axes.legend(handles, labels, frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.13))


def _draw(axes: Axes, chart: Chart, mark: Mark) -> Artist:
    x, y = chart.x.place(mark.x), chart.y.place(mark.y)
    if mark.shape in ("band", "area"):
        outlines = [part[~np.isnan(part).any(axis=1)] for part in np.split(np.c_[x, y], np.flatnonzero(np.isnan(x)))]
        opacity = 0.16 if mark.shape == "band" else 1
        return axes.add_collection(PolyCollection(outlines, color=mark.colour, alpha=opacity, linewidth=0))
    style = {"line": "-", "dashes": "--", "dots": "o"}[mark.shape]
    return axes.plot(x, y, style, color=mark.colour, linewidth=1.5 if style == "-" else 1, markersize=4.5)[0]
