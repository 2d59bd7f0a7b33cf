"""The parameter `priors`, for estimators that classify by Bayes' rule."""

from typing import Annotated

import numpy as np
from pydantic import Field

from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.numerics.arrays import Vector
from betahat.plugin.contract import ClassParams
from betahat.plugin.inputs import Training

Share = Annotated[float, Field(ge=0, le=1)]


class PriorParams(ClassParams):
    priors: dict[str, Share] | None = Field(
        default=None, description="Each class's probability before a row is seen; by default, its share of the rows."
    )


def priors_of(training: Training, params: PriorParams, totals: Vector) -> Vector:
    """`totals` is each class's weight."""
    if params.priors is None:
        return np.asarray(totals / totals.sum())
    for name in params.priors:
        if name not in training.classes:
            raise Refusal(
                "INVALID_PARAMETER",
                f"`priors` names {quoted(name)}{suggestion(name, training.classes)}; "
                f"the classes are {listed(training.classes)}",
            )
    if missing := [name for name in training.classes if name not in params.priors]:
        raise Refusal("INVALID_PARAMETER", f"`priors` leaves out {listed(missing)}; give every class one")
    priors = np.array([params.priors[name] for name in training.classes])
    if abs(priors.sum() - 1) > 1e-5:
        raise Refusal("INVALID_PARAMETER", f"`priors` sum to {priors.sum():.6g}, but must sum to 1")
    return np.asarray(priors / priors.sum())


def log_priors(priors: Vector) -> Vector:
    return np.log(priors, out=np.full(len(priors), -np.inf), where=priors > 0)
