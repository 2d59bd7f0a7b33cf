"""Learns a formula's variables, and their products, from the training rows."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from betahat import limits
from betahat.design.encoding import compile_variable
from betahat.design.formula import Call, Node, label, literal
from betahat.design.frame import Layout, cell_names
from betahat.design.levels import check_is_categorical
from betahat.design.recipe import Applied, Category, Columns, Indicators, Product, Variable
from betahat.design.sample import Sample
from betahat.design.terms import Expander, Expansion, invalid
from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, quoted
from betahat.numerics.arrays import Codes, Matrix
from betahat.plugin import Term
from betahat.plugin.catalogue import Catalogue

# A spread is a fraction of the range, and least squares drops a column with under 1e-9 of its length left.
_FAINT = 1e-8


class Terms(Sequence[Term]):
    """Made when they are first asked for, which few estimators of 20,000 columns ever do."""

    def __init__(self) -> None:
        self.variables: list[tuple[str, ...]] = []
        self.widths: list[int] = []

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, place: Any) -> Any:
        return self._terms[place]

    @cached_property
    def _terms(self) -> list[Term]:
        ends = list(itertools.accumulate(self.widths, initial=0))
        return list(map(Term, map(":".join, self.variables), self.variables, map(range, ends, ends[1:])))


class Design(NamedTuple):
    products: list[Product]
    column_names: list[str]
    terms: Terms


def category_column(node: Node, layout: Layout) -> str | None:
    """The column behind a categorical variable, or None for a numeric one."""
    if isinstance(node, str):
        return None if layout.require(node) else node
    match node:
        case Call("factor", (str(name),), ()):
            return name
        case Call("factor"):
            raise invalid(f"factor() takes one column's name, not {quoted(label(node))}")
    return None


class Variables:
    """The numeric ones are made from the columns in `names`, which are gathered once."""

    def __init__(
        self,
        sample: Sample,
        layout: Layout,
        names: Sequence[str],
        expander: Expander,
        catalogue: Catalogue,
        reserve: Callable[[int], None],
    ) -> None:
        self._sample, self._layout, self._expander = sample, layout, expander
        self._catalogue, self._reserve = catalogue, reserve
        self.gathered = sample.numbers(names)
        self._inputs = Layout(names, [layout.width[name] for name in names])
        self.categories: list[Category] = []
        self.codes: list[Codes] = []
        self.transforms: set[str] = set()
        self._category_places: dict[tuple[str, bool], int] = {}
        self._checked: set[str] = set()
        self._applied: dict[Call, Applied] = {}

    def numeric(self, node: Node) -> Columns | Applied:
        if not isinstance(node, Call):
            names = self._expander.columns(node)
            if names[0] not in self._inputs.width:
                raise Refusal(
                    "NOT_A_NUMBER",
                    f"{quoted(names[0])} is categorical, where a number is expected; make it a plain term",
                )
            return Columns(self._inputs.positions(names))
        if node not in self._applied:
            self._applied[node] = self._learn(node)
        return self._applied[node]

    def single(self, node: Node) -> Columns | Applied:
        variable = self.numeric(node)
        if _width(variable) != 1:
            raise Refusal("WRONG_WIDTH", f"{quoted(label(node))} has {_width(variable)} columns, where one is expected")
        return variable

    def values(self, variable: Columns | Applied) -> Matrix:
        verdicts = Verdicts(len(self._sample))
        values = compile_variable(variable, [], self._catalogue)(self.gathered.values, [], verdicts)
        verdicts.raise_refusal(self._sample.row_numbers.__getitem__)
        return values

    def category(self, name: str, is_group: bool = False) -> int:
        if (name, is_group) not in self._category_places:
            levels, codes = self._sample.levels(name)
            if len(levels) < 2:
                raise Refusal(
                    "ONE_LEVEL", f"{quoted(name)} has one value in all the rows used; leave it out with `- {name[:80]}`"
                )
            self._category_places[name, is_group] = len(self.categories)
            self.categories.append(Category(name, levels, is_group))
            self.codes.append(codes)
        return self._category_places[name, is_group]

    def indicators(self, node: Node, first: int) -> Indicators | None:
        """None if the variable is numeric."""
        name = category_column(node, self._layout)
        if name is None:
            return None
        place = self.category(name)
        if node == name and name not in self._checked:
            check_is_categorical(name, self.categories[place].levels, self.codes[place], self._sample.row_numbers)
            self._checked.add(name)
        return Indicators(place, first)

    def design(self, expansion: Expansion, one_hot: bool = False) -> Design:
        design, margins, width = Design([], [], Terms()), _Margins(expansion), self._layout.width.get

        def is_plain(term: tuple[Node, ...]) -> bool:
            return len(term) == 1 and isinstance(name := term[0], str) and bool(width(name))

        for plain, terms in itertools.groupby(self._in_safe_order(expansion), is_plain):
            if plain:
                self._add_columns(cast("list[tuple[str]]", list(terms)), design)
            else:
                for term in terms:
                    self._add_product(term, design, margins, one_hot)
        limits.check(len(design.column_names), limits.DESIGN_COLUMNS, "columns that the formula expands to")
        return design

    def _in_safe_order(self, expansion: Expansion) -> list[tuple[Node, ...]]:
        """Without an intercept, a column far from zero would pass for one, and oust a level of the factor after it."""
        terms = expansion.terms
        for place, term in enumerate([] if expansion.intercept else terms):
            if len(term) == 1 and category_column(term[0], self._layout):
                if any(self._variation(node) < _FAINT for earlier in terms[:place] for node in earlier):
                    return [term, *terms[:place], *terms[place + 1 :]]
                break
        return terms

    def _variation(self, node: Node) -> float:
        """Half a plain column's range over its size. It is 1 for a constant column, and any other kind of variable."""
        if not isinstance(node, str) or not self._layout.width[node]:
            return 1.0
        columns = slice(start := self._inputs.start[node], start + self._layout.width[node])
        low, high = self.gathered.minimum[columns], self.gathered.maximum[columns]
        varying = low < high
        return float(np.min((high - low)[varying] / (np.abs(high) + np.abs(low))[varying], initial=1.0))

    def _check_is_distinct(self, term: tuple[Node, ...]) -> None:
        """A product of columns far from zero is all but a sum of its margins, and would be taken for one."""
        variations = sorted(map(self._variation, term))
        # The variable that varies most is a margin by itself, so the others make the difference.
        if math.prod(variations[:-1]) < _FAINT:
            name = label(min(term, key=self._variation))
            raise Refusal(
                "FAR_FROM_ZERO",
                f"{quoted(name)} varies so little for its distance from zero that {quoted(':'.join(map(label, term)))} "
                f"would be lost to rounding; subtract a typical value from it, or write poly({name[:80]}, 1)",
            )

    def _add_columns(self, terms: Sequence[tuple[str]], design: Design) -> None:
        """Neighbouring plain columns become one product, however many they are."""
        names = [name for (name,) in terms]
        positions, widths = self._inputs.positions(names), list(map(self._layout.width.__getitem__, names))
        design.products.append(Product(names[0], [Columns(positions)], len(positions)))
        design.column_names.extend(cell_names(names, widths))
        design.terms.variables += terms
        design.terms.widths += widths

    def _add_product(self, term: tuple[Node, ...], design: Design, margins: "_Margins", one_hot: bool) -> None:
        labels = tuple(map(label, term))
        self._check_is_distinct(term)
        variables: list[Variable] = []
        parts: list[list[str]] = []
        for node, text in zip(term, labels, strict=True):
            if category_column(node, self._layout) is None:
                variables.append(numeric := self.numeric(node))
                parts.append(cell_names([text], [_width(numeric)]))
            elif indicators := self.indicators(node, int(margins.has_without(term, node) and not one_hot)):
                variables.append(indicators)
                levels = self.categories[indicators.category].levels[indicators.first :]
                parts.append([f"{text}[{level}]" for level in levels])
        width = math.prod(map(len, parts))
        total = len(design.column_names) + width
        limits.check(total, limits.DESIGN_COLUMNS, f"columns that the formula expands to by {quoted(':'.join(labels))}")
        self._reserve(8 * len(self._sample) * (total + width))
        names = parts[0]
        for part in parts[1:]:
            names = [f"{earlier}:{name}" for name in part for earlier in names]
        design.column_names.extend(names)
        design.products.append(Product(":".join(labels), variables, width))
        design.terms.variables.append(labels)
        design.terms.widths.append(width)
        margins.add(term)

    def _learn(self, call: Call) -> Applied:
        if call.function in ("factor", "offset", "s", "te"):
            raise invalid(f"{quoted(label(call))} cannot stand inside another function, nor as the response")
        transform = self._catalogue.transform(call.function)
        fields = list(transform.Params.model_fields)
        options: dict[str, Any] = dict(zip(fields, map(literal, call.arguments[1:]), strict=False))
        if len(options) < len(call.arguments) - 1 or any(name in options for name, _ in call.keywords):
            raise invalid(f"{quoted(label(call))} has too many arguments; after the values it takes {fields}")
        options |= {name: literal(value) for name, value in call.keywords}
        params = transform.validate(options)
        argument = self.numeric(call.arguments[0])
        values = self.values(argument)
        try:
            state = transform.learn(values, self._sample.weights, params)
        except Refusal as refusal:
            raise refusal.after(f"{quoted(label(call))}:") from None
        self.transforms.add(transform.name)
        width = np.shape(transform.apply(state, values[:1]))[1]
        return Applied(label(call), transform.name, state, transform.state_version, argument, width, options)


def _width(variable: Columns | Applied) -> int:
    return len(variable.positions) if isinstance(variable, Columns) else variable.width


class _Margins:
    """R's rule: a factor drops its reference level if an earlier term holds all the rest of its own term."""

    def __init__(self, expansion: Expansion) -> None:
        self._constant, self._terms = expansion.intercept, expansion.terms
        self._holding: dict[Node, list[tuple[Node, ...]]] = {}

    def add(self, term: tuple[Node, ...]) -> None:
        for node in term:
            self._holding.setdefault(node, []).append(term)

    def has_without(self, term: tuple[Node, ...], factor: Node) -> bool:
        if not self._constant:
            # Without an intercept, the first factor met takes its place.
            self._constant = True
            return False
        rest = set(term) - {factor}
        if not rest or (len(rest) == 1 and tuple(rest) in self._main_effects):
            return True
        candidates = min((self._holding.get(node, []) for node in rest), key=len)
        return any(rest.issubset(earlier) for earlier in candidates)

    @cached_property
    def _main_effects(self) -> set[tuple[Node, ...]]:
        """They come before every interaction, so they need not be added."""
        return {term for term in self._terms if len(term) == 1}
