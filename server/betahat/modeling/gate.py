"""A gate: what a version must show, on a test set fixed beforehand, in order to be promoted."""

import math
import operator
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.modeling.manifest import StoredReport

# All that `evaluate` reports, so that a slip of the pen is refused when the gate is set.
WITH_INTERVALS = (
    *("rmse", "mae", "bias", "mard", "r_squared", "agreement_lower", "agreement_upper", "calibration_slope"),
    *("accuracy", "cost", "log_loss", "sensitivity", "specificity", "brier", "auc", "calibration_intercept"),
)
WITHOUT_INTERVALS = ("n", "n_dropped", "n_extrapolated", "auc_lower", "auc_upper")
_FIGURES = (*WITHOUT_INTERVALS, *(stat + end for stat in WITH_INTERVALS for end in ("", ".lower", ".upper")))
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CRITERION = re.compile(rf" *([\w.]+) *([<>]=?) *(?:([-+]?{_NUMBER})|(live)(?: *([-+]) *({_NUMBER}))?) *", re.ASCII)
_LONGEST_CRITERION = 100


@dataclass(frozen=True)
class Gate:
    """Stored as JSON, so a new field needs a default."""

    dataset: str
    dataset_digest: str
    criteria: list[str]
    aliases: list[str]
    response: str = ""
    event: str = ""
    weights: str = ""
    costs: list[tuple[str, str, float]] = field(default_factory=list)

    @property
    def has_margin(self) -> bool:
        return any(Criterion.parse(text).is_margin for text in self.criteria)


class Criterion(NamedTuple):
    figure: str
    comparison: str
    bound: float
    is_margin: bool  # if so, the bound is added to the live version's figure

    @classmethod
    def parse(cls, text: str) -> "Criterion":
        if match := len(text) <= _LONGEST_CRITERION and _CRITERION.fullmatch(text):
            figure, comparison, threshold, live, sign, margin = match.groups("")
            if figure not in _FIGURES:
                hint = suggestion(figure, _FIGURES) or f"; it has {listed(WITHOUT_INTERVALS + WITH_INTERVALS, 30)}"
                raise Refusal("INVALID_GATE", f"`evaluate` has no stat {quoted(figure)}{hint}")
            if math.isfinite(bound := float(threshold or sign + margin or 0)):
                return cls(figure, comparison, bound, bool(live))
        raise Refusal(
            "INVALID_GATE",
            f"{quoted(text)} is not a criterion: write `rmse <= 12`, `auc.lower >= 0.75` or `auc >= live - 0.02`",
        )

    def read(self, report: StoredReport) -> float:
        """NaN if the report lacks the figure."""
        stat, _, end = self.figure.partition(".")
        if not end or stat not in report.stats:
            return report.stats.get(stat, math.nan)
        intervals = report.tables["intervals"]
        return float(intervals[end][intervals["stat"].index(stat)])

    def holds(self, value: float, bound: float) -> bool:
        return math.isfinite(value) and math.isfinite(bound) and _COMPARISONS[self.comparison](value, bound)


@dataclass(frozen=True)
class Check:
    criterion: str
    value: float
    bound: float  # NaN for a margin that has no live figure
    passed: bool

    def __str__(self) -> str:
        if not math.isfinite(self.value):
            return f"{quoted(self.criterion)} has no finite value"
        if not math.isfinite(self.bound):
            return f"{quoted(self.criterion)} has no live figure to compare with"
        return f"{quoted(self.criterion)} got {self.value:.6g} against {self.bound:.6g}"


@dataclass(frozen=True)
class Evidence:
    """One run of a gate. It holds aggregates, and no row of the test set. Stored as JSON, like the gate."""

    gate: Gate
    alias: str
    digest: str  # of the version judged
    live_ref: str
    checks: list[Check]
    report: StoredReport
    problem: str = ""  # why the version could not be judged at all

    @property
    def passed(self) -> bool:
        return not self.problem and all(check.passed for check in self.checks)

    @property
    def shortfall(self) -> str:
        """Why it did not pass."""
        failures = "; ".join(str(check) for check in self.checks if not check.passed)
        return self.problem or " ".join([f"{failures}.", *self.report.notes])
