"""Chooses the parameter that a fit leaves open."""

from betahat.errors import quoted
from betahat.modeling.losses import Loss
from betahat.modeling.path import cross_validate
from betahat.modeling.problem import Problem
from betahat.modeling.sweeping import Grid
from betahat.plugin import Params, Report


def tune(problem: Problem) -> tuple[Params, Report]:
    """The parameters to fit with, and what cross-validation found in choosing one."""
    name = problem.estimator.open_parameter(problem.params)
    if not name or not (_asks_for_folds(problem) or problem.estimator.wants_tuning(problem.params)):
        return problem.params, Report()
    loss = Loss(problem)
    report, best = cross_validate(problem, Grid(problem, {name: None}), loss)
    report.stats = {name: report.stats.pop("best"), **report.stats}
    report.notes.append(
        f"{quoted(name)} was chosen for the least {loss.name} in {report.stats['folds']} folds, so `cv_loss` is "
        "optimistic; `validate` gives an honest figure."
        + (" The bootstrap holds it fixed." if problem.spec.bootstrap else "")
    )
    return problem.with_values(best), report


def cross_validate_if_asked(problem: Problem) -> Report:
    """For a fit that has nothing to choose."""
    if not _asks_for_folds(problem):
        return Report()
    loss = Loss(problem)
    return Report(cross_validate(problem, Grid(problem, {}), loss)[0].stats, notes=[f"`cv_loss` is {loss.name}."])


def _asks_for_folds(problem: Problem) -> bool:
    spec = problem.spec
    # With `bootstrap`, groups may be only what it draws.
    return spec.folds is not None or bool(spec.loss or (spec.groups and not spec.bootstrap))
