"""The Gasser-Müller smoother: each point weighs the kernel's integral over the cell between its midpoints."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.smoothers.series import TAYLOR_TERMS, Run, Windows, gaussian_moments, polynomial_sums
from betahat_plugins.smoothers.smoother import Fitted
from betahat_plugins.smoothers.windowed import Answers, Stretch, Windowed, within

_INVERSE_FACTORIALS = 1 / special.factorial(np.arange(TAYLOR_TERMS))
# The Taylor series of exp(-t² / 2).
_BELL = np.kron((-0.5) ** np.arange(TAYLOR_TERMS) * _INVERSE_FACTORIALS, [1, 0])[:TAYLOR_TERMS]


@dataclass(frozen=True)
class GasserMueller(Windowed):
    degree: int = 0

    @cached_property
    def _gaps(self) -> Vector:
        """Half of the way to the point before, for each point and one more."""
        return np.asarray(np.diff(self.columns[0], prepend=-np.inf, append=np.inf) / 2)

    def fitted(self, which: slice | Indices, variance: bool, budget: float = math.inf) -> Fitted:
        found = self.answers(self.columns.T[which], variance, budget)
        halves = self.kernel.integral(self._gaps / self.bandwidth[0]) - 0.5
        return Fitted(found.mean, found.variance, (halves[:-1] + halves[1:])[which])

    def _windows(self, targets: Matrix) -> Windows:
        x = self.columns[0]
        found = within(x, targets[:, 0], np.full(len(targets), self.bandwidth[0]), self.kernel.reach)
        # The cell of the next point on either side may reach in.
        return found._replace(low=np.maximum(found.low - 1, 0), high=np.minimum(found.high + 1, len(x)))

    def _weigh(self, targets: Matrix, widths: Vector, stretch: Stretch) -> tuple[Matrix, Vector, Vector, Vector]:
        offsets, unused = stretch.of(self.columns[0]) - targets, np.full(len(targets), np.nan)
        # Measured from their points, the midpoints lose nothing to a column that is far from zero.
        edges = np.column_stack([offsets[:, 0] - self._gaps[stretch.starts], offsets + stretch.of(self._gaps[1:])])
        return np.diff(self.kernel.integral(edges / self.bandwidth[0])), unused, unused, unused

    def _expand(self, windows: Windows, runs: list[Run], variance: bool) -> Matrix:
        """Summed by parts, the mean is the window's last value, less each jump times the integral up to it."""
        found = np.full((len(Answers._fields), len(windows.targets)), np.nan)
        if not variance:  # which has no such series
            for run in runs:
                x, values = self.columns[0][run.sources] - run.centre, self.values[run.sources]
                means = self._gaussian_means if self.kernel.gaussian else self._polynomial_means
                t = (windows.targets[run.targets] - run.centre) / run.unit
                found[0, run.targets] = means((x[1:] + x[:-1]) / (2 * run.unit), values, t)
        return found

    def _polynomial_means(self, midpoints: Vector, values: Vector, t: Vector) -> Vector:
        right = self.kernel.half_integral[None].copy()
        left = -right * (-1.0) ** np.arange(right.size)
        left[0, 0] = right[0, 0] = 0.5
        windows = within(midpoints, t, np.ones(len(t)), self.kernel.reach)
        run = Run(slice(0, len(t)), slice(0, len(midpoints)), 0.0, 1.0)
        jumps = polynomial_sums(midpoints, np.diff(values), windows, [run], left, right)
        return np.asarray(values[windows.high] - jumps[0])

    def _gaussian_means(self, midpoints: Vector, values: Vector, t: Vector) -> Vector:
        """The mean's slope is a Gaussian sum of the jumps, so its series can be integrated."""
        jumps, run = np.diff(values), Run(slice(0, len(t)), slice(0, len(midpoints)), 0.0, 1.0)
        moments = gaussian_moments(midpoints, jumps, run, 1, TAYLOR_TERMS)
        slope = self.kernel.height * np.convolve(moments * _INVERSE_FACTORIALS, _BELL)[:TAYLOR_TERMS]
        mean = np.append(values[-1] - jumps @ self.kernel.integral(midpoints), slope / np.arange(1, TAYLOR_TERMS + 1))
        return np.asarray(polynomial.polyval(t, mean))
