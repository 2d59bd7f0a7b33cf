"""From a request and its rows to a version's manifest."""

import dataclasses
import functools
import platform
from collections.abc import Sequence
from importlib import metadata

import numpy as np

from betahat import limits
from betahat.design.frame import Frame
from betahat.errors import quoted
from betahat.modeling.bootstrap import add_bootstrap
from betahat.modeling.domain import learn_domain
from betahat.modeling.losses import Loss
from betahat.modeling.manifest import Artifact, FitSpec, Fitted, Manifest, pack, stored_report, unpack
from betahat.modeling.path import cross_validate
from betahat.modeling.probes import load_checked, make_probes
from betahat.modeling.problem import Problem, Workspace
from betahat.modeling.sweeping import Grid
from betahat.plugin import Params, Report
from betahat.plugin.catalogue import Catalogue


@np.errstate(all="ignore")
def fit(spec: FitSpec, frame: Frame, workspace: Workspace, data_digest: str = "") -> Manifest:
    problem, catalogue = Problem(spec, frame, workspace), workspace.catalogue
    estimator, learned = problem.estimator, problem.learned
    domain = learn_domain(learned.inputs, learned.recipe.inputs.predictors)
    params, tuning = _tune(problem)
    workspace.progress("fitting", None)
    result = estimator.fit(problem.training, params)
    report = Report(
        result.report.stats | tuning.stats, result.report.tables | tuning.tables, result.report.notes + tuning.notes
    )
    if spec.bootstrap:
        add_bootstrap(report, problem, params)
    fitted = Fitted(
        estimator.name, learned.recipe, domain, result.state, estimator.state_version, list(result.intervals)
    )
    methods = [estimator, *map(catalogue.transform, sorted(learned.transforms))]
    return Manifest(
        dataclasses.replace(spec, params=problem.params.model_dump(mode="json")),
        fitted,
        stored_report(report, len(learned.sample), learned.sample.dropped),
        make_probes(fitted, catalogue),
        data_digest,
        _libraries() | dict(catalogue.providers[method] for method in methods),
    )


def fit_and_seal(spec: FitSpec, data_digest: str, frames: Sequence[Frame], workspace: Workspace) -> Artifact:
    return seal(fit(spec, frames[0], workspace, data_digest), workspace.catalogue)


def _tune(problem: Problem) -> tuple[Params, Report]:
    """The parameters to fit with, and whatever cross-validation has to say."""
    spec, estimator = problem.spec, problem.estimator
    # With `bootstrap`, groups may be only what it draws.
    asked = spec.folds is not None or spec.loss or (spec.groups and not spec.bootstrap)
    if not asked and not estimator.wants_tuning(problem.params):
        return problem.params, Report()
    loss, name = Loss(problem), next(iter(estimator.tunable), "")
    choosing = bool(name) and getattr(problem.params, name) in (None, "auto")
    report, best = cross_validate(problem, Grid(problem, {name: None} if choosing else {}), loss)
    if not choosing:
        return problem.params, Report(report.stats, notes=[f"`cv_loss` is {loss.name}."])
    report.stats = {name: report.stats.pop("best"), **report.stats}
    report.notes.append(
        f"{quoted(name)} was chosen for the least {loss.name} in {report.stats['folds']} folds, so `cv_loss` is "
        "optimistic." + (" The bootstrap holds it fixed." if spec.bootstrap else "")
    )
    return problem.with_values(best), report


def seal(manifest: Manifest, catalogue: Catalogue) -> Artifact:
    """The stored form, once it has been shown to load and answer alike."""
    artifact = pack(manifest)
    limits.check(artifact.size, limits.VERSION_BYTES, "bytes in the fitted version")
    load_checked(unpack(artifact), catalogue)
    return artifact


@functools.cache
def _libraries() -> dict[str, str]:
    versions = {package: metadata.version(package) for package in ("betahat", "numpy", "scipy")}
    return {"python": platform.python_version(), **versions}
