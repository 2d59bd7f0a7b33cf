"""Generalized additive models."""

from betahat.plugin import hookimpl
from betahat_plugins.additive.gam import Gam


@hookimpl
def betahat_estimators() -> list[Gam]:
    return [Gam()]
