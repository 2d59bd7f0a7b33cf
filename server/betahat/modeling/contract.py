"""The units and plausible ranges that a fit declares for its columns."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from betahat.design.frame import Layout, cell_names
from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, listed, quoted, suggestion
from betahat.modeling.domain import refuse_implausible
from betahat.modeling.manifest import Declared
from betahat.modeling.problem import Problem
from betahat.numerics.arrays import Matrix


def plausible_ranges(problem: Problem) -> Matrix | None:
    """The least and the greatest value of each numeric input, as two rows. The training rows must keep to them."""
    contract, recipe, rows = problem.spec.contract, problem.learned.recipe, problem.rows
    if not contract:
        return None
    layout = Layout(recipe.inputs.names, recipe.inputs.widths)
    known = [*layout.names, *([] if recipe.outcome.classes else filter(None, [recipe.outcome.label]))]
    ranges, verdicts = np.full((2, rows.numbers.shape[1]), [[-np.inf], [np.inf]]), Verdicts(len(rows.weights))
    everyone = np.arange(verdicts.rows)
    for name, declared in contract.items():
        if name not in layout.width and name not in known[-1:]:
            raise Refusal(
                "INVALID_OPTION",
                f"`contract` names {quoted(name)}{suggestion(name, known)}, but the formula's numeric columns are "
                f"{listed(known) or 'none'}",
            )
        if name in layout.width:
            ranges[:, layout.positions([name])] = _bounds(name, declared)
        else:
            refuse_implausible(rows.response[:, None], everyone, _bounds(name, declared), [name], verdicts)
    refuse_implausible(rows.numbers, everyone, ranges, cell_names(layout.names, recipe.inputs.widths), verdicts)
    verdicts.raise_refusal(rows.row_numbers.__getitem__)
    return ranges


def _bounds(name: str, declared: Declared) -> Matrix:
    low = -math.inf if declared.minimum is None else declared.minimum
    high = math.inf if declared.maximum is None else declared.maximum
    if not low <= high:
        raise Refusal("INVALID_OPTION", f"`contract` gives {quoted(name)} the empty range {low:g} to {high:g}")
    return np.array([[low], [high]])


def check_units(
    stated: Mapping[str, str], declared: Mapping[str, str], used: Sequence[str], sent: Sequence[str]
) -> None:
    """A unit that cannot be confirmed is refused too, since its caller relies on the check."""
    for name, unit in stated.items():
        if declared.get(name) == unit:
            continue
        if name in declared:
            message = f"{quoted(name)} is stated in {quoted(unit)}, but this version takes {quoted(declared[name])}"
        elif name in used:
            message = f"{quoted(name)} is stated in {quoted(unit)}, but this version's `contract` gives it no unit"
        elif name not in sent:
            message = f"`units` names {quoted(name)}{suggestion(name, sent)}, which is not among the columns sent"
        else:
            continue
        raise Refusal("WRONG_UNIT", message)
