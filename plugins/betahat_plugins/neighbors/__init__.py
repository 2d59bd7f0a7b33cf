"""Nearest neighbours."""

from betahat.plugin import hookimpl
from betahat_plugins.neighbors.knn import Knn


@hookimpl
def betahat_estimators() -> list[Knn]:
    return [Knn()]
