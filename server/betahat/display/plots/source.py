"""A report, as the plots read it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from betahat.display.chart import Chart
from betahat_client import Report, Table, Version

INTERCEPT = "(Intercept)"


class Source:
    def __init__(self, report: Report | Version) -> None:
        self._report = report
        self.inputs = report.inputs if isinstance(report, Version) else []
        self._unit = report.response_unit if isinstance(report, Version) else None

    def table(self, name: str, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Table:
        """Those of its columns that are numbers, and these texts. Empty unless it has rows, and all that is asked.

        A plugin may use any name for anything, so nothing else is assumed.
        """
        table = self._report.tables.get(name, {})
        found = {key: values for key, values in table.items() if _is(values, "O" if key in texts else "f")}
        return found if found.keys() >= {*numbers, *texts} else {}

    def terms(self, name: str, *numbers: str) -> Table:
        """A table of terms, less the intercept. Where there is a `class`, each term begins with it."""
        table = self.table(name, numbers, ["class", "term"]) or self.table(name, numbers, ["term"])
        if not table or not (kept := table["term"] != INTERCEPT).any():
            return {}
        table = {key: values[kept] for key, values in table.items()}
        if "class" in table and table["class"].dtype == object:
            table["term"] = table["class"] + ": " + table["term"]
        return table

    def stat(self, name: str) -> float:
        return self._report.stats.get(name, math.nan)

    def validated(self) -> dict[str, float]:
        table = self.table("validation", ["validated"], ["stat"])
        return dict(zip(table["stat"], table["validated"].tolist(), strict=True)) if table else {}

    def measure(self, name: str) -> float:
        """On rows that the fit did not see."""
        return self.validated().get(name, self.stat(name))

    def parameter(self) -> str:
        """The name of the one that a fit chose along `path`, or nothing. Its value is then a stat."""
        values = self.table("path", ["value"]).get("value", ())
        params = self._report.params if isinstance(self._report, Version) else {}
        return next((name for name in self._report.stats if name in params and self.stat(name) in values), "")

    def in_units(self, title: str) -> str:
        """For an axis on the response's scale."""
        return f"{title} ({self._unit})" if self._unit else title

    def input_title(self, name: str) -> str:
        return next((f"{name} ({one.unit})" for one in self.inputs if one.unit and one.name == name), name)


Rule = Callable[[Source], Iterator[Chart]]


def _is(values: NDArray[Any], kind: str) -> bool:
    return values.ndim == 1 and len(values) > 0 and values.dtype.kind == kind
