"""How well a stored version predicts rows whose responses are known."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from betahat.design.frame import Frame, Layout
from betahat.design.levels import numbers_as_texts, used_levels
from betahat.design.verdicts import EXTRAPOLATED, Verdicts
from betahat.errors import Refusal, quoted
from betahat.modeling.decision import Costs
from betahat.modeling.held_out import read_held_out
from betahat.modeling.manifest import FitSpec, Fitted, StoredReport, stored_report
from betahat.modeling.prediction import Options, Predictor
from betahat.modeling.problem import Workspace
from betahat.modeling.scorecards import Scorecard, tabulate
from betahat.numerics.arrays import Indices
from betahat.plugin import Table

_MOST_SUBGROUPS = 1000


@np.errstate(all="ignore")
def evaluate(
    spec: FitSpec, fitted: Fitted, by: str, costs: Costs | None, frames: Sequence[Frame], workspace: Workspace
) -> StoredReport:
    """The version's column of weights counts if the rows have it."""
    frame, weighted = frames[0], spec.weights in frames[0].names
    spec = spec if weighted else dataclasses.replace(spec, weights=None)
    rows, dropped = read_held_out(spec, fitted.recipe, frame, workspace)
    subgroups = _subgroups(frame, by, rows.row_numbers - 1) if by else None
    predictor, verdicts = Predictor(fitted, workspace.catalogue), Verdicts(len(rows.weights))
    workspace.reserve(8 * predictor.width * verdicts.rows)
    answers = predictor.answer(rows.numbers, rows.codes, verdicts, Options(costs=costs))
    verdicts.raise_refusal(rows.row_numbers.__getitem__)
    card = Scorecard.of(fitted.recipe.outcome, answers.labels and answers.labels[1], answers.numbers, rows)
    report = card.report(costs)
    if weighted:
        report.notes.append(f"The rows are weighted by {quoted(spec.weights or '')}.")
    if subgroups:
        report.tables["subgroups"] = _by_subgroup(card, subgroups, costs)
    report.stats["n_extrapolated"] = 0 if answers.status is None else int(np.sum(answers.status == EXTRAPOLATED))
    return stored_report(report, verdicts.rows, dropped)


def _subgroups(frame: Frame, by: str, rows: Indices) -> list[tuple[str, Indices]]:
    """Rows without a value are a subgroup too, so that `by` changes no overall figure."""
    layout = Layout(frame.names, frame.widths)
    if layout.require(by) > 1:
        raise Refusal("WRONG_WIDTH", f"{quoted(by)} is a block, so it cannot be `by`")
    levels, codes = frame.texts.get(by) or numbers_as_texts(frame.numbers[:, layout.start[by]])
    known = np.flatnonzero(codes[rows] >= 0)
    levels, codes = used_levels(levels, codes[rows][known], keep_order=by not in frame.texts)
    if len(levels) > _MOST_SUBGROUPS:
        raise Refusal(
            "LIMIT_EXCEEDED",
            f"{quoted(by)} has {len(levels):,} values, and `by` takes {_MOST_SUBGROUPS:,}; band it first",
        )
    members = np.split(known[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes)))
    members[-1] = np.delete(np.arange(len(rows)), known)
    return [(name, some) for name, some in zip([*levels, "(missing)"], members, strict=True) if len(some)]


def _by_subgroup(card: Scorecard, subgroups: Sequence[tuple[str, Indices]], costs: Costs | None) -> Table:
    found = [(name, len(rows), one) for name, rows in subgroups for one in card.take(rows).measures(costs).items()]
    names, sizes, measures = zip(*found, strict=True)
    return {"subgroup": names, "n": sizes, **tabulate(measures)}
