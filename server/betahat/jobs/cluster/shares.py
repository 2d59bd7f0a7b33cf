"""Hands a problem's folds or resamples to other worker processes, without sending the rows again."""

import functools
import io
import pickle
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.jobs.messages import Failure, Loop, tell
from betahat.modeling.manifest import FitSpec
from betahat.modeling.problem import Problem, Workspace


class ShareFailed(Exception):
    """Carries a Failure that is not the caller's doing, past any code that handles refusals."""


def spread_over(
    connection: Connection, problem: Problem, stage: str, attempt: Callable[[int], Any], count: int
) -> list[Any]:
    tell(connection, Loop(stage, count, functools.partial(_share, problem.spec, _pickled(attempt, problem))))
    answer: list[Any] | Failure = connection.recv()
    if isinstance(answer, Failure):
        # A copy, or this frame and the traceback would be a cycle that keeps the rows mapped.
        raise ShareFailed(answer) if answer.trace else Refusal(*answer.refusal.args)
    return answer


def _rebuilt(problem: Problem) -> list[object]:
    """What each process has its own of."""
    return [problem, problem.workspace, problem.estimator]


def _pickled(attempt: Callable[[int], Any], problem: Problem) -> bytes:
    import cloudpickle  # it comes with Dask, and can pickle a closure

    places = {id(part): place for place, part in enumerate(_rebuilt(problem))}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> int | None:
            return places.get(id(part))

    Pickler(file := io.BytesIO()).dump(attempt)
    return file.getvalue()


@np.errstate(all="ignore")
def _share(spec: FitSpec, pickled: bytes, numbers: range, frames: Sequence[Frame], workspace: Workspace) -> list[Any]:
    parts = _rebuilt(Problem(spec, frames[0], workspace))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return parts[place]

    try:
        return list(map(Unpickler(io.BytesIO(pickled)).load(), numbers))
    finally:
        parts.clear()  # a class lives until a garbage collection, and would keep the rows mapped
