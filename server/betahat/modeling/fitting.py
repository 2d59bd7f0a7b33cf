"""From a request and its rows to a version's manifest."""

import dataclasses
import functools
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from betahat import limits
from betahat.design.frame import Frame
from betahat.design.learning import Learned, learn
from betahat.modeling.domain import learn_domain
from betahat.modeling.manifest import Artifact, FitSpec, Fitted, Manifest, StoredReport, pack, unpack
from betahat.modeling.probes import load_checked, make_probes
from betahat.plugin import Report, Training
from betahat.plugin.catalogue import Catalogue

Progress = Callable[[str, float | None], None]


@np.errstate(all="ignore")
def fit(
    spec: FitSpec,
    frame: Frame,
    catalogue: Catalogue,
    data_digest: str = "",
    memory: int = 1 << 62,
    progress: Progress = lambda stage, fraction: None,
) -> Manifest:
    estimator = catalogue.estimator(spec.estimator)
    params = estimator.validate(spec.params)

    def reserve(size: int) -> None:
        limits.check_memory(size, memory, "this fit")

    learned = learn(spec.formula, frame, spec.weights, estimator, params, catalogue, reserve)
    domain = learn_domain(learned.inputs, learned.recipe.inputs.predictors)
    progress("fitting", None)
    result = estimator.fit(_training(learned, spec.seed, progress, reserve), params)
    fitted = Fitted(
        estimator.name, learned.recipe, domain, result.state, estimator.state_version, list(result.intervals)
    )
    methods = [estimator, *map(catalogue.transform, sorted(learned.transforms))]
    return Manifest(
        dataclasses.replace(spec, params=params.model_dump(mode="json")),
        fitted,
        _stored(result.report, len(learned.sample), learned.sample.dropped),
        make_probes(fitted, catalogue),
        data_digest,
        _libraries() | dict(catalogue.providers[method] for method in methods),
    )


def seal(manifest: Manifest, catalogue: Catalogue) -> Artifact:
    """The stored form, once it has been shown to load and answer alike."""
    artifact = pack(manifest)
    limits.check(artifact.size, limits.VERSION_BYTES, "bytes in the fitted version")
    load_checked(unpack(artifact), catalogue)
    return artifact


def _training(learned: Learned, seed: int, progress: Progress, reserve: Callable[[int], None]) -> Training:
    rows, outcome = learned.rows, learned.recipe.outcome
    for array in (rows.matrix, rows.offset, learned.response, learned.sample.weights):
        if array is not None:
            array.flags.writeable = False
    return Training(
        matrix=rows.matrix,
        column_names=learned.design.column_names,
        terms=learned.design.terms,
        intercept=learned.intercept,
        offset=rows.offset,
        smooths=rows.smooths,
        groupings=rows.groupings,
        weights=learned.sample.weights,
        response=learned.response,
        response_name=outcome.label,
        classes=tuple(outcome.classes),
        event=outcome.event,
        row_numbers=learned.sample.row_numbers,
        seed=seed,
        progress=progress,
        reserve=reserve,
    )


def _stored(report: Report, rows: int, dropped: int) -> StoredReport:
    def column(values: Any) -> Any:
        is_text = len(values) and isinstance(values[0], str)
        return list(map(str, values)) if is_text else np.asarray(values, float)

    tables = {}
    for name, table in report.tables.items():
        if len({len(values) for values in table.values()}) > 1:
            raise ValueError(f"the columns of the table {name} differ in length")
        tables[name] = {heading: column(values) for heading, values in table.items()}
    notes = [f"Rows left out for a missing value: {dropped:,} of {rows + dropped:,}."] if dropped else []
    stats = {"n": rows, "n_dropped": dropped, **report.stats}
    return StoredReport({name: float(value) for name, value in stats.items()}, tables, notes + report.notes)


@functools.cache
def _libraries() -> dict[str, str]:
    versions = {package: metadata.version(package) for package in ("betahat", "numpy", "scipy")}
    return {"python": platform.python_version(), **versions}
