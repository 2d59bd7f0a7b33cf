"""Learns a recipe's transforms again from other rows, as a fold must. Its levels stay as they are."""

import dataclasses
from typing import Any

from betahat.design.encoding import compile_variable
from betahat.design.recipe import Applied, Recipe
from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, quoted
from betahat.numerics.arrays import Matrix, Vector
from betahat.plugin.catalogue import Catalogue


def relearn(recipe: Recipe, numbers: Matrix, weights: Vector, catalogue: Catalogue) -> Recipe:
    done: dict[str, Applied] = {}

    def applied(old: Applied) -> Applied:
        transform, argument = catalogue.transform(old.transform), again(old.argument)
        # A row that a transform cannot take is refused when the fold is encoded.
        values = compile_variable(argument, [], catalogue)(numbers, [], Verdicts(len(numbers)))
        state = transform.learn(values, weights, transform.validate(old.params))
        if transform.apply(state, values[:1]).shape[1] != old.width:
            raise Refusal("WRONG_WIDTH", f"{quoted(old.label)} gives another number of columns on part of the rows")
        return dataclasses.replace(old, state=state, argument=argument)

    def again(node: Any) -> Any:
        if isinstance(node, Applied):
            return done.get(node.label) or done.setdefault(node.label, applied(node))
        if isinstance(node, list):
            return list(map(again, node))
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            return dataclasses.replace(node, **{name: again(value) for name, value in vars(node).items()})
        return node

    terms = ("products", "offsets", "smooths", "groupings")
    return dataclasses.replace(recipe, **{name: again(getattr(recipe, name)) for name in terms})
