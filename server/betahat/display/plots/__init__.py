"""Which plots a report gets. Only the names of its tables and columns decide, as docs/console.md lists them."""

from collections.abc import Iterable

import numpy as np

from betahat.display.chart import Chart
from betahat.display.plots import effects, performance, terms, tuning
from betahat.display.plots.source import Rule, Source
from betahat_client import Report, Version

PERFORMANCE = (
    performance.roc,
    performance.calibration,
    performance.decision,
    performance.agreement,
    performance.confusion,
    performance.subgroups,
)
MODEL = (
    effects.whole_curve,
    effects.partial_effects,
    terms.coefficients,
    tuning.losses,
    tuning.coefficient_path,
    terms.scree,
    terms.loadings,
    performance.residuals,
)


def charts(report: Report | Version, rules: Iterable[Rule] = (*MODEL, *PERFORMANCE)) -> list[Chart]:
    with np.errstate(all="ignore"):
        return [chart for rule in rules for chart in rule(Source(report))]
