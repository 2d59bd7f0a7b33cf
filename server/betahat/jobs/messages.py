"""What the server and its workers say to each other, over a socket pair that only they hold."""

import pickle
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, Generic, NamedTuple, TypeVar

from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.problem import Workspace

T = TypeVar("T")
Work = Callable[[Sequence[Frame], Workspace], T]


class Task(NamedTuple, Generic[T]):
    """Each table's extremes and descriptor follow it. The worker answers with Progress, then a result or a Failure."""

    estimator: str
    work: Work[T]
    tables: int
    memory: int
    dask: str = ""  # the scheduler that the worker should pass it on to
    spreads: bool = False  # whether the worker may answer with a Loop


class Progress(NamedTuple):
    stage: str
    fraction: float | None


class Loop(NamedTuple):
    """Folds or resamples to be done elsewhere. The worker waits for a list of their results, or a Failure."""

    stage: str
    length: int
    # Takes a range of their numbers, then what any Work takes.
    share: Callable[[range, Sequence[Frame], Workspace], list[Any]]


class Failure(NamedTuple):
    refusal: Refusal
    trace: dict[str, object]  # for the log, if the failure is a bug or an operator's concern


def tell(connection: Connection, message: object) -> None:
    """From a worker to its parent. `Connection.send` would first copy the whole message, which may be a version."""
    with open(connection.fileno(), "wb", closefd=False) as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
