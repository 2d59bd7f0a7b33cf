"""What the host hands to an estimator. Every number is finite, and every array is read-only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from betahat.errors import Refusal, listed, quoted
from betahat.numerics.arrays import Codes, Indices, Matrix, Vector

Interval = Literal["confidence", "prediction"]


class Term(NamedTuple):
    """One term of the formula, such as `age:race`."""

    name: str
    variables: tuple[str, ...]
    columns: range  # of the matrix


class Smooth(NamedTuple):
    """An `s()` or `te()` term. The estimator chooses its basis, so it need never be a dense matrix."""

    name: str  # `s(age)`, `te(wind, temp)`
    kind: Literal["s", "te"]
    variables: tuple[str, ...]
    values: Matrix  # a column for each variable
    k: int | None
    by_name: str | None
    by_levels: tuple[str, ...]  # empty unless `by` is categorical
    by: Codes | Vector | None


class Grouping(NamedTuple):
    """A `(... | group)` term. The groups' own names never reach an estimator."""

    name: str  # `subject`, or `batch:cask` where nested
    column_names: tuple[str, ...]  # `(Intercept)` is a column here
    matrix: Matrix
    groups: int
    codes: Codes  # -1 for a group that training did not have


@dataclass(slots=True)
class Rows:
    """Encoded rows to predict. The matrix has no column for the intercept."""

    matrix: Matrix
    offset: Vector | None = None
    smooths: Sequence[Smooth] = ()
    groupings: Sequence[Grouping] = ()
    interval: Interval | None = None  # only one that the fit offered
    level: float = 0.95


@dataclass(frozen=True)
class Training:
    """Encoded rows to learn from. Those with a missing value or weight 0 are already gone."""

    matrix: Matrix
    column_names: Sequence[str]
    terms: Sequence[Term]
    intercept: bool
    offset: Vector | None
    smooths: Sequence[Smooth]
    groupings: Sequence[Grouping]
    weights: Vector

    response: NDArray[Any]  # numbers, positions in `classes`, or empty where the formula has no response
    response_name: str
    classes: tuple[str, ...]
    event: int | None  # a position in `classes`

    row_numbers: Indices  # each row's place in the caller's data, from 1, for messages
    seed: int
    groups: Indices | None  # each row's group, from 0, if the fit names `groups`; folds must keep each one whole
    # Tells the caller the stage and, if known, the share of it that is done.
    progress: Callable[[str, float | None], None]
    # Refuses the fit unless it may allocate this many bytes. Call it before a large allocation.
    reserve: Callable[[int], None]
    # For work that `grid`, `fit_path` and `fit_folds` share. It lasts as long as these rows do.
    scratch: dict[str, Any] = field(default_factory=dict)

    def columns_named(self, name: str, parameter: str) -> range:
        """The columns of a term, or one column, that a parameter names."""
        if name not in self._columns_by_name:
            raise Refusal(
                "INVALID_PARAMETER",
                f"{quoted(parameter)} names {quoted(name)}, which is not a term of the formula; "
                f"it has {listed([term.name for term in self.terms]) or 'none'}",
            )
        return self._columns_by_name[name]

    @cached_property
    def _columns_by_name(self) -> dict[str, range]:
        single = {name: range(place, place + 1) for place, name in enumerate(self.column_names)}
        return single | {term.name: term.columns for term in self.terms}
