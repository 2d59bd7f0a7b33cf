"""Paints a chart for a page. Places are percentages, so a plot fits any width while its text keeps its size."""

from collections.abc import Iterator

import numpy as np

from betahat.display.chart import Axis, Chart, Mark

# The side of the square that paths are drawn in.
SIDE = 2000


def path(chart: Chart, mark: Mark) -> str:
    x, y = chart.x.place(mark.x) * SIDE, (1 - chart.y.place(mark.y)) * SIDE
    known = ~np.isnan(x + y)
    moves = np.where(np.append(False, known[:-1]), "L", "M")[: len(x)]
    points = zip(moves[known].tolist(), x[known].tolist(), y[known].tolist(), strict=True)
    return "".join(f"{move}{across:.0f} {down:.0f}" for move, across, down in points)


def dots(chart: Chart, mark: Mark) -> Iterator[tuple[str, str]]:
    for x, y in zip(chart.x.place(mark.x).tolist(), chart.y.place(mark.y).tolist(), strict=True):
        if 0 <= x <= 1 and 0 <= y <= 1:
            yield f"{x:.2%}", f"{1 - y:.2%}"


def ticks(axis: Axis, is_upright: bool = False) -> Iterator[tuple[str, str]]:
    for at, label in axis.ticks:
        place = float(axis.place([at])[0])
        yield f"{1 - place if is_upright else place:.2%}", label


def size(chart: Chart) -> tuple[str, str]:
    """The width of the upright axis's labels, and the plot's height."""
    letters = max((len(label) for _, label in chart.y.ticks), default=0)
    height = max(2.1 * len(chart.y.ticks), min(4 + 3 * len(chart.y.ticks), 17)) if chart.y.is_named else 17
    return f"{0.56 * letters + 1.2:.1f}em", f"{height:.1f}em"
