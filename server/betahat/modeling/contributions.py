"""Each term's part of a linear or additive prediction."""

import itertools
from collections.abc import Iterator

import numpy as np

from betahat.design.recipe import Columns, Recipe
from betahat.numerics.arrays import Vector
from betahat.plugin import Contributions, Rows


class Itemizer:
    def __init__(self, recipe: Recipe) -> None:
        runs = [(name, len(list(columns))) for name, columns in itertools.groupby(_term_of_each_column(recipe))]
        self._headings = [f"contribution[{name}]" for name, _ in runs]
        self._starts = np.cumsum([0, *(width for _, width in runs)])[:-1]

    def columns(self, parts: Contributions, rows: Rows) -> dict[str, Vector]:
        """They add up to the linear predictor."""
        found = {"baseline": np.full(len(rows.matrix), float(parts.baseline))}
        if self._headings:
            found |= zip(self._headings, np.add.reduceat(parts.columns, self._starts, axis=1).T, strict=True)
        others = {**parts.others, **({} if rows.offset is None else {"offset()": rows.offset})}
        return found | {f"contribution[{name}]": values for name, values in others.items()}


def _term_of_each_column(recipe: Recipe) -> Iterator[str]:
    inputs = [name for name, width in zip(recipe.inputs.names, recipe.inputs.widths, strict=True) for _ in range(width)]
    for product in recipe.products:
        match product.variables:
            case [Columns(positions)]:
                yield from (inputs[position] for position in positions.tolist())
            case _:
                yield from itertools.repeat(product.label, product.width)
