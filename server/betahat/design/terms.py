"""Expands a formula's tree into terms, by R's rules."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from betahat import limits
from betahat.design.formula import Call, Chain, Constant, Dot, Grouped, Node, Run, label
from betahat.design.frame import Layout
from betahat.errors import Refusal, quoted

# An ordered set of terms, each the rising positions of its variables in the list of them.
_Terms = dict[tuple[int, ...], None]
_SPECIAL = ("offset", "s", "te")


@dataclass
class Expansion:
    intercept: bool = True
    # Main effects first. Within a term, the variables are in their order of first mention.
    terms: list[tuple[Node, ...]] = field(default_factory=list)
    offsets: list[Node] = field(default_factory=list)
    smooths: list[Call] = field(default_factory=list)
    # Each group, as the columns that identify it, with the effects that vary by it.
    groupings: list[tuple[tuple[str, ...], "Expansion"]] = field(default_factory=list)


def invalid(message: str) -> Refusal:
    return Refusal("INVALID_FORMULA", message)


class Expander:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._variables: dict[Node, int] = {}
        self._dot: list[str] | None = None
        self._intercept = True
        self._work = 0

    def expand(self, right: Node, not_in_dot: Collection[str]) -> Expansion:
        reserved = {*not_in_dot, *self._with_other_roles(right)}
        self._dot = [name for name in self._layout.names if name not in reserved]
        self._intercept = True
        terms = self._terms(right)
        variables = list(self._variables)
        expansion = Expansion(self._intercept)
        for term in sorted(terms, key=len):
            if len(term) == 1 and isinstance(name := variables[term[0]], str):
                expansion.terms.append((name,))
            else:
                self._place(tuple(variables[index] for index in term), expansion, reserved)
        return expansion

    def columns(self, node: Node) -> list[str]:
        """The columns whose values a variable is made from."""
        match node:
            case str():
                self._layout.require(node)
                return [node]
            case Run():
                return self._run(node)
            case Dot():
                if self._dot is None:
                    raise invalid("`.` stands for the predictors, so it cannot be in the response or an offset")
                return self._dot
            case Call(_, (values, *_), _):
                return self.columns(values)
        raise invalid(
            f"{quoted(label(node))} stands where a column or a function of one is expected. Formulas do no "
            "arithmetic: add the result as a column, or use poly(a, 2) for a square"
        )

    def _with_other_roles(self, node: Node) -> Iterator[str]:
        match node:
            case Call("offset"):
                yield from self.columns(node)
            case Grouped(_, groups):
                yield from (name for group in self._groups(groups) for name in group)
            case Chain(first, rest):
                for operand in (first, *(operand for _, operand in rest)):
                    yield from self._with_other_roles(operand)

    def _place(self, term: tuple[Node, ...], expansion: Expansion, reserved: Collection[str]) -> None:
        match term:
            case (Call("offset", (values,), ()),):
                expansion.offsets.append(values)
            case (Call("s" | "te") as call,):
                expansion.smooths.append(call)
            case (Grouped(effects, groups),):
                inner = self.expand(effects, reserved)
                if inner.offsets or inner.smooths or inner.groupings or not (inner.terms or inner.intercept):
                    raise invalid(f"before its bar, {quoted(label(term[0]))} must have plain terms or 1")
                expansion.groupings += [(group, inner) for group in self._groups(groups)]
            case _:
                for part in term:
                    if isinstance(part, Grouped) or (isinstance(part, Call) and part.function in _SPECIAL):
                        raise invalid(f"{quoted(label(part))} must be a term of its own, and offset() takes one column")
                expansion.terms.append(term)

    def _groups(self, node: Node) -> list[tuple[str, ...]]:
        if isinstance(node, str):
            return [tuple(self.columns(node))]
        if not isinstance(node, Chain) or any(operator not in "/:" for operator, _ in node.rest):
            raise invalid(f"{quoted(label(node))} is not a group: write (1 | g), (1 | g/h) or (1 | g:h)")
        limits.check(len(node.rest) + 1, limits.INTERACTION_ORDER, "columns in one group")
        groups = self._groups(node.first)
        for operator, operand in node.rest:
            inner = [groups[-1] + group for group in self._groups(operand)]
            groups = groups + inner if operator == "/" else inner
        return groups

    def _terms(self, node: Node, adding: bool = True) -> _Terms:
        match node:
            case Constant(0 | 1 as value):
                self._intercept = bool(value) == adding
                return {}
            case Constant():
                raise invalid(f"{quoted(label(node))} is not a term; put a column with that name between backticks")
            case str() | Run() | Dot():
                return self._singles(self.columns(node))
            case Chain(first, rest):
                terms = self._terms(first, adding)
                for operator, operand in rest:
                    terms = self._combine(terms, operator, operand, adding)
                return terms
        return self._singles([node])

    def _combine(self, left: _Terms, operator: str, operand: Node, adding: bool) -> _Terms:
        if operator == "^":
            return self._power(left, operand)
        right = self._terms(operand, adding != (operator == "-"))
        if operator == "-":
            for term in right:
                left.pop(term, None)
        elif operator == "+":
            left |= right
        elif not left or not right:
            raise invalid(f"`{operator}` joins columns, and formulas do no arithmetic; add the result as a column")
        elif operator == ":":
            left = self._cross(left, right)
        elif operator == "*":
            left = left | right | self._cross(left, right)
        else:
            left |= self._cross({_union(*left): None}, right)
        limits.check(len(left), limits.DESIGN_COLUMNS, "terms in the formula")
        return left

    def _power(self, base: _Terms, exponent: Node) -> _Terms:
        if not isinstance(exponent, Constant) or not isinstance(exponent.value, int) or exponent.value < 1:
            raise invalid("`^` needs a whole number above 0, as in (a + b + c)^2")
        if len(base) < 2:
            # R would quietly fit the column itself.
            raise invalid("`^` crosses terms, as in (a + b + c)^2; for a square use poly(a, 2)")
        terms = base
        for _ in range(min(exponent.value, len(base)) - 1):
            terms = self._cross(base, terms)
        return terms

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        terms = {_union(one, other): None for one in left for other in right}
        limits.check(max(map(len, terms)), limits.INTERACTION_ORDER, "variables in one interaction")
        return terms

    def _singles(self, nodes: Iterable[Node]) -> _Terms:
        variables = self._variables
        terms: _Terms = {(variables.setdefault(node, len(variables)),): None for node in nodes}
        self._spend(len(terms))
        return terms

    def _spend(self, terms: int) -> None:
        self._work += terms
        limits.check(self._work, 5 * limits.DESIGN_COLUMNS, "terms met while expanding the formula")

    def _run(self, run: Run) -> list[str]:
        self._layout.require(run.first)
        self._layout.require(run.last)
        first, last = self._places[run.first], self._places[run.last]
        if first > last:
            raise invalid(f"in the data, {quoted(run.first)} comes after {quoted(run.last)}; swap the run's ends")
        self._spend(last - first)
        return list(self._layout.names[first : last + 1])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self._layout.names)}


def _union(*terms: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(set[int]().union(*terms)))
