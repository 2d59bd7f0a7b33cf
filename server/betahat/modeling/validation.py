"""How well a way of fitting will predict new rows, found by repeating all of it on parts of the data."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from betahat.design.frame import Frame
from betahat.errors import Refusal, quoted
from betahat.modeling.decision import Decider
from betahat.modeling.folds import Resamples, make_folds, successes
from betahat.modeling.manifest import FitSpec, Resampling, StoredReport, stored_report
from betahat.modeling.problem import Observed, Problem, Workspace
from betahat.modeling.scorecards import Scorecard
from betahat.modeling.sweeping import EachFit
from betahat.modeling.tuning import tune
from betahat.numerics.arrays import Vector
from betahat.plugin import Params, Report

_DEFAULT_RESAMPLES = 200
_Judge = Callable[[Observed], Scorecard]


class _Outcome(NamedTuple):
    validated: Vector
    tried: int
    failed: int
    report: Report


@np.errstate(all="ignore")
def validate(spec: FitSpec, asked: Resampling, frames: Sequence[Frame], workspace: Workspace) -> StoredReport:
    problem = Problem(spec, frames[0], workspace)
    report = validation_report(problem, tune(problem)[0], asked)
    table = report.tables["validation"]
    report.stats |= dict(zip(map(str, table["stat"]), map(float, table["validated"]), strict=True))
    return stored_report(report, len(problem.learned.sample), problem.learned.sample.dropped)


def validation_report(problem: Problem, params: Params, asked: Resampling) -> Report:
    """`params` are those that tuning on all the rows gave."""
    methods = {"cv": _nested, "bootstrap": _optimism}
    if asked.method not in methods:
        raise Refusal("INVALID_OPTION", f"the method of validation is {quoted(asked.method)}, not `cv` or `bootstrap`")
    if not problem.learned.recipe.outcome.label:
        raise Refusal("UNSUPPORTED", "validation needs a response")
    card = _fitted(problem, params)(problem.rows)
    names = list(card.measures())
    apparent = _values(card, names)
    validated, tried, failed, report = methods[asked.method](problem, asked.resamples, names, apparent)
    report.tables["validation"] = {
        "stat": names,
        "apparent": apparent,
        "optimism": apparent - validated,
        "validated": validated,
        "baseline": _values(_baseline(card), names),
    }
    report.stats |= {"validation_fits": tried, "validation_fits_failed": failed}
    if failed:
        report.notes.append(
            f"{failed:,} of {tried:,} validation fits failed. They are often the hard ones, so `validated` may flatter."
        )
    return report


def _nested(problem: Problem, count: int, names: Sequence[str], apparent: Vector) -> _Outcome:
    """Every row is predicted by a fit that never saw it, and the predictions are judged together."""
    folds = make_folds(problem, count or None)

    def held_out(number: int) -> Scorecard:
        return _repeated(problem.without(folds[number]))(problem.rows.take(folds[number]))

    cards = successes(problem, "validating fold", held_out, len(folds), "VALIDATION_FAILED")
    card = Scorecard.join(cards)
    # A stored curve must not give each patient's risk away.
    report = Report(tables=card.tables(most_roc_points=min(max(len(card.weights) // 5, 1), 200)))
    report.notes.append(f"Validated by {len(folds)} outer folds{_by_group(problem)}, with all tuning inside them.")
    return _Outcome(_values(card, names), len(folds), len(folds) - len(cards), report)


def _optimism(problem: Problem, count: int, names: Sequence[str], apparent: Vector) -> _Outcome:
    """Efron's: a resample's fit does better on its own rows than on all, by about as much as the real fit flatters."""
    if problem.estimator.traits.keeps_rows:
        raise Refusal(
            "UNSUPPORTED",
            f"{quoted(problem.estimator.name)} remembers its rows, so the bootstrap would flatter it; use `cv`",
        )
    count = count or _DEFAULT_RESAMPLES
    resamples = Resamples(problem, count)

    def optimism(number: int) -> Vector:
        judge = _repeated(part := problem.on(resamples.rows(number)))
        return _values(judge(part.rows), names) - _values(judge(problem.rows), names)

    found = successes(problem, "resample", optimism, count, "VALIDATION_FAILED")
    report = Report(notes=[f"Validated by the optimism of {count:,} resamples{_by_group(problem)}."])
    rows, columns = problem.training.matrix.shape
    if 2 * columns > rows:
        report.notes.append("The bootstrap flatters a model that can memorise its rows, as this one may; prefer `cv`.")
    validated = apparent - np.ma.masked_invalid(found).mean(axis=0).filled(np.nan)
    return _Outcome(validated, count, count - len(found), report)


def _repeated(part: Problem) -> _Judge:
    return _fitted(part, tune(part)[0])


def _fitted(problem: Problem, params: Params) -> _Judge:
    outcome = problem.learned.recipe.outcome
    model, encoder, decider = EachFit(problem.estimator, problem.training, [params]), problem.encoder, Decider(outcome)

    def judge(rows: Observed) -> Scorecard:
        arrays = {name: values[0] for name, values in model.predict(rows.encoded(encoder)).items()}
        for values in arrays.values():
            if not (finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
                raise Refusal("NO_PREDICTION", f"row {rows.row_numbers[finite.argmin()]}: the model cannot predict it")
        return Scorecard.of(outcome, *decider.decide(arrays, None), rows)

    return judge


def _baseline(card: Scorecard) -> Scorecard:
    """The same answer for every row: the mean, or the classes' shares."""
    rows, classes = len(card.weights), len(card.outcome.classes)
    if not classes:
        return dataclasses.replace(card, predicted=np.full(rows, np.average(card.observed, weights=card.weights)))
    shares = np.bincount(card.observed, card.weights, classes) / card.weights.sum()
    return dataclasses.replace(card, predicted=np.full(rows, shares.argmax()), probabilities=np.tile(shares, (rows, 1)))


def _values(card: Scorecard, names: Sequence[str]) -> Vector:
    measures = card.measures()
    return np.array([measures[name].value if name in measures else np.nan for name in names])


def _by_group(problem: Problem) -> str:
    return f" of whole groups in {quoted(problem.spec.groups)}" if problem.spec.groups else ""
