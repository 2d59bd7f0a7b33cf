"""Parses a formula into a tree. Nothing in it is ever evaluated as code."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from betahat import limits
from betahat.errors import Refusal, quoted

_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?(?!\w))
      | (?P<name>{_NAME})
      | `(?P<quoted>(?:[^`]|``)+)`
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<symbol>\.\.|[-+*:/^~.|(),=\[\]])
      | (?P<other>\w+|\S)
    )""",
    re.VERBOSE,
)
_BOOLEANS = {"true": True, "false": False}

Literal = bool | int | float | str | tuple[int | float, ...]
T = TypeVar("T")


@dataclass(frozen=True)
class Dot:
    """Every column that has no other role."""


@dataclass(frozen=True)
class Run:
    first: str
    last: str


@dataclass(frozen=True)
class Constant:
    value: Literal


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...]


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of one precedence. It is flat, so that 20,000 terms need no recursion."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]


@dataclass(frozen=True)
class Grouped:
    """`(effects | groups)`."""

    effects: "Node"
    groups: "Node"


# A plain string is a column's name.
Node = str | Dot | Run | Constant | Call | Chain | Grouped


def parse(formula: str) -> tuple[Node | None, Node]:
    """The response, if there is one, and the right-hand side."""
    limits.check(len(formula), limits.FORMULA_LENGTH, "characters in the formula")
    return _Parser(formula).formula()


def label(node: Node) -> str:
    """The node as terms' names show it, such as `ns(age, 4)`."""
    match node:
        case str():
            return node
        case Dot():
            return "."
        case Run(first, last):
            return f"{first}..{last}"
        case Constant(tuple(values)):
            return str(list(values))
        case Constant(value):
            return str(value).lower() if isinstance(value, bool) else str(value)
        case Call(function, arguments, keywords):
            parts = [*map(label, arguments), *(f"{name}={label(value)}" for name, value in keywords)]
            return f"{function}({', '.join(parts)})"
        case Chain(first, rest):
            return label(first) + "".join(f" {operator} {label(operand)}" for operator, operand in rest)
        case Grouped(effects, groups):
            return f"({label(effects)} | {label(groups)})"


def literal(node: Node) -> Literal:
    """The value of a function's option. A bare word is text, or a boolean."""
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, str):
        return _BOOLEANS.get(node.lower(), node)
    raise Refusal("INVALID_FORMULA", f"{quoted(label(node))} stands where a number, a word or a list is expected")


class _Parser:
    def __init__(self, formula: str) -> None:
        formula = formula.rstrip()
        self._tokens = [
            (match.lastgroup, match[match.lastindex or 0], match.start(match.lastindex or 0))
            for match in _TOKEN.finditer(formula)
        ]
        self._tokens += [("end", "", len(formula))] * 2
        self._at = 0
        self._depth = 0

    def formula(self) -> tuple[Node | None, Node]:
        response = None if self._peek("~") else self._sum()
        self._expect("~")
        terms = self._sum()
        if self._tokens[self._at][0] != "end":
            self._fail("`+`, `-`, `*`, `:` or the end")
        return response, terms

    def _sum(self) -> Node:
        # R reads a leading `- 1` as a term taken from nothing.
        first = Constant(1) if self._peek("-") else self._product()
        return self._chain(first, "+-", self._product)

    def _product(self) -> Node:
        return self._chain(self._interaction(), "*/", self._interaction)

    def _interaction(self) -> Node:
        return self._chain(self._power(), ":", self._power)

    def _power(self) -> Node:
        return self._chain(self._atom(), "^", self._atom)

    def _chain(self, first: Node, operators: str, operand: Callable[[], Node]) -> Node:
        rest = []
        while (token := self._tokens[self._at])[0] == "symbol" and token[1] in operators:
            self._at += 1
            rest.append((token[1], operand()))
        return Chain(first, tuple(rest)) if rest else first

    def _atom(self) -> Node:
        kind = self._tokens[self._at][0]
        if kind == "number":
            return Constant(self._number())
        if self._accept("."):
            return Dot()
        if self._accept("("):
            return self._nested(self._parenthesised)
        name = self._name()
        if kind == "name" and self._accept("("):
            return self._nested(lambda: self._call(name))
        return Run(name, self._name()) if self._accept("..") else name

    def _parenthesised(self) -> Node:
        node = self._sum()
        return Grouped(node, self._sum()) if self._accept("|") else node

    def _call(self, function: str) -> Call:
        arguments, keywords = [], {}
        while True:
            if self._peek("=", ahead=1):
                name = self._name()
                if name in keywords:
                    raise Refusal("INVALID_FORMULA", f"{quoted(function)} is given {quoted(name)} twice")
                self._expect("=")
                keywords[name] = self._argument()
            else:
                arguments.append(self._argument())
            if not self._accept(","):
                return Call(function, tuple(arguments), tuple(keywords.items()))

    def _argument(self) -> Node:
        kind, text, _ = self._tokens[self._at]
        if kind == "text":
            self._at += 1
            return Constant(text[1:-1])
        if self._peek("-"):
            return Constant(self._number())
        if not self._accept("["):
            return self._sum()
        values = [self._number()]
        while self._accept(","):
            values.append(self._number())
        self._expect("]")
        return Constant(tuple(values))

    def _nested(self, inside: Callable[[], T]) -> T:
        self._depth += 1
        limits.check(self._depth, limits.FORMULA_NESTING, "nesting in the formula")
        node = inside()
        self._expect(")")
        self._depth -= 1
        return node

    def _number(self) -> int | float:
        sign = -1 if self._accept("-") else 1
        kind, text, _ = self._tokens[self._at]
        if kind != "number":
            self._fail("a number")
        self._at += 1
        return sign * (int(text) if text.isdigit() and len(text) < 16 else float(text))

    def _name(self) -> str:
        kind, text, _ = self._tokens[self._at]
        if kind not in ("name", "quoted"):
            self._fail("a column's name")
        self._at += 1
        return text.replace("``", "`")

    def _peek(self, symbol: str, ahead: int = 0) -> bool:
        return self._tokens[self._at + ahead][:2] == ("symbol", symbol)

    def _accept(self, symbol: str) -> bool:
        found = self._peek(symbol)
        self._at += found
        return found

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            self._fail(f"`{symbol}`")

    def _fail(self, expected: str) -> NoReturn:
        kind, text, position = self._tokens[self._at]
        found = "ends" if kind == "end" else f"has {quoted(text)}"
        hint = "; put a name with spaces or signs between backticks" if kind in ("name", "other", "text") else ""
        raise Refusal(
            "INVALID_FORMULA", f"at character {position + 1} the formula {found} where {expected} is expected{hint}"
        )
