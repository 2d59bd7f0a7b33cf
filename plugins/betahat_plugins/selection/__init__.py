"""Linear models that choose their columns: least angle regression and subset selection."""

from typing import Any

from betahat.plugin import Estimator, hookimpl
from betahat_plugins.selection.lars import Lars
from betahat_plugins.selection.subset import Subset


@hookimpl
def betahat_estimators() -> list[Estimator[Any]]:
    return [Lars(), Subset()]
