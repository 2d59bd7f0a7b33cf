"""Follows a recipe from gathered inputs to the rows that an estimator sees, in training and ever after."""

from collections.abc import Callable, Sequence

import numpy as np

from betahat import limits
from betahat.design.frame import as_slice
from betahat.design.recipe import Applied, Category, Columns, GroupTerm, Product, Recipe, SmoothTerm, Variable
from betahat.design.verdicts import REFUSED, Verdicts
from betahat.errors import quoted
from betahat.numerics.arrays import Codes, Indices, Matrix
from betahat.plugin import Grouping, Rows, Smooth
from betahat.plugin.catalogue import Catalogue

# From the numeric inputs and the categories' codes to some columns.
Step = Callable[[Matrix, Sequence[Codes], Verdicts], Matrix]


class Encoder:
    def __init__(self, recipe: Recipe, catalogue: Catalogue) -> None:
        self._categories = recipe.inputs.categories
        self._catalogue = catalogue
        self.width = sum(product.width for product in recipe.products)
        self._matrix = self._side_by_side(recipe.products)
        self._offsets = [self._variable(offset) for offset in recipe.offsets]
        self._smooths = [
            (term, [self._variable(one) for one in term.variables], self._variable(term.by) if term.by else None)
            for term in recipe.smooths
        ]
        self._groupings = [(term, self._side_by_side(term.effects)) for term in recipe.groupings]

    def encode(self, numbers: Matrix, codes: Sequence[Codes], verdicts: Verdicts) -> Rows:
        """The numbers must be finite. So is the result: a row that is refused here holds zeros."""
        rows = Rows(self._matrix(numbers, codes, verdicts))
        if self._offsets:
            rows.offset = np.add.reduce([step(numbers, codes, verdicts)[:, 0] for step in self._offsets])
        if self._smooths:
            rows.smooths = [self._smooth(*smooth, numbers, codes, verdicts) for smooth in self._smooths]
        if self._groupings:
            rows.groupings = [
                self._grouping(term, step(numbers, codes, verdicts), codes) for term, step in self._groupings
            ]
        return rows

    def _variable(self, variable: Variable) -> Step:
        return compile_variable(variable, self._categories, self._catalogue)

    def _side_by_side(self, products: Sequence[Product]) -> Step:
        steps = [self._product(product) for product in products]
        if len(steps) == 1 and isinstance(products[0].variables[0], Columns | Applied):
            return steps[0]
        ends = np.cumsum([0, *(product.width for product in products)]).tolist()
        places = list(map(slice, ends, ends[1:]))

        def assemble(numbers: Matrix, codes: Sequence[Codes], verdicts: Verdicts) -> Matrix:
            matrix = np.empty((len(numbers), ends[-1]), order="F")
            for place, step in zip(places, steps, strict=True):
                matrix[:, place] = step(numbers, codes, verdicts)
            return matrix

        return assemble

    def _product(self, product: Product) -> Step:
        first, *others = map(self._variable, product.variables)
        if not others:
            return first

        def multiply(numbers: Matrix, codes: Sequence[Codes], verdicts: Verdicts) -> Matrix:
            values = first(numbers, codes, verdicts)
            for other in others:
                # As in R, the first variable's columns vary fastest.
                pairs = other(numbers, codes, verdicts)[:, :, None] * values[:, None, :]
                values = pairs.reshape(len(pairs), pairs.shape[1] * pairs.shape[2])
            return _usable(values, product.label, verdicts)

        return multiply

    def _smooth(
        self,
        term: SmoothTerm,
        steps: Sequence[Step],
        by_step: Step | None,
        numbers: Matrix,
        codes: Sequence[Codes],
        verdicts: Verdicts,
    ) -> Smooth:
        columns = [step(numbers, codes, verdicts) for step in steps]
        values = np.concatenate(columns, axis=1) if len(columns) > 1 else columns[0]
        smooth = Smooth(term.name, term.kind, tuple(term.names), values, term.k, term.by_name, (), None)
        if term.by is None or by_step is None:
            return smooth
        if term.by.kind == "indicators":
            levels = tuple(self._categories[term.by.category].levels)
            return smooth._replace(by_levels=levels, by=codes[term.by.category])
        return smooth._replace(by=by_step(numbers, codes, verdicts)[:, 0])

    def _grouping(self, term: GroupTerm, effects: Matrix, codes: Sequence[Codes]) -> Grouping:
        groups, count = codes[term.categories[0]], len(self._categories[term.categories[0]].levels)
        for category, pairs in zip(term.categories[1:], term.pairs, strict=True):
            sent = pair_codes(groups, codes[category], len(self._categories[category].levels))
            places = np.minimum(pairs.searchsorted(sent), len(pairs) - 1)
            groups, count = np.where(pairs[places] == sent, places, -1).astype(np.int32), len(pairs)
        matrix = np.column_stack([np.ones(len(effects)), effects]) if term.intercept else effects
        return Grouping(term.name, tuple(term.column_names), matrix, count, groups)


def pair_codes(outer: Codes | Indices, inner: Codes, inner_levels: int) -> Indices:
    return np.where((outer < 0) | (inner < 0), -1, outer.astype(np.intp) * inner_levels + inner)


def compile_variable(variable: Variable, categories: Sequence[Category], catalogue: Catalogue) -> Step:
    if variable.kind == "columns":
        columns = as_slice(variable.positions)
        everything = columns.stop if isinstance(columns, slice) and columns.start == 0 else -1
        return lambda numbers, codes, verdicts: numbers if numbers.shape[1] == everything else numbers[:, columns]
    if variable.kind == "indicators":
        category = variable.category
        levels = np.arange(variable.first, len(categories[category].levels), dtype=np.int32)[:, None]
        return lambda numbers, codes, verdicts: (codes[category] == levels).T
    transform, state, label = catalogue.transform(variable.transform), variable.state, variable.label
    if variable.state_version != transform.state_version:
        state = transform.migrate(state, variable.state_version)
    argument = compile_variable(variable.argument, categories, catalogue)
    return lambda numbers, codes, verdicts: _usable(
        transform.apply(state, argument(numbers, codes, verdicts)), label, verdicts, transform.failure
    )


def _usable(values: Matrix, label: str, verdicts: Verdicts, failure: str = "is too large") -> Matrix:
    usable = np.abs(values) <= limits.MAGNITUDE
    if np.count_nonzero(usable) == usable.size:
        return values
    verdicts.mark(REFUSED, np.asarray(~usable.all(axis=1)), "UNDEFINED_TERM", f"{quoted(label)} {failure}")
    return np.where(usable, values, 0.0)
