"""The measures of agreement, discrimination and calibration that `evaluate` and `validate` report."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from betahat.design.recipe import Outcome
from betahat.modeling import curves, estimates
from betahat.modeling.decision import Costs, loss_matrix
from betahat.modeling.estimates import Estimate, Z
from betahat.modeling.problem import Observed
from betahat.numerics.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.numerics.families import make_family
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import DenseDesign, invert
from betahat.numerics.ranks import placements
from betahat.numerics.scoring import maximize
from betahat.plugin import Report, Table

_Measures = Iterator[tuple[str, Estimate]]


@dataclass(frozen=True)
class Scorecard:
    """Predictions beside the truth."""

    outcome: Outcome
    predicted: NDArray[Any]  # numbers, or positions among the classes
    probabilities: Matrix  # a column for each class, or none
    observed: NDArray[Any]
    weights: Vector

    @classmethod
    def of(cls, outcome: Outcome, labels: Codes | None, columns: Mapping[str, Vector], rows: Observed) -> "Scorecard":
        given = [columns[name] for one in outcome.classes if (name := f"probability[{one}]") in columns]
        probabilities = np.reshape(given, (len(given), len(rows.weights))).T
        return cls(outcome, columns["mean"] if labels is None else labels, probabilities, rows.response, rows.weights)

    @classmethod
    def join(cls, cards: list["Scorecard"]) -> "Scorecard":
        return cls(cards[0].outcome, *map(np.concatenate, zip(*(card._arrays for card in cards), strict=True)))

    def take(self, rows: Indices) -> "Scorecard":
        return Scorecard(self.outcome, *(values[rows] for values in self._arrays))

    @property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self.predicted, self.probabilities, self.observed, self.weights

    @property
    def _risks(self) -> tuple[Vector, Mask] | None:
        """The event's probability, and where it happened."""
        event = self.outcome.event
        if event is None or not self.probabilities.size:
            return None
        return self.probabilities[:, event], self.observed == event

    def measures(self, costs: Costs | None = None) -> dict[str, Estimate]:
        if not self.outcome.classes:
            return dict(_of_numbers(self.predicted, self.observed, self.weights))
        found = dict(self._of_classes(costs))
        return found | dict(_of_risks(*risks, self.weights)) if (risks := self._risks) else found

    def report(self, costs: Costs | None = None) -> Report:
        measures = self.measures(costs)
        report = Report({name: one.value for name, one in measures.items()}, {"intervals": tabulate(measures.items())})
        if "auc" in measures:
            report.stats |= {"auc_lower": measures["auc"].lower, "auc_upper": measures["auc"].upper}
        elif self._risks:
            report.notes.append("The rows hold only one class, so there is no AUC or calibration.")
        report.tables |= self.tables(most_roc_points=1000)
        return report

    def tables(self, most_roc_points: int) -> dict[str, Table]:
        classes, weights = self.outcome.classes, self.weights
        if not classes:
            pairs = self.predicted, self.observed, weights
            return {"calibration": curves.calibration(*pairs), "agreement": curves.agreement(*pairs)}
        tables: dict[str, Table] = {
            "confusion": {
                "observed": [name for name in classes for _ in classes],
                "predicted": classes * len(classes),
                "count": np.bincount(self.observed * len(classes) + self.predicted, weights, len(classes) ** 2),
            }
        }
        if (risks := self._risks) and 0 < risks[1].sum() < len(weights):
            tables["roc"] = curves.roc(*risks, weights, most_roc_points)
            tables["calibration"] = curves.calibration(*risks, weights)
            tables["decision"] = curves.decision(*risks, weights)
        return tables

    def _of_classes(self, costs: Costs | None) -> _Measures:
        observed, weights, right = self.observed, self.weights, self.predicted == self.observed
        yield "accuracy", estimates.share(right, weights)
        if costs:
            yield "cost", estimates.mean(loss_matrix(self.outcome.classes, costs)[observed, self.predicted], weights)
        if self.probabilities.size:
            yield "log_loss", estimates.mean(-np.log(self.probabilities[np.arange(len(observed)), observed]), weights)
        if self.outcome.event is not None:
            events = observed == self.outcome.event
            yield "sensitivity", estimates.share(right[events], weights[events])
            yield "specificity", estimates.share(right[~events], weights[~events])


def tabulate(measures: Iterable[tuple[str, Estimate]]) -> Table:
    names, values = zip(*measures, strict=True)
    return {"stat": names, **dict(zip(("estimate", "lower", "upper"), np.transpose(values), strict=True))}


def _of_numbers(predicted: Vector, observed: Vector, weights: Vector) -> _Measures:
    errors = predicted - observed
    squared, bias = estimates.mean(errors**2, weights), estimates.mean(errors, weights)
    yield "rmse", Estimate(*np.sqrt(np.maximum(squared, 0)))
    yield "mae", estimates.mean(np.abs(errors), weights)
    yield "bias", bias
    yield "mard", estimates.mean(np.where(observed == 0, np.nan, np.abs(errors / observed)), weights)
    deviations = observed - np.average(observed, weights=weights)
    total = np.average(deviations**2, weights=weights) if np.ptp(observed) else np.nan
    # A ratio of means, by the delta method.
    explained = estimates.mean(1 - (squared.value + errors**2 - squared.value / total * deviations**2) / total, weights)
    yield "r_squared", explained._replace(upper=np.minimum(explained.upper, 1))
    centred = predicted - np.average(predicted, weights=weights)
    variance = np.average(centred**2, weights=weights) if np.ptp(predicted) else np.nan
    slope = np.average(centred * deviations, weights=weights) / variance
    yield "calibration_slope", estimates.mean(slope + centred * (deviations - slope * centred) / variance, weights)
    spread = estimates.spread(errors, weights)
    # Bland and Altman's approximation.
    reach = estimates.t_quantile(weights) * spread * np.sqrt(3 / estimates.effective_rows(weights))
    yield "agreement_lower", Estimate.around(bias.value - 1.96 * spread, reach)
    yield "agreement_upper", Estimate.around(bias.value + 1.96 * spread, reach)


def _of_risks(risks: Vector, events: Mask, weights: Vector) -> _Measures:
    yield "brier", estimates.mean((risks - events) ** 2, weights)
    if events.all() or not events.any():
        return
    sides = [(placements(risks, side, weights), weights[side]) for side in (events, ~events)]
    # DeLong's variance.
    reach = Z * math.hypot(*(estimates.standard_error(*side) for side in sides))
    yield "auc", Estimate(*np.clip(Estimate.around(estimates.mean(*sides[0]).value, reach), 0, 1))
    logits = special.logit(np.clip(risks, 1e-300, 1 - 1e-16))
    yield "calibration_slope", _last_coefficient(logits[:, None], 0 * logits, events, weights)
    yield "calibration_intercept", _last_coefficient(np.empty((len(risks), 0)), logits, events, weights)


def _last_coefficient(matrix: Matrix, offset: Vector, events: Mask, weights: Vector) -> Estimate:
    """From a logistic regression with an intercept. NaN where it has no estimate."""
    design = DenseDesign(matrix, matrix.mean(axis=0), intercept=True)
    weights = weights * (estimates.effective_rows(weights) / weights.sum())
    problem = GlmProblem(design, make_family("binomial"), events.astype(float), weights, offset)
    start = problem.start() if matrix.std(axis=0).min(initial=1) > 1e-12 else None
    solution = maximize(problem.at, start, 50) if start else None
    if solution is None or not solution.converged:
        return Estimate()
    return Estimate.around(solution.point.coefficients[-1], Z * abs(invert(solution.triangle)[-1, -1]))
