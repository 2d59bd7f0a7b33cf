"""The classes that a plugin extends. They hold mathematics only: the host does the rest, once for all."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

import pydantic

from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.numerics.arrays import Indices, Matrix, Vector
from betahat.plugin.inputs import Rows, Training
from betahat.plugin.results import Contributions, Fit, Prediction, State
from betahat.plugin.sweeps import Sweep


class Params(pydantic.BaseModel):
    """Typed parameters. Validation, defaults and the help that clients see all come from the fields."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class ClassParams(Params):
    """For an estimator that can take classes as its response."""

    event: str | bool | int | float | None = pydantic.Field(
        default=None,
        description="Of two classes, the one whose probability is `mean`. "
        "Needed unless the pair is false/true, 0/1, no/yes or negative/positive.",
    )


class Response(enum.Flag):
    """The responses that an estimator takes. Combine them with `|`."""

    NONE = enum.auto()  # `~ a + b`
    NUMBER = enum.auto()
    CLASSES = enum.auto()
    ZERO_ONE = enum.auto()  # a column of only 0 and 1 is two classes, though other numbers are numbers
    EVENT = enum.auto()  # two classes must have a known event


@dataclass(frozen=True)
class Traits:
    """What an estimator supports. The host refuses a request for anything else."""

    weights: bool = False  # weights of 0 and 1 always work
    offset: bool = False
    smooths: bool = False
    groupings: bool = False
    no_intercept: bool = False  # honours `- 1`
    keeps_rows: bool = False  # its state holds training rows, or subjects' effects
    coding: Literal["treatment", "one_hot"] = "treatment"


P = TypeVar("P", bound=Params)


class Method(ABC, Generic[P]):
    """What estimators and transforms share. The first line of a subclass's docstring is its summary."""

    name: ClassVar[str]
    Params: type[P]
    # Raise it when the state's layout changes, and teach `migrate` the step.
    state_version: ClassVar[int] = 1

    def migrate(self, state: State, stored_version: int) -> State:
        """Brings up to date a state that another release of the plugin stored."""
        raise Refusal(
            "PLUGIN_INCOMPATIBLE",
            f"{quoted(self.name)} stored its state in layout {stored_version}, "
            f"and the installed plugin reads layout {self.state_version}",
            "FAILED_PRECONDITION",
        )

    def validate(self, params: Mapping[str, object]) -> P:
        known = self.Params.model_fields
        for name in params:
            if name not in known:
                raise Refusal(
                    "UNKNOWN_PARAMETER",
                    f"{quoted(self.name)} has no parameter {quoted(name)}{suggestion(name, known)}; "
                    f"it takes {listed(known, 30) or 'none'}",
                )
        try:
            return self.Params.model_validate(params)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            subject = f"parameter {quoted(str(first['loc'][0]))}" if first["loc"] else "the parameters"
            problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise Refusal("INVALID_PARAMETER", f"{subject} of {quoted(self.name)}: {problem}") from None


class Estimator(Method[P]):
    traits: ClassVar[Traits] = Traits()
    # The parameters that `path` can sweep, each with the end that gives the simplest model. The first is the default.
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {}

    def response(self, params: P) -> Response:
        return Response.NUMBER

    @abstractmethod
    def fit(self, training: Training, params: P) -> Fit:
        """Runs in a worker process. Raise `Refusal` for data that the method cannot fit."""

    def family(self, params: P) -> str | None:
        """The response's distribution, if the method assumes one. It decides the default loss."""
        return None

    def open_parameter(self, params: P) -> str | None:
        """The tunable parameter that the caller has left to be chosen, if any."""
        name = next(iter(self.tunable), None)
        return name if name and getattr(params, name) in (None, "auto") else None

    def wants_tuning(self, params: P) -> bool:
        """Whether the host should choose the open parameter by cross-validation, even if no folds are asked for."""
        return self.open_parameter(params) is not None

    def grid(self, training: Training, params: P, over: str) -> Sequence[float] | None:
        """Sensible values of a tunable parameter, simplest first."""
        return None

    def fit_path(self, training: Training, params: P, over: str, grid: Sequence[float]) -> Sweep | None:
        """A shortcut that shares work along the grid, which may be in any order. With None, the host calls `fit`."""
        return None

    def fit_folds(
        self, training: Training, params: P, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[Sweep] | None:
        """A shortcut for `fit_path` without each fold's rows in turn. Nothing may be learned from those rows.

        Some rows may be in no fold.
        """
        return None

    def prepare(self, state: State) -> Any:
        """Runs once when a version is loaded. `predict` gets its result."""
        return state

    @abstractmethod
    def predict(self, model: Any, rows: Rows) -> Prediction:
        """Runs in the server, on several threads at once. A row's answer must not depend on the other rows."""

    def contributions(self, model: Any, rows: Rows) -> Contributions | None:
        """For a model whose prediction, on the link's scale, is a sum over its terms."""
        return None


class Transform(Method[P]):
    """A function in formulas. Its first argument is the values; the others fill `Params`, by position or name."""

    # Completes "`name(x)` ..." for a row whose result is not finite.
    failure: ClassVar[str] = "has no finite value"

    @property
    def learns(self) -> bool:
        return type(self).learn is not Transform.learn

    def learn(self, values: Matrix, weights: Vector, params: P) -> State:
        """Whatever `apply` needs. It is learned again in each fold, and frozen in the version."""
        return params.model_dump()

    @abstractmethod
    def apply(self, state: State, values: Matrix) -> Matrix:
        """A row for each row. One with a result that is not finite is invalid."""
