"""Linear and generalized linear models."""

from typing import Any

from betahat.plugin import Estimator, hookimpl
from betahat_plugins.linear.glm import Glm
from betahat_plugins.linear.ols import Ols


@hookimpl
def betahat_estimators() -> list[Estimator[Any]]:
    return [Ols(), Glm()]
