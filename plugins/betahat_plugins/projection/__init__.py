"""Principal components, plain and sparse, and regression on components."""

from typing import Any

from betahat.plugin import Estimator, Transform, hookimpl
from betahat_plugins.projection.pca import Pca, PcaStep
from betahat_plugins.projection.regression import Pcr, Pls
from betahat_plugins.projection.sparse_pca import SparsePca


@hookimpl
def betahat_estimators() -> list[Estimator[Any]]:
    return [Pca(), SparsePca(), Pcr(), Pls()]


@hookimpl
def betahat_transforms() -> list[Transform[Any]]:
    return [PcaStep()]
