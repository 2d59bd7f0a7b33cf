"""What the model card says of a version. The console's page for a version is the same card."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from betahat.display import listing, pages, plots, tables, words
from betahat.display.chart import Chart
from betahat.display.equation import Equation, equation
from betahat.display.plots.source import Source
from betahat_client import AuditEntry, Version

# Of these, the first three that are known head the card.
_HEADLINES = ("auc", "rmse", "r_squared", "calibration_slope", "brier", "accuracy", "log_loss")
_MOST_HEADLINES = 3
_PERFORMANCE_TABLES = ("validation", "confusion")


class Card:
    def __init__(self, version: Version, audit: Sequence[AuditEntry] | None) -> None:
        """`audit` is its model's trail, oldest first, or None for a reader who may not see it."""
        self.version, self._source = version, Source(version)
        self.model, _, self.number = version.ref.partition("@")
        self.history = [one for one in audit or () if version.ref in (one.subject, one.before, one.after)]
        self.purpose = next((one.reason for one in self.history if one.action in ("fit", "import")), "")
        self.validated = self._source.validated()
        self.test = next((run for run in version.evidence if run.stats), None)  # the latest on a gate's test set

    @functools.cached_property
    def equation(self) -> Equation | None:
        return equation(self.version)

    @property
    def performance_charts(self) -> list[Chart]:
        return plots.charts(self.version, plots.PERFORMANCE)

    @property
    def test_charts(self) -> list[Chart]:
        if not self.test:
            return []
        # As a version, so that the axes get its units.
        tested = dataclasses.replace(self.version, stats=self.test.stats, tables=self.test.tables)
        return plots.charts(tested, plots.PERFORMANCE)

    @property
    def test_grid(self) -> tables.Grid | None:
        return tables.grid("intervals", self.test.tables.get("intervals", {})) if self.test else None

    @property
    def model_charts(self) -> list[Chart]:
        return plots.charts(self.version, plots.MODEL)

    @property
    def headlines(self) -> dict[str, float]:
        """From the test set if there is one, and else from validation."""
        figures = self.test.stats if self.test else self.validated
        names = [name for name in _HEADLINES if math.isfinite(figures.get(name, math.nan))]
        return {name: figures[name] for name in names[:_MOST_HEADLINES]}

    @property
    def validation_notes(self) -> list[str]:
        return [note for note in self.version.notes if self.validated and note.startswith("Validated by")]

    @property
    def counts(self) -> dict[str, float]:
        """The rows of each class, where the report has them."""
        if table := self._source.table("classes", ["n"], ["class"]):
            return dict(zip(table["class"], table["n"].tolist(), strict=True))
        # Weights would be summed there, and a fold that failed left out.
        if self.version.weights or self._source.stat("validation_fits_failed"):
            return {}
        table = self._source.table("confusion", ["count"], ["observed"])
        return {name: table["count"][table["observed"] == name].sum() for name in self.version.classes if table}

    @property
    def params(self) -> dict[str, str]:
        """One that was left open has the value that the fit chose."""
        given, stats = self.version.params, self.version.stats
        chosen = {name: stats[name] for name, value in given.items() if value in (None, "auto") and name in stats}
        return {name: _param(value) for name, value in (given | chosen).items() if value not in (None, [], {})}

    @property
    def stats(self) -> dict[str, float]:
        hidden = ("n", "n_dropped", "validation_fits", "validation_fits_failed")
        return {name: value for name, value in self.version.stats.items() if name not in hidden and value == value}

    @property
    def performance_grids(self) -> list[tables.Grid]:
        return self._grids(_PERFORMANCE_TABLES)

    @property
    def model_grids(self) -> list[tables.Grid]:
        return self._grids([name for name in listing.table_names(self.version) if name not in _PERFORMANCE_TABLES])

    def _grids(self, names: Sequence[str]) -> list[tables.Grid]:
        return [grid for name in names if (grid := tables.grid(name, self.version.tables.get(name, {})))]


def render(card: Card) -> str:
    """One file that needs nothing else."""
    return pages.render("report.html", card=card, now=datetime.now(UTC))


def file_name(ref: str) -> str:
    return f"{ref}.html"


def _param(value: Any) -> str:
    if isinstance(value, float):
        return words.exact(value)
    return words.shortened(str(value).lower() if isinstance(value, bool) else str(value), 200)
