"""How well a stored version predicts rows whose responses are known."""

from collections.abc import Sequence

import numpy as np

from betahat.design.frame import Frame
from betahat.design.verdicts import EXTRAPOLATED, Verdicts
from betahat.errors import Refusal
from betahat.modeling.held_out import read_held_out
from betahat.modeling.manifest import FitSpec, Fitted, StoredReport, stored_report
from betahat.modeling.prediction import Options, Predictor
from betahat.modeling.problem import Workspace
from betahat.modeling.scorecards import judge_classes, judge_numbers, judge_risks


@np.errstate(all="ignore")
def evaluate(spec: FitSpec, fitted: Fitted, frames: Sequence[Frame], workspace: Workspace) -> StoredReport:
    rows, dropped = read_held_out(spec, fitted.recipe, frames[0], workspace, weighted=False)
    if spec.weights in frames[0].names:
        raise Refusal(
            "UNSUPPORTED",
            f"`evaluate` counts every row once, and would ignore the weights in `{spec.weights}`; "
            "leave that column out to accept this",
        )
    predictor, outcome = Predictor(fitted, workspace.catalogue), fitted.recipe.outcome
    verdicts = Verdicts(len(rows.weights))
    workspace.reserve(8 * predictor.cost(verdicts.rows, Options()))
    answers = predictor.answer(rows.numbers, rows.codes, verdicts, Options())
    verdicts.raise_refusal(rows.row_numbers.__getitem__)
    if answers.labels is None:
        report = judge_numbers(answers.numbers["mean"], rows.response)
    else:
        columns = [answers.numbers.get(f"probability[{name}]") for name in outcome.classes]
        probabilities = [column for column in columns if column is not None]
        report = judge_classes(outcome, answers.labels[1], probabilities, rows.response)
        if outcome.event is not None and probabilities:
            judge_risks(report, probabilities[outcome.event], rows.response == outcome.event)
    report.stats["n_extrapolated"] = 0 if answers.status is None else int(np.sum(answers.status == EXTRAPOLATED))
    return stored_report(report, verdicts.rows, dropped)
