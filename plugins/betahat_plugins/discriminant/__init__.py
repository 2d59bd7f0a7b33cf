"""Discriminant analysis: linear, quadratic and flexible, and nearest shrunken centroids."""

from typing import Any

from betahat.plugin import Estimator, hookimpl
from betahat_plugins.discriminant.centroids import ShrunkenCentroids
from betahat_plugins.discriminant.linear import Fda, Lda
from betahat_plugins.discriminant.quadratic import Qda


@hookimpl
def betahat_estimators() -> list[Estimator[Any]]:
    return [Lda(), Qda(), Fda(), ShrunkenCentroids()]
