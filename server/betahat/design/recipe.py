"""Everything that turning a table into a design matrix learned from the training rows. Versions store it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from betahat.numerics.arrays import Indices


@dataclass(frozen=True)
class Category:
    """A categorical input."""

    name: str
    levels: list[str]
    # A grouping column: its levels are kept as digests, and a new one is not an error.
    is_group: bool = False
    key: str = ""  # of those digests; empty in a version stored before they had one


@dataclass(frozen=True)
class Inputs:
    """The columns that a row must have. The numeric ones are gathered, in this order, into one matrix."""

    names: list[str]
    widths: list[int]
    predictors: int  # how many of that matrix's columns are predictors; the rest only serve offsets
    categories: list[Category]
    axes: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Columns:
    """Columns of the numeric inputs, as they are."""

    positions: Indices
    kind: Literal["columns"] = "columns"


@dataclass(frozen=True)
class Applied:
    """A transform of other numbers."""

    label: str
    transform: str
    state: dict[str, Any]
    state_version: int
    argument: "Columns | Applied"
    width: int
    params: dict[str, Any] = field(default_factory=dict)
    kind: Literal["applied"] = "applied"


@dataclass(frozen=True)
class Indicators:
    """A column for each level of a category, from `first` on: 1 leaves out the reference level."""

    category: int
    first: int
    kind: Literal["indicators"] = "indicators"


Variable = Columns | Applied | Indicators


@dataclass(frozen=True)
class Product:
    """Some columns of a design matrix: every product of one column from each variable."""

    label: str
    variables: list[Variable]
    width: int


@dataclass(frozen=True)
class SmoothTerm:
    name: str
    kind: Literal["s", "te"]
    names: list[str]
    variables: list[Columns | Applied]
    k: int | None
    by_name: str | None
    by: Variable | None


@dataclass(frozen=True)
class GroupTerm:
    name: str
    column_names: list[str]
    intercept: bool
    effects: list[Product]
    categories: list[int]
    # For each category after the first, the sorted pairs (group so far, level) that training had.
    pairs: list[Indices]


@dataclass(frozen=True)
class Outcome:
    """The response."""

    label: str  # empty if there is none
    classes: list[str]
    event: int | None

    @property
    def event_name(self) -> str:
        return "" if self.event is None else self.classes[self.event]


@dataclass(frozen=True)
class Recipe:
    inputs: Inputs
    products: list[Product]
    offsets: list[Columns | Applied]
    smooths: list[SmoothTerm]
    groupings: list[GroupTerm]
    outcome: Outcome
