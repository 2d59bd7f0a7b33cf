"""What the server and its workers say to each other, over a socket pair that only they hold."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.problem import Workspace

T = TypeVar("T")
Work = Callable[[Sequence[Frame], Workspace], T]


class Task(NamedTuple, Generic[T]):
    """A descriptor for each table follows it. The worker answers with any Progress, then a result or a Failure."""

    estimator: str
    work: Work[T]
    tables: int
    memory: int


class Progress(NamedTuple):
    stage: str
    fraction: float | None


class Failure(NamedTuple):
    refusal: Refusal
    trace: dict[str, object]  # for the log, if the failure is a bug
