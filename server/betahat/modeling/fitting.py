"""From a request and its rows to a version's manifest."""

import dataclasses
import functools
import platform
from collections.abc import Sequence
from importlib import metadata

import numpy as np

from betahat import limits
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.bootstrap import add_bootstrap
from betahat.modeling.conformal import learn_margins
from betahat.modeling.contract import plausible_ranges
from betahat.modeling.domain import learn_domain
from betahat.modeling.hindsight import coefficient_path, look_back
from betahat.modeling.manifest import (
    Artifact,
    FitSpec,
    Fitted,
    Manifest,
    Margins,
    pack,
    stored_report,
    unpack_unchecked,
)
from betahat.modeling.prediction import Predictor
from betahat.modeling.probes import load_checked, make_probes
from betahat.modeling.problem import Problem, Workspace
from betahat.modeling.tuning import cross_validate_if_asked, tune
from betahat.modeling.validation import validation_report
from betahat.plugin import Params, Report
from betahat.plugin.catalogue import Catalogue


@np.errstate(all="ignore")
def fit(spec: FitSpec, frame: Frame, workspace: Workspace, data_digest: str = "") -> Manifest:
    problem, catalogue = Problem(spec, frame, workspace), workspace.catalogue
    estimator, learned = problem.estimator, problem.learned
    groups = problem.training.groups
    domain = learn_domain(learned.inputs, learned.recipe.inputs.predictors, groups, plausible_ranges(problem))
    params, tuning = tune(problem)
    tuning = tuning if tuning.stats else cross_validate_if_asked(problem)
    workspace.progress("fitting", None)
    result = estimator.fit(problem.training, params)
    report = result.report | tuning
    if "path" in tuning.tables and "coefficients" in report.tables:
        report.tables |= coefficient_path(problem, tuning.tables["path"])
    margins = None if result.intervals else _margins(problem, params, report)
    problem.training.scratch.clear()
    if spec.bootstrap:
        add_bootstrap(report, problem, params)
    if spec.validate:
        report |= validation_report(problem, params, spec.validate)
    fitted = Fitted(
        estimator.name,
        learned.recipe,
        domain,
        result.state,
        estimator.state_version,
        ["prediction"] if margins else list(result.intervals),
        margins,
        {name: declared.unit for name, declared in spec.contract.items() if declared.unit},
    )
    # Nothing below asks which rows are extrapolations, and their distances would cost a copy of them.
    predictor = Predictor(dataclasses.replace(fitted, domain=dataclasses.replace(domain, distance=None)), catalogue)
    profile, portrait = look_back(problem, predictor)
    report.tables |= {name: table for name, table in portrait.items() if name not in report.tables}
    methods = [estimator, *map(catalogue.transform, sorted(learned.transforms))]
    return Manifest(
        dataclasses.replace(spec, params=problem.params.model_dump(mode="json")),
        fitted,
        stored_report(report, len(learned.sample), learned.sample.dropped),
        make_probes(fitted, predictor),
        data_digest,
        _libraries() | dict(catalogue.providers[method] for method in methods),
        profile=profile,
    )


def fit_and_seal(spec: FitSpec, data_digest: str, frames: Sequence[Frame], workspace: Workspace) -> Artifact:
    return seal(fit(spec, frames[0], workspace, data_digest), workspace.catalogue)


def _margins(problem: Problem, params: Params, report: Report) -> Margins | None:
    outcome = problem.learned.recipe.outcome
    if outcome.classes or not outcome.label:
        return None
    try:
        return learn_margins(problem, params)
    except Refusal as refusal:
        report.notes.append(f"There is no prediction interval: {refusal.message}.")
        return None


def seal(manifest: Manifest, catalogue: Catalogue) -> Artifact:
    """The stored form, once it has been shown to load and answer alike."""
    artifact = pack(manifest)
    del manifest  # a state that holds rows would be in memory twice
    limits.check(artifact.size, limits.VERSION_BYTES, "bytes in the fitted version")
    load_checked(unpack_unchecked(artifact), catalogue)
    return artifact


@functools.cache
def _libraries() -> dict[str, str]:
    versions = {package: metadata.version(package) for package in ("betahat", "numpy", "scipy")}
    return {"python": platform.python_version(), **versions}
