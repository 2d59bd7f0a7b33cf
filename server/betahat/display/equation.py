"""A model's equation, read from its table `coefficients`."""

import math
import re
from typing import NamedTuple

import numpy as np

from betahat.display import words
from betahat.display.plots.source import INTERCEPT, Source
from betahat.numerics.families import FAMILIES
from betahat_client import Version

_MOST_TERMS = 40
_OFFSET = re.compile(r"(?<![\w.`])offset\s*\(")
_MEANS = {
    "logit": "1 / (1 + exp(−η))",
    "probit": "Φ(η)",
    "cloglog": "1 − exp(−exp(η))",
    "log": "exp(η)",
    "inverse": "1 / η",
    "inverse_squared": "1 / √η",
    "sqrt": "η²",
}


class Term(NamedTuple):
    sign: str
    size: str  # empty where it is 1 by definition
    name: str  # empty for the intercept


class Equation(NamedTuple):
    sums: dict[str, list[Term]]
    mean: str  # how the prediction follows from the sums, if it is not the sum itself


def equation(version: Version) -> Equation | None:
    """None where there is no sum of terms, or one too long to read."""
    source = Source(version)
    by_class = source.table("coefficients", ["estimate"], ["class", "term"])
    if not (table := by_class or source.table("coefficients", ["estimate"], ["term"])):
        return None
    # An aliased column has NaN, and takes no part.
    used = np.flatnonzero(np.nan_to_num(table["estimate"]))
    if not 0 < len(used) <= _MOST_TERMS:
        return None
    outcome = f"P({version.response} = {version.event})" if version.event else version.response or "prediction"
    link = _link(version)
    if by_class and version.params.get("family") == "multinomial":
        mean = "P(class) = exp(η[class]) / Σ exp(η), where a class that is not listed has η = 0."
    elif link in _MEANS:
        mean = f"{outcome} = {_MEANS[link]}"
    elif link == "identity" and (not version.classes or "family" in version.params):
        mean = ""
    else:
        mean = "The prediction follows from η as the method defines."
    sums: dict[str, list[Term]] = {}
    digits = _digits(version)
    for row in used:
        name, value = table["term"][row], table["estimate"][row]
        left = f"η[{table['class'][row]}]" if by_class else "η" if mean else outcome
        term = Term("−" if value < 0 else "+", words.exact(abs(value), digits), "" if name == INTERCEPT else name)
        sums.setdefault(left, []).append(term)
    others = [Term("+", "", name) for name in _other_terms(version, source)]
    return Equation({left: terms + others for left, terms in sums.items()}, mean)


def _digits(version: Version) -> int:
    """The terms of an input far from zero nearly cancel, so rounding them would change the sum."""
    ends = [(one.minimum, one.maximum) for one in version.inputs if one.minimum is not None and one.maximum is not None]
    furthest = max((abs(low) / (high - low) for low, high in ends if high > low), default=0)
    return min(6 + 2 * int(math.log10(max(furthest, 1))), 17)


def _link(version: Version) -> str:
    family = FAMILIES.get(str(version.params.get("family", "gaussian")))
    return str(version.params.get("link") or (family and family.default_link))


def _other_terms(version: Version, source: Source) -> list[str]:
    smooths = source.table("smooths", texts=["term"]).get("term", ())
    groups = ["the effects of the row's groups"] if "variances" in version.tables else []
    offsets = ["the formula's offset"] if _OFFSET.search(version.formula) else []
    return [*smooths, *groups, *offsets]
