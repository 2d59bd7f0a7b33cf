"""A version's traffic and drift, for a visitor who may read the metrics."""

from typing import NamedTuple

import numpy as np

from betahat.api.console.visit import Visit
from betahat.display.chart import COLOURS, Axis, Chart, bars, upright

# The usual reading of the population stability index.
_LITTLE, _LARGE = 0.1, 0.25
_MOST_INPUTS = 12


class Usage(NamedTuple):
    rows: dict[str, float]  # by status
    drift: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.rows.values())

    @property
    def verdict(self) -> str:
        """Empty until there are enough rows."""
        worst = max(self.drift.values(), default=None)
        return "" if worst is None else "little" if worst < _LITTLE else "some" if worst <= _LARGE else "large"

    @property
    def chart(self) -> Chart:
        names = sorted(self.drift, key=self.drift.__getitem__, reverse=True)[:_MOST_INPUTS]
        values, rows = np.array([self.drift[name] for name in names]), np.arange(len(names))
        marks = [bars(values, rows)]
        marks += [upright(_LITTLE, "Little, up to here"), upright(_LARGE, "Large, from here", COLOURS[1])]
        caption = "How far recent rows have moved from the training rows, the furthest first."
        x = Axis.over("Population stability index", 0, 2 * _LARGE, values)
        return Chart("Drift", caption, x, Axis.of_names(names), marks)


def usage(visit: Visit, ref: str) -> Usage | None:
    if not visit.may("Metrics"):
        return None
    traffic = visit.service.serving.traffic.get(ref)
    return Usage(traffic.rows, traffic.drift) if traffic else Usage({}, {})
