"""Mixed models."""

from betahat.plugin import hookimpl
from betahat_plugins.mixed.estimator import Mixed


@hookimpl
def betahat_estimators() -> list[Mixed]:
    return [Mixed()]
