"""Ridge, the lasso and the elastic net."""

from typing import Any

from betahat.plugin import Estimator, hookimpl
from betahat_plugins.shrinkage.estimators import ElasticNet, Lasso, Ridge


@hookimpl
def betahat_estimators() -> list[Estimator[Any]]:
    return [Ridge(), Lasso(), ElasticNet()]
