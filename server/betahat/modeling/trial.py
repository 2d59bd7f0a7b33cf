"""Runs a gate on a version."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.errors import Refusal, quoted
from betahat.modeling.evaluation import evaluate
from betahat.modeling.gate import Check, Criterion, Evidence, Gate
from betahat.modeling.held_out import read_held_out
from betahat.modeling.manifest import Artifact, FitSpec, Manifest, StoredReport, unpack
from betahat.modeling.probes import load_checked
from betahat.modeling.problem import Workspace
from betahat.numerics.arrays import Indices

_MOST_ROC_POINTS, _MOST_TABLE_ROWS = 101, 1000
_NOTHING = StoredReport({}, {}, [])


@dataclass(frozen=True)
class Trial:
    """All that a gate's verdict depends on. While two trials are equal, one verdict serves both."""

    gate: Gate
    alias: str
    candidate: Artifact = field(repr=False)
    live_ref: str  # empty if the gate has no margin, or there is no live version
    live: Artifact | None = field(repr=False)


def run_trial(trial: Trial, frames: Sequence[Frame], workspace: Workspace) -> Evidence:
    gate, candidate = trial.gate, unpack(trial.candidate)
    evidence = functools.partial(Evidence, gate, trial.alias, trial.candidate.digest, trial.live_ref)
    report = _disqualification(gate, candidate) or _evaluate(gate, candidate, frames, workspace)
    if isinstance(report, str):
        return evidence([], _NOTHING, report)
    live, notes = _live_report(trial, candidate, frames, workspace)
    checks = [_check(text, report, live) for text in gate.criteria]
    return evidence(checks, StoredReport(report.stats, _aggregates(report.tables), report.notes + notes))


def _disqualification(gate: Gate, candidate: Manifest) -> str:
    outcome = candidate.fitted.recipe.outcome
    if candidate.data_digest == gate.dataset_digest:
        return f"it was fitted on the gate's own test set, {quoted(gate.dataset)}"
    for what, wanted, found in (("response", gate.response, outcome.label), ("event", gate.event, outcome.event_name)):
        if wanted not in ("", found):
            return f"its {what} is not {quoted(wanted)}"
    return ""


def _spec(gate: Gate, manifest: Manifest) -> FitSpec:
    """The gate alone says how rows are weighted, or a version could choose which of them count."""
    return dataclasses.replace(manifest.spec, weights=gate.weights or None)


def _evaluate(gate: Gate, manifest: Manifest, frames: Sequence[Frame], workspace: Workspace) -> StoredReport | str:
    """The report, or why there is none."""
    if gate.weights and gate.weights not in frames[0].names:
        return f"the test set has no column {quoted(gate.weights)} for the gate's weights"
    costs = {(truth, predicted): cost for truth, predicted, cost in gate.costs}
    try:
        load_checked(manifest, workspace.catalogue)
        return evaluate(_spec(gate, manifest), manifest.fitted, "", costs or None, frames, workspace)
    except Refusal as refusal:
        if refusal.code == "RESOURCE_EXHAUSTED":  # which says nothing of the version
            raise
        # Its message may quote the test set, which neither the store nor this caller may be given.
        return f"it cannot be judged on the test set ({refusal.reason}); `evaluate` it there to see why"


def _live_report(
    trial: Trial, candidate: Manifest, frames: Sequence[Frame], workspace: Workspace
) -> tuple[StoredReport | None, list[str]]:
    """None if there is no live version, and an empty report if it cannot be compared."""

    def rows_judged(manifest: Manifest) -> Indices:
        return read_held_out(_spec(trial.gate, manifest), manifest.fitted.recipe, frames[0], workspace)[0].row_numbers

    if trial.live is None:
        return None, ["There is no live version, so the margins do not apply."] if trial.gate.has_margin else []
    try:
        live = unpack(trial.live)
    except Refusal as refusal:
        found: StoredReport | str = refusal.message
    else:
        found = _evaluate(trial.gate, live, frames, workspace)
    if isinstance(found, str):
        why = found
    elif live.fitted.recipe.outcome != candidate.fitted.recipe.outcome:
        why = "it has another response, classes or event"
    elif not np.array_equal(rows_judged(live), rows_judged(candidate)):
        why = "missing values leave the two with different rows of the test set"
    else:
        return found, []
    return _NOTHING, [f"There is no comparison with {quoted(trial.live_ref)}: {why}."]


def _check(text: str, report: StoredReport, live: StoredReport | None) -> Check:
    criterion = Criterion.parse(text)
    value, bound = criterion.read(report), criterion.bound
    if criterion.is_margin:
        if live is None:
            return Check(text, value, math.nan, math.isfinite(value))
        bound += criterion.read(live)
    return Check(text, value, bound, criterion.holds(value, bound))


def _aggregates(tables: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    if roc := tables.get("roc"):
        points = np.unique(np.linspace(0, len(roc["threshold"]) - 1, _MOST_ROC_POINTS).round().astype(int))
        roc = {heading: values[points] for heading, values in roc.items()}
        # Unrounded, each threshold is one patient's risk.
        tables = tables | {"roc": roc | {"threshold": roc["threshold"].round(2)}}
    return {name: table for name, table in tables.items() if len(next(iter(table.values()))) <= _MOST_TABLE_ROWS}
