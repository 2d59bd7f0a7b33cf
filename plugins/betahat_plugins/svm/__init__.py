"""Support vector machines."""

from betahat.plugin import hookimpl
from betahat_plugins.svm.estimator import Svm


@hookimpl
def betahat_estimators() -> list[Svm]:
    return [Svm()]
