"""What an estimator hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from betahat.numerics.arrays import Mask, Matrix, Vector
from betahat.plugin.inputs import Interval

# Numeric arrays, numbers, text, booleans and None, in lists and text-keyed dicts. Nothing else can be stored.
State = dict[str, Any]
# Columns of equal length: numbers, a 2-D block of them, or text.
Table = dict[str, NDArray[Any] | Sequence[str] | Sequence[float]]


@dataclass
class Report:
    """What a fit found. A number that does not exist is NaN."""

    stats: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __or__(self, other: "Report") -> "Report":
        return Report(self.stats | other.stats, self.tables | other.tables, self.notes + other.notes)


@dataclass
class Fit:
    state: State
    report: Report = field(default_factory=Report)
    intervals: tuple[Interval, ...] = ()  # those that `predict` can give from this state


class Contributions(NamedTuple):
    """With the offset, these add up to each row's linear predictor."""

    baseline: float  # for a typical training row
    columns: Matrix  # of the same shape as the rows' matrix
    others: Mapping[str, Vector] = MappingProxyType({})  # by smooth or grouping


class Flag(NamedTuple):
    """Rows that the estimator cannot answer, or answers only by extrapolating."""

    status: Literal["refused", "extrapolated"]
    reason: str
    rows: Mask


@dataclass(slots=True)
class Prediction:
    """Named float arrays with a row for each row asked.

    mean                      the expected response; for two classes, the event's probability
    std_error, lower, upper   when an interval is asked for
    probability               a column for each class; the host derives `label`, and `mean` if there is an event
    class_score               a column for each class, in place of probabilities; the highest gives `label`

    Any other name is passed on, a 2-D array as `name[1]`, `name[2]`, ...
    """

    columns: dict[str, NDArray[Any]]
    flags: Sequence[Flag] = ()
