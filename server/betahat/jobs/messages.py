"""What the server and its workers say to each other, over a socket pair that only they hold."""

from typing import NamedTuple

from betahat.errors import Refusal
from betahat.modeling.manifest import FitSpec


class Task(NamedTuple):
    """The descriptor of the rows follows it. The worker answers with any Progress, then an Artifact or a Failure."""

    spec: FitSpec
    data_digest: str
    memory: int


class Progress(NamedTuple):
    stage: str
    fraction: float | None


class Failure(NamedTuple):
    refusal: Refusal
    trace: dict[str, object]  # for the log, if the failure is a bug
