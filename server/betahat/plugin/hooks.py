"""The two hooks. A plugin is a module in the `betahat` entry-point group that implements either."""

from collections.abc import Iterable
from typing import Any

import pluggy

from betahat.plugin.contract import Estimator, Transform

hookspec = pluggy.HookspecMarker("betahat")
hookimpl = pluggy.HookimplMarker("betahat")


@hookspec
def betahat_estimators() -> Iterable[Estimator[Any]] | None:
    """The methods that `fit` can name."""


@hookspec
def betahat_transforms() -> Iterable[Transform[Any]] | None:
    """The functions that formulas can call."""
