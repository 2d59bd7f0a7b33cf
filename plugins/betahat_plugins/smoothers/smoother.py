"""What every linear smoother can do."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from betahat.plugin import Indices, Matrix, State, Vector


class OverBudget(Exception):
    """The work would take more pairs of a target and a training point than were allowed. None of them was visited."""


class Estimates(NamedTuple):
    """NaN where there is no answer."""

    mean: Vector
    variance: Vector  # of the mean, if asked for, where a row of weight 1 has variance 1


class Fitted(NamedTuple):
    mean: Vector
    variance: Vector
    leverage: Vector  # the weight that a point's fit gives to its own pooled mean


class Curve(ABC):
    """The part of a smoother that is stored."""

    @abstractmethod
    def at(self, targets: Matrix, variance: bool) -> Estimates: ...

    @abstractmethod
    def state(self) -> State: ...


class Smoother(ABC):
    """The matrix S, which takes the pooled means to their fitted values. It is never formed."""

    # S leaves polynomials of this degree as they are.
    degree: int

    @abstractmethod
    def fitted(self, which: slice | Indices, variance: bool, budget: float = math.inf) -> Fitted:
        """At some of the training points."""

    @abstractmethod
    def times(self, values: Vector, budget: float) -> Vector:
        """S × values."""

    @abstractmethod
    def row(self, target: Vector) -> Vector:
        """The weight of each point in the estimate at the target."""

    @abstractmethod
    def curve(self, variance: bool) -> Curve:
        """Without `variance`, it need give only means."""

    def with_same_eigenvectors(self, count: int) -> "Smoother":
        """One whose first `count` eigenvalues lie further apart, if there is such a smoother."""
        return self
