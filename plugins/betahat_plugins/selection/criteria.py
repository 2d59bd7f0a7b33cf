"""The rules by which `subset` weighs a better fit against another column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from betahat.plugin import Vector
from betahat_plugins.selection.problem import Problem

CriterionName = Literal["bic", "aic", "cp", "f"]
_F_LEVEL = 0.05


@dataclass(frozen=True)
class Criterion:
    """A model with one column more is as good if its RSS is (RSS - charge) / factor."""

    name: CriterionName
    problem: Problem
    variance: float  # the full model's, which only `cp` uses

    @property
    def factor(self) -> float:
        rows = self.problem.rows
        return float(np.exp({"bic": np.log(rows), "aic": 2.0}.get(self.name, 0.0) / rows))

    @property
    def charge(self) -> float:
        return 2 * self.variance if self.name == "cp" else 0.0

    def worth(self, size: int, without: float, with_it: float) -> float:
        """Positive if the column that makes a model of `size` earns its place. Steps compare by it."""
        without, with_it = max(without, self.problem.noise**2), max(with_it, self.problem.noise**2)
        if with_it >= without:
            return -np.inf
        if self.name == "cp":
            return without - with_it - self.charge
        df = self.problem.rows - 1 - size
        factor = 1 + special.fdtri(1, df, 1 - _F_LEVEL) / df if self.name == "f" else self.factor
        return float(np.log(without / with_it / factor))

    def choose(self, rss: Vector, backward: bool = False) -> int:
        """The best size, given the RSS at each from 0 on."""
        sizes = np.arange(len(rss))
        if self.name != "f":
            return int(np.argmin(np.maximum(rss, self.problem.noise**2) * self.factor**sizes + self.charge * sizes))
        passes = [self.worth(size, rss[size - 1], rss[size]) > 0 for size in range(1, len(rss))]
        return len(passes) - [*reversed(passes), True].index(True) if backward else [*passes, False].index(False)
