"""The measures of agreement, discrimination and calibration that `evaluate` reports."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from betahat.design.recipe import Outcome
from betahat.numerics.arrays import Codes, Mask, Matrix, Vector
from betahat.numerics.families import make_family
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import DenseDesign, invert
from betahat.numerics.ranks import placements
from betahat.numerics.scoring import maximize
from betahat.plugin import Report

_Z = float(special.ndtri(0.975))
_MOST_ROC_POINTS = 1000


def judge_numbers(predicted: Vector, observed: Vector) -> Report:
    report, errors = Report(), predicted - observed
    squared, low, high = _mean(errors**2)
    _add(report, "rmse", np.sqrt(squared), np.sqrt(np.maximum(low, 0)), np.sqrt(high))
    _add(report, "mae", *_mean(np.abs(errors)))
    _add(report, "bias", *_mean(errors))
    _add(report, "mard", *_mean(np.where(observed == 0, np.nan, np.abs(errors / observed))))
    report.stats["r_squared"] = 1 - squared / observed.var() if observed.var() else np.nan
    spread = _spread(errors)
    # Bland and Altman's approximation.
    reach = special.stdtrit(len(errors) - 1, 0.975) * spread * np.sqrt(3 / len(errors))
    for name, side in (("agreement_lower", -1), ("agreement_upper", 1)):
        limit = errors.mean() + side * 1.96 * spread
        _add(report, name, limit, limit - reach, limit + reach)
    return report


def judge_classes(outcome: Outcome, labels: Codes, probabilities: Sequence[Vector], observed: Codes) -> Report:
    report, classes, right = Report(), outcome.classes, labels == observed
    _add(report, "accuracy", *_share(right))
    if probabilities:
        _add(report, "log_loss", *_mean(-np.log(np.array(probabilities)[observed, np.arange(len(observed))])))
    if outcome.event is not None:
        _add(report, "sensitivity", *_share(right[observed == outcome.event]))
        _add(report, "specificity", *_share(right[observed != outcome.event]))
    report.tables["confusion"] = {
        "observed": [name for name in classes for _ in classes],
        "predicted": classes * len(classes),
        "count": np.bincount(observed * len(classes) + labels, minlength=len(classes) ** 2),
    }
    return report


def judge_risks(report: Report, risks: Vector, events: Mask) -> None:
    _add(report, "brier", *_mean((risks - events) ** 2))
    if events.all() or not events.any():
        report.notes.append("The rows hold only one class, so there is no AUC or calibration.")
        return
    ones = np.ones(len(risks))
    of_events, of_others = placements(risks, events, ones), placements(risks, ~events, ones)
    # DeLong's variance.
    reach = _Z * np.sqrt(sum(_spread(side) ** 2 / len(side) for side in (of_events, of_others)))
    auc = of_events.mean()
    report.stats |= {"auc_lower": np.maximum(auc - reach, 0), "auc_upper": np.minimum(auc + reach, 1)}
    _add(report, "auc", auc, report.stats["auc_lower"], report.stats["auc_upper"])
    logits = special.logit(np.clip(risks, 1e-300, 1 - 1e-16))
    _add(report, "calibration_slope", *_last_coefficient(logits[:, None], 0 * ones, events))
    _add(report, "calibration_intercept", *_last_coefficient(np.empty((len(risks), 0)), logits, events))
    _add_curves(report, risks, events)


def _add_curves(report: Report, risks: Vector, events: Mask) -> None:
    def at_least(thresholds: Vector, members: Mask) -> Vector:
        return np.asarray(members.sum() - np.sort(risks[members]).searchsorted(thresholds), float)

    distinct = np.unique(risks)
    cuts = np.append(np.inf, distinct[:: -(-len(distinct) // _MOST_ROC_POINTS)][::-1])
    report.tables["roc"] = {
        "threshold": cuts,
        "sensitivity": at_least(cuts, events) / events.sum(),
        "specificity": 1 - at_least(cuts, ~events) / (~events).sum(),
    }
    _, bins = np.unique(np.quantile(risks, np.arange(1, 10) / 10).searchsorted(risks), return_inverse=True)
    counts = np.bincount(bins)
    predicted, observed = (np.bincount(bins, values) / counts for values in (risks, events))
    report.tables["calibration"] = {"predicted": predicted, "observed": observed, "count": counts}
    cuts = np.arange(1, 100) / 100
    odds = cuts / (1 - cuts)
    report.tables["decision"] = {
        "threshold": cuts,
        "net_benefit": (at_least(cuts, events) - odds * at_least(cuts, ~events)) / len(risks),
        "treat_all": events.mean() - odds * (1 - events.mean()),
    }


def _add(report: Report, name: str, estimate: float, lower: float, upper: float) -> None:
    report.stats[name] = estimate
    table = report.tables.setdefault("intervals", {"stat": [], "estimate": [], "lower": [], "upper": []})
    for column, value in zip(table.values(), (name, estimate, lower, upper), strict=True):
        assert isinstance(column, list)
        column.append(value)


def _spread(values: Vector) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else np.nan


def _mean(values: Vector) -> tuple[float, float, float]:
    reach = special.stdtrit(len(values) - 1, 0.975) * _spread(values) / np.sqrt(len(values))
    return values.mean(), values.mean() - reach, values.mean() + reach


def _share(hits: Mask) -> tuple[float, float, float]:
    """With Wilson's interval."""
    if not len(hits):
        return np.nan, np.nan, np.nan
    share, pull = hits.mean(), _Z**2 / len(hits)
    centre, reach = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return share, (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)


def _last_coefficient(matrix: Matrix, offset: Vector, events: Mask) -> tuple[float, float, float]:
    """From a logistic regression with an intercept. NaN where it has no estimate."""
    design = DenseDesign(matrix, matrix.mean(axis=0), intercept=True)
    problem = GlmProblem(design, make_family("binomial"), events.astype(float), np.ones(len(events)), offset)
    start = problem.start() if matrix.std(axis=0).min(initial=1) > 1e-12 else None
    solution = maximize(problem.at, start, 50) if start else None
    if solution is None or not solution.converged:
        return np.nan, np.nan, np.nan
    estimate, reach = solution.point.coefficients[-1], _Z * abs(invert(solution.triangle)[-1, -1])
    return estimate, estimate - reach, estimate + reach
