"""Reads rows whose responses are known, for a model that was not fitted on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.design.binding import Binding, LevelLookup, check_axes
from betahat.design.formula import parse
from betahat.design.frame import Frame, Layout, cell_names, recode
from betahat.design.recipe import Category, Recipe
from betahat.design.sample import Sample
from betahat.design.terms import Expander
from betahat.design.variables import Variables
from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, listed, quoted
from betahat.modeling.manifest import FitSpec
from betahat.modeling.problem import Observed, Workspace


def read_held_out(spec: FitSpec, recipe: Recipe, frame: Frame, workspace: Workspace) -> tuple[Observed, int]:
    """The rows, and how many were left out for a missing value. Any other fault in one is refused."""
    left, inputs, outcome = parse(spec.formula)[0], recipe.inputs, recipe.outcome
    if left is None:
        raise Refusal("UNSUPPORTED", "this model has no response, so its predictions cannot be judged")
    layout = Layout(frame.names, frame.widths)
    expander = Expander(layout)
    columns = expander.columns(left)
    used = [*columns, *inputs.names, *(category.name for category in inputs.categories)]
    for name in used:
        layout.require(name)
    check_axes(inputs, frame)
    sample = Sample(frame, layout, used, spec.weights)

    response: NDArray[Any]
    if outcome.classes:
        levels, codes = sample.levels(columns[0])
        lookup = LevelLookup(Category(outcome.label, outcome.classes))
        response = recode(codes, lookup.codes(levels, were_numbers=columns[0] not in frame.texts))
        if response.min() < 0:
            row = int(response.argmin())
            raise Refusal(
                "UNSEEN_LEVEL",
                f"row {sample.row_numbers[row]}: {quoted(outcome.label)} is {quoted(levels[codes[row]])}, "
                f"but the classes are {listed(outcome.classes)}",
            )
    else:
        variables = Variables(sample, layout, columns, expander, workspace.catalogue, workspace.reserve)
        response = variables.values(variables.single(left))[:, 0]

    verdicts = Verdicts(len(sample))
    binding = Binding(inputs, list(map(LevelLookup, inputs.categories)), layout)
    numbers, codes_of_inputs = binding.gather(frame.take(sample.row_numbers - 1), verdicts)
    if numbers.size and not np.isfinite(np.square(numbers).sum()):
        verdicts.refuse_unusable(numbers, cell_names(inputs.names, inputs.widths))
    verdicts.raise_refusal(sample.row_numbers.__getitem__)
    return Observed(numbers, codes_of_inputs, response, sample.weights, sample.row_numbers), sample.dropped
