"""Linear smoothers and kernel densities."""

from typing import Any

from betahat.plugin import Estimator, hookimpl
from betahat_plugins.smoothers.density import KernelDensity
from betahat_plugins.smoothers.regression import KernelSmoother, LocalPolynomial
from betahat_plugins.smoothers.spline import SmoothingSpline


@hookimpl
def betahat_estimators() -> list[Estimator[Any]]:
    return [KernelSmoother(), LocalPolynomial(), SmoothingSpline(), KernelDensity()]
